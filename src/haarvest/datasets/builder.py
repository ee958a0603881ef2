"""`DatasetBuilder`: checks the entries that any reader parses against the image files, and collects problems."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import (
    DEFAULT_LABEL,
    NO_BOXES,
    Dataset,
    LabelledImage,
    Problem,
    SplitName,
    is_fractional_box,
    normalize_label,
)
from haarvest.datasets.parsing import ParseError, UnitError
from haarvest.errors import ImageError
from haarvest.imaging.files import read_image_size

# Pascal VOC counts from 1 and YOLO rounds, so a box on the border can overhang by this many pixels.
_BORDER_TOLERANCE = 1.0
_MIN_VISIBLE_FRACTION = 0.1
_MIN_SIDE = 0.01
MAX_COORDINATE = 1e9
MAX_KEYPOINT_COUNT = 1000


class Annotation(NamedTuple):
    """One unchecked box, with the line that states it."""

    line: int | None
    xyxy: Sequence[float]
    label: str = DEFAULT_LABEL
    is_ignored: bool = False
    keypoints: Sequence[Sequence[float]] = ()
    is_difficult: bool = False
    confidence: float | None = None


@dataclasses.dataclass(slots=True)
class ImageBuilder:
    """Accumulates the annotations of one `LabelledImage`, which is immutable."""

    path: Path | None
    size: tuple[int, int]
    is_crop: bool = False
    is_complete: bool = True
    split: SplitName | None = None
    objects: list[Annotation] = dataclasses.field(default_factory=list)
    ignored: list[Sequence[float]] = dataclasses.field(default_factory=list)
    rejected: list[Sequence[float]] = dataclasses.field(default_factory=list)
    _object_keys: set[tuple[object, ...]] = dataclasses.field(default_factory=set)
    _key_count: int = 0

    def index_objects(self) -> set[tuple[object, ...]]:
        """Return (x0, y0, x1, y1, label) of the objects so far. Each object is indexed only once."""
        self._object_keys.update((*box.xyxy, box.label) for box in self.objects[self._key_count :])
        self._key_count = len(self.objects)
        return self._object_keys

    def build(self, keypoint_count: int = 0, **attributes: Any) -> LabelledImage:
        """Return the image, with further `attributes`. Keypoints are padded to one count, at least `keypoint_count`."""
        keypoints = None
        if any(box.keypoints for box in self.objects):
            keypoint_count = max(keypoint_count, *(len(box.keypoints) for box in self.objects))
            points = np.full((len(self.objects), keypoint_count, 2), np.nan)
            for row, box in zip(points, self.objects, strict=True):
                if box.keypoints:
                    row[: len(box.keypoints)] = box.keypoints
            keypoints = np.where(abs(points) < MAX_COORDINATE, points, np.nan).astype(np.float32)
        return LabelledImage(
            self.path,
            self.size,
            _stack_boxes([box.xyxy for box in self.objects]),
            tuple([normalize_label(box.label) for box in self.objects]),
            _stack_boxes(self.ignored),
            keypoints,
            self.is_crop and len(self.objects) == 1,
            self.is_complete,
            rejected=_stack_boxes(self.rejected),
            difficult_rows=tuple([row for row, box in enumerate(self.objects) if box.is_difficult]),
            split=self.split,
            **attributes,
        )


class DatasetBuilder:
    """Accumulates images. An image that is added twice is one image with the boxes of both entries."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._entries: dict[Path, ImageBuilder] = {}
        self._unit_problems: list[Problem] = []

    def report(self, source: Path, line: int | None, message: str) -> None:
        """Record a file or an entry that cannot be read. That is not fatal."""
        self.problems.append(Problem(source, line, message, is_failure=True))

    @contextlib.contextmanager
    def skip_invalid(self, entry: ImageBuilder | None = None) -> Iterator[None]:
        """Record a `ParseError` in the block and continue. `entry` then may have unmarked objects."""
        try:
            yield
        except ParseError as error:
            self._record_error(error, entry)

    def _record_error(self, error: ParseError, entry: ImageBuilder | None) -> None:
        self.problems.append(error.problem._replace(is_fatal=False, is_failure=True))
        if isinstance(error, UnitError):
            self._unit_problems.append(error.problem)
        if entry is not None:
            entry.is_complete = False

    def add_image(
        self, path: Path, source: Path, line: int | None = None, stated_size: Sequence[float] = (0, 0)
    ) -> ImageBuilder | None:
        """Return the entry of the image at `path`, or report why it is unusable. A stated size of 0 is unknown."""
        try:
            entry = self._entries.get(path) or ImageBuilder(path, read_image_size(path))
        except ImageError as error:
            self.report(source, line, str(error))
            return None
        width, height = entry.size
        if all(stated_size) and tuple(stated_size) != entry.size:
            cause = " after EXIF rotation" if tuple(stated_size) == (height, width) else ""
            stated = "x".join(f"{side:g}" for side in stated_size)
            self.report(source, line, f"states the size {stated}, but {path} is {width}x{height}{cause}; skipped")
            return None
        return self._entries.setdefault(path, entry)

    def add_unlabelled_image(self, path: Path, source: Path, line: int | None, *, is_crop: bool) -> None:
        """Add an image that is one bare object if `is_crop`, and otherwise background."""
        if (entry := self.add_image(path, source, line)) and is_crop:
            entry.is_crop, entry.is_complete = True, False
            entry.objects = [Annotation(line, (0, 0, *entry.size))]

    def add_annotations(self, entry: ImageBuilder, source: Path, annotations: Iterable[Annotation]) -> None:
        """Check `annotations` and add them to `entry`. A box that overhangs the image is kept unclipped."""
        width, height = entry.size
        previous = entry.index_objects()
        for annotation in annotations:
            x0, y0, x1, y1 = annotation.xyxy
            if previous and (x0, y0, x1, y1, annotation.label) in previous:
                continue
            is_inside = min(x0, y0, width - x1, height - y1) >= -_BORDER_TOLERANCE
            if not (is_inside and x1 - x0 > 2 * _BORDER_TOLERANCE < y1 - y0):
                description = f"the box ({x0:g}, {y0:g}) to ({x1:g}, {y1:g}) of {entry.path and entry.path.name}"
                if is_fractional_box(annotation.xyxy, entry.size):
                    message = f"{description} is in fractions of the image size, but this format needs pixels"
                    self._record_error(UnitError.create(source, annotation.line, message), entry)
                    continue
                defect, replacement = _check_box(annotation, width, height)
                if defect and not annotation.is_ignored:
                    message = f"{description} {defect}"
                    self.problems.append(Problem(source, annotation.line, message, is_minor=replacement is annotation))
                if replacement is None:
                    continue
                annotation = replacement
            if annotation.is_ignored:
                entry.ignored.append(annotation.xyxy)
            else:
                entry.objects.append(annotation)

    def add_rejected(self, entry: ImageBuilder, boxes: Iterable[Sequence[float]]) -> None:
        """Add the usable ones of `boxes` as known negatives."""
        checked = (_check_box(Annotation(None, xyxy), *entry.size)[1] for xyxy in boxes)
        entry.rejected += [box.xyxy for box in checked if box is not None and not box.is_ignored]

    def build(self, format_name: str, source_paths: Sequence[Path]) -> Dataset:
        """Return the images in the order of addition. Raise `ParseError` if most boxes are in the wrong unit."""
        entries = self._entries.values()
        if len(self._unit_problems) > sum(len(entry.objects) for entry in entries):
            raise ParseError(self._unit_problems[0])
        keypoint_count = max((len(box.keypoints) for entry in entries for box in entry.objects), default=0)
        images = [entry.build(keypoint_count) for entry in entries]
        confidences = [box.confidence for entry in entries for box in entry.objects]
        # Some labelling tools give every box the confidence 1.
        is_detector_output = None not in confidences and any(confidence != 1 for confidence in confidences)
        return Dataset(images, self.problems, format_name, source_paths, is_detector_output)


def check_keypoint_count(count: int, path: Path, line: int | None) -> None:
    """Raise `ParseError` above `MAX_KEYPOINT_COUNT`: the array of keypoints has the largest count for every box."""
    if count > MAX_KEYPOINT_COUNT:
        raise ParseError.create(path, line, f"has {count:,} keypoints per box; the limit is {MAX_KEYPOINT_COUNT:,}")


def _check_box(annotation: Annotation, width: int, height: int) -> tuple[str, Annotation | None]:
    """Return the defect of a box, if any, and what to keep of it."""
    x0, y0, x1, y1 = annotation.xyxy
    if not all(abs(value) < MAX_COORDINATE for value in annotation.xyxy):
        return "is out of range; skipped", None
    if min(abs(x1 - x0), abs(y1 - y0)) < _MIN_SIDE:
        return "has zero area; skipped", None
    visible = (max(min(x0, x1), 0), max(min(y0, y1), 0), min(max(x0, x1), width), min(max(y0, y1), height))
    visible_width, visible_height = visible[2] - visible[0], visible[3] - visible[1]
    if min(visible_width, visible_height) < _MIN_SIDE:
        return f"lies outside the {width}x{height} image; skipped", None
    region = Annotation(annotation.line, visible, is_ignored=True)
    if x1 < x0 or y1 < y0:
        return "has a negative width or height; treated as an ignored region", region
    if min(x0, y0, width - x1, height - y1) >= -_BORDER_TOLERANCE:
        return "", annotation
    if visible_width * visible_height < _MIN_VISIBLE_FRACTION * (x1 - x0) * (y1 - y0):
        return f"lies almost entirely outside the {width}x{height} image; treated as an ignored region", region
    return f"lies partly outside the {width}x{height} image", annotation


def _stack_boxes(boxes: list[Sequence[float]]) -> NDArray[np.float32]:
    return np.array(boxes, np.float32) if boxes else NO_BOXES
