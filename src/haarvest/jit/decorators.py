"""The decorators that compile kernels.

They override private methods of Numba, so pyproject.toml bounds its version, and a test checks each override.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import codegen, compiler
from numba.extending import overload
from numpy.typing import NDArray

from haarvest.jit.cache import KernelCache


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
        dispatcher._cache = KernelCache(function)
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
