"""What the formats have in common: their interface, and the output paths of those with one file per image."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.datasets.parsing import ParseError
from haarvest.datasets.splits import Split
from haarvest.errors import OutputError

type FlagReader = Callable[[Path], list[bool]]
"""Returns whether each box of an annotation file has a confidence. Raises `ParseError` for any other file."""


class ReadOptions(NamedTuple):
    """What to read.

    `is_crop` is false if images without annotations are backgrounds. With `allow_detections`, a detector's output
    is read from a directory that has no other annotations.
    """

    label: str | None
    split: Split | None
    window_size: tuple[int, int] | None = None
    is_crop: bool = True
    allow_detections: bool = False


class AnnotationFormat(NamedTuple):
    """How to recognize, read and write one format. `registry.FORMATS` lists the instances.

    Attributes:
        name: the value of `Dataset.format`, and of the writers' `format` parameter.
        suffixes: the lowercase extensions of its files.
        read: reads one file.
        is_match: returns whether a file with one of `suffixes` has this format, and raises `ParseError` if the file
            is malformed. Without it, a directory is not searched for this format.
        write: takes the images, the output path, and whether ground truth may be overwritten.
        check_output: only for a format with one file per image. It takes the images' names and the output
            directory, and raises the error that `write` would raise midway.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path, ReadOptions], Dataset]
    is_match: Callable[[Path], bool] | None = None
    write: Callable[[Iterable[LabelledImage], Path, bool], None] | None = None
    check_output: Callable[[Iterable[str], Path], None] | None = None


def _has_labelled_boxes(directory: Path, suffix: str, read_flags: FlagReader) -> bool:
    for path in directory.glob(f"*{suffix}"):
        with contextlib.suppress(ParseError):
            if not all(read_flags(path)):
                return True
    return False


def _is_replaceable(path: Path, read_flags: FlagReader, is_beside_ground_truth: bool) -> bool:
    """A file without boxes marks a background if it is beside ground truth."""
    try:
        flags = read_flags(path)
    except ParseError:
        return False
    return all(flags) if flags else not is_beside_ground_truth


class PathAssigner:
    """Assigns each image its annotation file under `directory`.

    With `read_flags`, an existing file that holds ground truth is refused. `reserved_name` is not for any image.
    """

    def __init__(self, directory: Path, suffix: str, read_flags: FlagReader | None, reserved_name: str = "") -> None:
        self._directory, self._suffix, self._read_flags = directory, suffix, read_flags
        self._reserved_name = reserved_name
        self._image_names: dict[str, str] = {}
        self._has_labelled_boxes = functools.cache(_has_labelled_boxes)

    def assign_path(self, image_name: str) -> Path:
        """Return the file for the relative path `image_name`, or raise `OutputError` if it must not be written."""
        name = PurePath(image_name)
        if name.anchor or ".." in name.parts or not name.name:
            raise OutputError(f"cannot write annotations for {image_name!r}: the name must be a relative path")
        relative_path = str(name.with_suffix(self._suffix))
        path = self._directory / relative_path
        if relative_path == self._reserved_name:
            raise OutputError(f"cannot write {path} for {image_name}: that file holds the class names")
        if relative_path in self._image_names:
            raise OutputError(
                f"cannot write {path} for {image_name}: {self._image_names[relative_path]} has the same name "
                "apart from its extension. Rename one of them, or use the coco format"
            )
        self._image_names[relative_path] = image_name
        if self._read_flags is not None:
            # Each directory is examined before anything is written to it.
            is_beside_ground_truth = self._has_labelled_boxes(path.parent, self._suffix, self._read_flags)
            if path.exists() and not _is_replaceable(path, self._read_flags, is_beside_ground_truth):
                raise OutputError(f"cannot write {path}: it holds ground truth. Choose another output directory")
        return path
