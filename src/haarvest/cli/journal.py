"""The journal of a batch, from which `--resume` continues after a crash.

Its first line holds the run's settings, and each later line one record as JSON. A last line without a newline
was cut off by the crash.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from haarvest.cli.console import print_message, report_write_errors
from haarvest.cli.results import Record
from haarvest.errors import ParameterError

FORMAT_VERSION = 1


class Journal:
    """An open journal file."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file

    def start(self, settings: Record) -> None:
        """Write `settings` to a new journal, or check that they equal those of an existing one."""
        current = json.loads(json.dumps({"journal_version": FORMAT_VERSION, **settings}))
        recorded = next(self._read_lines(), None)
        if recorded is None:
            self.append(current)
        elif changes := [name for name in current if recorded.get(name) != current[name]]:
            details = "; ".join(f"{name} was {recorded.get(name)}, and is now {current[name]}" for name in changes)
            raise ParameterError(f"cannot resume from {self._path}: {details}. Omit --resume to start again")

    def _read_lines(self) -> Iterator[Record]:
        """Yield the complete lines. When they are exhausted, the file is positioned for `append`."""
        self._file.seek(0)
        for line in iter(self._file.readline, b""):
            try:
                record = json.loads(line) if line.endswith(b"\n") else None
            except ValueError:  # After a power failure, the last blocks may hold any bytes.
                record = None
            if not isinstance(record, dict):
                self._file.truncate(self._file.seek(-len(line), 1))
                return
            yield record

    def read_records(self) -> Iterator[Record]:
        """Yield the records written so far. Exhaust it before calling `append`."""
        lines = self._read_lines()
        next(lines, None)
        return lines

    def skip_finished(self, paths: Iterator[Path]) -> int:
        """Consume from `paths` the images that have a record, and return their count."""
        count = 0
        for count, record in enumerate(self.read_records(), 1):
            if (path := str(next(paths, "missing"))) != record.get("image"):
                raise ParameterError(
                    f"cannot resume from {self._path}: image {count} was {record.get('image')}, and is now {path}. "
                    "Omit --resume to start again"
                )
        return count

    def append(self, record: Record) -> None:
        """Pass `record` to the operating system, so that it outlives this process."""
        with report_write_errors(self._path):
            self._file.write(json.dumps(record).encode() + b"\n")
            self._file.flush()

    def extend(self, records: Iterable[Record]) -> None:
        """Append each of `records` as it arrives."""
        for record in records:
            self.append(record)


@contextlib.contextmanager
def open_journal(path: Path, settings: Record, resume: bool) -> Iterator[Journal]:
    """Yield a new journal, or with `resume` the existing one. It is deleted when the block succeeds."""
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not resume:
            path.unlink(missing_ok=True)  # Not truncated: a process that still has it open keeps its own.
        path.touch()
        file = path.open("r+b")
    try:
        journal = Journal(path, file)
        journal.start(settings)
        yield journal
    except KeyboardInterrupt:
        print_message("Interrupted. To continue, run the same command with --resume.")
        raise
    finally:
        with contextlib.suppress(OSError):  # On a full disk, closing repeats the error of `append`.
            file.close()
    path.unlink(missing_ok=True)


def remove_partial_files(outputs: Iterable[Path | None]) -> None:
    """Delete the temporary files that a killed run left under those of `outputs` that are directories."""
    for directory in filter(None, outputs):
        for path in directory.rglob(".haarvest-*.partial"):
            path.unlink(missing_ok=True)
