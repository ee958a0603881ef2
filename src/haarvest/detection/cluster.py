"""An ordered map on a Dask cluster."""

import functools
import itertools
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import distributed

from haarvest.errors import HaarvestError, ParameterError
from haarvest.parallel import map_ordered

CONNECTION_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 120
MAX_CHUNK_SIZE = 64
_PENDING_CHUNKS_PER_THREAD = 4


class ClusterError(HaarvestError):
    """A Dask cluster is unreachable, or cannot finish a task."""


class _FunctionPlugin(distributed.WorkerPlugin):
    """Carries a function, and the models that it holds, once to each current and future worker."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function


def _process_chunk(plugin_name: str, chunk: list[Any]) -> list[Any]:
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    return [plugin.function(item) for item in chunk]


def _split_into_chunks[T](items: Iterable[T], depth: int) -> Iterator[list[T]]:
    """Chunks start at one item and grow, so that a few items still spread over all workers."""
    iterator = iter(items)
    item_count = 0
    while chunk := list(itertools.islice(iterator, min(1 + item_count // (2 * depth), MAX_CHUNK_SIZE))):
        item_count += len(chunk)
        yield chunk


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise ParameterError(f"scheduler={address!r} must be an address such as tcp://HOST:8786 ({error})") from error
    except OSError as error:
        raise ClusterError(f"cannot connect to the Dask scheduler at {address}: {error}") from error


def map_on_cluster[T, R](function: Callable[[T], R], items: Iterable[T], address: str) -> Generator[R]:
    """Yield `function(item)` in input order, computed by the workers of the scheduler at `address`."""
    plugin_name = f"haarvest-{uuid.uuid4().hex}"
    with _connect(address) as client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise ClusterError(f"no worker joined {address} in {WORKER_TIMEOUT_SECONDS} s") from error
        try:
            client.register_plugin(_FunctionPlugin(function), name=plugin_name)
            depth = _PENDING_CHUNKS_PER_THREAD * sum(client.nthreads().values())
            chunks = _split_into_chunks(items, depth)
            executor = client.get_executor(pure=False)
            for results in map_ordered(executor, functools.partial(_process_chunk, plugin_name), chunks, depth):
                yield from results
        finally:
            client.unregister_worker_plugin(plugin_name)
