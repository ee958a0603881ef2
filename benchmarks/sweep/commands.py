"""Each command as a process, start-up included."""

import os
import subprocess
from collections.abc import Callable

from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND
from benchmarks.sweep.inputs import PHOTOS, create_path
from benchmarks.sweep.timing import Case

HAARVEST_COMMAND = DETECT_COMMAND[:-1]
# Bytecode is cached, as in an installed package.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}


def run_process(command: list[object]) -> None:
    result = subprocess.run(list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command} exited with status {result.returncode}:\n{result.stderr}")


def create_runner(template: str) -> Callable[[object], None]:
    """In `template`, INPUT is the input, MODEL is the peer's cascade, and OUTPUT starts a new path."""

    def run_command(source: object) -> None:
        paths = {"INPUT": source, "MODEL": MODEL}
        words = [create_path(word[6:]) if word.startswith("OUTPUT") else word for word in template.split()]
        run_process([*HAARVEST_COMMAND, *(paths.get(word, word) for word in words)])

    return run_command


FEW_PHOTOS = PHOTOS._replace(small=(2,), large=(20,))

CASES = [
    Case(
        "haarvest detect",
        FEW_PHOTOS,
        create_runner("detect INPUT --model MODEL --threads 1"),
        "cv2",
        lambda directory: run_process([*OPENCV_COMMAND, 1, *directory.glob("*.jpg")]),
    ),
]
