"""Messages and progress bars on standard error, and interruption from the terminal."""

import contextlib
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import TextIO

lazy from rich import console, progress

EXIT_INTERRUPTED = 130
_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with escapes for the characters that a terminal would interpret, except tabs and newlines."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    """Return "1 image" or "2,000 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def discard_stream(stream: TextIO) -> None:
    """Redirect a failed stream to the null device. Otherwise the interpreter flushes it at exit, and fails again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_message(text: str) -> None:
    """Print `text` literally on standard error, above any progress bar. An unwritable log does not end the work."""
    try:
        print(escape_control_characters(text), file=sys.stderr)
    except OSError:
        discard_stream(sys.stderr)


@contextlib.contextmanager
def cancel_on_signals() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C or termination request sets. A second one raises `KeyboardInterrupt`."""
    cancel = threading.Event()

    def request_cancellation(signal_number: int, _frame: object) -> None:
        cancel.set()
        signal.signal(signal_number, signal.default_int_handler)

    handlers = {number: signal.signal(number, request_cancellation) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield cancel
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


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
