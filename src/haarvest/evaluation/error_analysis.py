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
    return evaluation.xyxy[np.flatnonzero(evaluation.is_kept & (evaluation.image_indices == image_index))]


def _prefix_label(evaluation: Evaluation, class_id: int, description: str) -> str:
    return f"{evaluation.labels[class_id]}, {description}" if len(evaluation.labels) > 1 else description


def find_worst_misses(evaluation: Evaluation, count: int) -> list[ErrorCase]:
    """Return up to `count` objects that are missed at `min_confidence`: least confident first, then largest."""
    boxes, confidence = evaluation.object_xyxy, evaluation.object_confidence
    order = np.lexsort((-compute_area(boxes), confidence))
    errors = []
    for row in order[evaluation.is_missed[order]][:count]:
        image_index = int(np.searchsorted(evaluation.object_starts, row, side="right")) - 1
        iou = compute_iou(select_detections(evaluation, image_index), boxes[[row]]).max(initial=0)
        cause = (evaluation.miss_causes or {}).get(row)
        if (class_id := evaluation.predicted_class_ids[row]) < len(evaluation.labels):
            description = f"detected as {evaluation.labels[class_id]}"
        elif cause == "wrong_class":
            description = "detected as another class"
        elif np.isfinite(confidence[row]):
            description = f"low confidence, {confidence[row]:.3f}"
        elif iou >= evaluation.min_iou:
            description = "merged with a neighbor"
        else:
            description = f"inaccurate box, IoU {iou:.2f}" if iou >= _RELATED_IOU else "no candidate"
        if cause not in (None, "wrong_class"):
            description = (
                f"{cause}: {'rejected' if (cause, description) == ('verifier', 'no candidate') else description}"
            )
        description = _prefix_label(evaluation, evaluation.object_class_ids[row], description)
        errors.append(ErrorCase(image_index, boxes[row], description))
    return errors


def find_worst_false_positives(evaluation: Evaluation, count: int) -> list[ErrorCase]:
    """Return up to `count` false positives at `min_confidence`, most confident first."""
    errors = []
    for row in np.flatnonzero(evaluation.object_indices < 0)[: min(count, evaluation.false_positive_count)]:
        image_index = int(evaluation.image_indices[row])
        image, class_id = evaluation.dataset.images[image_index], evaluation.class_ids[row]
        box, objects = evaluation.xyxy[[row]], image.xyxy
        overlaps = compute_iou(box, objects)
        if (iou := overlaps.max(initial=0)) >= evaluation.min_iou:
            label = image.labels[overlaps.argmax()]
            cause = "duplicate" if label == evaluation.labels[class_id] else f"labelled as {label}"
        elif iou >= _RELATED_IOU:
            cause = f"inaccurate box, IoU {iou:.2f}"
        elif (compute_intersection(box, objects) > _MIN_PART_COVERAGE * compute_area(box)).any():
            cause = "part of an object"
        else:
            cause = "background"
        description = _prefix_label(evaluation, class_id, f"{evaluation.confidence[row]:.3f}: {cause}")
        errors.append(ErrorCase(image_index, evaluation.xyxy[row], description))
    return errors
