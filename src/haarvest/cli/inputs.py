"""The image files that a command's arguments name, and the output directories that mirror them."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Self

from haarvest.errors import OutputError
from haarvest.files import PathLike, refuse_overwriting_inputs, write_atomically
from haarvest.imaging.files import IGNORE_FILE_NAME, IMAGE_SUFFIXES, iterate_image_files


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

    def prepare_mirror(self, directory: Path, find_source_name: Callable[[str], str] = str) -> None:
        """Create a directory for images that mirror the inputs, or raise `OutputError` if one could replace an input.

        Inside an input directory it gets a marker, so that its images do not become inputs.

        Args:
            directory: The output directory.
            find_source_name: Maps the name of a file in `directory` to the name of the input that would write it.
        """
        resolved = directory.resolve()
        is_inside_input = any(path.resolve() in resolved.parents for path in self.arguments)
        if directory.is_dir():
            contained = [path for path in map(Path.resolve, self) if path.is_relative_to(resolved)]
            inputs_at_risk = {find_source_name(path.relative_to(resolved).as_posix()): path for path in contained}
            for path in self:
                name = self.namer.get_name(path)
                if name in inputs_at_risk:
                    raise OutputError(f"cannot write to {directory}: it would replace the input {inputs_at_risk[name]}")
                if find_source_name(name) == name:  # The output may be a link to its input.
                    refuse_overwriting_inputs(directory / name, [path])
            if contained and (is_inside_input or any(path.resolve() == resolved for path in self.arguments)):
                raise OutputError(f"cannot write to {directory}: it holds inputs, such as {contained[0]}")
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot create the directory {directory}: {error.strerror}") from error
        if is_inside_input:
            write_atomically(directory / IGNORE_FILE_NAME, "haarvest skips this directory when it lists images.\n")
