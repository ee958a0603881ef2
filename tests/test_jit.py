"""The kernel cache never runs stale code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import haarvest

HELPER = "from haarvest.jit import inline\n@inline\ndef get_value():\n    return {}\n"
KERNEL = """
from haarvest.helper import get_value
from haarvest.jit import kernel
@kernel
def run():
    return get_value()
"""
SCRIPT = "from haarvest.example import run; print(run(), sum(run.stats.cache_hits.values()))"


def test_a_kernel_is_cached_until_an_imported_module_changes(tmp_path):
    package = tmp_path / "haarvest"
    package.mkdir()
    for name in ("__init__.py", "jit.py", "errors.py", "files.py"):
        shutil.copy(Path(haarvest.__file__).with_name(name), package)
    (package / "example.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_kernel(value):
        (package / "helper.py").write_text(HELPER.format(value))
        return subprocess.check_output([sys.executable, "-Bc", SCRIPT], cwd=tmp_path, env=environment, text=True)

    assert [run_kernel(value).split() for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    (cached,) = (tmp_path / "cache").rglob("*.kernel")
    cached.write_bytes(cached.read_bytes()[:500])
    assert run_kernel(2).split() == ["2", "0"]
