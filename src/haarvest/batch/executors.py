"""One ordered, streaming map for local threads and for a Dask cluster."""

import os
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

from haarvest.batch.chunks import split_into_chunks
from haarvest.errors import require_extra
from haarvest.parallel import map_ordered, resolve_thread_count
from haarvest.progress import Monitor
lazy from haarvest.batch.cluster import map_on_cluster

_PENDING_CHUNKS_PER_THREAD = 8
_CHUNK_SECONDS = 0.008
_MAX_CHUNK_SIZE = 8
_task_monitor: ContextVar[Monitor] = ContextVar("task_monitor")


def get_task_monitor() -> Monitor:
    """Return the monitor for a long task of `map_batch`. On local threads, it is cancelled when the caller stops."""
    return _task_monitor.get(None) or Monitor()


def _map_on_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> Generator[R]:
    """Paths that are quick to process go in chunks: each result that wakes the caller costs a handover of the GIL."""
    item_seconds = _CHUNK_SECONDS

    def process_chunk(chunk: list[T]) -> list[R]:
        nonlocal item_seconds
        start = time.perf_counter()
        results = [function(item) for item in chunk]
        item_seconds = (time.perf_counter() - start) / len(chunk)
        return results

    def get_max_chunk_size(item: T) -> int:
        is_path = isinstance(item, str | os.PathLike)  # Other items may hold pixels.
        return max(1, int(_CHUNK_SECONDS / max(item_seconds, _CHUNK_SECONDS / _MAX_CHUNK_SIZE))) if is_path else 1

    monitor, depth = Monitor(), _PENDING_CHUNKS_PER_THREAD * thread_count
    chunks = split_into_chunks(items, thread_count, get_max_chunk_size)
    with (
        ThreadPoolExecutor(thread_count, "haarvest-batch", _task_monitor.set, (monitor,)) as executor,
        closing(map_ordered(executor, process_chunk, chunks, depth)) as chunk_results,
    ):
        try:
            for results in chunk_results:
                yield from results
        finally:
            monitor.cancel()


def map_batch[T, R](
    function: Callable[[T], R], items: Iterable[T], *, threads: int | None = None, scheduler: str | None = None
) -> Generator[R]:
    """Yield `function(item)` in input order. `items` is consumed lazily, so memory does not grow with its length.

    Args:
        function: Runs on several items at once. On a cluster it must be picklable, is sent once to each worker, and
            may run again if a worker dies; its paths must be absolute and on shared storage.
        items: The inputs.
        threads: The number of local threads; by default one per CPU.
        scheduler: The address of a Dask scheduler, to use its workers instead of local threads.
    """
    thread_count = resolve_thread_count(threads)
    if scheduler is not None:
        require_extra("dask", "distributed")
        yield from map_on_cluster(function, items, scheduler)
    elif thread_count == 1:
        yield from map(function, items)
    else:
        yield from _map_on_threads(function, items, thread_count)
