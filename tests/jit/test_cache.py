"""The kernel cache never runs stale or damaged code, and every override of Numba's internals applies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import haarvest
from haarvest.jit import cache, decorators, storage
from haarvest.jit.targets import get_host_target

ROOT = Path(__file__).parents[2]
HELPER = "from haarvest.jit import inline\n@inline\ndef get_value():\n    return {}\n"
KERNEL = """
from haarvest import helper
from haarvest.jit import kernel
@kernel
def run():
    return helper.get_value()
"""
SCRIPT = "from haarvest.example import run; print(run(), sum(run.stats.cache_hits.values()))"
# Root ignores permissions, so every write fails as it does on a read-only file system.
READ_ONLY_PREFIX = """
import os, sys
def refuse_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse_writes)
"""


def double(value):
    return 2 * value


def test_a_kernel_is_cached_until_an_import_changes_or_its_file_is_damaged(tmp_path):
    package, source = tmp_path / "haarvest", Path(haarvest.__file__).parent
    shutil.copytree(source / "jit", package / "jit")
    for name in ("__init__.py", "errors.py", "files.py"):
        shutil.copy(source / name, package)
    (package / "example.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_kernel(value, prefix=""):
        (package / "helper.py").write_text(HELPER.format(value))
        command = [sys.executable, "-Bc", prefix + SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run_kernel(value) for value in (1, 2)] == [["1", "0"], ["2", "0"]]
    assert run_kernel(2, READ_ONLY_PREFIX) == ["2", "1"]
    (cached,) = (tmp_path / "cache").rglob("*.kernel")
    content = cached.read_bytes()
    for damaged in (content[:500], content[:512] + bytes(512) + content[1024:]):
        cached.write_bytes(damaged)
        assert run_kernel(2) == ["2", "0"]
    assert run_kernel(2) == ["2", "1"]


def test_a_kernel_for_the_level_serves_the_host_read_only(tmp_path):
    script = """
from haarvest.jit import kernel
from tests.jit.test_cache import double
print(kernel(double)(21))
"""
    target, environment = get_host_target(), os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    level = {"NUMBA_CPU_NAME": target.cpu, "NUMBA_CPU_FEATURES": target.features}

    def run_kernel(prefix, variables):
        command = [sys.executable, "-Bc", f"import logging; logging.basicConfig(level=20)\n{prefix}{script}"]
        process = subprocess.run(command, cwd=ROOT, env=environment | variables, capture_output=True, text=True)
        assert process.stdout == "42\n", process.stderr
        return "compiling" in process.stderr

    assert run_kernel("", level)
    assert not run_kernel(READ_ONLY_PREFIX, {})
    assert run_kernel("", {"NUMBA_CPU_NAME": "generic"})


@pytest.mark.parametrize(
    "statement",
    [
        "from haarvest.inner.helper import get_value",
        "lazy from haarvest.inner.helper import get_value",
        "from haarvest.inner import helper",
        "from haarvest.inner import (\n    other,\n    helper as alias,\n)",
        "from haarvest.inner import other, \\\n    helper",
        "import haarvest.inner.helper",
        "import os, haarvest.inner.helper as alias",
        "from . import helper",
        "from .helper import *",
        "from ..inner.helper import get_value",
        "if True:\n    from haarvest.inner import helper",
        "from haarvest.inner.other import get_value",
    ],
)
def test_the_stamp_follows_every_form_of_import(statement, tmp_path, monkeypatch):
    directory = tmp_path / "haarvest/inner"
    directory.mkdir(parents=True)
    (directory / "__init__.py").touch()
    (directory / "other.py").write_text("from .helper import get_value" if "other import" in statement else "")
    (directory / "example.py").write_text(statement)
    monkeypatch.setattr(storage, "_SOURCE_ROOT", tmp_path)
    for name in ("_find_source", "_read_module", "compute_source_stamp"):
        monkeypatch.setattr(storage, name, getattr(storage, name).__wrapped__)

    def compute_stamp(file_name, text):
        (directory / file_name).write_text(text)
        return storage.compute_source_stamp("haarvest.inner.example")

    assert compute_stamp("helper.py", "1") != compute_stamp("helper.py", "2") == compute_stamp("unused.py", "3")


def test_numba_calls_every_override(monkeypatch, tmp_path):
    overrides = {
        (cls, name)
        for cls in (decorators._LinkOnlyLibrary, decorators._SubroutineCompiler, cache.KernelCache)
        for name, member in vars(cls).items()
        if callable(member) and not name.startswith(("__", "_compute", "_list"))
    }
    called = set()

    def record_calls(cls, name):
        method = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *arguments: called.add((cls, name)) or method(*arguments))

    for cls, name in overrides:
        assert hasattr(cls.__base__, name)
        record_calls(cls, name)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    double = decorators.subroutine(lambda value: 2 * value)
    assert decorators.kernel(lambda value: double(value) + 1)(3) == 7
    assert len(overrides) == 6
    assert called == overrides
