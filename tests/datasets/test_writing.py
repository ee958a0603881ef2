"""The writers, checked by independent parsing and by reading their output back."""

import dataclasses
import json
import os
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from haarvest.datasets import (
    AnnotatedImage,
    Dataset,
    LabelledImage,
    read_annotations,
    write_annotations,
    write_dataset,
)
from haarvest.datasets.writing import check_annotation_output
from haarvest.detections import Detections
from haarvest.errors import OutputError, ParameterError
from tests.datasets import examples
from tests.datasets.examples import EXPECTED, get_boxes, write_blank_image


def create_record(name="sub/a.jpg", label="<cat & 猫>", **arrays):
    boxes = Detections(np.float32([[10, 20, 40, 60]]), np.float32([0.75]), np.array([label]), **arrays)
    return AnnotatedImage(name, (100, 80), boxes)


@pytest.mark.parametrize(("format_name", "output"), [("coco", "out/x.json"), ("voc", "out"), ("yolo", "new/labels")])
def test_dataset_round_trip(tmp_path, format_name, output):
    dataset = read_annotations(examples.write_coco_example(tmp_path / "old"))
    examples.write_images(tmp_path / "new/images")
    write_dataset(dataset, tmp_path / output, format_name)
    assert get_boxes(read_annotations(tmp_path / output)) == EXPECTED


def test_coco_keeps_every_field(tmp_path):
    fields = {"ignored": [[50, 50, 60, 60]], "rejected": [[0, 0, 9, 9]], "keypoints": [[[2.5, 3], [np.nan, np.nan]]]}
    image = LabelledImage.create(write_blank_image(tmp_path / "a.png"), [[1.25, 2, 9, 9]], is_complete=False, **fields)
    write_dataset(Dataset([image]), tmp_path / "labels/truth.json")
    dataset = read_annotations(tmp_path / "labels/truth.json")
    for name in ("xyxy", "is_complete", *fields):
        np.testing.assert_equal(getattr(dataset.images[0], name), getattr(image, name))
    with pytest.raises(OutputError, match="it is the input"):
        write_dataset(dataset, tmp_path / "labels/truth.json")


def test_coco_detections_on_standard_output(capsys):
    empty = AnnotatedImage("b.jpg", (5, 6), Detections.create_empty())
    write_annotations("coco", None, [create_record(), empty, create_record("c.jpg", angle=np.float32([90]))])
    document = json.loads(capsys.readouterr().out)
    assert document["images"][1] == {"id": 2, "file_name": "b.jpg", "width": 5, "height": 6}
    assert document["categories"] == [{"id": 1, "name": "<cat & 猫>"}]
    rows = [(entry["image_id"], entry["bbox"], entry["score"]) for entry in document["annotations"]]
    assert rows == [(1, [10, 20, 30, 40], 0.75), (3, [5, 25, 40, 30], 0.75)]


def test_voc_detections(tmp_path):
    write_annotations("voc", tmp_path, [create_record()])
    element = ElementTree.parse(tmp_path / "sub/a.xml").find("object")
    assert [element.findtext(tag) for tag in ("name", "confidence", "bndbox/xmax")] == ["<cat & 猫>", "0.75", "40"]


def test_yolo_detections_keep_existing_class_indices(tmp_path):
    write_annotations("yolo", tmp_path, [create_record("b.jpg", "dog")])
    write_annotations("yolo", tmp_path, [create_record(label="cat")])
    assert (tmp_path / "classes.txt").read_text() == "dog\ncat\n"
    assert (tmp_path / "sub/a.txt").read_text() == "1 0.250000 0.500000 0.300000 0.500000 0.750000\n"


@pytest.mark.parametrize("format_name", ["yolo", "voc"])
def test_detections_replace_detections_but_not_ground_truth(tmp_path, format_name):
    directory = getattr(examples, f"write_{format_name}_example")(tmp_path)
    with pytest.raises(OutputError, match="holds ground truth"):
        write_annotations(format_name, directory, [create_record("b.png")])
    assert get_boxes(read_annotations(tmp_path)) == EXPECTED
    for _ in range(2):
        write_annotations(format_name, tmp_path / "out", [create_record()])


@pytest.mark.parametrize("format_name", ["yolo", "voc"])
def test_invalid_outputs_are_refused(tmp_path, format_name):
    with pytest.raises(OutputError, match="same name apart from its extension"):
        write_annotations(format_name, tmp_path, [create_record("a.jpg"), create_record("a.png")])
    with pytest.raises(OutputError, match="relative path"):
        write_annotations(format_name, tmp_path / "out", [create_record("../a.jpg")])
    with pytest.raises(ParameterError, match="output directory"):
        write_annotations(format_name, None, [])


def test_interrupted_coco_output_keeps_the_previous_file(tmp_path):
    def generate_records():
        yield create_record()
        raise KeyboardInterrupt

    path = examples.write_file(tmp_path / "out.json", "previous")
    with pytest.raises(KeyboardInterrupt):
        write_annotations("coco", path, generate_records())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("previous", [path])


@pytest.mark.parametrize("format_name", ["yolo", "voc"])
def test_detections_do_not_replace_the_ground_truth_of_a_background(tmp_path, format_name):
    directory = getattr(examples, f"write_{format_name}_example")(tmp_path)
    with pytest.raises(OutputError, match="holds ground truth"):
        write_annotations(format_name, directory, [create_record("c.png")])
    assert get_boxes(read_annotations(tmp_path)) == EXPECTED

    examples.write_file(tmp_path / "out/notes.txt", "taken on 3 May\n")
    examples.write_file(tmp_path / "out/model.xml", "<opencv_storage/>")
    empty = AnnotatedImage("c.png", (100, 80), Detections.create_empty())
    for record in (empty, create_record("c.png")):
        write_annotations(format_name, tmp_path / "out", [create_record("b.png"), record])


def test_voc_keeps_difficult_objects(tmp_path):
    path = examples.write_voc_example(tmp_path) / "a 1.xml"
    path.write_text(path.read_text().replace("<name>dog", "<difficult>1</difficult><name>dog"))
    write_dataset(read_annotations(path), tmp_path / "copy", "voc")
    assert read_annotations(tmp_path / "copy/a 1.xml").images[0].difficult_rows == (1,)


def create_dataset_with_every_field(directory):
    fields = {"ignored": [[50, 50, 60, 60]], "rejected": [[0, 0, 9, 9]], "keypoints": [[[2, 3], [np.nan] * 2]] * 2}
    scene = LabelledImage.create(write_blank_image(directory / "a.png"), [[1, 2, 9, 9], [90, 5, 101, 20]], **fields)
    crop = LabelledImage.create(write_blank_image(directory / "b.png"), is_crop=True)
    incomplete = LabelledImage.create(write_blank_image(directory / "c.png"), is_complete=False)
    return Dataset([dataclasses.replace(scene, difficult_rows=(1,)), crop, incomplete])


@pytest.mark.filterwarnings("error")
def test_coco_round_trip_changes_no_attribute(tmp_path):
    dataset = create_dataset_with_every_field(tmp_path)
    write_dataset(dataset, tmp_path / "truth.json")
    for actual, expected in zip(read_annotations(tmp_path / "truth.json"), dataset, strict=True):
        np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [("voc", ""), ("yolo", "ignored regions (1), difficult flags (1), parts of boxes outside the image (1)")],
)
def test_fields_that_a_format_lacks_are_counted(tmp_path, format_name, expected):
    with pytest.warns(UserWarning) as caught:
        write_dataset(create_dataset_with_every_field(tmp_path), tmp_path / "labels", format_name)
    common = "images with unmarked objects (1), is_crop flags (1), rejected boxes (1), keypoints (2)"
    assert f"cannot hold {', '.join(filter(None, [common, expected]))};" in str(caught[0].message)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these file names")
def test_coco_round_trips_file_names_that_are_not_utf8(tmp_path):
    paths = [write_blank_image(tmp_path / name) for name in (os.fsdecode(b"caf\xe9.png"), "\U0001f4a9é.png")]
    write_dataset(
        Dataset([LabelledImage.create(path, [[1, 1, 9, 9]], r"\udce9") for path in paths]), tmp_path / "x.json"
    )
    dataset = read_annotations(tmp_path / "x.json")
    assert ([image.path for image in dataset], dataset.labels) == (paths, [r"\udce9"])


@pytest.mark.parametrize("format_name", ["yolo", "voc"])
def test_output_check_refuses_names_and_ground_truth_without_writing(tmp_path, format_name):
    check_annotation_output(format_name, tmp_path / "out", ["a.jpg", "sub/a.jpg"])
    with pytest.raises(OutputError, match=r"for a\.png: a\.jpg has the same name"):
        check_annotation_output(format_name, tmp_path / "out", ["a.jpg", "b.jpg", "a.png"])
    name, message = {"yolo": ("classes.jpg", "class names"), "voc": ("\x1b.jpg", "XML cannot hold")}[format_name]
    with pytest.raises(OutputError, match=message):
        check_annotation_output(format_name, tmp_path / "out", [name])
    assert not any(tmp_path.iterdir())
    with pytest.raises(OutputError, match="holds ground truth"):
        check_annotation_output(format_name, getattr(examples, f"write_{format_name}_example")(tmp_path), ["b.png"])
