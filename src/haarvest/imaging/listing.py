"""The image files under a directory."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from haarvest.errors import ImageError
from haarvest.files import PathLike
from haarvest.imaging.files import IMAGE_SUFFIXES

IGNORE_FILE_NAME = ".haarvest-ignore"


def is_hidden_name(name: str) -> bool:
    """Return whether `name` starts with a dot, as macOS's `._*` files do, or is the directory of those in a ZIP."""
    return name.startswith(".") or name == "__MACOSX"


def iterate_image_files(
    directory: PathLike,
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    *,
    on_skip: Callable[[Path], object] | None = None,
) -> Iterator[Path]:
    """Yield the files under `directory` that have one of `suffixes`, in sorted order.

    Hidden names and subdirectories that hold `IGNORE_FILE_NAME` are skipped. Links to directories are followed,
    unless they form a cycle. An unreadable subdirectory is yielded itself, so that reading it fails. `on_skip`
    receives each file that is not yielded and each subdirectory that is not entered.
    """
    return _walk_directory(Path(directory), suffixes, on_skip, frozenset())


def _walk_directory(
    directory: Path, suffixes: Collection[str], on_skip: Callable[[Path], object] | None, ancestors: frozenset[Path]
) -> Iterator[Path]:
    try:
        with os.scandir(directory) as entries:
            # Only names are kept, with a separator after a directory's: there may be a million.
            names = [entry.name + "/" * entry.is_dir() for entry in entries]
    except OSError as error:
        if not ancestors:
            raise ImageError(f"cannot list the directory {directory}: {error.strerror}") from error
        yield directory
        return
    if ancestors and (IGNORE_FILE_NAME in names or directory.resolve() in ancestors):
        if on_skip:
            on_skip(directory)
        return
    names.sort(key=lambda name: name.removesuffix("/"))
    for name in names:
        is_visible = not is_hidden_name(name.removesuffix("/"))
        if is_visible and name.endswith("/"):
            yield from _walk_directory(directory / name, suffixes, on_skip, ancestors | {directory.resolve()})
        elif is_visible and name[name.rfind(".") :].lower() in suffixes:
            yield directory / name
        elif on_skip:
            on_skip(directory / name)


def list_image_files(directory: PathLike) -> list[Path]:
    """Return the result of `iterate_image_files` as a list."""
    return list(iterate_image_files(directory))
