"""The `Monitor` of the command line."""

import sys
from collections.abc import Iterable, Iterator
from typing import override

lazy from rich import console, progress

from haarvest.cli.console import print_message
from haarvest.cli.flags import translate_message
from haarvest.progress import Monitor


class ConsoleMonitor(Monitor):
    """Prints messages on standard error and, if that is a terminal, a progress bar for more than one item."""

    def __init__(self) -> None:
        super().__init__(lambda report: print_message(translate_message(report.message)) if report.message else None)

    @override
    def track[T](self, items: Iterable[T], phase: str, total: int | None, completed: int = 0) -> Iterator[T]:
        items = super().track(items, phase, total, completed)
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
            task = bar.add_task(phase, total=total, completed=completed)
            for item in items:
                yield item
                bar.advance(task)
