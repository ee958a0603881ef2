"""The disk cache of compiled kernels.

Numba's own cache checks only a kernel's file, has no checksum, and reads only from a writable directory. This cache
keeps one file per signature. Its checksum also covers a stamp: the digest of every module that the kernel's module
imports, directly or indirectly.
"""

import contextlib
import functools
import hashlib
import importlib.util
import logging
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from haarvest.errors import OutputError
from haarvest.files import replace_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
# Parsing every module would slow each start. A match in a comment or a string only adds a needless dependency.
_FROM_IMPORT_PATTERN = re.compile(r"from[\s\\]*(\.[\w.]*|haarvest[\w.]*)[\s\\]+import[\s\\]*(\([^)]*|(?:.*\\\n)*.*)")
_DOTTED_NAME_PATTERN = re.compile(r"haarvest(?:\.\w+)+|(?<=import )haarvest\b")
_MODULES_WITHOUT_KERNEL_CODE = {"haarvest.errors", "haarvest.files"}
_COMPILER_VERSION = f"{numba.__version__} {sys.implementation.cache_tag}".encode()
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_logger = logging.getLogger(__package__)
_implementation_stamps: dict[type | None, bytes] = {}


@functools.cache
def _find_source(module_name: str) -> Path | None:
    base = _SOURCE_ROOT.joinpath(*module_name.split("."))
    return next((path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None)


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module's source, and the haarvest modules that it imports in any form."""
    path = _find_source(name)
    if path is None or name in _MODULES_WITHOUT_KERNEL_CODE:
        return b"", []
    source = path.read_text(encoding="utf-8")
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    imported = _DOTTED_NAME_PATTERN.findall(source)
    for base, members in _FROM_IMPORT_PATTERN.findall(source):
        base = importlib.util.resolve_name(base, package)
        imported.append(base)
        if (base_path := _find_source(base)) and base_path.stem == "__init__":
            imported += (f"{base}.{member}" for member in re.findall(r"\w+", members))
    return hashlib.sha256(source.encode()).digest(), imported


@functools.cache
def _compute_source_stamp(module_name: str) -> bytes:
    names = [module_name]
    for name in names:
        names.extend(imported for imported in _read_module(name)[1] if imported not in names)
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in names) + _COMPILER_VERSION).digest()


def register_implementation(cls: type) -> None:
    """Make kernels that receive an instance of `cls` depend on the module of `cls`, which they need not import."""
    _implementation_stamps[cls] = _compute_source_stamp(cls.__module__)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Replaces the cache of one Numba dispatcher."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp = _compute_source_stamp(function.__module__)

    def _compute_checksum(self, signature: Any, payload: bytes) -> bytes:
        members = (member for argument in signature for member in getattr(argument, "field_dict", {}).values())
        classes = (getattr(argument, "instance_class", None) for argument in (*signature, *members))
        stamps = b"".join(_implementation_stamps.get(cls, b"") for cls in classes)
        return hashlib.sha256(self._stamp + stamps + payload).digest()

    def _list_paths(self, signature: Any, generator: Any) -> list[Path]:
        """Return the path in `NUMBA_CACHE_DIR` or else beside the source, then that in the user's cache directory."""
        key = hashlib.sha256(repr((signature, generator.magic_tuple(), numba.config.BOUNDSCHECK)).encode()).hexdigest()
        name = f"{self._function.__module__}.{self._function.__name__}-{key[:16]}.kernel"
        preferred = caching.UserProvidedCacheLocator if numba.config.CACHE_DIR else caching.InTreeCacheLocator
        return [
            Path(locator(self._function, self._function.__code__.co_filename).get_cache_path(), name)
            for locator in (preferred, caching.UserWideCacheLocator)
        ]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._list_paths(signature, context.codegen()):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                payload = content[_CHECKSUM_SIZE:]
                if content.startswith(self._compute_checksum(signature, payload)):
                    rtsys.initialize(context)
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _logger.info("compiling the kernel %s", self._function.__name__)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # The code holds addresses of this process.
            return
        payload = serialize.dumps(result._reduce())
        for path in self._list_paths(signature, result.codegen):
            with contextlib.suppress(OutputError):
                with replace_atomically(path) as temporary:
                    temporary.write_bytes(self._compute_checksum(signature, payload) + payload)
                return
