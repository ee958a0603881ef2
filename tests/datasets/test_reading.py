"""Class selection, directory conventions, backgrounds, and the problems that are reported."""

import json

import numpy as np
import pytest
from PIL import Image

from haarvest.datasets import (
    AnnotatedImage,
    Dataset,
    LabelledImage,
    read_annotations,
    read_dataset,
    read_negatives,
    write_annotations,
    write_dataset,
)
from haarvest.detections import Detections
from haarvest.errors import DatasetError, ParameterError
from tests.datasets import examples
from tests.datasets.examples import get_boxes, write_blank_image, write_file


def test_label_selects_a_class(tmp_path):
    path = examples.write_coco_example(tmp_path)
    assert get_boxes(read_dataset(path, "dog")) == {"a 1.png": [("dog", [50, 10, 90, 30])], "b.png": [], "c.png": []}
    with pytest.raises(DatasetError, match=r"2 classes; choose one with `label`: 'cat' \(2\), 'dog' \(1\)"):
        read_dataset(path)
    with pytest.raises(DatasetError, match=r"no objects with the label 'Dog'; it has 'cat'"):
        read_dataset(path, "Dog")


def test_directory_of_crops(tmp_path):
    write_blank_image(tmp_path / "a.JPG", (30, 20))
    write_blank_image(tmp_path / "more/b.png", (10, 12))
    write_file(tmp_path / "._a.JPG", b"resource fork")
    write_file(tmp_path / "empty.png", b"")
    dataset = read_dataset(tmp_path, "sign")
    assert get_boxes(dataset) == {"a.JPG": [("sign", [0, 0, 30, 20])], "b.png": [("sign", [0, 0, 10, 12])]}
    assert all(image.is_crop and not image.is_complete for image in dataset)
    assert len(dataset.problems) == 1
    assert "empty.png" in str(dataset.problems[0])
    assert list(get_boxes(read_dataset(tmp_path, "more"))) == ["b.png"]


@pytest.mark.parametrize(("positives", "negatives"), [("p", "n"), ("Positives", "neg")])
def test_directory_pair(tmp_path, positives, negatives):
    write_blank_image(tmp_path / positives / "1.png")
    write_blank_image(tmp_path / negatives / "2.png")
    write_file(tmp_path / "neg.lst", f"{negatives}/2.png")
    examples.write_vec_example(tmp_path)
    assert [(image.is_crop, image.is_complete) for image in read_dataset(tmp_path)] == [(True, False), (False, True)]
    assert get_boxes(read_negatives(tmp_path)) == {"2.png": []}


def test_splits_are_not_mixed(tmp_path):
    for split in ("train", "val", "test"):
        write_blank_image(tmp_path / "JPEGImages" / f"{split}.png")
        write_file(tmp_path / f"Annotations/{split}.xml", examples.format_voc("", [("cat", [1, 1, 9, 9])]))
        write_file(tmp_path / f"ImageSets/Main/{split}.txt", f"{split}\n")
        write_blank_image(tmp_path / "crops" / split / f"{split}.png")
    for path in (tmp_path, tmp_path / "crops"):
        assert list(get_boxes(read_dataset(path))) == ["train.png"]
        assert list(get_boxes(read_dataset(path, split="test"))) == ["val.png"]
        assert len(read_dataset(path, split=None)) == 3


def test_different_annotations_in_one_directory_are_ambiguous(tmp_path):
    examples.write_coco_example(tmp_path)
    labels = examples.write_yolo_example(tmp_path)
    assert get_boxes(read_annotations(tmp_path)) == examples.EXPECTED
    write_file(labels / "c.txt", "0 0.5 0.5 0.2 0.2")
    with pytest.raises(DatasetError, match=r"different sets of annotations.*truth\.json \(coco\), .*labels \(yolo\)"):
        read_annotations(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"shapes": []}'),
        ("_annotations.csv", "filename,xmin"),
        ("x.json", '{"images": [{"file_name": "a'),
        ("x.json", ""),
        ("pos.txt", "a.png 1 1 1 9 9".encode("utf-16")),
    ],
)
def test_photos_with_unreadable_annotations_are_not_taken_for_crops(tmp_path, name, content):
    write_blank_image(tmp_path / "a.png")
    write_file(tmp_path / name, content)
    with pytest.raises(DatasetError, match=name):
        read_dataset(tmp_path)


def test_background_list_from_another_directory(tmp_path, monkeypatch):
    for name in ("list/neg/a b.png", "list/neg/c.png", "absolute.png", "cwd/d.png", "list/neg/moved.png"):
        write_blank_image(tmp_path / name)
    lines = ["neg/a b.png", "", "# comment", " neg\\c.png ", str(tmp_path / "absolute.png"), "missing.png", "d.png"]
    lines += ["C:\\Users\\me\\neg\\moved.png", "neg/c.png"]
    path = write_file(tmp_path / "list/bg.txt", "\ufeff" + "\r\n".join(lines))
    monkeypatch.chdir(tmp_path / "cwd")
    dataset = read_negatives(path)
    assert list(get_boxes(dataset)) == ["a b.png", "c.png", "absolute.png", "d.png", "moved.png"]
    assert list(map(str, dataset.problems)) == [f"{path}:6: the image missing.png does not exist"]
    with pytest.raises(DatasetError, match="is not UTF-8"):
        read_negatives(write_file(path, "neg/c.png".encode("utf-16")))


@pytest.mark.parametrize(("label", "ignored_count"), [("dog", 1), (None, 3), ("bird", 3)])
def test_labelled_negatives_exclude_their_objects(tmp_path, label, ignored_count):
    dataset = read_negatives(examples.write_coco_example(tmp_path), label)
    assert (dataset.object_count, sum(len(image.ignored) for image in dataset)) == (0, ignored_count)


def test_vec_as_negatives(tmp_path):
    dataset = read_negatives(examples.write_vec_example(tmp_path))
    assert [(len(image.xyxy), len(image.ignored), image.is_complete) for image in dataset] == [(0, 0, True)] * 3


def test_invalid_boxes_are_reported_together_by_line(tmp_path):
    for name in "abcdef":
        write_blank_image(tmp_path / f"{name}.png")
    lines = ["a.png 1 5 5 0 9", "b.png 1 90 5 20 9", "c.png 1 200 5 9 9", "d.png 2 1 1 9 9", "e.png 1 30 30 -9 9"]
    path = write_file(tmp_path / "info.txt", "\n".join([*lines, "f.png 1 1 x 9 9", "g.png 0"]))
    dataset = read_dataset(path)
    causes = ["zero area", "partly outside", "lies outside", "needs 8", "negative width", "'x' is not", "not exist"]
    assert [(problem.path, problem.line) for problem in dataset.problems] == [(path, line) for line in range(1, 8)]
    assert all(cause in problem.message for cause, problem in zip(causes, dataset.problems, strict=True))
    assert [image.xyxy.tolist() for image in dataset if image.labels] == [[[90, 5, 110, 14]]]
    assert [image.path.stem for image in dataset if not image.is_complete] == ["d", "f"]
    assert dataset.images[4].ignored.tolist() == [[21, 30, 30, 39]]


def test_coco_problems_have_lines(tmp_path):
    document = examples.create_coco_document()
    document["annotations"][1]["bbox"] = [1, 2, 3]
    path = examples.write_coco_example(tmp_path, document)
    dataset = read_dataset(path)
    (problem,) = dataset.problems
    assert '"category_id": 3' in path.read_text().splitlines()[problem.line + 1]
    assert [image.is_complete for image in dataset] == [False, True, True]
    document["images"][1]["id"] = 0
    with pytest.raises(DatasetError, match="have the same id 0"):
        read_dataset(write_file(path, json.dumps(document)))


def test_stated_size_must_match_the_rotated_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, size in (("stored", (100, 80)), ("displayed", (80, 100))):
        write_blank_image(tmp_path / f"{name}.jpg", (100, 80), exif=exif)
        write_file(tmp_path / f"{name}.xml", examples.format_voc("", [("cat", [1, 1, 70, 95])], size))
    dataset = read_dataset(tmp_path)
    assert [(image.size, image.read_gray().shape) for image in dataset] == [((80, 100), (100, 80))]
    assert "stored.xml:2: states the size 100x80" in str(dataset.problems[0])
    assert "80x100 after EXIF rotation" in str(dataset.problems[0])


def test_fatal_problem_is_returned_unless_strict(tmp_path):
    (problem,) = read_dataset(tmp_path / "missing", strict=False).problems
    assert (problem.is_fatal, problem.message) == (True, "does not exist")
    with pytest.raises(DatasetError, match="has no usable images"):
        read_negatives(tmp_path)


def test_dataset_in_memory():
    pixels = np.zeros((20, 30, 3), np.uint8)
    scene = LabelledImage.create(pixels, [[1, 2, 9, 9], [5, 5, 20, 20]], ["cat", "dog"], keypoints=[[[3, 3]], [[8, 8]]])
    dataset = Dataset([scene, LabelledImage.create(pixels, labels="dog", is_crop=True)]).select_label("dog")
    assert [image.xyxy.tolist() for image in dataset] == [[[5, 5, 20, 20]], [[0, 0, 30, 20]]]
    assert (dataset.images[0].keypoints.tolist(), scene.read_gray().shape) == ([[[8, 8]]], (20, 30))
    with pytest.raises(ParameterError, match=r"xyxy has the box \[5.0, 5.0, 5.0, 9.0\]"):
        LabelledImage.create(pixels, [[5, 5, 5, 9]])


def test_decomposed_accents_in_names_and_labels(tmp_path):
    write_blank_image(tmp_path / "e\u0301.png")
    boxes = [("cafe\u0301", [1, 1, 9, 9]), ("caf\u00e9", [5, 5, 20, 20]), ("Caf\u00e9", [30, 30, 40, 40])]
    dataset = read_dataset(write_file(tmp_path / "a.xml", examples.format_voc("\u00e9.png", boxes)), "cafe\u0301")
    assert (dataset.labels, dataset.object_count) == (["caf\u00e9"], 2)
    assert "'Caf\u00e9' is not the class" in str(dataset.problems[0])


@pytest.mark.parametrize("suffix", [".txt", ".xml"])
def test_images_outside_any_split_are_only_for_training(tmp_path, suffix):
    for path in (tmp_path / "a.png", tmp_path / "test/b.png"):
        content = "0 0.5 0.5 1 1" if suffix == ".txt" else examples.format_voc("", [("cat", [1, 1, 9, 9])])
        write_file(write_blank_image(path).with_suffix(suffix), content)
    assert [list(get_boxes(read_dataset(tmp_path, split=split))) for split in ("train", "test")] == [
        ["a.png"],
        ["b.png"],
    ]


def test_studio_labels_of_the_class_have_priority(tmp_path):
    path = examples.write_coco_example(tmp_path)
    for label in ("cat", "dog"):
        write_dataset(read_dataset(path, label), tmp_path / "haarvest-studio" / label / "labels.json")
    dataset = read_dataset(tmp_path, "dog")
    assert dataset.source_paths == [tmp_path / "haarvest-studio/dog/labels.json"]
    assert [problem.path for problem in dataset.problems] == [path]
    dataset = read_annotations(tmp_path)
    assert (dataset.source_paths, len(dataset.problems)) == ([path], 2)
    path.unlink()
    assert read_dataset(tmp_path, "dog").source_paths == [tmp_path / "haarvest-studio/dog/labels.json"]


@pytest.mark.parametrize("root", [".", "VOC2007"])
def test_voc_trainval_is_the_training_split_without_a_validation_list(tmp_path, root):
    examples.write_voc_example(tmp_path / root)
    write_file(tmp_path / root / "ImageSets/Main/trainval.txt", "a 1\nc\n")
    write_file(tmp_path / root / "ImageSets/Main/test.txt", "b\n")
    assert list(get_boxes(read_annotations(tmp_path, split="train"))) == ["a 1.png", "c.png"]
    assert list(get_boxes(read_annotations(tmp_path, split="test"))) == ["b.png"]
    assert get_boxes(read_annotations(tmp_path)) == examples.EXPECTED


@pytest.mark.parametrize("name", [".", "obj.data", "obj.names"])
@pytest.mark.parametrize("held_out_name", ["test.txt", "valid.txt"])
def test_darknet_lists_select_the_split(tmp_path, name, held_out_name):
    examples.write_yolo_example(tmp_path, "obj", "obj")
    write_file(tmp_path / "obj.data", "classes = 2\n")
    write_file(tmp_path / "train.txt", "data/obj/a 1.png\ndata/obj/c.png\n")
    write_file(tmp_path / held_out_name, "data/obj/b.png\n")
    training = read_annotations(tmp_path / name, split="train")
    assert get_boxes(training) == {key: examples.EXPECTED[key] for key in ("a 1.png", "c.png")}
    assert list(get_boxes(read_annotations(tmp_path / name, split="test"))) == ["b.png"]
    assert len(read_annotations(tmp_path / name)) == 3
    assert get_boxes(read_annotations(tmp_path / "train.txt")) == get_boxes(training)


def test_label_files_named_like_splits_are_not_lists(tmp_path):
    for stem in ("train", "test"):
        write_blank_image(tmp_path / f"{stem}.png")
        write_file(tmp_path / f"{stem}.txt", "0 0.5 0.5 1 1\n")
    assert read_dataset(tmp_path).object_count == 2


@pytest.mark.parametrize("name", ["/content/pets/train/images", r"C:\Users\me\pets\train\images"])
def test_yolo_configuration_from_another_machine(tmp_path, name):
    path = examples.write_yaml_example(tmp_path)
    write_file(path, f"train: {name}\nnames: [cat, dog]\n")
    assert get_boxes(read_annotations(tmp_path)) == examples.EXPECTED


@pytest.mark.parametrize("name", ["train_coco.json", "annotations/train_labels.json"])
def test_coco_images_are_in_the_directory_of_the_split(tmp_path, name):
    examples.write_images(tmp_path / "train")
    path = write_file(tmp_path / name, json.dumps(examples.create_coco_document()))
    assert get_boxes(read_annotations(path)) == examples.EXPECTED


@pytest.mark.parametrize(("format_name", "name"), [("coco", "found.json"), ("yolo", "labels"), ("voc", "labels")])
def test_detections_in_a_directory_are_not_taken_for_labels(tmp_path, format_name, name):
    def write_detections(confidence):
        boxes = Detections(np.float32([[10, 20, 40, 60]]), np.float32([confidence]), np.array(["face"]))
        write_annotations(format_name, tmp_path / name, [AnnotatedImage("b.png", examples.SIZE, boxes)])

    write_blank_image(tmp_path / "b.png")
    write_detections(1)
    assert read_dataset(tmp_path).labels == ["face"]
    write_detections(0.75)
    with pytest.raises(DatasetError, match=f"{name}: was not read as labels"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path / name).labels == read_annotations(tmp_path).labels == ["face"]
    assert [len(image.ignored) for image in read_negatives(tmp_path)] == [0]

    write_dataset(Dataset([LabelledImage.create(tmp_path / "b.png", [[1, 1, 9, 9]], "cat")]), tmp_path / "truth.json")
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, [problem.path for problem in dataset.problems]) == (["cat"], [tmp_path / name])
