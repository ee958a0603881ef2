"""The rules for replacing an existing path.

An operation replaces only the kind of file that it writes itself: text by its structure, and images and videos by a
signature. A model gets a numbered backup instead, and a directory of redacted files must be empty. A kind is named
after the command that writes it, such as "detect --draw", because signatures store that name.
"""

import contextlib
import itertools
import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from haarvest.errors import OutputError
from haarvest.files import (
    PathLike,
    check_file_writable,
    refuse_overwriting_inputs,
    report_write_errors,
    write_atomically,
)

# What file managers, file systems and a killed run leave in a directory that its user sees as empty.
_SYSTEM_PATTERNS = (".DS_Store", "._*", ".localized", ".directory", "Thumbs.db", "desktop.ini", ".haarvest-*")
# A row of a CSV file has a fixed number of fields. Repetitions are possessive, so memory does not grow with a file.
_CSV_FIELD = rb'(?:(?:"[^"]*+")++|[^",\r\n]*+)'
_CSV_NUMBER = rb"[-+.\de]*+"
_CSV_ROWS = rb"\r?\n(?:%b(?:,%b){%%d}\r?\n)*+" % (_CSV_FIELD, _CSV_FIELD)
# The confidence and the corners in a row of a table.
_BOX_CELLS = rb" (?:\d\.\d{3}|-)(?: +(?:-?\d+|-)){4} "
# What the whole of each command's text outputs matches, in each format. So a file with any other text is kept.
_OUTPUT_PATTERNS = {
    "detect": [
        rb'(?:\{"image": "(?>.*?", "(?:size|detections|error)": ).*\}\n)++',
        rb"image,label,confidence,x0,y0,x1,y1,angle,error" + _CSV_ROWS % 8,
        rb"image,label,confidence,x0,y0,x1,y1,angle,error(?:,keypoint\d+_x,keypoint\d+_y)++\r?\n"
        rb"(?:%b(?:,%b){8}(?:,%b,%b)++\r?\n)*+" % (_CSV_FIELD, _CSV_FIELD, _CSV_NUMBER, _CSV_NUMBER),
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
        rb"Images: [\d,]+\. Objects: .*\n\n .*\n(?:\w.*  .*\n)++\nIn parentheses: 95% bootstrap intervals\.\n"
        rb"(?:\nClasses of .*:\n(?:\w.*  .*\n)++\nLabelled .*\n(?:\w.*  .*\n)++)*+",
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


def is_device(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written directly instead of being replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def has_content(path: Path) -> bool:
    """Return whether `path` is a non-empty regular file."""
    return path.is_file() and path.stat().st_size > 0


def format_signature(command: str) -> str:
    """Return the signature of a command such as "detect --draw"."""
    return f"Written by haarvest {command}"


def is_output_of(path: Path, command: str) -> bool:
    """Return whether `command` wrote the non-empty file at `path`."""
    patterns = _OUTPUT_PATTERNS.get("--report" if command.endswith("--report") else command)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if patterns is None:
            return content.find(format_signature(command).encode()) >= 0
        return any(re.fullmatch(pattern, content) is not None for pattern in patterns)


def check_overwrite(path: Path, command: str) -> None:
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
        check_overwrite(path, command)


def check_directory_empty(directory: Path) -> None:
    """Raise `OutputError` unless `directory` is missing, or holds nothing but the system's own files."""
    if directory.exists() and not (directory.is_dir() and all(map(_is_system_file, directory.iterdir()))):
        raise OutputError(f"cannot write to {directory}: it must be a new or empty directory")


def _is_system_file(path: Path) -> bool:
    return any(path.match(pattern, case_sensitive=False) for pattern in _SYSTEM_PATTERNS)


def find_backup_path(path: Path) -> Path:
    """Return the first unused path of `NAME.1.bak`, `NAME.2.bak` and so on."""
    candidates = (path.with_name(f"{path.name}.{index}.bak") for index in itertools.count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


@contextlib.contextmanager
def keep_backup(path: Path, report: Callable[[str], None]) -> Iterator[None]:
    """Keep a copy of the file at `path` if the block changes its content, and pass a message to `report`."""
    if not has_content(path):
        yield
        return
    backup, content = find_backup_path(path), path.read_bytes()
    write_atomically(backup, content)
    try:
        yield
    finally:
        if path.read_bytes() == content:
            backup.unlink()
        else:
            report(f"The earlier {path} is kept as {backup}")
