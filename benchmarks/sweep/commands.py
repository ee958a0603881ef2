"""`haarvest detect` as a process, start-up included."""

import os
import subprocess

from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND
from benchmarks.sweep.inputs import PHOTOS
from benchmarks.sweep.timing import Case

# Bytecode is cached, as in an installed package.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}


def run_process(command: list[object]) -> None:
    result = subprocess.run(list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command} exited with status {result.returncode}:\n{result.stderr}")


CASES = [
    Case(
        "haarvest detect",
        PHOTOS,
        lambda directory: run_process([*DETECT_COMMAND, directory, "--model", MODEL, "--threads", 1]),
        "cv2",
        lambda directory: run_process([*OPENCV_COMMAND, 1, *directory.glob("*.jpg")]),
    ),
]
