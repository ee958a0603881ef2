"""Messages and progress bars, on standard error."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator

lazy from rich import console, progress

from haarvest.errors import OutputError

_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with escapes for the characters that a terminal would interpret, except tabs and newlines."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(text: str) -> None:
    """Print `text` literally on standard error, above any progress bar."""
    print(escape_control_characters(text), file=sys.stderr)


@contextlib.contextmanager
def report_write_errors(name: object) -> Iterator[None]:
    """Turn an `OSError` into an `OutputError` that names the output. A closed pipe needs no message."""
    try:
        yield
    except OutputError, BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {name}: {error.strerror or error}") from error


def track_progress[T](items: Iterable[T], description: str, total: int | None, completed: int = 0) -> Iterator[T]:
    """Yield `items`, with a progress bar if standard error is a terminal and `total` is not 1."""
    if total == 1 or not sys.stderr.isatty():
        yield from items
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True, soft_wrap=True),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        transient=True,
    ) as bar:
        task = bar.add_task(description, total=total, completed=completed)
        for item in items:
            yield item
            bar.advance(task)
