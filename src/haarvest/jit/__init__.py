"""Kernels: the decorators that compile them, and their disk cache."""

lazy from haarvest.jit.decorators import (
    INLINE_OPTIONS,
    SUBROUTINE_OPTIONS,
    implement,
    inline,
    interface,
    kernel,
    make_read_only,
    subroutine,
)

__all__ = [
    "INLINE_OPTIONS",
    "SUBROUTINE_OPTIONS",
    "implement",
    "inline",
    "interface",
    "kernel",
    "make_read_only",
    "subroutine",
]
