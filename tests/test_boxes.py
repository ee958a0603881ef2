import dataclasses

import numpy as np
import pytest

from haarvest import Detections
from haarvest.errors import ParameterError
from haarvest.geometry.boxes import compute_iou

DETECTIONS = Detections(np.float32([[0, 0, 4, 2], [2, 0, 6, 4]]), np.float32([0.25, 0.5]), np.array(["a", "b"]))


def test_iou_of_overlapping_and_empty_boxes():
    boxes = np.r_[DETECTIONS.xyxy, np.zeros((1, 4), np.float32)]
    np.testing.assert_allclose(compute_iou(boxes, boxes), [[1, 0.2, 0], [0.2, 1, 0], [0, 0, 0]])


def test_selection_and_iteration():
    assert DETECTIONS.xywh.tolist() == [[0, 0, 4, 2], [2, 0, 4, 4]]
    assert DETECTIONS[DETECTIONS.confidence > 0.3] == DETECTIONS[1] == DETECTIONS.sort_by_confidence()[:1]
    assert DETECTIONS[0] != DETECTIONS[1]
    assert [row[:3] for row in DETECTIONS] == [([0, 0, 4, 2], 0.25, "a"), ([2, 0, 6, 4], 0.5, "b")]


def test_concatenation_fills_missing_arrays():
    with_keypoints = dataclasses.replace(DETECTIONS, keypoints=np.ones((2, 5, 2), np.float32))
    joined = Detections.concatenate([DETECTIONS, with_keypoints])
    assert np.isnan(joined.keypoints[:2]).all() and joined[2:] == with_keypoints
    assert len(Detections.concatenate([])) == 0


def test_arrays_must_be_parallel():
    with pytest.raises(ParameterError, match="confidence has 1 rows"):
        dataclasses.replace(DETECTIONS, confidence=np.float32([1]))


def test_lists_become_arrays():
    detections = Detections([[1, 2, 3, 4]], [1], ["a"], track_id=[7])
    assert (detections.xyxy.dtype, detections[0].xywh.tolist()) == (np.float32, [[1, 2, 2, 2]])
    assert next(iter(detections)).track_id == 7
    assert Detections([], [], []).xyxy.shape == (0, 4)
    for xyxy in ([1, 2, 3, 4], None, "box"):
        with pytest.raises(ParameterError, match="xyxy must be"):
            Detections(xyxy, [1], ["a"])
    with pytest.raises(ParameterError, match="parts must be Detections"):
        Detections.concatenate(list(detections))
