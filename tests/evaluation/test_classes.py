"""Several classes: agreement with pycocotools, the confusion matrix, the counts and the causes of misses."""

import dataclasses
import json

import msgspec
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from haarvest import Detector, evaluate_detector
from haarvest.cascade.model import Cascade
from haarvest.datasets import Dataset, LabelledImage, write_dataset
from haarvest.detections import Detections
from haarvest.errors import DatasetError, ParameterError
from haarvest.evaluation import score_detections
from haarvest.imaging.files import write_image
from tests.cascade.verifiers import create_constant_verifier
from tests.cli.commands import run_command
from tests.evaluation.examples import create_edge_cascade

A, B, C, D = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))


def create_random_boxes(rng, count, extent):
    corners = rng.integers(0, extent, (count, 2)) * 2
    return np.hstack([corners, corners + rng.choice([16, 20], (count, 2))])


def create_coco(image_count, labels, annotations):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index} for index in range(len(labels))],
        "annotations": [
            {"id": number, "image_id": index, "category_id": labels.index(label), "area": 1}
            | {"bbox": [x0, y0, x1 - x0, y1 - y0], **fields}
            for number, (index, label, (x0, y0, x1, y1), fields) in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize(("seed", "labels"), [(0, "a"), (1, "a"), (2, "abc"), (3, "abc"), (4, "abcd")])
def test_map_equals_that_of_pycocotools(seed, labels):
    """Boxes on a coarse grid and rounded confidences give ties. The first image has over 100 detections."""
    rng, labels = np.random.default_rng(seed), list(labels)
    images, detections, truth, found = [], [], [], []
    for index, count in enumerate([130, 0, *rng.integers(1, 25, 6)]):
        boxes, names = create_random_boxes(rng, rng.integers(12), 6), labels[:3]
        crowds = create_random_boxes(rng, index % 3, 8)
        image = LabelledImage.create("a.png", boxes, rng.choice(names, len(boxes)), ignored=crowds, size=(99, 99))
        xyxy = rng.permutation(np.vstack([create_random_boxes(rng, count, 8), boxes[:count]]))
        result = Detections(np.float32(xyxy), np.float32(rng.random(len(xyxy)).round(1)), rng.choice(labels, len(xyxy)))
        truth += [(index, label, box, {"iscrowd": 0}) for label, box in zip(image.labels, boxes.tolist(), strict=True)]
        truth += [(index, label, box, {"iscrowd": 1}) for label in labels for box in crowds.tolist()]
        found += [(index, row.label, row.xyxy, {"score": row.confidence}) for row in result]
        images.append(image)
        detections.append(result)
    reference = COCOeval(*(create_coco(len(images), labels, rows) for rows in (truth, found)), "bbox")
    reference.params.maxDets, reference.params.areaRng = [10**6], [[0, 1e10]]
    reference.evaluate()
    reference.accumulate()
    expected = reference.eval["precision"][..., 0, 0].mean(axis=1)
    expected[expected < 0] = np.nan
    evaluation = score_detections(Dataset(images), detections)
    actual = np.transpose([item.coco_average_precisions for item in evaluation.classes.values()])
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert (evaluation.map_50, evaluation.map_50_95) == pytest.approx((np.nanmean(expected[0]), np.nanmean(expected)))
    assert 0 < evaluation.map_50_95 < evaluation.map_50 < 1


def test_confusion_matrix_counts_and_figures_per_class():
    image = LabelledImage.create("a.png", [A, B, C], ["cat", "cat", "dog"], size=(99, 99))
    found = Detections([A, B, D, D, C], [0.9, 0.8, 0.7, 0.6, 0.1], ["cat", "dog", "fox", "cat", "dog"])
    evaluation = score_detections(Dataset([image] * 2), [found, found[:1]], min_confidence=0.5)
    assert evaluation.labels == ("cat", "dog", "fox")
    assert evaluation.confusion_matrix.tolist() == [[2, 1, 0, 1], [0, 0, 0, 2], [0, 0, 0, 0], [1, 0, 1, 0]]
    assert evaluation.count_errors.tolist() == [1, -2]
    assert evaluation.count_metrics == {"mean_absolute_error": 1.5, "bias": -0.5, "exact_fraction": 0}
    precisions = [item.average_precision for item in evaluation.classes.values()]
    np.testing.assert_equal(precisions, [0.5, 0.25, np.nan])
    assert (evaluation.average_precision, evaluation.precision, evaluation.recall) == (0.375, 0.4, 2 / 6)
    assert evaluation.intervals["average_precision"] == (0.25, 0.5)
    dogs = score_detections(Dataset([image]), [found], labels=["dog"])
    assert (dogs.precision, dogs.unscored_labels) == (0.5, ("cat",))


def create_corner_image(label):
    """The edge cascade accepts the windows around the bright corner, and none in the flat area."""
    pixels = np.zeros((40, 80), np.uint8)
    pixels[20:, 60:] = 255
    return LabelledImage.create(pixels, [[52, 12, 68, 28], [2, 2, 18, 18], [2, 30, 6, 34]], label)


@pytest.mark.filterwarnings("ignore:1 object is smaller")
@pytest.mark.parametrize("rotations", [None, [0, 90, 30]])
def test_causes_of_misses(rotations):
    dataset, cascade = Dataset([create_corner_image("object")]), create_edge_cascade()

    def find_causes(model, **options):
        return evaluate_detector(Detector(model, min_size=12, max_size=18, rotations=rotations, **options), dataset)

    assert find_causes(cascade, min_neighbors=10**6).miss_causes == {0: "grouping", 1: "cascade", 2: "size"}
    shrinking = create_constant_verifier([5, 0, 0, -3, -3])
    evaluation = find_causes(cascade.replace(verifier=shrinking), min_neighbors=0)
    assert evaluation.miss_causes == {0: "verifier", 1: "cascade", 2: "size"}


def test_only_images_with_unexplained_misses_are_scanned_again(monkeypatch):
    image, scans = create_corner_image("object"), []
    find_candidates = Detector.find_candidates
    monkeypatch.setattr(
        Detector, "find_candidates", lambda *args, **kwargs: scans.append(args) or find_candidates(*args, **kwargs)
    )
    detector = Detector(create_edge_cascade(), min_size=12, max_size=18, min_neighbors=0)
    evaluation = evaluate_detector(detector, Dataset([image.select_rows([0]), image.select_rows([0, 1])]))
    assert (evaluation.miss_causes, len(scans)) == ({2: "cascade"}, 1)


@pytest.fixture
def model_path(tmp_path):
    """A model of three classes that calls everything a cat."""
    verifier = msgspec.structs.replace(create_constant_verifier([]), class_count=3)
    outputs = np.zeros(16)
    outputs[[0, verifier.quality_column, verifier.quality_column + 1]] = 9
    verifier = msgspec.structs.replace(create_constant_verifier(outputs), class_count=3)
    create_edge_cascade().replace(verifier=verifier, labels=("cat", "<dog>", "fox")).save(tmp_path / "pets.json")
    return tmp_path / "pets.json"


def test_command_reports_every_class(tmp_path, model_path):
    write_image(tmp_path / "a.png", create_corner_image("cat").pixels)
    box = Detector(model_path).detect(tmp_path / "a.png").xyxy[0]
    image = LabelledImage.create(tmp_path / "a.png", [box, [2, 2, 18, 18], [20, 2, 36, 18]], ["<dog>", "cat", "owl"])
    write_dataset(Dataset([image]), tmp_path / "truth.json")
    arguments = ["evaluate", tmp_path / "truth.json", "-m", model_path]
    result = run_command(*arguments, "-f", "jsonl", "--report", tmp_path / "a.html")
    record = json.loads(result.stdout)
    assert "lacks the classes ['owl']" in result.stderr
    assert "no objects of the model's classes ['fox']" in result.stderr
    assert (record["unscored_labels"], record["confusion_matrix"][1]) == (["owl"], [1, 0, 0, 0])
    assert [item["miss_counts"]["wrong_class"] for item in record["classes"].values()] == [0, 1, 0]
    assert "&lt;dog&gt;, detected as cat" in (tmp_path / "a.html").read_text()
    assert "2 <dog>" in run_command(*arguments).stdout
    record = json.loads(run_command(*arguments, "--label", "<dog>", "-f", "jsonl").stdout)
    assert (record["labels"], record["false_positive_count"], record["miss_counts"]["wrong_class"]) == (["<dog>"], 0, 1)
    with pytest.raises(ParameterError, match="label='owl' is not a class of the model"):
        evaluate_detector(model_path, Dataset([image]), label="owl")
    with pytest.raises(DatasetError, match="no objects of the model's classes"):
        evaluate_detector(model_path, Dataset([dataclasses.replace(image, labels=("owl",) * 3)]))


def test_convert_needs_a_label_per_class(tmp_path, model_path):
    arguments = ["convert", model_path, tmp_path / "renamed.json", "--label", "a"]
    assert "cat, <dog>, fox" in run_command(*arguments).stderr
    assert run_command(*arguments, "--label", "b", "--label", "c").status == 0
    assert Cascade.load(tmp_path / "renamed.json").labels == ("a", "b", "c")
    assert json.loads(run_command("inspect", model_path, "-f", "jsonl").stdout)["labels"] == ["cat", "<dog>", "fox"]


@pytest.mark.parametrize("name", ["result.jsonl", "result.txt"])
def test_outputs_can_be_replaced(tmp_path, model_path, name):
    write_image(tmp_path / "a.png", create_corner_image("cat").pixels)
    write_dataset(Dataset([LabelledImage.create(tmp_path / "a.png", [A, B], ["cat", "owl"])]), tmp_path / "truth.json")
    for command in (["evaluate", tmp_path / "truth.json", "-m", model_path], ["inspect", model_path]):
        for _ in range(2):
            assert run_command(*command, "-o", tmp_path / f"{command[0]}-{name}").status == 0
