"""`Dataset`: labelled images, and the problems found while reading them.

Coordinates are float32 pixels of the image as displayed, that is, after EXIF rotation.
"""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.detections import Detections
from haarvest.errors import DatasetError, ParameterError
from haarvest.files import PathLike
from haarvest.geometry.rotated import RotatedBox
lazy from haarvest.imaging.files import convert_to_array, read_image_size
lazy from haarvest.imaging.grayscale import convert_to_gray

DEFAULT_LABEL = "object"
NO_BOXES = np.empty((0, 4), np.float32)
# Soft hyphens, zero-width spaces, direction marks and byte order marks. Joiners are part of a spelling.
_INVISIBLE_PATTERN = re.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# Latin ligatures, and full-width and half-width forms. NFKC of all text would also merge superscripts with digits.
_PRESENTATION_FORM_PATTERN = re.compile(r"[\ufb00-\ufb06\uff00-\uffef]+")

type SplitName = Literal["train", "val", "test"]


@functools.lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return one spelling for class names that differ only in accent encoding, spaces or invisible characters.

    A lone surrogate becomes "?".
    """
    label = _INVISIBLE_PATTERN.sub("", label.encode(errors="replace").decode())
    label = _PRESENTATION_FORM_PATTERN.sub(lambda match: unicodedata.normalize("NFKC", match[0]), label)
    label = re.sub(r"[\u2010\u2011]", "-", label)
    return " ".join(unicodedata.normalize("NFC", label).split()) or DEFAULT_LABEL


def is_fractional_box(xyxy: Sequence[float], image_size: tuple[int, int]) -> bool:
    """Return whether a box is at most one pixel large and at the origin, as one in fractions of `image_size` is."""
    x0, y0, x1, y1 = xyxy
    return 0 < x1 - x0 <= 1 and 0 < y1 - y0 <= 1 and max(abs(x0), abs(y0)) <= 1 and min(image_size) > 2


def compute_upright_boxes(detections: Detections, image_size: tuple[int, int]) -> NDArray[np.float64]:
    """Return the boxes of `detections`. A rotated box becomes the upright box that encloses it, within the image."""
    if detections.angle is None:
        return detections.xyxy.astype(np.float64)
    boxes = map(RotatedBox.from_xyxy, detections.xyxy.tolist(), detections.angle.tolist(), strict=True)
    return np.array([box.compute_enclosing_box().xyxy for box in boxes]).reshape(-1, 4).clip(0, tuple(image_size) * 2)


class Problem(NamedTuple):
    """A defect in the input. Unless it is fatal, a reader skips the entry, or keeps it if the defect is minor.

    `is_failure` marks a file or an entry that could not be read, as opposed to an unusable box or a remark.
    """

    path: Path
    line: int | None
    message: str
    is_fatal: bool = False
    is_minor: bool = False
    is_failure: bool = False

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f':{self.line}'}: {self.message}"


def format_problems(problems: Sequence[Problem], limit: int = 20) -> str:
    """Return one line for each of the first `limit` problems, most severe first, then the count of the others."""
    ranked = sorted(problems, key=lambda problem: (not problem.is_fatal, problem.is_minor))
    lines = [str(problem) for problem in ranked[:limit]]
    if len(problems) > len(lines):
        lines.append(f"... and {len(problems) - len(lines):,} more")
    return "\n".join(lines)


def raise_fatal_problems(problems: Sequence[Problem]) -> None:
    """Raise one `DatasetError` that lists `problems`, if any of them is fatal."""
    if any(problem.is_fatal for problem in problems):
        raise DatasetError(format_problems(problems))


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class LabelledImage:
    """One image and its annotations. `create` builds it from lists.

    Attributes:
        path: the image file, or the `.vec` file that holds `pixels`; `None` for an image made in memory.
        size: (width, height) as displayed.
        xyxy: float32 (N, 4) object boxes.
        labels: the class name of each box.
        ignored: float32 (M, 4) regions that are neither objects nor background.
        keypoints: float32 (N, K, 2) points (x, y), NaN where unmarked; `None` if the image has none.
        is_crop: the image is one bare object with no context, and its only box is the whole image.
        is_complete: every object is marked, so the area outside `xyxy` and `ignored` may supply negatives.
        pixels: uint8 gray, RGB or RGBA pixels; `None` if they are decoded from `path` on demand.
        rejected: float32 (K, 4) boxes that are known not to be objects, even if the image is not complete.
        difficult_rows: the indices in `xyxy` of the objects that evaluation ignores, Pascal VOC's `difficult`.
        split: "train", "val" or "test", if the source assigns the image to a split.
        confidence: float32 (N,) scores if the boxes are a detector's; `None` for ground truth.
        name: the relative path by which written annotations refer to the image. Files per image mirror it.
        orientation: the EXIF orientation that the coordinates refer to, if the studio has recorded it.
        is_imported: the studio has imported annotations for the image, and does not import them again.
    """

    path: Path | None
    size: tuple[int, int]
    xyxy: NDArray[np.float32]
    labels: tuple[str, ...]
    ignored: NDArray[np.float32]
    keypoints: NDArray[np.float32] | None = None
    is_crop: bool = False
    is_complete: bool = True
    pixels: NDArray[np.uint8] | None = None
    rejected: NDArray[np.float32] = dataclasses.field(default_factory=lambda: NO_BOXES)
    difficult_rows: tuple[int, ...] = ()
    split: SplitName | None = None
    confidence: NDArray[np.float32] | None = None
    name: str = ""
    orientation: int | None = None
    is_imported: bool = False

    @classmethod
    def create(
        cls,
        image: PathLike | NDArray[np.uint8],
        xyxy: ArrayLike = (),
        labels: str | Sequence[str] = DEFAULT_LABEL,
        *,
        ignored: ArrayLike = (),
        rejected: ArrayLike = (),
        keypoints: ArrayLike | None = None,
        is_crop: bool = False,
        is_complete: bool = True,
        size: tuple[int, int] | None = None,
        split: SplitName | None = None,
    ) -> Self:
        """Label `image`, a path or an array. `labels` is one name for all boxes, or a name per box.

        With no boxes it is a background image. With `is_crop`, `xyxy` is the whole image. Passing `size` avoids
        opening the file.
        """
        path, pixels = (None, convert_to_array(image)) if isinstance(image, np.ndarray) else (Path(image), None)
        if size is None:
            size = read_image_size(path) if path else convert_to_array(image).shape[1::-1]
        boxes = _convert_boxes("xyxy", [(0, 0, *size)] if is_crop else xyxy)
        if (boxes % 1).any() and all(is_fractional_box(box, size) for box in boxes):
            raise ParameterError(f"xyxy must be in pixels, but {boxes[0]} is in fractions of the image size")
        names = tuple(map(normalize_label, map(str, [labels] * len(boxes) if isinstance(labels, str) else labels)))
        if len(names) != len(boxes):
            raise ParameterError(f"labels has {len(names)} names, but xyxy has {len(boxes)} boxes")
        points = None if keypoints is None else np.asarray(keypoints, np.float32)
        if points is not None and (points.ndim != 3 or points.shape[::2] != (len(boxes), 2)):
            raise ParameterError(f"keypoints has shape {points.shape}; expected ({len(boxes)}, K, 2)")
        regions, negatives = _convert_boxes("ignored", ignored), _convert_boxes("rejected", rejected)
        is_complete = is_complete and not is_crop
        return cls(path, size, boxes, names, regions, points, is_crop, is_complete, pixels, negatives, split=split)

    @classmethod
    def from_detections(
        cls,
        name: str,
        size: tuple[int, int],
        detections: Detections,
        path: Path | None = None,
        ignored: NDArray[np.float32] | None = None,
        is_complete: bool = True,
        rejected: NDArray[np.float32] | None = None,
        difficult_rows: tuple[int, ...] = (),
        is_crop: bool = False,
    ) -> Self:
        """Label an image with a detector's output, for `write_annotations`. A NaN confidence is not written.

        A rotated box becomes the upright box that encloses it. The other parameters set the attributes of their names.
        """
        return cls(
            path,
            size,
            compute_upright_boxes(detections, size).astype(np.float32),
            tuple(detections.label.tolist()),
            NO_BOXES if ignored is None else ignored,
            detections.keypoints,
            is_complete=is_complete,
            rejected=NO_BOXES if rejected is None else rejected,
            difficult_rows=difficult_rows,
            is_crop=is_crop,
            confidence=detections.confidence,
            name=name,
        )

    @property
    def detections(self) -> Detections:
        """The objects as `Detections`. Ground truth has the confidence NaN."""
        confidence = np.full(len(self.xyxy), np.nan, np.float32) if self.confidence is None else self.confidence
        return Detections(self.xyxy, confidence, np.array(self.labels, np.str_), keypoints=self.keypoints)

    @property
    def pixel_count(self) -> int:
        """The width times the height."""
        return self.size[0] * self.size[1]

    def read_pixels(self) -> NDArray[np.uint8]:
        """Return uint8 (H, W), (H, W, 3) RGB or (H, W, 4) RGBA pixels. A file is decoded on every call."""
        if self.pixels is not None:
            return self.pixels
        assert self.path is not None
        return convert_to_array(self.path)

    def read_gray(self) -> NDArray[np.uint8]:
        """Return uint8 (H, W) pixels. A file is decoded on every call."""
        return convert_to_gray(self.read_pixels())

    def select_label(self, *labels: str) -> Self:
        """Return the image with only the objects of the classes `labels`. The others become background."""
        names = set(map(normalize_label, labels))
        return self.select_rows([row for row, name in enumerate(self.labels) if normalize_label(name) in names])

    def ignore_objects(self, rows: Sequence[int]) -> Self:
        """Return the image with the objects at `rows` of `xyxy` turned into ignored regions."""
        if not rows:
            return self
        image = self.select_rows(sorted(set(range(len(self.labels))) - set(rows)))
        return dataclasses.replace(image, ignored=np.vstack([self.ignored, self.xyxy[list(rows)]]))

    def select_rows(self, rows: list[int]) -> Self:
        """Return the image with only the objects at the increasing `rows` of `xyxy`."""
        if len(rows) == len(self.labels):
            return self
        difficult_rows = set(self.difficult_rows)
        return dataclasses.replace(
            self,
            xyxy=self.xyxy[rows],
            labels=tuple(self.labels[row] for row in rows),
            keypoints=None if self.keypoints is None else self.keypoints[rows],
            confidence=None if self.confidence is None else self.confidence[rows],
            is_crop=False,
            is_complete=self.is_complete or self.is_crop,
            difficult_rows=tuple(index for index, row in enumerate(rows) if row in difficult_rows),
        )


AnnotatedImage = LabelledImage.from_detections
"""Creates the images that `write_annotations` takes; another name for `LabelledImage.from_detections`."""


def _convert_boxes(name: str, values: ArrayLike) -> NDArray[np.float32]:
    boxes = np.asarray(values, np.float32)
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ParameterError(f"{name} has shape {boxes.shape}; expected (N, 4)")
    is_valid = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    if not is_valid.all():
        raise ParameterError(f"{name} has the box {boxes[~is_valid][0].tolist()}; expected finite x0 < x1 and y0 < y1")
    return boxes


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images in a stable order; supports `len` and iteration.

    Attributes:
        images: the images. A background image has no boxes.
        problems: the defects that were found while reading.
        format: the name of the source format, such as "coco".
        source_paths: the annotation files that were read, so that callers can refuse to overwrite them.
        is_detector_output: every box in the source has a confidence, and not all of them are 1.
    """

    images: Sequence[LabelledImage]
    problems: Sequence[Problem] = ()
    format: str = "memory"
    source_paths: Sequence[Path] = ()
    is_detector_output: bool = False

    @classmethod
    def concatenate(cls, parts: Iterable[Dataset]) -> Self:
        """Join the images and the problems of `parts`, in order."""
        datasets = list(parts)
        return cls(
            [image for dataset in datasets for image in dataset.images],
            [problem for dataset in datasets for problem in dataset.problems],
            "+".join(dict.fromkeys(dataset.format for dataset in datasets)),
            [path for dataset in datasets for path in dataset.source_paths],
        )

    @property
    def labels(self) -> list[str]:
        """The class names that have boxes, sorted."""
        return sorted({label for image in self.images for label in image.labels})

    @property
    def object_count(self) -> int:
        """The number of boxes, without ignored regions."""
        return sum(len(image.labels) for image in self.images)

    def select_label(self, *labels: str) -> Self:
        """Return the dataset with only the objects of the classes `labels`. The others become background."""
        return dataclasses.replace(self, images=[image.select_label(*labels) for image in self.images])

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[LabelledImage]:
        return iter(self.images)
