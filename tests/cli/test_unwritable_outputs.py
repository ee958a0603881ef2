"""Every output of every command, when it cannot be written. A file size limit stands for a full disk."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from haarvest import read_image
from tests.cli.commands import COMMAND, run_command
from tests.evaluation.examples import write_portraits
from tests.training.badges import QUICK_FLAGS, write_scenes
from tests.video.clips import encode_clip

resource = pytest.importorskip("resource")

# The output is the last argument.
COMMAND_LINES = [
    "detect {}/found.png -o out/a.jsonl",
    "detect {}/found.png -o out/a.csv",
    "detect {}/found.png -o out/a.json",
    "detect {}/found.png -f yolo -o out/yolo",
    "detect {}/found.png -f voc -o out/voc",
    "detect {}/photo.jpg --draw out/drawn",
    "detect {}/photo.jpg --crop out/crops",
    f"train {{}}/scenes {' '.join(QUICK_FLAGS)} --stage-count 1 -o out/a.xml",
    "evaluate {}/truth.json -o out/a.txt",
    "evaluate {}/truth.json --report out/a.html",
    "inspect face -o out/a.jsonl",
    "inspect face --report out/a.html",
    "convert face out/a.json",
    "track {}/clip.mkv -o out/a.csv",
    "track {}/clip.mkv --draw out/a.mp4",
    "track {}/clip.mkv --draw out/a.mkv",
    "redact {}/photo.jpg --rotations 0 -o out/a.jpg",
    "redact {}/clip.mkv --rotations 0 -o out/a.mp4",
    "skin {}/photo.jpg -o out/skin",
    "compare {}/table.csv --target y --rounds 2 --folds 2 -o out/a.txt",
]
STANDARD_OUTPUT_LINES = [
    "--help",
    "detect {}/found.png",
    "detect {}/found.png -f coco",
    "evaluate {}/truth.json",
    "inspect face",
    "track {}/clip.mkv --draw a.mp4",
    "skin {}/photo.jpg -o skin",
    "compare {}/table.csv --target y --rounds 2 --folds 2",
]
WORK_FUNCTIONS = [
    "haarvest.detection.detector.Detector.detect",
    "haarvest.ensemble.comparison.Comparison.__init__",
    "haarvest.training.classic.trainer.ClassicTrainer.__init__",
    "haarvest.cli.inspect.inspect_model",
]


def write_inputs(directory, portrait_path):
    write_portraits(directory, portrait_path)
    write_scenes(directory / "scenes")
    (directory / "photo.jpg").write_bytes(portrait_path.read_bytes())
    encode_clip(directory / "clip.mkv", [np.roll(read_image(portrait_path)[:480:4, ::4], x, 1) for x in range(4)])
    (directory / "table.csv").write_text("x,y\n" + "".join(f"{x * 7 % 40},{x % 2}\n" for x in range(40)))
    return directory


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, portrait_path):
    return write_inputs(tmp_path_factory.mktemp("inputs"), portrait_path)


@pytest.fixture
def arguments(request, input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [word.format(input_directory) for word in request.param.split()]


@contextlib.contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_files():
    """A journal or a checkpoint is meant to outlive a failed run."""
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not path.name.endswith(("-journal", ".checkpoint"))}


def check_failure(result, name):
    (error,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert (result.status, name in error, result.stderr.splitlines()[-1]) == (1, True, error)


@pytest.mark.parametrize("arguments", COMMAND_LINES, indirect=True)
def test_unwritable_output_is_named_and_nothing_changes(arguments, monkeypatch):
    assert run_command(*arguments).status == 0
    expected = read_files()
    with limit_file_size(max(map(len, expected.values())) - 8):
        check_failure(run_command(*arguments), arguments[-1])
    assert read_files() == expected

    for name in WORK_FUNCTIONS:
        monkeypatch.setattr(name, lambda *_, **__: pytest.fail("the work has started"))
    with limit_file_size(0):
        check_failure(run_command(*arguments), arguments[-1])
    assert read_files() == expected
    below_file = f"{min(expected)}/{arguments[-1]}"
    check_failure(run_command(*arguments[:-1], below_file), below_file)
    assert read_files() == expected


@pytest.mark.parametrize("arguments", STANDARD_OUTPUT_LINES, indirect=True)
def test_full_standard_output_is_named(arguments):
    with Path("/dev/full").open("w") as stream:
        check_failure(run_command(*arguments, stdout=stream), "standard output")
    assert not list(Path().glob("*.*"))


@pytest.mark.parametrize("arguments", ["inspect face", "track {}/clip.mkv --draw a.mp4"], indirect=True)
def test_closed_pipe_is_reported(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stream:
        check_failure(run_command(*arguments, stdout=stream), "closed the pipe")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("redirection", "status", "expected"),
    [
        (">&-", 1, b"error: cannot write standard output: Bad file descriptor\n"),
        ("2>&-", 0, b""),
        ("2>/dev/full", 0, b""),
    ],
)
def test_unusable_standard_stream(tmp_path, redirection, status, expected):
    arguments = ["--version"] if status else ["convert", "face", tmp_path / "a.json"]
    process = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *arguments], capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (status, b"", expected)
