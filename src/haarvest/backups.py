"""Numbered backups of files that took long to make."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from haarvest.files import write_atomically


def find_backup_path(path: Path) -> Path:
    """Return the first unused path of `NAME.1.bak`, `NAME.2.bak` and so on."""
    candidates = (path.with_name(f"{path.name}.{index}.bak") for index in itertools.count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


@contextlib.contextmanager
def keep_backup(path: Path, report: Callable[[str], None]) -> Iterator[None]:
    """Keep a copy of the file at `path` if the block changes its content, and pass a message to `report`."""
    if not path.is_file() or not path.stat().st_size:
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
