"""The image files that a list of files and directories names."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Self

from haarvest.errors import ImageError
from haarvest.files import PathLike
from haarvest.imaging.files import IMAGE_SUFFIXES
from haarvest.imaging.listing import iterate_image_files


def _normalize_path(path: PathLike) -> str:
    """Return an absolute path without "..". Links are not resolved, so names stay as the user sees them."""
    return os.path.abspath(path)  # noqa: PTH100


@dataclasses.dataclass(frozen=True)
class PathNamer:
    """Names each file by its path relative to `root`, the deepest directory that holds all arguments."""

    root: str | None

    @classmethod
    def create(cls, arguments: Sequence[Path]) -> Self:
        """Return the namer for files and directories."""
        try:
            return cls(
                os.path.commonpath(_normalize_path(path if path.is_dir() else path.parent) for path in arguments)
            )
        except ValueError:  # Windows drives have no common directory.
            return cls(None)

    def get_name(self, path: PathLike) -> str:
        """Return the relative path, with forward slashes. Without a root, it starts with the drive's name."""
        absolute = _normalize_path(path)
        name = absolute.replace(":", "") if self.root is None else absolute[len(self.root) :]
        return name.replace(os.sep, "/").lstrip("/")


class ImageInputs:
    """Files and directories. Each iteration lists the directories again, so memory does not grow with the files."""

    def __init__(self, arguments: Sequence[Path], suffixes: Collection[str] = IMAGE_SUFFIXES) -> None:
        self._suffixes = suffixes
        self.arguments = list(dict.fromkeys(arguments))
        self.namer = PathNamer.create(self.arguments)

    def __iter__(self) -> Iterator[Path]:
        for argument in self.arguments:
            yield from iterate_image_files(argument, self._suffixes) if argument.is_dir() else [argument]

    def count_files(self) -> int:
        """Return the number of files, or raise `ImageError` if there is none."""
        if count := sum(1 for _ in self):
            return count
        raise ImageError(f"no image files in {', '.join(map(str, self.arguments))}")
