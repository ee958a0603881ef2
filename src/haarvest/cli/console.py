"""Messages on standard error, and interruption from the terminal."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn, TextIO

from haarvest.text import escape_control_characters

EXIT_INTERRUPTED = 130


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


def exit_with_summary(summary: str, failure_count: int) -> NoReturn:
    """Print the last line of a batch, and exit with status 1 if an input failed."""
    print_message(f"{summary}; {failure_count:,} failed." if failure_count else f"{summary}.")
    sys.exit(1 if failure_count else 0)
