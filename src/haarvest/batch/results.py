"""Result records as a table, JSON Lines or CSV.

A record is a dict: the fields that identify an image or a frame, and then "detections" or "error".
"""

import contextlib
import functools
import io
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal
lazy import csv
lazy import json

import numpy as np

from haarvest.detections import Detections
from haarvest.files import open_atomically, report_write_errors
from haarvest.overwrite import is_device
from haarvest.text import escape_control_characters

type Record = dict[str, Any]
type TextFormat = Literal["table", "jsonl", "csv"]

_FORMAT_OF_SUFFIX: dict[str, TextFormat] = {".csv": "csv", ".txt": "table"}
_CORNER_COLUMNS = ("x0", "y0", "x1", "y1")
_TABLE_FORMATS = {"confidence": ".3f", "time": ".3f", **dict.fromkeys((*_CORNER_COLUMNS, "angle"), ".0f")}
_MIN_LABEL_WIDTH = 13
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def serialize_detections(detections: Detections) -> list[Record]:
    """Return JSON values for the fields of `detections` except `class_id`. Pixels get 3 decimals, confidence 6."""
    rows = []
    for detection in detections:
        row = {name: value for name, value in detection._asdict().items() if value is not None and name != "class_id"}
        row["xyxy"] = [round(value, 3) for value in detection.xyxy]
        row["confidence"] = round(detection.confidence, 6)
        if detection.angle is not None:
            row["angle"] = round(detection.angle, 3)
        points = row.pop("keypoints", None)
        if points and all(math.isfinite(x + y) for x, y in points):
            row["keypoints"] = [[round(x, 3), round(y, 3)] for x, y in points]
        rows.append(row)
    return rows


def _add_class_ids(record: Record, labels: Sequence[str]) -> Record:
    """Return `record` with each detection's index in `labels`, if there are several."""
    if len(labels) < 2 or "detections" not in record:
        return record
    class_ids = {label: index for index, label in enumerate(labels)}
    return record | {"detections": [row | {"class_id": class_ids.get(row["label"])} for row in record["detections"]]}


def deserialize_detections(rows: Sequence[Record]) -> Detections:
    """Return the `Detections` that `serialize_detections` converted to `rows`."""
    parts: list[Record] = [
        {name: np.array([value], np.str_ if name == "label" else np.float32) for name, value in row.items()}
        for row in rows
    ]
    return Detections.concatenate([Detections(**arrays) for arrays in parts])


def select_text_format(path: Path | None) -> TextFormat:
    """Return the format that the extension of `path` implies; a table for standard output."""
    return "table" if path is None else _FORMAT_OF_SUFFIX.get(path.suffix.lower(), "jsonl")


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[IO[str]]:
    """Yield a UTF-8 stream to standard output if `path` is `None`, else to a file that is replaced atomically."""
    # In JSON, the escape of an undecodable byte of a file name reads back as the same name.
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": "\n"}
    if path is not None and not is_device(path):
        with open_atomically(path, "w", **options) as stream:
            yield stream
        return
    if path is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(**options, line_buffering=True)
    with (
        report_write_errors(path or "standard output"),
        path.open("w", **options) if path else contextlib.nullcontext(sys.stdout) as device,
    ):
        yield device


@functools.cache
def list_keypoint_columns(keypoint_count: int) -> tuple[str, ...]:
    """Return the names of the CSV columns for the coordinates of `keypoint_count` keypoints."""
    return tuple(f"keypoint{index}_{axis}" for index in range(keypoint_count) for axis in "xy")


def _flatten_records(records: Iterable[Record]) -> Iterator[Record]:
    """Yield one row per detection, and one for a record without detections."""
    for record in records:
        for detection in record.get("detections") or [{}]:
            keypoints = detection.get("keypoints", ())
            names = _CORNER_COLUMNS + list_keypoint_columns(len(keypoints))
            coordinates = itertools.chain(detection.get("xyxy", ()), *keypoints)
            yield record | detection | dict(zip(names, coordinates, strict=False))


def escape_formula(value: Any) -> Any:
    """Return a CSV cell. A spreadsheet evaluates one that starts like a formula, unless an apostrophe precedes it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value


def join_cells(cells: Iterable[str]) -> str:
    """Return one line of a table."""
    return escape_control_characters("  ".join(cells)).replace("\n", r"\n").rstrip() + "\n"


def _format_table_row(cells: dict[str, str], widths: dict[str, int]) -> str:
    return join_cells(
        text.ljust(widths[name]) if name in widths else text.rjust(max(5, len(name))) for name, text in cells.items()
    )


def write_records(
    records: Iterable[Record],
    text_format: TextFormat,
    columns: Sequence[str],
    stream: IO[str],
    labels: Sequence[str] = (),
) -> None:
    """Write `records` as they arrive.

    `columns` selects the fields for a table or CSV, from those of the records and their detections, x0, y0, x1, y1
    and `list_keypoint_columns`. `labels` are the classes, which give JSON Lines its `class_id` and a table its column
    width.
    """
    if text_format == "jsonl":
        for record in records:
            stream.write(json.dumps(_add_class_ids(record, labels), ensure_ascii=False) + "\n")
    elif text_format == "csv":
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows([escape_formula(row.get(name)) for name in columns] for row in _flatten_records(records))
    else:
        widths = {"label": max([_MIN_LABEL_WIDTH, *map(len, labels)]), "image": 0}
        for index, row in enumerate(_flatten_records(records)):
            if index == 0:  # Not earlier: messages about compilation would separate it from the rows.
                stream.write(_format_table_row({name: name for name in columns}, widths))
            cells = {name: format(row[name], _TABLE_FORMATS.get(name, "")) if name in row else "-" for name in columns}
            stream.write(_format_table_row(cells | ({"label": "(error)"} if "error" in row else {}), widths))
