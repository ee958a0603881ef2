"""The task for one input of a batch, in which a bad input is a result and not an exception."""

import dataclasses
import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from haarvest.batch.executors import map_batch
from haarvest.errors import HaarvestError, OutputError


class Failure(NamedTuple):
    """The result of a task whose input could not be processed."""

    message: str


@dataclasses.dataclass(frozen=True, slots=True)
class _InputPath:
    """A path that opens the same file from any working directory, and that messages show as it was given."""

    directory: str
    name: str

    def __fspath__(self) -> str:
        return os.path.join(self.directory, self.name)  # noqa: PTH118

    def __str__(self) -> str:
        return self.name


def _wrap_path(item: object, directory: str) -> object:
    return _InputPath(directory, os.fspath(item)) if isinstance(item, str | os.PathLike) else item


def _run_task[R](function: Callable[[Any], R], item: object) -> R | Failure:
    try:
        return function(item)
    except OutputError:
        raise
    except (HaarvestError, MemoryError) as error:
        return Failure(str(error) or "out of memory")


def run_tasks[T, R](
    function: Callable[[Any], R], items: Iterable[T], *, threads: int | None = None, scheduler: str | None = None
) -> Generator[tuple[T, R | Failure]]:
    """Yield each item with `function(item)` or a `Failure`, in input order. An `OutputError` ends the batch.

    `function` receives a path as an `os.PathLike` that is valid on every worker. See `map_batch` for the rest.
    """
    pending: deque[T] = deque()
    directory = str(Path.cwd())

    def submit_items() -> Iterator[object]:
        for item in items:
            pending.append(item)
            yield _wrap_path(item, directory)

    task = functools.partial(_run_task, function)
    with closing(map_batch(task, submit_items(), threads=threads, scheduler=scheduler)) as results:
        for result in results:
            yield pending.popleft(), result
