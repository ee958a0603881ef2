"""Rotated detections, one class per model, and objects beyond the size limits."""

import json

import numpy as np
import pytest

from haarvest import Detector, evaluate_detector
from haarvest.datasets import AnnotatedImage, Dataset, LabelledImage, read_annotations, write_annotations, write_dataset
from haarvest.detections import Detections
from haarvest.evaluation import score_detections
from tests.cli.commands import run_command
from tests.datasets.examples import write_blank_image
from tests.evaluation.examples import create_edge_cascade

SIZE = (100, 100)


@pytest.fixture
def truth(tmp_path):
    boxes = [[0, 0, 10, 10], [20, 20, 32, 32], [40, 40, 90, 90], [0, 50, 30, 80]]
    image = LabelledImage.create(write_blank_image(tmp_path / "a.png", SIZE), boxes, ["car"] * 3 + ["stop sign"])
    write_dataset(Dataset([image]), tmp_path / "truth.json")
    for name, label in (("car", "car"), ("sign", "stop\xa0sign")):
        create_edge_cascade().replace(label=label).save(tmp_path / f"{name}.json")
    return tmp_path / "truth.json"


@pytest.mark.parametrize("format_name", ["coco", "voc", "yolo"])
def test_enclosing_box_of_a_rotated_detection_is_matched_and_written(tmp_path, format_name):
    expected = [[40, 0, 60, 60]]  # The enclosing box starts at y = -20.
    image = LabelledImage.create(write_blank_image(tmp_path / "images/a.png", SIZE), expected)
    found = Detections(np.float32([[10, 10, 90, 30]]), np.float32([0.9]), np.array(["car"]), np.float32([90]))
    assert score_detections(Dataset([image]), [found], min_iou=0.99).recall == 1
    output = tmp_path / ("found.json" if format_name == "coco" else "labels")
    write_annotations(format_name, output, [AnnotatedImage("a.png", SIZE, found)])
    assert read_annotations(output).images[0].xyxy.tolist() == expected


def test_each_model_is_scored_on_its_own_label(tmp_path, truth):
    arguments = ["evaluate", truth, "-m", tmp_path / "car.json", "-m", tmp_path / "sign.json"]
    records = map(json.loads, run_command(*arguments, "-f", "jsonl").stdout.splitlines())
    assert [(record["label"], record["object_count"]) for record in records] == [("car", 3), ("stop sign", 1)]
    for _ in range(2):
        assert run_command(*arguments, "-o", tmp_path / "table.txt").status == 0
    assert "Objects: 3 (car), 1 (stop sign)." in (tmp_path / "table.txt").read_text()


def test_objects_beyond_the_size_limits_are_counted(tmp_path, truth):
    arguments = ["evaluate", truth, "-m", tmp_path / "car.json"]
    assert run_command(*arguments).stderr.count("warning") == 0
    messages = run_command(*arguments, "--min-size", 20, "--max-size", 40, "--report", tmp_path / "a.html").stderr
    assert "2 objects are smaller than --min-size (20x20 px), with 2 missed; try --min-size=10" in messages
    assert "1 object is larger than --max-size (40x40 px), with 1 missed; try --max-size=50" in messages
    assert "2 objects are smaller than min_size" in (tmp_path / "a.html").read_text()
    with pytest.warns(UserWarning, match="1 object is smaller than min_size"):
        evaluate_detector(Detector(tmp_path / "car.json", min_size=11), truth)


def test_training_images_in_a_dataset_object_are_reported(tmp_path, truth):
    image = LabelledImage.create(tmp_path / "a.png", [[0, 0, 20, 20]], split="train")
    with pytest.warns(UserWarning, match="1 of the 1 images to score are in the training split"):
        evaluate_detector(tmp_path / "car.json", Dataset([image]))
