"""An ordered map on a Dask cluster."""

import contextlib
import functools
import hashlib
import importlib
import logging.handlers
import math
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, wait
from pathlib import Path
from typing import Any

import distributed
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from distributed.protocol import pickle
from distributed.utils import silence_logging_cmgr

from haarvest.batch.chunks import split_into_chunks
from haarvest.errors import HaarvestError, ParameterError
from haarvest.parallel import map_ordered

CONNECTION_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 120
MAX_CHUNK_SIZE = 64
_POLL_SECONDS = 1
_MAX_CHUNKED_BYTES = 2**16
_PENDING_CHUNKS_PER_THREAD = 4
_MIN_PENDING_CHUNKS = 32  # More workers may join later.


class ClusterError(HaarvestError):
    """A Dask cluster is unreachable, or cannot finish a task."""


class _FunctionPlugin(distributed.WorkerPlugin):
    """Carries a function, and the models that it holds, once to each current and future worker.

    The function stays pickled until its first call, since a worker of another version may be unable to load it.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._pickled_function = pickle.dumps(function)  # type: ignore[no-untyped-call]

    @functools.cached_property
    def _function(self) -> Any:
        return pickle.loads(self._pickled_function)  # type: ignore[no-untyped-call]

    def process_chunk(self, chunk: list[Any]) -> tuple[list[Any], list[tuple[str, int, str]]]:
        """Return the results, and the logger name, level and text of the warnings that they caused."""
        logger, handler = logging.getLogger("haarvest"), logging.handlers.BufferingHandler(sys.maxsize)
        thread_id = threading.get_ident()
        handler.addFilter(lambda record: record.thread == thread_id and record.levelno >= logging.WARNING)
        logger.addHandler(handler)
        try:
            results = [self._function(item) for item in chunk]
        finally:
            logger.removeHandler(handler)
        return results, [(record.name, record.levelno, record.getMessage()) for record in handler.buffer]


def _create_remote_functions(plugin_name: str) -> tuple[Callable[[], None], Callable[[list[Any]], Any]]:
    """Return a worker's version check, and its task. Closures are pickled by value, so any version can run them."""

    def read_version() -> str:
        package = importlib.import_module("haarvest")
        # Installations from different commits may have the same version number.
        sources = sorted(path.read_text("utf-8") for path in Path(package.__path__[0]).rglob("[!.]*.py"))
        return f"{package.__version__} (source {hashlib.sha256(''.join(sources).encode()).hexdigest()[:8]})"

    client_version = read_version()

    def check_version() -> None:
        if (version := read_version()) != client_version:
            raise ClusterError(
                f"a Dask worker has haarvest {version}, but the client has {client_version}. "
                "Install the same version on every machine, and restart the workers"
            )

    def process_chunk(chunk: list[Any]) -> Any:
        plugin: Any = distributed.get_worker().plugins[plugin_name]
        if not hasattr(plugin, "is_checked"):  # The worker may have joined during the run.
            check_version()
            plugin.is_checked = True
        return plugin.process_chunk(chunk)

    return check_version, process_chunk


def _wait_for_result[R](client: Any, future: Future[R]) -> R:
    """The scheduler keeps the tasks of a cluster without workers for ever."""
    last_worker_time = time.monotonic()
    while not (future.cancelled() or wait([future], _POLL_SECONDS).done):
        if client.nthreads():
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time >= WORKER_TIMEOUT_SECONDS:
            address = client.scheduler.address
            raise ClusterError(f"the last worker left {address}, and no worker joined in {WORKER_TIMEOUT_SECONDS} s")
    return future.result()


def get_max_chunk_size(item: object) -> int:
    """Return the chunk size for items like `item`. Large images are sent singly, to bound memory."""
    is_small = isinstance(item, str | os.PathLike) or getattr(item, "nbytes", math.inf) <= _MAX_CHUNKED_BYTES
    return MAX_CHUNK_SIZE if is_small else 1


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
            check_version, process_chunk = _create_remote_functions(plugin_name)
            client.run(check_version)
            client.register_plugin(_FunctionPlugin(function), name=plugin_name)
            thread_count = max(1, sum(client.nthreads().values()))
            depth = max(_MIN_PENDING_CHUNKS, _PENDING_CHUNKS_PER_THREAD * thread_count)
            chunks = split_into_chunks(items, thread_count, get_max_chunk_size)
            executor = client.get_executor(pure=False)
            wait_for_result = functools.partial(_wait_for_result, client)
            for results, warnings in map_ordered(executor, process_chunk, chunks, depth, wait_for_result):
                for logger_name, level, message in warnings:
                    logging.getLogger(logger_name).log(level, "%s", message)
                yield from results
        except ModuleNotFoundError as error:
            raise ClusterError(f"install haarvest on the scheduler {address} and its workers: {error}") from error
        except distributed.KilledWorker as error:
            raise ClusterError(f"several workers of {address} died on the same input: {error}") from error
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise ClusterError(f"lost the connection to the Dask scheduler at {address}") from error
        finally:
            if client.status == "running":
                with contextlib.suppress(OSError, ValueError):  # ValueError: the plugin was never registered.
                    client.unregister_worker_plugin(plugin_name)
