"""Entry points as C functions of this process, without Numba.

A wheel has them in one shared library per instruction set level. In a source checkout, each is compiled on first use to
a cached object file, which LLVM loads.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from llvmlite import binding

from haarvest.jit.targets import Target, get_host_target
from haarvest.parallel import map_in_threads, resolve_thread_count
lazy from haarvest.jit.objects import emit_object

LIBRARY_DIRECTORY = Path(__file__).with_name("libraries")
SYMBOL_PREFIX = "haarvest_"
LIBRARY_SUFFIXES = {"linux": "so", "macos": "dylib", "windows": "dll"}

_lock = threading.Lock()
if sys.platform != "win32":
    # A fork waits for the lock, so the child inherits neither it nor LLVM's locks in a held state. This hook must run
    # before those of `logging` and `concurrent.futures`, whose locks the holder needs: `parallel` has imported both.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def get_library_name(target: Target) -> str:
    """Return the file name of the shared library for `target` in `LIBRARY_DIRECTORY`."""
    return f"haarvest-{target.level}.{LIBRARY_SUFFIXES[target.system]}"


@functools.cache
def _create_linker(system: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=system != "windows")


def _emit_function(name: str, entry: Any, target: Target) -> bytes:
    if target.system == "windows":  # As in Numba, because LLVM's loaders support COFF only in part.
        target = target._replace(triple=f"{target.triple}-elf")
    return emit_object({name: entry}, target, SYMBOL_PREFIX)


def compile_functions(entries: Mapping[str, Any]) -> None:
    """Unless there is a prebuilt library, fill the cache for `entries`, with one child process per CPU."""
    target = get_host_target()
    if not (LIBRARY_DIRECTORY / get_library_name(target)).exists():
        with _lock:
            map_in_threads(
                lambda name: _emit_function(name, entries[name], target), entries, resolve_thread_count(None)
            )


def _link_object(name: str, entry: Any, target: Target) -> int:
    """Load the entry point's object file, and return the address of its function."""
    code, symbol = _emit_function(name, entry, target), SYMBOL_PREFIX + name
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
    library = builder.link(_create_linker(target.system), f"{name} {target}")
    address: int = library[symbol]
    library.detach()  # It is never unloaded: a thread may run the code until the process ends.
    return address


@functools.cache
def _load_function(name: str, entry: Any, target: Target) -> Any:
    prototype, path = ctypes.CFUNCTYPE(entry.result, *entry.parameters), LIBRARY_DIRECTORY / get_library_name(target)
    if path.exists():
        return prototype((SYMBOL_PREFIX + name, ctypes.CDLL(path)))
    return prototype(_link_object(name, entry, target))


def load_function(name: str, entry: Any) -> Any:
    """Return an entry point as a ctypes function, which releases the GIL. `entry` is hashable; see `emit_object`."""
    with _lock:
        return _load_function(name, entry, get_host_target())
