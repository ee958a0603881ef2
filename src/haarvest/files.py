"""Atomic file output."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from haarvest.errors import OutputError

type PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    Parent directories are created. An `OSError` becomes an `OutputError` that names `path`.
    """
    target = Path(path).resolve()
    temporary = target.parent / f".haarvest-{os.urandom(8).hex()}.partial"
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Replace `path` with `content` (text as UTF-8), or leave it unchanged."""
    with replace_atomically(path) as temporary, temporary.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def refuse_overwriting_inputs(output_path: PathLike, input_paths: Iterable[PathLike]) -> None:
    """Raise `OutputError` if `output_path` is the same file as one of `input_paths`."""
    output = Path(output_path)
    if output.exists():
        for input_path in map(Path, input_paths):
            if input_path.exists() and output.samefile(input_path):
                raise OutputError(f"cannot write {output_path}: it is the input {input_path}")
