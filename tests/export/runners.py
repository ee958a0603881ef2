"""Runs exported libraries: in Node, natively, and under QEMU."""

import base64
import functools
import importlib.util
import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from haarvest.export.platforms import PLATFORMS

SOURCE_DIRECTORY = Path(__file__).parent
GRAY, RGB, BGR, RGBA, BGRA = range(5)
_MPS2_OPTIONS = [
    "-M",
    "mps2-an500",
    "-nic",
    "none",
    "-display",
    "none",
    "-semihosting",
    "-icount",
    "shift=0",
    "-kernel",
]
# The target, and the command that runs a program for it. The paths are those of Debian's libc6-*-cross packages.
MACHINES = {
    "x86-64": ("linux-x86_64", ["env"]),
    "x86-64 without AVX": ("linux-x86_64", ["qemu-x86_64-static", "-cpu", "Nehalem"]),
    "AArch64": ("linux-aarch64", ["qemu-aarch64-static", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]),
    "ARMv7": ("linux-armv7", ["qemu-arm-static", "-cpu", "cortex-a8", "-L", "/usr/arm-linux-gnueabihf"]),
    "Cortex-M7": ("cortex-m7", ["qemu-system-arm", *_MPS2_OPTIONS]),
    "Node": ("wasm", ["node"]),
}
_RESPONSE = struct.Struct("<4iq")


class Response(NamedTuple):
    """`rows` hold the floats of each `haarvest_detection`. Only Cortex-M7 measures the stack and the instructions."""

    status: int
    rows: np.ndarray
    workspace_size: int
    stack_size: int
    instruction_count: int


def is_available(machine):
    program, *arguments = MACHINES[machine][1]
    directories = [Path(argument) for argument in arguments if argument.startswith("/")]
    is_host_supported = sys.platform == "linux" or machine == "Node"
    return is_host_supported and shutil.which(program) is not None and all(map(Path.exists, directories))


def list_bare_metal_arguments():
    """Without a C library, zig supplies the functions of math.h but `pow`, which comes from its copy of musl."""
    musl = Path(importlib.util.find_spec("ziglang").origin).with_name("lib") / "libc/musl"
    names = "pow", "pow_data", "exp_data", "__math_invalid", "__math_oflow", "__math_uflow", "__math_xflow"
    includes = (
        "src/include",
        "src/internal",
        "arch/arm",
        "arch/generic",
        "include",
        "../include/arm-linux-musl",
        "../include/generic-musl",
    )
    return [
        *("-w", "-ffreestanding", "-T", SOURCE_DIRECTORY / "cortex_m7.ld"),
        *(musl / f"src/math/{name}.c" for name in names),
        *(f"-I{musl / name}" for name in includes),
    ]


@functools.cache
def build_driver(target, directory):
    """Link driver.c to the static library in `directory`, with gcc for x86-64 and with zig for other CPUs."""
    platform, program = PLATFORMS[target], directory / "driver"
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", platform.zig_target, f"-mcpu={platform.zig_cpu}"]
    compiler = ["gcc", "-std=gnu99", "-pedantic"] if target == "linux-x86_64" else zig
    linking = list_bare_metal_arguments() if target == "cortex-m7" else ["-lm"]
    inputs = [SOURCE_DIRECTORY / "driver.c", directory / "libhaarvest.a", "-I", directory]
    subprocess.run(
        [*compiler, "-O2", "-g0", "-Wall", "-Wextra", "-Werror", *inputs, *linking, "-o", program], check=True
    )
    return program


def encode_request(image, *, options=None, capacity=1000, workspace_size=0, **fields):
    """Return a request of driver.c. `fields` replace those of the `haarvest_image` of the array `image`."""
    format_by_shape = {(): GRAY, (3,): RGB, (4,): RGBA}
    height, width = image.shape[:2]
    defaults = {
        "width": width,
        "height": height,
        "row_stride": image[0].size,
        "format": format_by_shape[image.shape[2:]],
    }
    values = options is not None, *(defaults | fields).values(), image.size, capacity, workspace_size
    return struct.pack("<6di4x8i", *(options or [0] * 7), *values) + image.tobytes()


def run_requests(machine, directory, requests):
    """Return a `Response` for each result of `encode_request`."""
    target, command = MACHINES[machine]
    (directory / "input.bin").write_bytes(b"".join(requests))
    subprocess.run([*command, build_driver(target, directory)], cwd=directory, stdin=subprocess.DEVNULL, check=True)
    responses = []
    with (directory / "output.bin").open("rb") as output:
        for request in requests:
            status, row_size, *measurements = _RESPONSE.unpack(output.read(_RESPONSE.size))
            count = struct.unpack_from("<i", request, 80)[0] if status == -5 else max(status, 0)
            rows = np.frombuffer(output.read(count * row_size), np.float32).reshape(count, row_size // 4)
            responses.append(Response(status, rows, *measurements))
    return responses


def encode_image(image, **fields):
    """Return an array as JSON for a JavaScript driver."""
    return {
        "data": base64.b64encode(image.tobytes()).decode(),
        "width": image.shape[1],
        "height": image.shape[0],
    } | fields


def run_node(directory, requests):
    """Return the detections or the error message for each result of `encode_image`."""
    command = ["node", SOURCE_DIRECTORY / "driver.mjs", directory]
    return json.loads(
        subprocess.run(command, input=json.dumps(requests).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def convert_to_rows(detections):
    """Return rows of (x0, y0, x1, y1, confidence, angle, class, keypoints...) for detection objects."""
    records = [item if isinstance(item, dict) else item._asdict() for item in detections]
    rows = [
        [
            *r["xyxy"],
            r["confidence"],
            r["angle"] or 0,
            r.get("class_id", r.get("classId")),
            *np.ravel(r["keypoints"] or []),
        ]
        for r in records
    ]
    return np.float32(rows) if rows else np.empty((0, 7), np.float32)


def detect_images(machine, directory, images):
    """Return the rows of `convert_to_rows` for each image."""
    if machine == "Node":
        return list(map(convert_to_rows, run_node(directory, list(map(encode_image, images)))))
    responses = run_requests(machine, directory, list(map(encode_request, images)))
    assert [response.status for response in responses if response.status < 0] == []
    return [np.column_stack([r.rows[:, :6], r.rows[:, 6].view(np.int32), r.rows[:, 7:]]) for r in responses]


def measure_difference(actual, expected):
    """Return the largest difference of a coordinate or an angle, and of a confidence, between lists of rows."""
    assert [rows[:, 6].tolist() for rows in actual] == [rows[:, 6].tolist() for rows in expected]
    differences = np.concatenate([np.abs(a - b) for a, b in zip(actual, expected, strict=True) if len(b)])
    return np.delete(differences, 4, axis=1).max(), differences[:, 4].max()


def measure_flash_size(directory):
    """Return the bytes that the Cortex-M7 driver loads: the library, its model, math functions and itself."""
    elf = build_driver("cortex-m7", directory).read_bytes()
    table_offset, entry_size, entry_count = struct.unpack_from("<I10xHH", elf, 28)
    segments = [struct.unpack_from("<I12xI", elf, table_offset + index * entry_size) for index in range(entry_count)]
    return sum(size for kind, size in segments if kind == 1)
