"""Checks of output paths, before any work. A command replaces only the kind of file that it writes itself."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

import typer

from haarvest.errors import OutputError
from haarvest.files import PathLike, check_file_writable, refuse_overwriting_inputs, report_write_errors
lazy from haarvest.imaging.signatures import has_signature

# A row of a CSV file has a fixed number of fields. Repetitions are possessive, so memory does not grow with a file.
_CSV_FIELD = rb'(?:(?:"[^"]*+")++|[^",\r\n]*+)'
_CSV_ROWS = rb"\r?\n(?:%b(?:,%b){%%d}\r?\n)*+" % (_CSV_FIELD, _CSV_FIELD)
# The confidence and the corners in a row of a table.
_BOX_CELLS = rb" (?:\d\.\d{3}|-)(?: +(?:-?\d+|-)){4} "
# What the whole of each command's text outputs matches, in each format. So a file with any other text is kept.
_OUTPUT_PATTERNS = {
    "detect": [
        rb'(?:\{"image": "(?>.*?", "(?:size|detections|error)": ).*\}\n)++',
        rb"image,label,confidence,x0,y0,x1,y1,angle,error" + _CSV_ROWS % 8,
        rb"label +confidence +x0 +y0 +x1 +y1 +(?:angle +)?image\n(?:.*%b.*\n)*+" % _BOX_CELLS,
        # COCO. `write_dataset` writes ground truth in this form too, without `path` and `score`.
        rb'\{"info": \{"description": "haarvest", "version": "\d+"\},\r?\n"images": \[\r?\n'
        rb'(?:\{"id": .*"path": ".*"\},?\r?\n)*+\],\r?\n"annotations": \[\r?\n'
        rb'(?:\{"id": .*"score": .*\},?\r?\n)*+\],\r?\n"categories": .*\}\r?\n',
    ],
    "track": [
        rb'(?:\{"frame": \d+, "time": .*"detections": .*\}\n)++',
        rb"frame,time,track_id,label,confidence,x0,y0,x1,y1,is_detected" + _CSV_ROWS % 9,
        rb"frame,time,track_id,label,confidence,x0,y0,x1,y1,is_detected,angle" + _CSV_ROWS % 10,
        rb"frame +time +track_id +label +confidence +x0 +y0 +x1 +y1 +is_detected(?: +angle)?\n"
        rb"(?: *\d+ .*%b.*\n)*+" % _BOX_CELLS,
    ],
    "evaluate": [
        rb'(?:\{"model":".*","image_count":\d+,"object_count":\d+,"min_confidence":.*\}\n)++',
        rb"Images: [\d,]+\. Objects: .*\n\n .*\n(?:\w.*  .*\n)++\nIn parentheses: 95% bootstrap intervals\.\n",
    ],
    "inspect": [
        rb'\{"model":".*","label":".*","kind":.*"stages":.*\}\n',
        rb"Label: .*\nWindow: .*\n(?:[\w ]+: .*\n)++\nStage .* Weak classifiers .*\n(?:\d[-\d,.% ]*+\n)++",
    ],
    "compare": [
        rb'(?:\{"classifier":"[^"]*","error":[^,]*,"low":[^,]*,"high":[^,]*\}\n)++',
        rb"[\d,]+ rows, .*\n.*\n[\d,]+-fold .*\n\nClassifier +Error +95% interval\n(?:.*% to .*%\n)++",
    ],
    "skin --fit": [rb'\{"format":"haarvest-skin".*\}\n?'],
    "--report": [rb"(?is:<!doctype html>.*)\n<footer>Written by haarvest\.</footer>\r?\n</body>\r?\n</html>\s*"],
}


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


def is_output_of(path: Path, command: str) -> bool:
    """Return whether `command` wrote the non-empty file at `path`."""
    patterns = _OUTPUT_PATTERNS.get("--report" if command.endswith("--report") else command)
    if patterns is None:
        return has_signature(path, command)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(re.fullmatch(pattern, content) is not None for pattern in patterns)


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
