"""Builds libraries from object files with the compiler and the linkers of the `ziglang` package."""

import re
import subprocess
import sys
from pathlib import Path

from haarvest.errors import OutputError
from haarvest.export.platforms import HEADER_NAME, MODULE_NAME, Platform
lazy from haarvest.jit.lowering import C_LIBRARY_NAMES

_WASM_STACK_BYTES = 2**18


def _run_zig(directory: Path, *arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "ziglang", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise OutputError(f"`zig {arguments[0]}` failed with status {result.returncode}: {result.stderr.strip()}")


def _run_compiler(directory: Path, platform: Platform, *arguments: str) -> None:
    _run_zig(directory, "cc", "-target", platform.zig_target, f"-mcpu={platform.zig_cpu}", "-O2", "-g0", *arguments)


def _link_dll(directory: Path, platform: Platform, objects: list[str], functions: list[str], name: str) -> None:
    """Link to the DLLs of Windows 10 directly. `zig cc` would first compile MinGW's runtime, for two minutes."""
    machine = "arm64" if platform.levels == ("neon",) else "i386:x86-64"
    imports = {"ucrtbase": sorted(C_LIBRARY_NAMES), "ntdll": ["__chkstk"]}
    for dll, symbols in imports.items():
        (directory / f"{dll}.def").write_text("\n".join([f"LIBRARY {dll}.dll", "EXPORTS", *symbols]))
        _run_zig(directory, "dlltool", "-m", machine, "-d", f"{dll}.def", "-l", f"{dll}.lib")
    _run_zig(
        directory,
        *("lld-link", "/dll", "/noentry", "/nodefaultlib", "/brepro", "/implib:import.lib"),
        f"/alternatename:_fltused={functions[0]}",  # A marker of floating-point code, which nothing reads.
        f"/out:{name}",
        *(f"/export:{function}" for function in functions),
        *objects,
        *(f"{dll}.lib" for dll in imports),
    )


def link_shared_library(
    directory: Path, platform: Platform, objects: list[str], functions: list[str], name: str
) -> None:
    """Link `objects` in `directory` to the shared library `name`, which exports at least `functions`."""
    if platform.system == "windows":
        _link_dll(directory, platform, objects, functions, name)
    else:
        identity = f"-Wl,-install_name,@rpath/{name}" if platform.system == "macos" else f"-Wl,-soname,{name},-z,defs"
        _run_compiler(directory, platform, "-shared", "-s", identity, *objects, "-lm", "-o", name)


def build_libraries(directory: Path, platform: Platform, source_name: str, object_names: list[str]) -> None:
    """Compile the C file `source_name` in `directory`, and link it with `object_names` to the platform's libraries."""
    flags = "-std=c23", "-ffreestanding", "-fno-stack-protector", "-fno-PIC" if platform.system == "none" else "-fPIC"
    _run_compiler(directory, platform, *flags, "-c", source_name, "-o", "interface.o")
    objects = ["interface.o", *object_names]
    functions = re.findall(r"(?m)^\w.*\b(haarvest_\w+)\(", (directory / HEADER_NAME).read_text("utf-8"))
    if platform.is_wasm:
        _run_zig(
            directory,
            *("wasm-ld", "--no-entry", "--strip-all", "--import-undefined", "--stack-first"),
            *("-z", f"stack-size={_WASM_STACK_BYTES}", "-o", MODULE_NAME),
            *(f"--export={symbol}" for symbol in (*functions, "__heap_base")),
            *objects,
        )
        return
    _run_zig(directory, "ar", "rcsD", platform.static_library_name, *objects)
    if platform.shared_library_name:
        link_shared_library(directory, platform, objects, functions, platform.shared_library_name)
