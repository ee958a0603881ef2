"""The files of the kernel cache. This module imports neither Numba nor LLVM.

A file begins with a checksum of its payload and of a *stamp*, which stands for the source that it was compiled from.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path

lazy import platformdirs

from haarvest.errors import OutputError
from haarvest.files import write_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
# Parsing every module would slow each start. A match in a comment or a string only adds a needless dependency.
_FROM_IMPORT_PATTERN = re.compile(r"from[\s\\]*(\.[\w.]*|haarvest[\w.]*)[\s\\]+import[\s\\]*(\([^)]*|(?:.*\\\n)*.*)")
_DOTTED_NAME_PATTERN = re.compile(r"haarvest(?:(?:\.\w+)+|(?<=import haarvest)\b)")
_MODULES_WITHOUT_KERNEL_CODE = {"haarvest.errors", "haarvest.files", __name__}
_CHECKSUM_SIZE = hashlib.sha256().digest_size


@functools.cache
def _find_source(module_name: str) -> Path | None:
    paths = (Path(_SOURCE_ROOT, module_name.replace(".", "/") + suffix) for suffix in (".py", "/__init__.py"))
    return next(filter(Path.is_file, paths), None)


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
def compute_source_stamp(*module_names: str) -> bytes:
    """Return the digest of the modules, and of every module that they import, directly or indirectly."""
    names = list(module_names)
    for name in names:
        names.extend(imported for imported in _read_module(name)[1] if imported not in names)
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in names)).digest()


def list_cache_directories() -> Iterator[Path]:
    """Yield the directory in `NUMBA_CACHE_DIR` or else in the package, and then that in the user's cache."""
    name = f"haarvest-{hashlib.sha256(os.fsencode(_SOURCE_ROOT)).hexdigest()[:16]}"
    configured = os.environ.get("NUMBA_CACHE_DIR")
    yield Path(configured, name) if configured else Path(__file__).with_name("__pycache__")
    yield platformdirs.user_cache_path("haarvest", appauthor=False) / name


def read_payload(name: str, stamp: bytes) -> bytes | None:
    """Return the payload of the file `name`, unless it is missing, damaged or has another stamp."""
    for directory in list_cache_directories():
        with contextlib.suppress(OSError):
            content = (directory / name).read_bytes()
            if content.startswith(hashlib.sha256(stamp + content[_CHECKSUM_SIZE:]).digest()):
                return content[_CHECKSUM_SIZE:]
    return None


def write_payload(name: str, stamp: bytes, payload: bytes) -> None:
    """Write the file `name` to the first directory that is writable, if any."""
    for directory in list_cache_directories():
        with contextlib.suppress(OutputError):
            write_atomically(directory / name, hashlib.sha256(stamp + payload).digest() + payload)
            return
