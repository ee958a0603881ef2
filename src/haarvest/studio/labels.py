"""The labels of one image, and the edits that change them."""

import dataclasses
import math
from typing import Literal, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from haarvest.datasets import LabelledImage
from haarvest.files import PathLike
from haarvest.geometry.boxes import compute_iou
from haarvest.studio.frames import Frame, Point

type BoxKind = Literal["object", "ignored", "rejected"]
type HeldOutSplit = Literal["val", "test"]
type Xyxy = tuple[float, float, float, float]

COORDINATE_DIGITS = 2
# Two boxes with a higher IoU cover the same thing.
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


class ImageLabels(msgspec.Struct, frozen=True):
    """The boxes of an image of `size` (width, height).

    Attributes:
        is_complete: Every object has a box.
        orientation: The EXIF orientation that the coordinates refer to, if it is known.
        split: The held-out part of the imported data set that has the image; `None` for a training image.
        is_imported: Imported annotations have covered the image, so it is never imported again.
    """

    size: tuple[int, int]
    boxes: tuple[Box, ...] = ()
    is_complete: bool = False
    orientation: int | None = None
    split: HeldOutSplit | None = None
    is_imported: bool = False

    @classmethod
    def convert_from(cls, image: LabelledImage) -> Self:
        """Return the labels of a data set's image, which must have one class."""
        boxes = []
        for row, xyxy in enumerate(image.xyxy.tolist()):
            points = [] if image.keypoints is None else image.keypoints[row].tolist()
            keypoints = tuple(None if math.isnan(x + y) else (x, y) for x, y in points)
            boxes.append(Box(xyxy, "object", row in image.difficult_rows, keypoints))
        boxes += [Box(xyxy, "ignored") for xyxy in image.ignored.tolist()]
        boxes += [Box(xyxy, "rejected") for xyxy in image.rejected.tolist()]
        return cls(image.size, tuple(dict.fromkeys(boxes)), image.is_complete)

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.orientation)

    @property
    def is_empty(self) -> bool:
        return not (self.boxes or self.is_complete or self.is_imported)

    def count_boxes(self, kind: BoxKind) -> int:
        return sum(box.kind == kind for box in self.boxes)

    def get_xyxy(self, kind: BoxKind | None = None) -> NDArray[np.float32]:
        """Return the (N, 4) boxes of `kind`, or of all kinds."""
        return np.array([box.xyxy for box in self.boxes if kind in (None, box.kind)], np.float32).reshape(-1, 4)

    def is_convertible(self, frame: Frame) -> bool:
        return self.frame.matches(frame) or self.frame.is_reorientation_of(frame)

    def convert_frame(self, frame: Frame) -> Self:
        """Return the labels in `frame`. Unless they are convertible, the result is an unlabelled image."""
        labels = replace(self, size=frame.size, orientation=frame.orientation)
        if self.frame.matches(frame):
            return labels
        if self.frame.is_reorientation_of(frame):
            return replace(labels, boxes=tuple(box.convert_frame(self.frame, frame) for box in self.boxes))
        return replace(labels, boxes=(), is_complete=False)

    def apply_edit(self, edit: Edit) -> Self:
        removed, added = {box.key for box in edit.remove}, {box.xyxy: box for box in edit.add}
        kept = (box for box in self.boxes if box.key not in removed and box.xyxy not in added)
        is_complete = self.is_complete if edit.is_complete is None else edit.is_complete
        return replace(self, boxes=(*kept, *added.values()), is_complete=is_complete)

    def create_image(self, path: PathLike, label: str) -> LabelledImage:
        """Return the training image. A rejection that overlaps an object was a badly placed box, and is dropped."""
        objects, rejected = self.get_xyxy("object"), self.get_xyxy("rejected")
        image = LabelledImage.create(
            path,
            objects,
            label,
            ignored=self.get_xyxy("ignored"),
            rejected=rejected[(compute_iou(rejected, objects) <= MAX_DISTINCT_IOU).all(axis=1)],
            is_complete=self.is_complete,
            size=self.size,
            split=self.split,
        )
        flags = (box.is_difficult for box in self.boxes if box.kind == "object")
        return dataclasses.replace(image, difficult_rows=tuple(row for row, flag in enumerate(flags) if flag))
