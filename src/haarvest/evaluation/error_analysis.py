"""The worst misses and false positives of an evaluation, each with its probable cause."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.evaluation.scoring import Evaluation
from haarvest.geometry.boxes import compute_area, compute_intersection, compute_iou

# Below this overlap, a detection and an object are unrelated.
_RELATED_IOU = 0.2
_MIN_PART_COVERAGE = 0.8  # of a detection, by one object


class ErrorCase(NamedTuple):
    """A missed object or a false positive.

    Attributes:
        image_index: the index in the evaluation's dataset.
        xyxy: the object's box for a miss, and the detection's for a false positive.
        description: the cause, and the confidence if there is one.
    """

    image_index: int
    xyxy: NDArray[np.float64]
    description: str


def select_detections(evaluation: Evaluation, image_index: int) -> NDArray[np.float64]:
    """Return the boxes in one image that reach `min_confidence`."""
    is_kept = evaluation.confidence >= np.float32(evaluation.min_confidence)
    return evaluation.xyxy[np.flatnonzero(is_kept & (evaluation.image_indices == image_index))]


def find_worst_misses(evaluation: Evaluation, count: int) -> list[ErrorCase]:
    """Return up to `count` objects that are missed at `min_confidence`: least confident first, then largest."""
    images = evaluation.dataset.images
    starts = np.cumsum([0, *(len(image.xyxy) for image in images)])
    boxes, confidence = evaluation.object_xyxy, evaluation.object_confidence
    order = np.lexsort((-compute_area(boxes), confidence))
    errors = []
    for row in order[confidence[order] < np.float32(evaluation.min_confidence)][:count]:
        image_index = int(np.searchsorted(starts, row, side="right")) - 1
        iou = compute_iou(select_detections(evaluation, image_index), boxes[[row]]).max(initial=0)
        if np.isfinite(confidence[row]):
            description = f"low confidence, {confidence[row]:.3f}"
        elif iou >= evaluation.min_iou:
            description = "merged with a neighbor"
        else:
            description = f"inaccurate box, IoU {iou:.2f}" if iou >= _RELATED_IOU else "no candidate"
        errors.append(ErrorCase(image_index, boxes[row], description))
    return errors


def find_worst_false_positives(evaluation: Evaluation, count: int) -> list[ErrorCase]:
    """Return up to `count` false positives at `min_confidence`, most confident first."""
    errors = []
    for row in np.flatnonzero(evaluation.object_indices < 0)[: min(count, evaluation.false_positive_count)]:
        image_index = int(evaluation.image_indices[row])
        box, objects = evaluation.xyxy[[row]], evaluation.dataset.images[image_index].xyxy
        iou = compute_iou(box, objects).max(initial=0)
        if iou >= evaluation.min_iou:
            cause = "duplicate"
        elif iou >= _RELATED_IOU:
            cause = f"inaccurate box, IoU {iou:.2f}"
        elif (compute_intersection(box, objects) > _MIN_PART_COVERAGE * compute_area(box)).any():
            cause = "part of an object"
        else:
            cause = "background"
        errors.append(ErrorCase(image_index, evaluation.xyxy[row], f"{evaluation.confidence[row]:.3f}: {cause}"))
    return errors
