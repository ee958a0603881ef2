"""The *entries*: the functions with a C ABI through which Python and exported code reach the runtime."""

import functools
from collections.abc import Callable
from ctypes import c_int32, c_int64, c_void_p
from typing import Any, NamedTuple

from haarvest.jit.library import compile_functions, load_function
from haarvest.jit.targets import get_host_target


class Entry(NamedTuple):
    """The module of a `subroutine`, and its C types. By default it is a *step*: `int32 (job, thread_index)`."""

    module: str
    result: Any = c_int32
    parameters: tuple[Any, ...] = (c_void_p, c_int32)


_RUNTIME, _EVALUATORS = "haarvest.detection.runtime", "haarvest.scan.evaluators"
ENTRIES = {
    "detect": Entry(f"{_RUNTIME}.jobs", c_int32, (*[c_void_p] * 3, c_int64, *[c_void_p] * 3, c_int32)),
    "resume": Entry(f"{_RUNTIME}.jobs", c_int32, (c_void_p,)),
    "get_workspace_size": Entry(f"{_RUNTIME}.sizes", c_int64, (c_void_p,) * 3),
    "plan_scan": Entry(f"{_RUNTIME}.planning"),
    "rotate_image": Entry(f"{_RUNTIME}.rotations"),
    "group_opencv_hits": Entry(f"{_RUNTIME}.candidates"),
    "group_native_hits": Entry(f"{_RUNTIME}.candidates"),
    "verify_candidates": Entry(f"{_RUNTIME}.verification"),
    "run_verifier": Entry(f"{_RUNTIME}.verification"),
    "scan_narrow_haar": Entry(f"{_EVALUATORS}.haar"),
    "scan_wide_haar": Entry(f"{_EVALUATORS}.haar"),
    "scan_large_haar": Entry(f"{_EVALUATORS}.haar"),
    "scan_narrow_lbp": Entry(f"{_EVALUATORS}.lbp"),
    "scan_wide_lbp": Entry(f"{_EVALUATORS}.lbp"),
    "scan_tables": Entry(f"{_EVALUATORS}.tables"),
    "scan_enlarged_tables": Entry(f"{_EVALUATORS}.window_scaling"),
}


@functools.cache
def load_entry(name: str) -> Callable[..., int]:
    """Return the entry `name` as a ctypes function, which releases the GIL."""
    function: Callable[..., int] = load_function(name, ENTRIES[name])
    return function


@functools.cache
def compile_entries(*names: str) -> None:
    """Compile the entries that are neither prebuilt nor cached, in parallel."""
    compile_functions({name: ENTRIES[name] for name in names})


def get_lane_count() -> int:
    """Return the lane count for which this machine's entries are compiled."""
    return get_host_target().lane_count
