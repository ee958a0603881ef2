"""Ctrl-C ends every command in a bounded time.

Python runs a signal handler only when the main thread returns from a kernel, the compiler or a library, and joins
other threads at exit. A watchdog thread, which the signal wakes through a socket, ends the process if that is too slow.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

from haarvest.cli.console import EXIT_INTERRUPTED, print_message
lazy from haarvest.files import remove_temporary_paths

EXIT_TIMEOUT_SECONDS = 1.4
_SHOW_CURSOR = "\x1b[?25h"  # A progress bar hides it.

_interrupted = threading.Event()
_exit_suspended = threading.Event()


def start_watchdog() -> None:
    """From now on, end the process at most `EXIT_TIMEOUT_SECONDS` after SIGINT. Call it in the main thread."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores SIGINT.
        signal.signal(signal.SIGINT, _record_interrupt)
    threading.Thread(target=_watch_signals, args=[reader], name="haarvest-watchdog", daemon=True).start()
    # A KeyboardInterrupt in a callback of the compiler cannot propagate, and would be printed with a traceback.
    report = sys.unraisablehook
    sys.unraisablehook = lambda details: None if details.exc_type is KeyboardInterrupt else report(details)


def _record_interrupt(_signal_number: int, _frame: object) -> None:
    """The main thread may reach `was_interrupted` before the watchdog wakes."""
    _interrupted.set()
    raise KeyboardInterrupt


def was_interrupted() -> bool:
    """Return whether SIGINT has arrived, even if a library caught the `KeyboardInterrupt`."""
    return _interrupted.is_set()


@contextlib.contextmanager
def suspend_watchdog() -> Iterator[None]:
    """In this block, only a second SIGINT forces the exit. It is for outputs that no later run can reproduce."""
    _exit_suspended.set()
    try:
        yield
    finally:
        _exit_suspended.clear()


def _wait_for_interrupt(reader: socket.socket) -> None:
    while reader.recv(1)[0] != signal.SIGINT:
        pass


def _watch_signals(reader: socket.socket) -> None:
    _wait_for_interrupt(reader)
    _interrupted.set()
    time.sleep(EXIT_TIMEOUT_SECONDS)
    if _exit_suspended.is_set():
        print_message("Saving the outputs. Press Ctrl-C again to discard them.")
        _wait_for_interrupt(reader)
    try:
        remove_temporary_paths()
        # Not through `sys.stderr`: another thread may hold its lock.
        if os.isatty(2):
            os.write(2, f"{_SHOW_CURSOR}\n".encode())
    finally:
        os._exit(EXIT_INTERRUPTED)
