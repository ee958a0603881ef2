"""The machines that kernels are compiled for. This module imports neither Numba nor LLVM."""

from typing import NamedTuple


class _Level(NamedTuple):
    architecture: str
    cpu: str
    features: str
    register_bytes: int


_LEVELS = {
    "sse4": _Level("x86_64", "x86-64-v2", "", 16),
    "avx2": _Level("x86_64", "x86-64-v3", "", 32),
    "avx512": _Level("x86_64", "x86-64-v4", "", 64),
    "neon": _Level("aarch64", "generic", "+neon", 16),
    "armv7": _Level("armv7", "generic", "+neon,+vfp3,+d32", 16),
    "cortex-m7": _Level("thumbv7em", "cortex-m7", "", 16),
    # What Chrome 91, Firefox 89 and Safari 16.4 implement.
    "wasm": _Level("wasm32", "mvp", "+simd128,+bulk-memory,+bulk-memory-opt,+nontrapping-fptoint,+sign-ext", 16),
}
_TRIPLE_SUFFIXES = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx13.0",
    "windows": "w64-windows-gnu",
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
