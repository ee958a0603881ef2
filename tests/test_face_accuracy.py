"""Accuracy floors of the face models. They are apart from `test_face_model.py`, which also runs under QEMU."""

import pytest

import haarvest
from haarvest.evaluation import score_detections


@pytest.mark.parametrize(("name", "min_recall"), [("face", 0.87), ("face-permissive", 0.825)])
def test_recall_at_31_false_positives(data_directory, name, min_recall):
    dataset = haarvest.read_dataset(data_directory / "faces/validation")
    detector = haarvest.Detector(name, min_confidence=0)
    evaluation = score_detections(dataset, [detector.detect(image.path) for image in dataset], align_boxes=True)
    assert evaluation.compute_recall_at(31) >= min_recall
