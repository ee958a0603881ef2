"""Object files of entry points, for any target, and their disk cache."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
lazy import pickle
lazy import subprocess
lazy import tempfile

lazy import llvmlite

from haarvest.files import reserve_temporary_path
from haarvest.jit.storage import compute_source_stamp, read_payload, write_payload
from haarvest.jit.targets import Target
lazy from haarvest.jit.lowering import EntryPoint, PortableCode, create_machine, optimize_code

_RECORDING_MODULE = "haarvest.jit.recording"
_logger = logging.getLogger(__package__)


def _load_or_create(key: object, entries: Mapping[str, Any], create: Callable[[], bytes]) -> bytes:
    """Return the result of `create`, which is cached until the source of `entries` or of the compiler changes."""
    description = sorted((name, entry.module, entry.result, *entry.parameters) for name, entry in entries.items())
    stamp = compute_source_stamp(__name__, *(module for _, module, *_ in description))
    name = f"{hashlib.sha256(repr((key, description)).encode()).hexdigest()[:32]}.object"
    if (payload := read_payload(name, stamp)) is None:
        write_payload(name, stamp, payload := create())
    return payload


def load_portable_code(entries: Mapping[str, Any], register_bytes: int) -> PortableCode:
    """Return the IR of `entries`, which all targets with the same `register_bytes` share."""

    def record() -> bytes:
        points = [EntryPoint(name, entry.module, entry.result, entry.parameters) for name, entry in entries.items()]
        # Numba's settings are for the host's kernels.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        with reserve_temporary_path(Path(tempfile.gettempdir())) as directory:
            directory.mkdir(0o700)
            path = directory / "code.pickle"
            process = subprocess.run(  # After Ctrl-C, it would print a traceback.
                [sys.executable, "-P", "-m", _RECORDING_MODULE, path],
                input=pickle.dumps((points, register_bytes)),
                env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stderr=subprocess.PIPE,
            )
            if process.returncode:
                raise RuntimeError(f"compiling {', '.join(entries)} failed: {process.stderr.decode(errors='replace')}")
            return path.read_bytes()

    code: PortableCode = pickle.loads(_load_or_create((register_bytes, llvmlite.__version__), entries, record))
    return code


def emit_object(entries: Mapping[str, Any], target: Target, prefix: str = "") -> bytes:
    """Return an object file for `target`, which needs only the C standard library and the compiler's built-ins.

    Args:
        entries: By the name of a `subroutine`, its `module`, and the ctypes types of its `result` and `parameters`.
        target: The system and the instruction set.
        prefix: Precedes each name in the symbol of its C function.
    """

    def emit() -> bytes:
        _logger.info("compiling %s for %s (%s)", ", ".join(entries), target.triple, target.level)
        module = optimize_code(load_portable_code(entries, target.register_bytes), entries, target, prefix)
        return bytes(create_machine(target).emit_object(module))

    return _load_or_create((target, prefix), entries, emit)
