"""The decorators that compile kernels, and their disk cache.

Numba's own cache checks only a kernel's file, and concurrent processes can mismatch its index and its data
files. This cache checks every module that the kernel's module imports, and keeps one file per signature.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import overload
from numpy.typing import NDArray

from haarvest.errors import OutputError
from haarvest.files import replace_atomically

_SOURCE_ROOT = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(rb"^from (haarvest[\w.]*) import", re.MULTILINE)
_COMPILER_VERSION = f"{numba.__version__} {sys.implementation.cache_tag}".encode()
_logger = logging.getLogger(__name__)
_implementation_stamps: dict[type | None, bytes] = {}


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module's source, and the haarvest modules that it imports."""
    base = _SOURCE_ROOT.joinpath(*name.split("."))
    source = (base / "__init__.py" if base.is_dir() else base.with_suffix(".py")).read_bytes()
    return hashlib.sha256(source).digest(), [match.decode() for match in _IMPORT_PATTERN.findall(source)]


@functools.cache
def _compute_source_stamp(module_name: str) -> bytes:
    names = [module_name]
    for name in names:
        names.extend(imported for imported in _read_module(name)[1] if imported not in names)
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in names) + _COMPILER_VERSION).digest()


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp = _compute_source_stamp(function.__module__)

    def _get_stamp(self, signature: Any) -> bytes:
        """Include the modules that implement an `interface` for the types of the arguments and their fields."""
        members = (member for argument in signature for member in getattr(argument, "field_dict", {}).values())
        classes = (getattr(argument, "instance_class", None) for argument in (*signature, *members))
        return self._stamp + b"".join(_implementation_stamps.get(cls, b"") for cls in classes)

    @functools.cached_property
    def _serializer(self) -> Any:
        return caching.CompileResultCacheImpl(self._function)

    def _get_path(self, signature: Any, generator: Any) -> Path:
        key = hashlib.sha256(repr((signature, generator.magic_tuple(), numba.config.BOUNDSCHECK)).encode()).hexdigest()
        name = f"{self._function.__module__}.{self._function.__name__}-{key[:16]}.kernel"
        return Path(self._serializer.locator.get_cache_path(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The locator raises RuntimeError if no cache directory is writable.
        with contextlib.suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            content = self._get_path(signature, context.codegen()).read_bytes()
            if content.startswith(stamp := self._get_stamp(signature)):
                rtsys.initialize(context)
                return self._serializer.rebuild(context, pickle.loads(content.removeprefix(stamp)))
        _logger.info("compiling the kernel %s", self._function.__name__)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OutputError, RuntimeError):
            if self._serializer.check_cachable(result):
                with replace_atomically(self._get_path(signature, result.codegen)) as path:
                    path.write_bytes(self._get_stamp(signature) + serialize.dumps(self._serializer.reduce(result)))


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A subroutine's code, which is optimized and assembled once in the kernel, not again at each level of nesting."""

    _final_module: Any

    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        module, self._final_module = self._final_module, self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()
        self._final_module = module


class _SubroutineCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "subroutine")
        return super().define_pipelines()


_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Without Numba's runtime a function cannot allocate or return an array, and does no reference counting.
SUBROUTINE_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False, "pipeline_class": _SubroutineCompiler}
INLINE_OPTIONS = {**SUBROUTINE_OPTIONS, "forceinline": True}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first call and cache it on disk. It releases the GIL and checks no bounds."""
    dispatcher = numba.njit(nogil=True, _nrt=True, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _KernelCache(function)
    return cast("F", dispatcher)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It must not allocate or return an array."""
    return cast("F", numba.njit(**SUBROUTINE_OPTIONS)(function))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `subroutine`, and always inlined by LLVM."""
    return cast("F", numba.njit(**INLINE_OPTIONS)(function))


def interface[F: Callable[..., Any]](function: F) -> F:
    """Mark a function without a body that kernels dispatch on the `NamedTuple` class of its first argument."""
    return function


def implement[F: Callable[..., Any]](declaration: Callable[..., Any], cls: type) -> Callable[[F], F]:
    """Register a plain or `inline` function as the `interface` `declaration` for the `NamedTuple` class `cls`."""

    def register(function: F) -> F:
        source = getattr(function, "py_func", function)

        @functools.wraps(source)
        def select(first: Any, *_: Any) -> Any:
            return source if getattr(first, "instance_class", None) is cls else None

        overload(declaration, jit_options=INLINE_OPTIONS)(select)
        _implementation_stamps[cls] = _compute_source_stamp(cls.__module__)
        return function

    return register


def make_read_only[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """Return a C-contiguous, read-only view or copy. Each layout and writability would compile a kernel again."""
    flags = array.flags
    if flags.c_contiguous and not flags.writeable:
        return array
    view = np.ascontiguousarray(array)[...]
    view.setflags(write=False)
    return view
