"""Inputs and timing shared by the detection benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import llvmlite.binding
import numpy as np

from haarvest.jit.simd import LANE_COUNT


def get_data_directory() -> Path:
    """Return the directory of public data sets that docs/benchmarks.md lists."""
    if "HAARVEST_DATA" not in os.environ:
        raise SystemExit("Set HAARVEST_DATA to the data directory; see docs/benchmarks.md.")
    return Path(os.environ["HAARVEST_DATA"])


def describe_machine() -> str:
    cpu_name = llvmlite.binding.get_host_cpu_name()
    return f"{cpu_name}, {LANE_COUNT} lanes, {os.process_cpu_count()} CPUs, OpenCV {cv2.__version__}"


def list_cascades() -> list[Path]:
    """Return OpenCV's stock cascades, and those from users that it can run."""
    directories = (Path(cv2.data.haarcascades), get_data_directory() / "cascades")
    paths = [path for directory in directories for path in sorted(directory.glob("*.xml"))]
    return [path for path in paths if not path.name.startswith("hog")]


def read_photos(count: int) -> list[np.ndarray]:
    """Return `count` evenly spaced FDDB photos, in BGR."""
    paths = sorted((get_data_directory() / "faces/fddb").rglob("*.jpg"))
    return [cv2.imread(paths[index * len(paths) // count]) for index in range(count)]


def create_mosaic(photos: Iterable[np.ndarray], width: int, height: int) -> np.ndarray:
    """Fill a frame with `photos` at their own resolution, so that it has detail everywhere."""
    frame, x, y, row_height = np.empty((height, width, 3), np.uint8), 0, 0, height
    for photo in photos:
        target = frame[y : y + photo.shape[0], x : x + photo.shape[1]]
        target[:] = photo[: target.shape[0], : target.shape[1]]
        x, row_height = x + photo.shape[1], min(row_height, photo.shape[0])
        if x >= width:
            x, y, row_height = 0, y + row_height, height
        if y >= height:
            return frame
    raise ValueError(f"too few photos to fill {width}x{height}")


def time_functions(
    functions: Sequence[Callable], inputs: Iterable, repeat_count: int, clock: Callable[[], float] = time.perf_counter
) -> np.ndarray:
    """Return each function's mean milliseconds per input. Calls are interleaved, and the best repeat counts."""

    def time_call(function: Callable, argument: object) -> float:
        start = clock()
        function(argument)
        return 1000 * (clock() - start)

    times = [[[time_call(f, item) for f in functions] for _ in range(repeat_count)] for item in inputs]
    return np.min(times, axis=1).mean(axis=0)


def run_trainer(arguments: list, model_path: Path) -> str:
    """Run `haarvest train`, and describe its cost."""
    command = [Path(sys.executable).with_name("haarvest"), "train", *map(str, arguments), "--output", model_path]
    start = time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start:.1f} s, {cpu_seconds:.1f} CPU s, {usage.ru_maxrss / 2**20:.2f} GB"
