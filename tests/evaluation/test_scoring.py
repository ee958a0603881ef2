"""Metrics against values worked out by hand, and against a naive sweep over thresholds."""

import dataclasses
import math

import numpy as np
import pytest

from haarvest.datasets import Dataset, LabelledImage
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.evaluation import score_detections
from haarvest.evaluation.error_analysis import find_worst_false_positives, find_worst_misses

A, B, C, ELSEWHERE = [0, 0, 10, 10], [20, 0, 40, 20], [50, 0, 60, 10], [70, 70, 80, 80]


def create_image(xyxy, **fields):
    return LabelledImage.create("image.png", xyxy, size=(100, 100), **fields)


def create_detections(*rows):
    xyxy = np.float32([box for box, _ in rows]).reshape(-1, 4)
    return Detections(xyxy, np.float32([confidence for _, confidence in rows]), np.full(len(rows), "object"))


def test_metrics_of_a_small_example():
    dataset = Dataset([create_image([A, B]), create_image([A, C]), create_image([])])
    detections = [
        create_detections((A, 0.6), (B, 0.3), (A, 0.9)),
        create_detections((A, 0.7)),
        create_detections((ELSEWHERE, 0.8)),
    ]
    evaluation = score_detections(dataset, detections, min_confidence=0.7, false_positive_counts=[0, 1, 2])
    expected = {"precision": 2 / 3, "recall": 0.5, "average_precision": (1 + 2 / 3 + 3 / 5) / 4}
    assert evaluation.metrics == pytest.approx(
        expected | {"recall_at_0": 0.25, "recall_at_1": 0.5, "recall_at_2": 0.75}
    )
    assert evaluation.false_positive_count == 1
    misses = [(miss.image_index, miss.description) for miss in find_worst_misses(evaluation, 9)]
    assert misses == [(1, "no candidate"), (0, "low confidence, 0.300")]
    errors = find_worst_false_positives(dataclasses.replace(evaluation, min_confidence=0), 9)
    assert [error.description for error in errors] == ["0.800: background", "0.600: duplicate"]


def test_a_tie_with_a_false_positive_cannot_be_separated():
    for rows in (((A, 0.5), (ELSEWHERE, 0.5)), ((ELSEWHERE, 0.5), (A, 0.5))):
        evaluation = score_detections(Dataset([create_image([A])]), [create_detections(*rows)])
        assert (evaluation.compute_recall_at(0), evaluation.compute_recall_at(1)) == (0, 1)
        assert evaluation.average_precision == 0.5


@pytest.mark.parametrize(("box", "recall"), [([0, 0, 20, 10], 1), ([0, 0, 20.1, 10], 0)])
def test_min_iou_is_inclusive(box, recall):
    assert score_detections(Dataset([create_image([A])]), [create_detections((box, 1))]).recall == recall


def test_ignored_regions_and_difficult_objects_count_as_neither():
    image = dataclasses.replace(create_image([A, B, C], ignored=[[0, 0, 15, 100]]), difficult_rows=(1, 2))
    detections = create_detections((A, 0.9), ([9, 50, 19, 60], 0.8), ([10, 50, 20, 60], 0.7), (B, 0.6))
    evaluation = score_detections(Dataset([image]), [detections])
    assert (evaluation.recall, evaluation.false_positive_count, len(evaluation.confidence)) == (1, 1, 2)


def test_incomplete_image_has_false_positives_only_where_known():
    dataset = Dataset([create_image([A], rejected=[B], is_complete=False)])
    evaluation = score_detections(dataset, [create_detections((A, 0.9), (ELSEWHERE, 0.8), (B, 0.7), (A, 0.6))])
    assert evaluation.object_indices.tolist() == [0, -1, -1]


def test_alignment_removes_a_different_box_convention():
    dataset = Dataset([create_image([A, B]), create_image([C])])
    detections = [create_detections(([0, 0, 10, 25], 1), ([20, 0, 40, 50], 1)), create_detections(([50, 0, 60, 25], 1))]
    assert score_detections(dataset, detections).recall == 0
    evaluation = score_detections(dataset, detections, align_boxes=True)
    np.testing.assert_allclose(evaluation.alignment, [[0, -0.3], [1, 0.4]])
    np.testing.assert_allclose(evaluation.xyxy, [A, B, C], atol=1e-9)


def test_no_detections_and_no_objects():
    evaluation = score_detections(Dataset([create_image([A])]), [create_detections()], align_boxes=True)
    assert (evaluation.recall, evaluation.average_precision, evaluation.intervals["recall"]) == (0, 0, (0, 0))
    assert math.isnan(evaluation.precision)
    evaluation = score_detections(Dataset([create_image([])]), [create_detections((A, 1))])
    assert math.isnan(evaluation.recall)
    assert (evaluation.precision, evaluation.false_positive_count) == (0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_curve_equals_scoring_each_threshold_separately(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 14, (8, 12, 2))
    boxes = np.concatenate([corners, corners + 10], axis=2)
    dataset = Dataset([create_image(rows[:4]) for rows in boxes])
    detections = [create_detections(*((box, rng.integers(10) / 10) for box in rows[4:])) for rows in boxes]
    curve = score_detections(dataset, detections).curve
    for threshold, true_count, false_count in zip(*curve[:3], strict=True):
        kept = score_detections(dataset, [found[found.confidence >= threshold] for found in detections])
        assert np.bincount(kept.object_indices >= 0, minlength=2).tolist() == [false_count, true_count]


def test_bootstrap_resamples_images():
    """With two objects per image that are found together, the interval is that of 100 trials, not of 200."""
    detections = [create_detections((A, 1), (B, 1)), create_detections()] * 50
    evaluation = score_detections(Dataset([create_image([A, B])] * 100), detections)
    assert evaluation.intervals["recall"] == pytest.approx((0.402, 0.598), abs=0.015)


def test_invalid_arguments():
    dataset = Dataset([create_image([A])])
    with pytest.raises(ParameterError, match="0 entries, but dataset has 1"):
        score_detections(dataset, [])
    with pytest.raises(ParameterError, match="min_iou=0"):
        score_detections(dataset, [create_detections()], min_iou=0)
    with pytest.raises(ParameterError, match="not finite"):
        score_detections(dataset, [create_detections((A, math.nan))])


def test_intervals_of_identical_images_have_no_width():
    found = create_detections((A, 0.9), (ELSEWHERE, 0.9), (ELSEWHERE, 0.6), (B, 0.4), (ELSEWHERE, 0.1))
    dataset = Dataset([create_image([A, B, C])] * 5)
    evaluation = score_detections(dataset, [found] * 5, min_confidence=0.5, false_positive_counts=[4, 5, 9, 10])
    for name, value in evaluation.metrics.items():
        assert evaluation.intervals[name] == pytest.approx((value, value))


def test_causes_of_misses_consider_only_reported_boxes():
    dataset = Dataset([create_image([A, [1, 0, 11, 10], B, C])])
    detections = create_detections((A, 0.9), ([20, 0, 26, 20], 0.9), ([50, 0, 53, 10], 0.1))
    misses = find_worst_misses(score_detections(dataset, [detections], min_confidence=0.5), 9)
    assert [miss.description for miss in misses] == [
        "inaccurate box, IoU 0.30",
        "merged with a neighbor",
        "no candidate",
    ]


def test_causes_of_false_positives():
    detections = create_detections((A, 0.9), (A, 0.8), ([0, 0, 3, 10], 0.7), ([1, 1, 4, 4], 0.6), (ELSEWHERE, 0.5))
    errors = find_worst_false_positives(score_detections(Dataset([create_image([A])]), [detections]), 9)
    causes = [error.description.partition(": ")[2] for error in errors]
    assert causes == ["duplicate", "inaccurate box, IoU 0.30", "part of an object", "background"]


def test_threshold_at_a_false_positive_count_gives_that_recall():
    confidences = (0.99, 0.91234, 0.9121, 0.5678, 0.1)
    detections = create_detections(*zip((ELSEWHERE, A, ELSEWHERE, B, ELSEWHERE), confidences, strict=True))
    dataset = Dataset([create_image([A, B, C])])
    evaluation = score_detections(dataset, [detections])
    assert math.isnan(evaluation.compute_threshold_at(0))
    for count, expected in {1: 0.9123, 2: 0.567, 9: 0.567}.items():
        assert evaluation.compute_threshold_at(count) == expected
        kept = score_detections(dataset, [detections], min_confidence=expected)
        assert (kept.recall, kept.false_positive_count) == (evaluation.compute_recall_at(count), min(count, 2))
