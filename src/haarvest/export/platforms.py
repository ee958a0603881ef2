"""The values of `target`, and the files that each one gets."""

from typing import NamedTuple

from haarvest.jit.library import LIBRARY_SUFFIXES

HEADER_NAME, MODULE_NAME = "haarvest.h", "haarvest.wasm"


class Platform(NamedTuple):
    """A machine to export for.

    Attributes:
        system: As in `create_target`.
        levels: The instruction sets of `create_target` that the library holds. Of two, it selects one at run time.
        zig_target: The target of `zig cc`, with the oldest supported version of the system.
        zig_cpu: The CPU of `zig cc`.
    """

    system: str
    levels: tuple[str, ...]
    zig_target: str
    zig_cpu: str = "baseline"

    @property
    def is_wasm(self) -> bool:
        return self.levels == ("wasm",)

    @property
    def is_microcontroller(self) -> bool:
        return self.system == "none" and not self.is_wasm

    @property
    def static_library_name(self) -> str:
        return "haarvest.lib" if self.system == "windows" else "libhaarvest.a"

    @property
    def shared_library_name(self) -> str | None:
        if self.system not in LIBRARY_SUFFIXES:
            return None
        return f"{'' if self.system == 'windows' else 'lib'}haarvest.{LIBRARY_SUFFIXES[self.system]}"

    def list_files(self) -> list[str]:
        """Return the names of the files that an export writes."""
        if self.is_wasm:
            return [MODULE_NAME, "haarvest.js", "haarvest.d.ts", "package.json", "webcam.html"]
        shared = [self.shared_library_name, "haarvest_detector.py"] if self.shared_library_name else []
        return [HEADER_NAME, self.static_library_name, *shared]


PLATFORMS = {
    "wasm": Platform("none", ("wasm",), "wasm32-freestanding", "mvp+bulk_memory+nontrapping_fptoint+sign_ext"),
    "linux-x86_64": Platform("linux", ("sse4", "avx2"), "x86_64-linux-gnu.2.17"),
    "linux-aarch64": Platform("linux", ("neon",), "aarch64-linux-gnu.2.17"),
    "linux-armv7": Platform("linux", ("armv7",), "arm-linux-gnueabihf.2.17"),
    "macos-x86_64": Platform("macos", ("sse4", "avx2"), "x86_64-macos.13.0"),
    "macos-aarch64": Platform("macos", ("neon",), "aarch64-macos.13.0"),
    "windows-x86_64": Platform("windows", ("sse4", "avx2"), "x86_64-windows-gnu"),
    "windows-aarch64": Platform("windows", ("neon",), "aarch64-windows-gnu"),
    "cortex-m7": Platform("none", ("cortex-m7",), "thumb-freestanding-eabihf", "cortex_m7+fp_armv8d16"),
}
