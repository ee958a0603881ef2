"""Non-maximum suppression of boxes that may be rotated."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.jit import kernel

MAX_IOU = 0.35
MAX_COVERAGE = 0.7  # of the smaller box


@kernel
def _select_boxes(rows: NDArray[np.float32]) -> NDArray[np.bool_]:
    is_kept = np.ones(len(rows), np.bool_)
    for i in range(len(rows)):
        if not is_kept[i]:
            continue
        width, height, cosine, sine = rows[i, 2], rows[i, 3], math.cos(rows[i, 4]), math.sin(rows[i, 4])
        for j in range(i + 1, len(rows)):
            dx, dy, other_width, other_height = rows[j, 0] - rows[i, 0], rows[j, 1] - rows[i, 1], rows[j, 2], rows[j, 3]
            x_overlap = min((width + other_width) / 2 - abs(cosine * dx + sine * dy), min(width, other_width))
            y_overlap = min((height + other_height) / 2 - abs(cosine * dy - sine * dx), min(height, other_height))
            if x_overlap > 0 and y_overlap > 0:
                overlap, area, other_area = x_overlap * y_overlap, width * height, other_width * other_height
                if overlap > min(MAX_IOU * (area + other_area - overlap), MAX_COVERAGE * min(area, other_area)):
                    is_kept[j] = False
    return is_kept


def find_distinct_rows(rows: NDArray[np.float32], scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return the indices of the boxes that no better box overlaps, best first.

    A row begins with (center x, center y, width, height, angle in radians). Overlap is measured with the worse box
    turned to the angle of the better one.
    """
    order = np.argsort(-scores, kind="stable")
    return order[_select_boxes(rows[order])]


def suppress_duplicates(detections: Detections) -> Detections:
    """Return the detections that no more confident one overlaps, best first."""
    corner, opposite = detections.xyxy[:, :2], detections.xyxy[:, 2:]
    angles = np.zeros(len(detections), np.float32) if detections.angle is None else np.radians(detections.angle)
    rows = np.column_stack([(corner + opposite) / 2, opposite - corner, angles])
    return detections[find_distinct_rows(rows, detections.confidence)]
