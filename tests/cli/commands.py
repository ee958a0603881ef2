"""Run the command line in this process, and build inputs for it."""

import contextlib
import io
import sys
from types import SimpleNamespace

import pytest
from PIL import Image

from haarvest.cli import main

COMMAND = [sys.executable, "-c", "from haarvest.cli import main; main()"]


def run_command(*arguments, stdout=None):
    """Return the exit status, standard output (unless it goes to the stream `stdout`) and standard error."""
    output, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(stdout or output),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as caught,
    ):
        main([str(argument) for argument in arguments])
    return SimpleNamespace(status=caught.value.code, stdout=output.getvalue(), stderr=stderr.getvalue())


def write_portraits(portrait_path, paths):
    """Write a small portrait of another size to each path."""
    with Image.open(portrait_path) as portrait:
        small = portrait.reduce(4)
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        small.crop((index % 16, index // 16 % 16, 128, 120)).save(path)
