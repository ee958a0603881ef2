"""One ordered, streaming map for local threads and for a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

from haarvest.errors import require_extra
from haarvest.parallel import map_ordered, resolve_thread_count
lazy from haarvest.batch.cluster import map_on_cluster

_PENDING_CHUNKS_PER_THREAD = 8
_CHUNK_SECONDS = 0.008
_MAX_CHUNK_SIZE = 8
_batch_end: ContextVar[threading.Event] = ContextVar("batch_end")


def raise_if_cancelled() -> None:
    """End a long task of `map_batch` on local threads whose caller has stopped, as after Ctrl-C."""
    if (event := _batch_end.get(None)) and event.is_set():
        raise CancelledError


def _map_on_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> Generator[R]:
    """Paths that are quick to process go in chunks: each result that wakes the caller costs a handover of the GIL."""
    item_seconds = _CHUNK_SECONDS

    def process_chunk(chunk: list[T]) -> list[R]:
        nonlocal item_seconds
        start = time.perf_counter()
        results = [function(item) for item in chunk]
        item_seconds = (time.perf_counter() - start) / len(chunk)
        return results

    def split_into_chunks() -> Iterator[list[T]]:
        chunk: list[T] = []
        for item in items:
            chunk.append(item)
            is_full = len(chunk) == _MAX_CHUNK_SIZE or (len(chunk) + 1) * item_seconds > _CHUNK_SECONDS
            if is_full or not isinstance(item, str | os.PathLike):  # Other items may hold pixels.
                yield chunk
                chunk = []
        if chunk:
            yield chunk

    end, depth = threading.Event(), _PENDING_CHUNKS_PER_THREAD * thread_count
    with (
        ThreadPoolExecutor(thread_count, "haarvest-batch", _batch_end.set, (end,)) as executor,
        closing(map_ordered(executor, process_chunk, split_into_chunks(), depth)) as chunk_results,
    ):
        try:
            for results in chunk_results:
                yield from results
        finally:
            end.set()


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
