"""The labels of one image, and the edits that change them."""

from typing import Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import compute_iou
from haarvest.datasets import LabelledImage
from haarvest.files import PathLike

type BoxKind = Literal["object", "ignored", "rejected"]

COORDINATE_DIGITS = 2
# Two boxes with a higher IoU cover the same thing.
MAX_DISTINCT_IOU = 0.3


class Box(msgspec.Struct, frozen=True):
    """An object, a region that is neither object nor background, or a rejected proposal. Its value identifies it."""

    xyxy: tuple[float, float, float, float]
    kind: BoxKind = "object"

    def __post_init__(self) -> None:
        # Rounding makes the value survive the conversion to and from COCO's (x, y, width, height).
        xyxy = tuple(round(float(value), COORDINATE_DIGITS) for value in self.xyxy)
        msgspec.structs.force_setattr(self, "xyxy", xyxy)


class Edit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A change to the image at `index`. It is idempotent, and leaves alone the boxes that it does not name."""

    index: int
    add: tuple[Box, ...] = ()
    remove: tuple[Box, ...] = ()
    is_complete: bool | None = None


class ImageLabels(msgspec.Struct, frozen=True):
    """The boxes of an image of `size` (width, height). `is_complete` states that every object has a box."""

    size: tuple[int, int]
    boxes: tuple[Box, ...] = ()
    is_complete: bool = False

    @classmethod
    def convert_from(cls, image: LabelledImage) -> Self:
        """Return the labels of a data set's image, which must have one class."""
        kinds: dict[BoxKind, NDArray[np.float32]]
        kinds = {"object": image.xyxy, "ignored": image.ignored, "rejected": image.rejected}
        boxes = (Box(xyxy, kind) for kind, rows in kinds.items() for xyxy in rows.tolist())
        return cls(image.size, tuple(dict.fromkeys(boxes)), image.is_complete)

    @property
    def is_empty(self) -> bool:
        return not self.boxes and not self.is_complete

    def count_boxes(self, kind: BoxKind) -> int:
        return sum(box.kind == kind for box in self.boxes)

    def get_xyxy(self, kind: BoxKind | None = None) -> NDArray[np.float32]:
        """Return the (N, 4) boxes of `kind`, or of all kinds."""
        return np.array([box.xyxy for box in self.boxes if kind in (None, box.kind)], np.float32).reshape(-1, 4)

    def apply_edit(self, edit: Edit) -> Self:
        removed = set(edit.remove)
        boxes = dict.fromkeys([*(box for box in self.boxes if box not in removed), *edit.add])
        return type(self)(self.size, tuple(boxes), self.is_complete if edit.is_complete is None else edit.is_complete)

    def create_image(self, path: PathLike, label: str) -> LabelledImage:
        """Return the training image. A rejection that overlaps an object was a badly placed box, and is dropped."""
        objects, rejected = self.get_xyxy("object"), self.get_xyxy("rejected")
        return LabelledImage.create(
            path,
            objects,
            label,
            ignored=self.get_xyxy("ignored"),
            rejected=rejected[(compute_iou(rejected, objects) <= MAX_DISTINCT_IOU).all(axis=1)],
            is_complete=self.is_complete,
            size=self.size,
        )
