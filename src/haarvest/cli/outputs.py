"""Checks of output paths, before any work. A command replaces only the kind of file that it writes itself."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import typer

from haarvest.errors import OutputError
from haarvest.files import PathLike, check_file_writable, refuse_overwriting_inputs, report_write_errors
lazy from haarvest.imaging.signatures import has_signature

_HEADER_SIZE = 2**16
_COCO_START = b'{"info": {"description": "haarvest"'
# What the start of each command's text outputs matches, in JSON Lines, in CSV and as a table.
_HEADER_PATTERNS = {
    "detect": rb'\{"image": ".*", "(detections|error)": |image,label,confidence,x0,|label +confidence +x0 ',
    "track": rb'\{"frame": \d+, "time": |frame,time,track_id,|frame +time +track_id ',
    "evaluate": rb'\{"model":.*"precision":|(?s:.*)95% bootstrap intervals',
    "inspect": rb'\{"model":.*"stages":|(?s:.*)\nStage .* Weak classifiers ',
    "compare": rb'\{"classifier":|(?s:.*)\nClassifier +Error +95% interval',
    "skin --fit": rb'\{"format":"haarvest-skin"',
}
_REPORT_FOOTER = b"<footer>Written by haarvest."


def parse_output_file(text: str) -> Path | None:
    """Return the path of an output file, or `None` for "-", which is standard output."""
    if text.endswith(("/", os.sep)):
        raise typer.BadParameter(f"{text} names a directory, but the output is one file", param_hint="--output")
    return None if text == "-" else Path(text)


def is_device(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written directly instead of being replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def has_content(path: Path) -> bool:
    """Return whether `path` is a non-empty regular file."""
    return path.is_file() and path.stat().st_size > 0


def _is_ground_truth(line: bytes) -> bool:
    """Return whether a line that `write_coco` wrote is a box without a score, or has a labelling state."""
    return (b'"image_id"' in line and b'"score"' not in line) or b'"is_complete"' in line or b'"rejected_' in line


def is_output_of(path: Path, command: str) -> bool:
    """Return whether `command` wrote the non-empty file at `path`."""
    is_report = command.endswith("--report")
    if not is_report and command not in _HEADER_PATTERNS:
        return has_signature(path, command)
    with path.open("rb") as file:
        if is_report:
            return any(line.startswith(_REPORT_FOOTER) for line in file)
        if command == "detect" and file.peek().startswith(_COCO_START):  # The studio saves its labels in this form.
            return not any(map(_is_ground_truth, file))
        return re.match(_HEADER_PATTERNS[command], file.read(_HEADER_SIZE)) is not None


def refuse_foreign_file(path: Path, command: str) -> None:
    """Raise `OutputError` if `path` is a file that `command` did not write."""
    with report_write_errors(path):
        if has_content(path) and not is_output_of(path, command):
            raise OutputError(
                f"cannot replace {path}: it is not an output of `haarvest {command}`. "
                "Choose another output path, or delete the file"
            )


def check_output(path: Path | None, command: str, input_paths: Iterable[PathLike] = ()) -> None:
    """Raise `OutputError` if the file `path` is an input, is not an output of `command`, or cannot be written."""
    if path is not None and not is_device(path):
        refuse_overwriting_inputs(path, input_paths)
        check_file_writable(path)
        refuse_foreign_file(path, command)
