"""The disk cache of compiled kernels.

Numba's own cache checks only a kernel's file, has no checksum, and reads only from a writable directory. This cache
keeps one file per signature and CPU, with the stamp of the kernel's module.
"""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, compiler, config, serialize
from numba.core.runtime import rtsys

from haarvest.jit.instructions import find_level
from haarvest.jit.storage import compute_source_stamp, read_payload, write_payload
from haarvest.jit.targets import get_host_target

_COMPILER_VERSION = f"{numba.__version__} {sys.implementation.cache_tag}".encode()
_logger = logging.getLogger(__package__)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Replaces the cache of one Numba dispatcher."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp = compute_source_stamp(function.__module__) + _COMPILER_VERSION

    def _list_names(self, signature: Any, generator: Any) -> list[str]:
        """Return the file for this CPU, and then the one that `haarvest compile` writes for every CPU of its level."""
        machines, target = [generator.magic_tuple()], get_host_target()
        triple, _, features = machines[0]
        if config.CPU_NAME is None and find_level(triple, features) == target.level:
            machines.append((triple, target.cpu, target.features))
        keys = (hashlib.sha256(repr((signature, machine, config.BOUNDSCHECK)).encode()) for machine in machines)
        return [f"{self._function.__module__}.{self._function.__name__}-{key.hexdigest()[:16]}.kernel" for key in keys]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for name in self._list_names(signature, context.codegen()):
            if (payload := read_payload(name, self._stamp)) is not None:
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _logger.info("compiling the kernel %s", self._function.__name__)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Otherwise the code holds addresses of this process.
            name = self._list_names(signature, result.codegen)[0]
            write_payload(name, self._stamp, serialize.dumps(result._reduce()))
