"""The journal of a batch, from which a run continues after a crash.

Its first line holds the run's settings, and each later line one record as JSON. A last line without a newline
was cut off by the crash.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from haarvest.batch.results import Record
from haarvest.cascade.formats.json_format import encode_json
from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import Verifier
from haarvest.errors import OutputError, ParameterError
from haarvest.files import TEMPORARY_NAME_PATTERN, report_write_errors
from haarvest.overwrite import find_backup_path
from haarvest.progress import Monitor

FORMAT_VERSION = 1
_VERSION_1_VERIFIER_FIELDS = ("input_size", "extent", "layers", "keypoint_count", "calibration", "mirror_order")

type RecordCheck = Callable[[Record], bool]

_Number = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class _Detection(msgspec.Struct, forbid_unknown_fields=True):
    xyxy: tuple[_Number, _Number, _Number, _Number]
    confidence: _Number
    label: str
    angle: _Number = 0
    keypoints: list[tuple[_Number, _Number]] = []


class _Success(msgspec.Struct, forbid_unknown_fields=True):
    image: str
    size: tuple[_Side, _Side]
    detections: list[_Detection]
    file_state: Any = None


class _Failure(msgspec.Struct, forbid_unknown_fields=True):
    image: str
    error: str
    file_state: Any = None


def identify_model(cascade: Cascade) -> str:
    """Return the model's name and digest. A model that fits version 1 of the model format is hashed in that version."""
    content, verifier = encode_json(cascade), cascade.verifier
    has_later_fields = verifier is not None and any(
        getattr(verifier, field.name) != field.default
        for field in msgspec.structs.fields(Verifier)
        if field.name not in _VERSION_1_VERIFIER_FIELDS
    )
    if len(cascade.labels) == 1 and not has_later_fields:
        fields = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        document: Record = {"label" if name == "labels" else name: value for name, value in fields.items()}
        document |= {"version": 1, "label": cascade.label}
        if verifier is not None:
            fields = msgspec.json.decode(fields["verifier"], type=dict[str, msgspec.Raw])
            document["verifier"] = {name: fields[name] for name in _VERSION_1_VERIFIER_FIELDS}
        content = msgspec.json.format(msgspec.json.encode(document), indent=0) + b"\n"
    return f"{cascade.label} {hashlib.sha256(content).hexdigest()[:12]}"


def _decode_line(line: bytes, is_header: bool) -> Record | None:
    """Return `None` for an invalid line. After a power failure, the last blocks may hold any bytes."""
    try:
        record = json.loads(line) if line.endswith(b"\n") else None
        if not isinstance(record, dict):
            return None
        if is_header:
            return record
        checked = msgspec.convert(record, _Failure if "error" in record else _Success)
    except ValueError, RecursionError, msgspec.ValidationError:
        return None
    rows = checked.detections if isinstance(checked, _Success) else ()
    return record if len({len(row.keypoints) for row in rows if row.keypoints}) <= 1 else None


def _read_file_state(path: str) -> list[int] | None:
    """Return the size and the modification time, which show whether an image has changed."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError, ValueError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _name_setting(key: str) -> str:
    """The header stores a parameter such as `crop_margin` under the key "--crop-margin"."""
    return f"`{key[2:].replace('-', '_')}`" if key.startswith("--") else key


def _format_setting(value: Any) -> str:
    if isinstance(value, dict):
        value = {name: item for name, item in value.items() if item is not None}
    return str(value) if value else "not set"


class Journal:
    """An open journal file, which is created if it is missing.

    Attributes:
        finished_count: The number of images that have a record.
        remaining_paths: The images that no earlier run has recorded.
    """

    def __init__(self, path: Path, paths: Iterable[Path]) -> None:
        self._path = path
        self.finished_count = 0
        self.remaining_paths = iter(paths)
        with report_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            self._file = path.open("r+b")

    def start(self, settings: Record, is_current: RecordCheck | None = None) -> str | None:
        """Write `settings` to a new journal, or skip the images that an existing one has recorded.

        Return `None`, or the difference that prevents resuming. With `is_current`, each recorded image must also be
        unchanged and pass that check.
        """
        current = json.loads(
            json.dumps(
                {"journal_version": FORMAT_VERSION, **settings}, default=lambda value: np.asarray(value).tolist()
            )
        )
        recorded = next(self._read_lines(), None)
        if recorded is None:
            self._write_line(current)
        elif changes := [name for name in current if recorded.get(name) != current[name]]:
            return "; ".join(
                f"{_name_setting(name)} was {_format_setting(recorded.get(name))}, "
                f"and is now {_format_setting(current[name])}"
                for name in changes
            )
        for record in self.read_records():
            self.finished_count += 1
            if (path := str(next(self.remaining_paths, "missing"))) != record["image"]:
                return f"image {self.finished_count} was {record['image']}, and is now {path}"
            if is_current and not (record.get("file_state") == _read_file_state(path) and is_current(record)):
                return f"{path} or its outputs have changed"
        return None

    def _read_lines(self) -> Iterator[Record]:
        """Yield the valid lines. When they are exhausted, the file is positioned for writing."""
        self._file.seek(0)
        for index, line in enumerate(iter(self._file.readline, b"")):
            if (record := _decode_line(line, is_header=index == 0)) is None:
                self._file.truncate(self._file.seek(-len(line), 1))
                return
            yield record

    def read_records(self) -> Iterator[Record]:
        """Yield the records written so far. Exhaust it before calling `extend`."""
        lines = self._read_lines()
        next(lines, None)
        count = 0
        for count, record in enumerate(lines, 1):  # noqa: B007
            yield record
        if count < self.finished_count:
            raise OutputError(f"record {count + 1:,} of {self._path} was damaged during the run; run the command again")

    def _write_line(self, record: Record) -> None:
        """Pass `record` to the operating system, so that it outlives this process."""
        with report_write_errors(self._path):
            self._file.write(json.dumps(record).encode() + b"\n")
            self._file.flush()

    def extend(self, records: Iterable[Record]) -> None:
        """Append each of `records` as it arrives."""
        for record in records:
            self._write_line(record | {"file_state": _read_file_state(record["image"])})
            self.finished_count += 1

    def close(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing repeats the error of the last write.
            self._file.close()

    def archive(self, difference: str, monitor: Monitor) -> None:
        """Close the journal and free its path. Its records, if any, are kept in a backup."""
        has_records = any(self.read_records())
        self.close()
        with report_write_errors(self._path):
            if has_records:
                backup = self._path.rename(find_backup_path(self._path))
                message = f"Starting from the first image: {difference}. The earlier journal is kept as {backup}"
                monitor.update(message=message)
            else:
                self._path.unlink()


@contextlib.contextmanager
def open_journal(
    path: Path, settings: Record, paths: Iterable[Path], is_current: RecordCheck, monitor: Monitor, *, must_resume: bool
) -> Iterator[Journal]:
    """Yield the existing journal if it belongs to this run, else a new one. It is deleted when the block succeeds.

    With `must_resume`, only the settings and the names are compared, and a difference raises `ParameterError`.
    """
    journal = Journal(path, paths)
    try:
        if difference := journal.start(settings, None if must_resume else is_current):
            if must_resume:
                raise ParameterError(f"cannot resume from {path}: {difference}. Omit `resume` to start again")
            journal.archive(difference, monitor)
            journal = Journal(path, paths)
            journal.start(settings)
        yield journal
    except KeyboardInterrupt:
        monitor.update(message="Interrupted. To continue, run the same command again.")
        raise
    finally:
        journal.close()
    path.unlink(missing_ok=True)


def remove_partial_files(outputs: Iterable[Path | None]) -> None:
    """Delete the temporary files that a killed run left under those of `outputs` that are directories."""
    for directory in filter(None, outputs):
        for path in directory.rglob(TEMPORARY_NAME_PATTERN):
            path.unlink(missing_ok=True)
