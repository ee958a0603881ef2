"""Datasets as other tools and systems export them: names in any case, splits, units and Unicode class names."""

import json
import ntpath
import os

import numpy as np
import pytest

from haarvest.datasets import Dataset, LabelledImage, read_annotations, read_dataset, write_dataset
from haarvest.errors import DatasetError, OutputError, ParameterError
from tests.datasets import examples
from tests.datasets.examples import EXPECTED, get_boxes, write_blank_image, write_file
from tests.datasets.test_formats import WRITERS


def get_splits(dataset):
    return {image.path.stem: image.split for image in dataset}


@pytest.mark.parametrize("name", WRITERS)
def test_directories_and_extensions_in_upper_case(tmp_path, name):
    WRITERS[name](tmp_path)
    for path in sorted(tmp_path.rglob("*"), reverse=True):
        if path.suffix != ".png":
            path.rename(path.with_name(path.name.upper()))
    assert get_boxes(read_annotations(tmp_path)) == EXPECTED


@pytest.mark.parametrize("name", WRITERS)
def test_macos_metadata_files_change_nothing(tmp_path, name):
    WRITERS[name](tmp_path)
    for path in list(tmp_path.rglob("*")):
        for parent in (path.parent, tmp_path / "__MACOSX" / path.parent.relative_to(tmp_path)):
            write_file(parent / f"._{path.name}", b"\0\5\26\7\xff")
    dataset = read_annotations(tmp_path)
    assert (get_boxes(dataset), dataset.problems) == (EXPECTED, [])


def test_label_file_is_not_shared_by_stems_that_differ_in_case(tmp_path):
    for stem in ("a", "A"):
        write_blank_image(tmp_path / f"{stem}.png")
    write_file(tmp_path / "a.txt", "0 0.5 0.5 1 1")
    assert len(read_dataset(tmp_path)) == 1


def test_cvat_subsets(tmp_path):
    write_file(tmp_path / "obj.names", "cat\n")
    for subset, stem in (("Train", "a"), ("Validation", "b")):
        write_file(write_blank_image(tmp_path / f"obj_{subset}_data/{stem}.png").with_suffix(".txt"), "0 0.5 0.5 1 1")
        write_file(tmp_path / f"{subset}.txt", f"data/obj_{subset}_data/{stem}.png\n")
    assert get_splits(read_dataset(tmp_path)) == {"a": "train"}
    assert get_splits(read_dataset(tmp_path, split="test")) == {"b": "val"}
    assert list(get_splits(read_dataset(tmp_path / "Validation.txt"))) == ["b"]


@pytest.mark.parametrize("root", [".", "VOCdevkit/VOC2007"])
@pytest.mark.parametrize("lists", [{"train": "a 1\nc"}, {"trainval": "a 1\nb\nc"}, {}])
def test_voc_splits_and_difficult_flags_survive_in_coco(tmp_path, root, lists):
    path = examples.write_voc_example(tmp_path / "voc" / root) / "a 1.xml"
    write_file(path, path.read_text().replace("dog</name>", "dog</name><difficult>1</difficult>"))
    for name, text in (lists | {"val": "b"}).items():
        write_file(path.parents[1] / f"ImageSets/Main/{name}.txt", text)
    write_dataset(read_annotations(tmp_path / "voc"), tmp_path / "all.json")
    for source in (tmp_path / "voc", tmp_path / "all.json"):
        training = read_annotations(source, split="train")
        assert {image.path.stem: image.difficult_rows for image in training} == {"a 1": (1,), "c": ()}
        held_out = read_annotations(source, split="test")
        assert (get_splits(held_out), held_out.problems) == ({"b": "val"}, [])


@pytest.mark.parametrize("name", ["Annotations", "JPEGImages", "images", "labels"])
def test_lists_beside_a_directory_select_its_split(tmp_path, name):
    is_voc = name[0].isupper()
    (examples.write_voc_example if is_voc else examples.write_yolo_example)(tmp_path)
    for split, stem in (("train", "c"), ("val", "b")):
        write_file(tmp_path / ("ImageSets/Main" if is_voc else "") / f"{split}.txt", stem if is_voc else f"{stem}.png")
    assert get_splits(read_annotations(tmp_path / name, split="test")) == {"b": "val"}


def test_one_coco_file_per_split_is_joined(tmp_path):
    for name in ("train", "valid"):
        examples.write_coco_example(tmp_path / name)
    assert [image.split for image in read_annotations(tmp_path)] == ["train"] * 3 + ["val"] * 3


def test_directory_with_only_a_training_split_is_reported_for_scoring(tmp_path):
    examples.write_coco_example(tmp_path / "train")
    (problem,) = read_annotations(tmp_path, split="test").problems
    assert problem.message == "3 of the 3 images to score are in the training split"


def test_studio_labels_without_splits_do_not_replace_annotations_with_splits(tmp_path):
    examples.write_voc_example(tmp_path)
    write_dataset(read_dataset(tmp_path, "cat"), tmp_path / "haarvest-studio/cat/labels.json")
    write_file(tmp_path / "ImageSets/Main/train.txt", "a 1")
    write_file(tmp_path / "ImageSets/Main/val.txt", "b")
    assert get_splits(read_dataset(tmp_path, "cat")) == {"a 1": "train"}


FRACTIONAL_COCO = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 1, "bbox": [0.2] * 4}]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("truth.json", json.dumps(FRACTIONAL_COCO), "is in fractions"),
        ("a.xml", examples.format_voc("a.png", [("cat", [0.1, 0.2, 0.105, 0.6])]), "is in fractions"),
        ("info.dat", "a.png 1 0.1 0.2 0.3 0.4", "is in fractions"),
        ("a.txt", "0 50 40 20 20", "not pixels"),
    ],
)
def test_boxes_in_the_wrong_unit_are_refused(tmp_path, name, content, message):
    write_blank_image(tmp_path / "a.png")
    write_file(tmp_path / name, content)
    with pytest.raises(DatasetError, match=rf"{name}:\d: .*{message}"):
        read_annotations(tmp_path)


def test_one_fractional_box_is_skipped(tmp_path):
    document = examples.create_coco_document()
    document["annotations"][0]["bbox"] = [0.1, 0.2, 0.3, 0.4]
    dataset = read_annotations(examples.write_coco_example(tmp_path, document))
    assert (dataset.object_count, dataset.images[0].is_complete, len(dataset.problems)) == (2, False, 1)
    with pytest.raises(ParameterError, match="xyxy must be in pixels"):
        LabelledImage.create(np.zeros((80, 100), np.uint8), [[0.1, 0.2, 0.4, 0.6]])


@pytest.mark.parametrize(
    "spelling", ["stop\xa0sign", "stop  sign\u3000", "\ufeffstop \u200bsign\u200e", "\uff53top\u202fsign"]
)
def test_spellings_of_a_class_name_are_one_class(tmp_path, spelling):
    image = write_blank_image(tmp_path / "a.png")
    labels, boxes = ["stop sign", spelling], [[1, 1, 9, 9], [5, 5, 20, 20]]
    path = write_file(tmp_path / "a.xml", examples.format_voc("a.png", zip(labels, boxes, strict=True)))
    in_memory = Dataset([LabelledImage.create(image, boxes, labels)])
    for dataset in (read_dataset(path), read_dataset(path, spelling), in_memory.select_label(spelling)):
        assert (dataset.labels, dataset.object_count) == (["stop sign"], 2)


def test_images_on_another_windows_drive(tmp_path, monkeypatch):
    dataset = read_annotations(examples.write_coco_example(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.commonpath(["C:/a", "D:/b"]))
        write_dataset(dataset, tmp_path / "out/copy.json")
        with pytest.raises(OutputError, match="different drives"):
            write_dataset(dataset, tmp_path / "out/labels", "yolo")
    assert get_boxes(read_annotations(tmp_path / "out/copy.json")) == EXPECTED
