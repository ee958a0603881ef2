"""An ordered map on a Dask cluster."""

import contextlib
import functools
import math
import os
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import distributed
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from distributed.utils import silence_logging_cmgr

from haarvest.errors import HaarvestError, ParameterError
from haarvest.parallel import map_ordered

CONNECTION_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 120
MAX_CHUNK_SIZE = 64
_MAX_CHUNKED_BYTES = 2**16
_CHUNKS_PER_THREAD = 2  # A thread's share of the items before a chunk, and of the rest, is at least this many chunks.
_PENDING_CHUNKS_PER_THREAD = 4
_MIN_PENDING_CHUNKS = 32  # More workers may join later.


class ClusterError(HaarvestError):
    """A Dask cluster is unreachable, or cannot finish a task."""


class _FunctionPlugin(distributed.WorkerPlugin):
    """Carries a function, and the models that it holds, once to each current and future worker."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function


def _process_chunk(plugin_name: str, chunk: list[Any]) -> list[Any]:
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    return [plugin.function(item) for item in chunk]


def _split_into_chunks[T](items: Iterable[T], thread_count: int) -> Iterator[list[T]]:
    """Chunks grow from one item and shrink to one again, so that all workers start and finish together."""
    divisor, yielded_count = _CHUNKS_PER_THREAD * thread_count, 0
    buffer: deque[T] = deque()

    def take_chunk() -> list[T]:
        nonlocal yielded_count
        size = 1 + min(yielded_count, len(buffer) - 1) // divisor
        yielded_count += size
        return [buffer.popleft() for _ in range(size)]

    for item in items:
        buffer.append(item)
        is_small = isinstance(item, str | os.PathLike) or getattr(item, "nbytes", math.inf) <= _MAX_CHUNKED_BYTES
        while len(buffer) >= (MAX_CHUNK_SIZE * divisor if is_small else 1):
            yield take_chunk()
    while buffer:
        yield take_chunk()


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
    # When the scheduler is lost, the client logs tracebacks that add nothing to the ClusterError.
    with silence_logging_cmgr("critical"), _connect(address) as client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise ClusterError(f"no worker joined {address} in {WORKER_TIMEOUT_SECONDS} s") from error
        try:
            client.register_plugin(_FunctionPlugin(function), name=plugin_name)
            thread_count = max(1, sum(client.nthreads().values()))
            depth = max(_MIN_PENDING_CHUNKS, _PENDING_CHUNKS_PER_THREAD * thread_count)
            chunks = _split_into_chunks(items, thread_count)
            executor = client.get_executor(pure=False)
            for results in map_ordered(executor, functools.partial(_process_chunk, plugin_name), chunks, depth):
                yield from results
        except ModuleNotFoundError as error:
            raise ClusterError(f"install haarvest on the scheduler {address} and its workers: {error}") from error
        except distributed.KilledWorker as error:
            raise ClusterError(f"several workers of {address} died on the same input: {error}") from error
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise ClusterError(f"lost the connection to the Dask scheduler at {address}") from error
        finally:
            if client.status == "running":
                with contextlib.suppress(OSError):
                    client.unregister_worker_plugin(plugin_name)
