"""The machines that kernels are compiled for. This module imports neither Numba nor LLVM."""

import functools
import sys
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__ as cpu_features  # type: ignore[import-not-found]

from haarvest.errors import HaarvestError


class _Level(NamedTuple):
    architecture: str
    cpu: str
    features: str
    register_bytes: int


_LEVELS = {
    "sse4": _Level("x86_64", "x86-64-v2", "+ssse3", 16),
    "avx2": _Level("x86_64", "x86-64-v3", "+avx2", 32),
    "avx512": _Level("x86_64", "x86-64-v4", "+avx512bw", 64),
    "neon": _Level("aarch64", "generic", "+neon", 16),
    "armv7": _Level("armv7", "generic", "+neon,+vfp3,+d32", 16),
    "cortex-m7": _Level("thumbv7em", "cortex-m7", "", 16),
    # What Chrome 91, Firefox 89 and Safari 16.4 implement.
    "wasm": _Level("wasm32", "mvp", "+simd128,+bulk-memory,+bulk-memory-opt,+nontrapping-fptoint,+sign-ext", 16),
}
# By NumPy's name for the instructions that it needs, best first.
_HOST_LEVELS = {"X86_V4": "avx512", "X86_V3": "avx2", "X86_V2": "sse4", "ASIMD": "neon"}
_TRIPLE_SUFFIXES = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx13.0",
    "windows": "pc-windows-msvc",
    ("linux", "armv7"): "unknown-linux-gnueabihf",
    ("none", "cortex-m7"): "unknown-none-eabihf",
    ("none", "wasm"): "unknown-unknown",
}


class Target(NamedTuple):
    """An operating system and an instruction set level, with LLVM's names for them."""

    system: str
    level: str
    triple: str
    cpu: str
    features: str
    register_bytes: int

    @property
    def lane_count(self) -> int:
        """The value of `simd.LANE_COUNT` in kernels for this target."""
        return get_lane_count(self.register_bytes)


def get_lane_count(register_bytes: int) -> int:
    """Return the default lane count: one register of 16-bit values, and at least 16."""
    return max(register_bytes // 2, 16)


def create_target(system: str, level: str) -> Target:
    """`system` is "linux", "macos", "windows", or "none" for the levels "cortex-m7" and "wasm"."""
    architecture, cpu, features, register_bytes = _LEVELS[level]
    suffix = _TRIPLE_SUFFIXES.get((system, level)) or _TRIPLE_SUFFIXES[system]
    return Target(system, level, f"{architecture}-{suffix}", cpu, features, register_bytes)


@functools.cache
def get_host_target() -> Target:
    """Return the best target that this machine runs. `NPY_DISABLE_CPU_FEATURES` lowers it."""
    level = next((level for feature, level in _HOST_LEVELS.items() if cpu_features.get(feature)), None)
    if level is None:
        raise HaarvestError("this CPU is neither x86-64-v2 nor AArch64; `haarvest export` on one builds for others")
    return create_target({"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux"), level)
