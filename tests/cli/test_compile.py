"""`haarvest compile`. tests/installation.py runs it in full, on an empty cache."""

import json
import sys
from pathlib import Path

from haarvest.cli import compile, warmup
from haarvest.jit.targets import get_host_target
from tests.cli.commands import run_command


def test_every_feature_runs(tmp_path):
    warmup.run_features(str(tmp_path))
    assert {"redacted.png", "color.json", "redacted.mp4", "table.csv"} <= {path.name for path in tmp_path.iterdir()}


def test_kernels_are_compiled_for_the_level_into_an_absolute_directory(tmp_path, monkeypatch):
    script = "import json, os; json.dump(dict(os.environ), open('environment.json', 'w'))"
    monkeypatch.setattr(compile, "_WARMUP_COMMAND", [sys.executable, "-c", script])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    result, target = run_command("compile"), get_host_target()
    assert result.status == 0
    assert f"for {target.level} into cache" in result.stderr
    environment = json.loads(Path("environment.json").read_text())
    assert (environment["NUMBA_CPU_NAME"], environment["NUMBA_CPU_FEATURES"]) == (target.cpu, target.features)
    assert environment["NUMBA_CACHE_DIR"] == str(tmp_path / "cache")


def test_failed_compilation_is_an_error(monkeypatch):
    monkeypatch.setattr(compile, "_WARMUP_COMMAND", [sys.executable, "-c", "raise SystemExit(3)"])
    result = run_command("compile")
    assert (result.status, result.stderr) == (1, "error: the compilation failed with status 3\n")


def test_unwritable_cache_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(compile, "list_cache_directories", lambda: [tmp_path / "file/first", tmp_path / "file/second"])
    result = run_command("compile")
    assert result.status == 1
    assert "second is writable. Set NUMBA_CACHE_DIR" in result.stderr
