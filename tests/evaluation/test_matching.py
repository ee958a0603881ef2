import math

import numpy as np
import pytest

from haarvest.datasets import LabelledImage
from haarvest.evaluation import matching
from haarvest.geometry.boxes import compute_iou


def create_boxes(rng, count):
    corners = rng.integers(0, 200, (count, 2)).astype(float)
    return np.hstack([corners, corners + rng.integers(10, 30, (count, 2))])


def test_many_boxes_match_as_in_a_search_of_all_pairs():
    rng = np.random.default_rng(0)
    objects, detected = create_boxes(rng, 400), create_boxes(rng, 700)
    iou, expected = compute_iou(detected, objects), []
    for row in iou:
        expected.append(row.argmax() if row.max() >= 0.4 else matching.FALSE_POSITIVE)
        if expected[-1] >= 0:
            iou[:, expected[-1]] = 0
    image = LabelledImage.create(np.zeros((230, 230), np.uint8), objects)
    assert matching.match_detections(detected, image, 0.4).tolist() == expected


@pytest.mark.parametrize("is_complete", [False, True])
def test_splitting_the_boxes_does_not_change_a_result(monkeypatch, is_complete):
    rng = np.random.default_rng(0)
    objects, ignored, rejected, detected = (create_boxes(rng, count) for count in (200, 30, 100, 500))
    image = LabelledImage.create(
        np.zeros((230, 230), np.uint8), objects, ignored=ignored, rejected=rejected, is_complete=is_complete
    )
    results = []
    for pair_count in (1, math.inf):
        monkeypatch.setattr("haarvest.geometry.boxes._MAX_DENSE_PAIR_COUNT", pair_count)
        outcomes = matching.match_detections(detected, image)
        results.append((outcomes.tolist(), matching.fit_alignment([(objects, detected)])))
    assert results[0] == results[1]
