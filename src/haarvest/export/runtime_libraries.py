"""The shared libraries of a wheel, which `jit/library.py` loads: every entry point, once per instruction set level."""

import functools
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from haarvest.entries import ENTRIES
from haarvest.export.linking import link_shared_library
from haarvest.export.platforms import PLATFORMS, Platform
from haarvest.files import write_atomically
from haarvest.jit.library import SYMBOL_PREFIX, get_library_name
from haarvest.jit.objects import emit_object
from haarvest.jit.targets import create_target, get_host_target


def _get_host_platform_name() -> str:
    host = get_host_target()
    return f"{host.system}-{host.triple.partition('-')[0]}"


def _build_library(directory: Path, platform: Platform, level: str) -> None:
    target = create_target(platform.system, level)
    name, functions = get_library_name(target), [SYMBOL_PREFIX + entry for entry in ENTRIES]
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "entries.o").write_bytes(emit_object(ENTRIES, target, SYMBOL_PREFIX))
        link_shared_library(Path(temporary), platform, ["entries.o"], functions, name)
        write_atomically(directory / name, Path(temporary, name).read_bytes())


def build_runtime_libraries(directory: Path, platform_name: str | None = None) -> None:
    """Write the libraries for a desktop platform of `PLATFORMS`, by default this machine's, to `directory`."""
    platform = PLATFORMS[platform_name or _get_host_platform_name()]
    levels = [*platform.levels, "avx512"] if "avx2" in platform.levels else platform.levels
    with ProcessPoolExecutor(len(levels)) as executor:  # LLVM runs in one thread of a process at a time.
        list(executor.map(functools.partial(_build_library, directory, platform), levels))
