"""Atomic file output, and checks of an output before the work that produces it."""

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any
lazy import shutil
lazy import tempfile

from haarvest.errors import OutputError, ParameterError

type PathLike = str | os.PathLike[str]

TEMPORARY_NAME_PATTERN = ".haarvest-*.partial"

_temporary_paths: set[Path] = set()
_is_exiting = threading.Event()


def check_path(name: str, value: object) -> None:
    """Raise `ParameterError` unless `value`, the argument for the parameter `name`, is a path."""
    if not isinstance(value, str | os.PathLike):
        raise ParameterError(f"{name} is of type {type(value).__name__}, expected a path")


def _remove_path(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextlib.contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`. A file or directory at that path is removed when the block ends."""
    path = directory / TEMPORARY_NAME_PATTERN.replace("*", os.urandom(8).hex())
    _temporary_paths.add(path)
    try:
        if _is_exiting.is_set():
            threading.Event().wait()  # The process ends before this thread can create the file.
        yield path
    finally:
        _remove_path(path)
        _temporary_paths.discard(path)


def remove_temporary_paths() -> None:
    """Remove the temporary paths of all threads, and block the creation of others. Call it just before `os._exit`."""
    _is_exiting.set()
    for path in _temporary_paths.copy():
        _remove_path(path)


@contextlib.contextmanager
def report_write_errors(name: object) -> Iterator[None]:
    """Turn an `OSError` into an `OutputError` that names the output. `BrokenPipeError` is left unchanged."""
    try:
        yield
    except OutputError, BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {name}: {error.strerror or error}") from error


def _check_replaceable(path: Path) -> None:
    """Raise `OSError` unless `path` is unused or a writable file. A rename would ignore the file's permissions."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError("it is not a regular file")
        if not os.access(path, os.W_OK):
            raise OSError("it is read-only")


def _probe_directory(directory: Path) -> None:
    """Write one byte to a temporary file in `directory` or, if it is missing, in its nearest existing ancestor."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(directory.stat().st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    existing = next((path for path in (directory, *directory.parents) if path.exists()), directory)
    with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
        file.write(b"\0")


def check_file_writable(path: PathLike) -> None:
    """Raise the `OutputError` that writing one byte to `path` atomically would raise. Nothing is changed."""
    with report_write_errors(path):
        target = Path(path).resolve()
        _check_replaceable(target)
        _probe_directory(target.parent)


def check_directory_writable(path: PathLike) -> None:
    """Like `check_file_writable`, for a new file in the directory `path`, which may be missing."""
    with report_write_errors(f"to {path}"):
        _probe_directory(Path(path).resolve())


@contextlib.contextmanager
def replace_atomically(path: PathLike, *, create_parents: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    An `OSError` becomes an `OutputError` that names `path`.
    """
    with report_write_errors(path):
        target = Path(path).resolve()
        _check_replaceable(target)
        if create_parents:
            target.parent.mkdir(parents=True, exist_ok=True)
        with reserve_temporary_path(target.parent) as temporary:
            yield temporary
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)


@contextlib.contextmanager
def open_atomically(path: PathLike, mode: str, *, create_parents: bool = True, **options: Any) -> Iterator[IO[Any]]:
    """Yield a stream like `open`. If the block succeeds, its content reaches the disk and then replaces `path`."""
    with (
        replace_atomically(path, create_parents=create_parents) as temporary,
        temporary.open(mode, **options) as stream,
    ):
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def write_atomically(path: PathLike, content: bytes | str, *, create_parents: bool = True) -> None:
    """Replace `path` with `content` (text as UTF-8), or leave it unchanged."""
    with open_atomically(path, "wb", create_parents=create_parents) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def refuse_overwriting_inputs(output_path: PathLike, input_paths: Iterable[PathLike]) -> None:
    """Raise `OutputError` if `output_path` is the same file as one of `input_paths`."""
    output = Path(output_path)
    if output.exists():
        for input_path in map(Path, input_paths):
            if input_path.exists() and output.samefile(input_path):
                raise OutputError(f"cannot write {output_path}: it is the input {input_path}")
