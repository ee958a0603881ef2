"""Ordered maps over executors, and the thread pool that kernels share."""

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from numbers import Integral

from haarvest.errors import ParameterError


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or the number of usable CPUs if it is `None`."""
    if threads is None:
        return os.process_cpu_count() or 1
    if not isinstance(threads, Integral) or int(threads) < 1:
        raise ParameterError(f"threads={threads!r} must be a positive integer or None")
    return int(threads)


@functools.cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(resolve_thread_count(None), thread_name_prefix="haarvest")


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> list[R]:
    """Return `[function(item) for item in items]`, computed by the caller and `thread_count - 1` pool threads.

    Calls may nest: the caller never waits for a pool thread that has not started.
    """
    pending = deque(enumerate(items))
    if thread_count == 1 or len(pending) <= 1:
        return [function(item) for _, item in pending]
    results: dict[int, R] = {}

    def consume_items() -> None:
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            pending.clear()  # After an exception, the other threads stop at their next item.

    pool = _get_thread_pool(os.getpid())
    futures: list[Future[None]] = []
    with contextlib.suppress(RuntimeError):  # Once the main thread has ended, the pool refuses work.
        futures.extend(pool.submit(consume_items) for _ in range(min(thread_count, len(pending)) - 1))
    try:
        consume_items()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
    return [results[index] for index in range(len(results))]


def map_ordered[T, R](
    executor: Executor,
    function: Callable[[T], R],
    items: Iterable[T],
    depth: int,
    get_result: Callable[[Future[R]], R] = Future.result,
) -> Generator[R]:
    """Yield `function(item)` in input order, with at most `depth` items submitted and not yet yielded."""
    iterator = iter(items)
    futures = deque(executor.submit(function, item) for item in itertools.islice(iterator, depth))
    try:
        while futures:
            yield get_result(futures.popleft())
            futures.extend(executor.submit(function, item) for item in itertools.islice(iterator, 1))
    finally:
        for future in futures:
            future.cancel()
