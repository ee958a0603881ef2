"""Assignment of detections to objects, and the alignment of a detector's box convention to the labels'."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import LabelledImage
from haarvest.geometry.boxes import (
    Boxes,
    compute_area,
    compute_intersection,
    compute_iou,
    convert_to_xywh,
    convert_to_xyxy,
    find_overlaps,
)

# The outcome of a detection is the index of its object, or one of these.
FALSE_POSITIVE = -1
IGNORED = -2

_ALIGNMENT_IOU = 0.3
_IGNORED_FRACTION = 0.5


class Alignment(NamedTuple):
    """A shift of the box center, in box sizes, and a factor for the box size; each is (x, y)."""

    offset: tuple[float, float] = (0.0, 0.0)
    scale: tuple[float, float] = (1.0, 1.0)

    def transform_boxes(self, xyxy: Boxes) -> Boxes:
        """Return `xyxy` shifted and scaled."""
        centers, sizes = _split_boxes(xyxy)
        offset, radius = np.array(self.offset), np.array(self.scale) / 2
        return np.hstack([centers + sizes * (offset - radius), centers + sizes * (offset + radius)])


def _split_boxes(xyxy: Boxes) -> tuple[Boxes, Boxes]:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]


def restore_decimals(xyxy: NDArray[np.float32]) -> Boxes:
    """Undo the float32 rounding of labels with up to three decimals, which would decide an IoU of exactly 0.5."""
    return convert_to_xyxy(convert_to_xywh(xyxy.astype(np.float64)).round(3))


def fit_alignment(pairs: Iterable[tuple[Boxes, Boxes]]) -> Alignment:
    """Return the median alignment from each object's most confident overlapping detection to the object.

    `pairs` has, per image, the objects and the detections in order of decreasing confidence.
    """
    rows = []
    for objects, detected in pairs:
        object_indices, detection_indices, iou = find_overlaps(objects, detected, compute_iou)
        order = np.argsort(detection_indices)
        order = order[iou[order] > _ALIGNMENT_IOU]
        object_indices, first = np.unique(object_indices[order], return_index=True)
        target_centers, target_sizes = _split_boxes(objects[object_indices])
        centers, sizes = _split_boxes(detected[detection_indices[order[first]]])
        rows += np.hstack([(target_centers - centers) / sizes, target_sizes / sizes]).tolist()
    if not rows:
        return Alignment()
    offset_x, offset_y, scale_x, scale_y = np.median(rows, axis=0).tolist()
    return Alignment((offset_x, offset_y), (scale_x, scale_y))


def match_detections(
    xyxy: Boxes,
    image: LabelledImage,
    min_iou: float = 0.5,
    *,
    labels: NDArray[np.str_] | None = None,
    is_coco: bool = False,
) -> NDArray[np.int64]:
    """Return the outcome of each box of `xyxy`, which is in order of decreasing confidence.

    A box takes the unmatched object that it overlaps most, if their IoU is at least `min_iou`. Any other box is a
    false positive, unless more than half of it lies in one ignored region. In an image that is not complete, only
    a box on a rejected box or on an object is a false positive.

    With `labels`, a box takes only an object of its class. With `is_coco`, as in pycocotools, an ignored region must
    cover at least `min_iou` of a box, and the last of equally overlapping objects is taken, not the first.
    """
    rows, objects, iou = find_overlaps(xyxy, restore_decimals(image.xyxy), compute_iou)
    order = np.lexsort((-objects if is_coco else objects, -iou, rows))
    order = order[iou[order] >= min_iou]
    outcomes = np.full(len(xyxy), FALSE_POSITIVE if image.is_complete else IGNORED)
    if not image.is_complete:
        rejected_rows, _, rejected_iou = find_overlaps(xyxy, image.rejected, compute_iou)
        outcomes[rows[order]] = outcomes[rejected_rows[rejected_iou >= min_iou]] = FALSE_POSITIVE
    if len(image.ignored):
        covered_rows, _, areas = find_overlaps(xyxy, restore_decimals(image.ignored), compute_intersection)
        fractions = areas / compute_area(xyxy)[covered_rows]
        outcomes[covered_rows[fractions >= min_iou if is_coco else fractions > _IGNORED_FRACTION]] = IGNORED
    if labels is not None:
        order = order[labels[rows[order]] == np.array(image.labels, np.str_)[objects[order]]]
    matched_objects = set()
    for row, object_index in zip(rows[order].tolist(), objects[order].tolist(), strict=True):
        if object_index not in matched_objects and outcomes[row] < 0:
            outcomes[row] = object_index
            matched_objects.add(object_index)
    return outcomes
