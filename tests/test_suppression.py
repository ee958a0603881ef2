import numba
import numpy as np
import pytest

from haarvest.cascade.verifier import DUPLICATE_OVERLAP
from haarvest.detections import Detections
from haarvest.geometry.boxes import compute_area, compute_intersection, compute_iou, convert_to_xyxy
from haarvest.geometry.rotated import convert_to_rotated
from haarvest.geometry.suppression import SELECTION_BYTES, select_distinct_rows
from haarvest.jit.simd import get_pointer

MAX_IOU, MAX_COVERAGE = DUPLICATE_OVERLAP


@numba.njit
def fill_kept_indices(boxes, scores, kept, scratch):
    rows, values = get_pointer(boxes, 0), get_pointer(scores, 0)
    return select_distinct_rows(
        rows, boxes.shape[1], values, len(boxes), DUPLICATE_OVERLAP, get_pointer(kept, 0), scratch
    )


def suppress_duplicates(detections):
    boxes = np.ascontiguousarray(convert_to_rotated(detections.xyxy, detections.angle), np.float32)
    kept, scratch = np.empty(len(boxes), np.int32), np.empty(len(boxes) * SELECTION_BYTES, np.uint8)
    return detections[kept[: fill_kept_indices(boxes, detections.confidence, kept, scratch)]]


def create_detections(xyxy, confidence, angle=None):
    angle = None if angle is None else np.float32(angle)
    return Detections(np.float32(xyxy), np.float32(confidence), np.full(len(xyxy), "object"), angle)


@pytest.mark.parametrize("seed", range(5))
def test_suppression_matches_reference(seed):
    rng = np.random.default_rng(seed)
    detections = create_detections(
        convert_to_xyxy(rng.uniform([0, 0, 5, 5], [80, 80, 40, 40], (60, 4))), rng.random(60)
    )
    xyxy = detections.xyxy
    smaller_areas = np.minimum.outer(compute_area(xyxy), compute_area(xyxy))
    overlaps = (compute_iou(xyxy, xyxy) > MAX_IOU) | (compute_intersection(xyxy, xyxy) > MAX_COVERAGE * smaller_areas)
    kept = []
    for index in np.argsort(-detections.confidence):
        if not overlaps[index, kept].any():
            kept.append(index)
    assert 1 < len(kept) < 60
    assert suppress_duplicates(detections) == detections[kept]


def test_overlap_follows_the_angle():
    xyxy = [[0, 0, 100, 20], [30, 0, 130, 20]]
    assert len(suppress_duplicates(create_detections(xyxy, [0.9, 0.8], [0, 0]))) == 1
    assert len(suppress_duplicates(create_detections(xyxy, [0.9, 0.8], [90, 90]))) == 2
