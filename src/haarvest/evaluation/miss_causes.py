"""The step of a detector at which each missed object was lost."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.batch.tasks import Failure
from haarvest.datasets.model import compute_upright_boxes, normalize_label
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import ImageError
from haarvest.evaluation.matching import Alignment
from haarvest.evaluation.scoring import Evaluation
from haarvest.evaluation.size_limits import check_size_limits
from haarvest.files import PathLike
from haarvest.geometry.boxes import Boxes, compute_iou, find_overlaps
from haarvest.imaging.files import convert_to_array

_MIN_REFINABLE_IOU = 1 / 3  # A verifier can move a candidate with this overlap onto the object.


class Proposals(NamedTuple):
    """The upright boxes of the windows that a cascade accepts in one image, and of their groups."""

    hits: Boxes
    candidates: Boxes


def find_proposals(detector: Detector, image: PathLike | NDArray[np.uint8]) -> Proposals:
    """Return the hits and the candidates of one scan on one thread."""
    pixels = convert_to_array(image)
    found = detector.replace(threads=1).find_candidates(pixels, includes_hits=True)
    height, width = pixels.shape[:2]
    boxes = compute_upright_boxes(found, (width, height)).clip(0, (width, height) * 2)
    return Proposals(boxes[found.confidence < 0], boxes[found.confidence >= 0])


def find_miss_causes(
    detector: Detector,
    evaluation: Evaluation,
    detections: Sequence[Detections],
    scan_images: Callable[[list[int]], Iterable[Proposals | Failure]],
) -> dict[int, str]:
    """Return one of `MISS_CAUSES` for each missed row of `evaluation.object_xyxy`.

    Args:
        detector: the detector that was evaluated.
        evaluation: its result.
        detections: per image, its output with all classes.
        scan_images: yields `find_proposals` for the images at the given indices. It gets only the images with a miss
            that the detections do not explain.
    """
    is_verified, objects, starts = detector.options.verify, evaluation.object_xyxy, evaluation.object_starts
    alignment, min_iou = evaluation.alignment or Alignment(), evaluation.min_iou

    def select_covered(rows: NDArray[np.intp], xyxy: Boxes, threshold: float) -> NDArray[np.intp]:
        indices, _, iou = find_overlaps(objects[rows], alignment.transform_boxes(xyxy), compute_iou)
        return rows[indices[iou >= threshold]]

    # Each assignment overrides those before it.
    causes = np.full(len(objects), "", object)
    causes[np.logical_or(*check_size_limits(detector, objects))] = "size"
    causes[np.isfinite(evaluation.object_confidence)] = "verifier" if is_verified else "cascade"
    causes[evaluation.predicted_class_ids < len(evaluation.labels)] = "wrong_class"
    labels = detector.cascade.labels
    other_labels = [label for label in labels if len(labels) > 1 and normalize_label(label) not in evaluation.labels]
    unexplained_rows = {}
    for index, (found, image) in enumerate(zip(detections, evaluation.dataset, strict=True)):
        rows = starts[index] + np.flatnonzero(evaluation.is_missed[starts[index] : starts[index + 1]])
        if other_labels and len(rows):
            others = found[np.isin(found.label, other_labels) & (found.confidence >= evaluation.min_confidence)]
            causes[select_covered(rows, compute_upright_boxes(others, image.size), min_iou)] = "wrong_class"
        if len(rows := rows[causes[rows] == ""]):
            unexplained_rows[index] = rows
    threshold = min(min_iou, _MIN_REFINABLE_IOU) if is_verified else min_iou
    for rows, proposals in zip(unexplained_rows.values(), scan_images(list(unexplained_rows)), strict=True):
        if isinstance(proposals, Failure):
            raise ImageError(f"an image became unreadable during the evaluation: {proposals.message}")
        causes[rows] = "cascade"
        causes[select_covered(rows, proposals.hits, threshold)] = "grouping"
        causes[select_covered(rows, proposals.candidates, threshold)] = "verifier" if is_verified else "grouping"
    return {row: causes[row] for row in np.flatnonzero(evaluation.is_missed).tolist()}
