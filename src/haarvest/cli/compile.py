"""`haarvest compile`."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from haarvest.cli.console import print_message
from haarvest.errors import HaarvestError, OutputError
from haarvest.files import check_directory_writable
from haarvest.jit.storage import list_cache_directories
from haarvest.jit.targets import get_host_target

_WARMUP_COMMAND = [sys.executable, "-P", "-m", "haarvest.cli.warmup"]


def _find_writable_directory() -> Path:
    for directory in list_cache_directories():
        with contextlib.suppress(OutputError):
            check_directory_writable(directory)
            return directory
    names = " nor ".join(map(str, list_cache_directories()))
    raise OutputError(f"cannot write the kernel cache: neither {names} is writable. Set NUMBA_CACHE_DIR")


def run() -> None:
    """Compile the kernels of every installed feature now, instead of on first use. It takes a few minutes.

    The cache then works read-only, on any CPU with the same level of vector instructions.
    """
    directory, target = _find_writable_directory(), get_host_target()
    # Numba reads its CPU once, when it is imported.
    environment = os.environ | {"NUMBA_CPU_NAME": target.cpu, "NUMBA_CPU_FEATURES": target.features}
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        environment["NUMBA_CACHE_DIR"] = str(Path(configured).absolute())
    with tempfile.TemporaryDirectory() as working_directory:
        status = subprocess.run([*_WARMUP_COMMAND, working_directory], env=environment).returncode
    if status:
        raise HaarvestError(f"the compilation failed with status {status}")
    print_message(f"Compiled the kernels for {target.level} into {directory}")
