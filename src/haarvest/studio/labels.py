"""The browser's view of a `LabelledImage` as a list of boxes, and the edits that change it."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from haarvest.datasets.builder import Annotation, ImageBuilder
from haarvest.datasets.formats.coco import COORDINATE_DIGITS
from haarvest.datasets.model import LabelledImage
from haarvest.files import PathLike
from haarvest.geometry.boxes import compute_iou, find_overlaps
from haarvest.studio.frames import Frame, Point

type BoxKind = Literal["object", "ignored", "rejected"]
type Xyxy = tuple[float, float, float, float]

# Two boxes with a higher IoU are taken to cover the same object.
MAX_DISTINCT_IOU = 0.3


class Box(msgspec.Struct, frozen=True):
    """An object, a region that is neither object nor background, or a rejected proposal.

    `xyxy` and `kind` identify it. `is_difficult` and `keypoints` come from imported annotations; an unmarked
    keypoint is `None`.
    """

    xyxy: Xyxy
    kind: BoxKind = "object"
    is_difficult: bool = False
    keypoints: tuple[Point | None, ...] = ()

    def __post_init__(self) -> None:
        # Rounding makes the value survive the conversion to and from COCO's (x, y, width, height).
        xyxy = tuple(round(float(value), COORDINATE_DIGITS) for value in self.xyxy)
        msgspec.structs.force_setattr(self, "xyxy", xyxy)

    @property
    def key(self) -> tuple[Xyxy, BoxKind]:
        return self.xyxy, self.kind

    def convert_frame(self, source: Frame, target: Frame) -> Box:
        (x0, y0), (x1, y1) = (source.convert_point(point, target) for point in (self.xyxy[:2], self.xyxy[2:]))
        keypoints = tuple(point and source.convert_point(point, target) for point in self.keypoints)
        return Box((min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), self.kind, self.is_difficult, keypoints)


class Edit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A change to the image at `index`. It is idempotent, and leaves alone the boxes that it does not name.

    An added box replaces a box of any kind with the same coordinates. `name` overrides `index`, which a restart can
    change. `frame` is that of the coordinates, by default the file's current one. With both, the file is not read.
    """

    index: int
    add: tuple[Box, ...] = ()
    remove: tuple[Box, ...] = ()
    is_complete: bool | None = None
    name: str | None = None
    frame: Frame | None = None


class Replacements:
    """The box that replaced each moved box, so that an edit of an outdated box applies to its current version."""

    def __init__(self) -> None:
        self._successors: dict[tuple[str, Xyxy, BoxKind], Box] = {}

    def rebase_edit(self, name: str, edit: Edit) -> Edit:
        """Record `edit` of the image `name`, and return it with the successors of its removed boxes removed too."""
        removed = []
        for first in edit.remove:
            box: Box | None = first
            while box is not None:  # There is no cycle, because an added box has no successor.
                removed.append(box)
                box = self._successors.get((name, *box.key))
        if len(edit.add) == 1:
            self._successors |= {(name, *box.key): edit.add[0] for box in removed}
        for box in edit.add:
            self._successors.pop((name, *box.key), None)
        return replace(edit, remove=tuple(removed))


def create_labels(frame: Frame, boxes: Iterable[Box] = (), is_complete: bool = False) -> LabelledImage:
    """Return an image without a path that has `boxes`. Its objects have the default class."""
    builder = ImageBuilder(None, frame.size, is_complete=is_complete)
    for box in boxes:
        if box.kind == "object":
            points = [point or (math.nan, math.nan) for point in box.keypoints]
            builder.objects.append(Annotation(None, box.xyxy, keypoints=points, is_difficult=box.is_difficult))
        else:
            (builder.ignored if box.kind == "ignored" else builder.rejected).append(box.xyxy)
    return dataclasses.replace(builder.build(), orientation=frame.orientation)


def list_boxes(image: LabelledImage) -> tuple[Box, ...]:
    """Return the distinct objects, ignored regions and rejected boxes of `image`, in that order."""
    boxes = []
    for row, xyxy in enumerate(image.xyxy.tolist()):
        points = [] if image.keypoints is None else image.keypoints[row].tolist()
        keypoints = tuple(None if math.isnan(x + y) else (x, y) for x, y in points)
        boxes.append(Box(xyxy, "object", row in image.difficult_rows, keypoints if any(keypoints) else ()))
    boxes += [Box(xyxy, "ignored") for xyxy in image.ignored.tolist()]
    boxes += [Box(xyxy, "rejected") for xyxy in image.rejected.tolist()]
    return tuple(dict.fromkeys(boxes))


def get_frame(image: LabelledImage) -> Frame:
    return Frame(image.size, image.orientation)


def is_convertible(image: LabelledImage, frame: Frame) -> bool:
    return (source := get_frame(image)).matches(frame) or source.is_reorientation_of(frame)


def convert_frame(image: LabelledImage, frame: Frame) -> LabelledImage:
    """Return the labels in `frame`. Unless they are convertible, the result is an unlabelled image."""
    if (source := get_frame(image)).matches(frame):
        return dataclasses.replace(image, orientation=frame.orientation)
    if source.is_reorientation_of(frame):
        boxes = [box.convert_frame(source, frame) for box in list_boxes(image)]
        return _replace_labels(image, frame, boxes, image.is_complete)
    return _replace_labels(image, frame, [], False)


def apply_edit(image: LabelledImage, edit: Edit) -> LabelledImage:
    removed, added = {box.key for box in edit.remove}, {box.xyxy: box for box in edit.add}
    kept = (box for box in list_boxes(image) if box.key not in removed and box.xyxy not in added)
    is_complete = image.is_complete if edit.is_complete is None else edit.is_complete
    return _replace_labels(image, get_frame(image), [*kept, *added.values()], is_complete)


def _replace_labels(image: LabelledImage, frame: Frame, boxes: list[Box], is_complete: bool) -> LabelledImage:
    labels = create_labels(frame, boxes, is_complete)
    return dataclasses.replace(labels, split=image.split, is_imported=image.is_imported)


def create_training_image(image: LabelledImage, path: PathLike, label: str) -> LabelledImage:
    """Return `image` with `path` and `label`. A rejected box that overlaps an object was inaccurate, and is dropped."""
    rows, _, iou = find_overlaps(image.rejected, image.xyxy, compute_iou)
    rejected = np.delete(image.rejected, rows[iou > MAX_DISTINCT_IOU], axis=0)
    checked = LabelledImage.create(path, image.xyxy, label, ignored=image.ignored, rejected=rejected, size=image.size)
    return dataclasses.replace(
        checked, is_complete=image.is_complete, split=image.split, difficult_rows=image.difficult_rows
    )
