"""Each command as a process, start-up included."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND
from benchmarks.sweep import models
from benchmarks.sweep.estimators import TALL, Table
from benchmarks.sweep.inputs import CLIP, PHOTOS, SCENE, create_path, write_input_image
from benchmarks.sweep.timing import Case, Input
from tests.training.badges import write_scenes

HAARVEST_COMMAND = DETECT_COMMAND[:-1]
# Bytecode is cached, as in an installed package.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
TRAINING_FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in models.TRAINING_OPTIONS.items())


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


def start_studio(directory: Path) -> None:
    """Run the studio until it prints its URL."""
    command = [*HAARVEST_COMMAND, "studio", str(directory), "--no-browser", "--threads", "1"]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        has_started = any("http://" in line for line in process.stderr)
        process.kill()
    if not has_started:
        raise SystemExit(f"{command} exited without printing a URL")


def write_table(table: Table) -> Path:
    np.savetxt(path := create_path(".csv"), np.column_stack(table), "%.5g", ",")
    return path


FEW_PHOTOS = PHOTOS._replace(small=(2,), large=(20,))
SCENES = Input("{} scenes", lambda count: write_scenes(create_path(), count), (20,), (400,))
TABLE = TALL._replace(large=(3001, 13)).derive(write_table)

CASES = [
    Case(
        "haarvest detect",
        FEW_PHOTOS,
        create_runner("detect INPUT --model MODEL --threads 1"),
        "cv2",
        lambda directory: run_process([*OPENCV_COMMAND, 1, *directory.glob("*.jpg")]),
    ),
    *(
        Case(f"haarvest {name}", source, create_runner(template))
        for name, source, template in (
            ("detect --draw --crop", FEW_PHOTOS, "detect INPUT --draw OUTPUT --crop OUTPUT --threads 1"),
            ("evaluate --report", FEW_PHOTOS, "evaluate INPUT --report OUTPUT.html --threads 1"),
            ("inspect", models.MODEL, "inspect INPUT"),
            ("inspect --report", SCENE.derive(write_input_image), "inspect MODEL --image INPUT --report OUTPUT.html"),
            ("convert", models.MODEL, "convert INPUT OUTPUT.json"),
            ("train", SCENES, f"train INPUT --output OUTPUT.json --threads 1 {TRAINING_FLAGS}"),
            ("track", CLIP, "track INPUT --threads 1"),
            ("redact", FEW_PHOTOS, "redact INPUT --output OUTPUT --threads 1"),
            ("skin", FEW_PHOTOS, "skin INPUT --output OUTPUT --threads 1"),
            ("compare", TABLE, "compare INPUT --target -1 --threads 1"),
        )
    ),
    Case("haarvest studio", SCENES.derive(lambda path: path.parent), start_studio),
]
