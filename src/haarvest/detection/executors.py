"""One ordered, streaming map for local threads and for a Dask cluster."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

from haarvest.errors import require_extra
from haarvest.parallel import map_ordered, resolve_thread_count
lazy from haarvest.detection.cluster import map_on_cluster

_PENDING_ITEMS_PER_THREAD = 8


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
        with ThreadPoolExecutor(thread_count, thread_name_prefix="haarvest-batch") as executor:
            yield from map_ordered(executor, function, items, _PENDING_ITEMS_PER_THREAD * thread_count)
