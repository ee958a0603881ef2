"""`AnnotatedImage`, the record that the annotation writers take."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import SplitName
from haarvest.datasets.parsing import ParseError
from haarvest.detections import Detections
from haarvest.errors import OutputError

type FlagReader = Callable[[Path], list[bool]]
"""Returns whether each box of an annotation file has a confidence. Raises `ParseError` for any other file."""


class AnnotatedImage(NamedTuple):
    """The boxes of one image.

    Attributes:
        name: the image's path relative to the root of the images. Files per image mirror it.
        size: (width, height) as displayed.
        detections: the boxes. A NaN confidence, as for ground truth, is not written.
        path: the image file, which COCO and VOC record so that a reader finds it from another directory.
        ignored: (M, 4) regions that are neither objects nor background.
        is_complete: every object is marked.
        rejected: (K, 4) boxes that are known not to be objects.
        difficult_rows: the indices of the boxes that are marked as `difficult`.
        is_crop: the image is one bare object.
        split: the split that the image belongs to.
    """

    name: str
    size: tuple[int, int]
    detections: Detections
    path: Path | None = None
    ignored: NDArray[np.float32] | None = None
    is_complete: bool = True
    rejected: NDArray[np.float32] | None = None
    difficult_rows: tuple[int, ...] = ()
    is_crop: bool = False
    split: SplitName | None = None


def compute_upright_boxes(detections: Detections, image_size: tuple[int, int]) -> NDArray[np.float64]:
    """Return the boxes of `detections`. A rotated box becomes the upright box that encloses it, within the image."""
    xyxy, angles = detections.xyxy.astype(np.float64), detections.angle
    if angles is not None:
        centers, radii = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2
        radians = np.radians(angles.astype(np.float64))[:, None]
        radii = abs(np.cos(radians)) * radii + abs(np.sin(radians)) * radii[:, ::-1]
        xyxy = np.hstack([centers - radii, centers + radii]).clip(0, tuple(image_size) * 2)
    return xyxy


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
