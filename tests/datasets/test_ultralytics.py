"""data.yaml has the meaning that Ultralytics gives it."""

import pytest

from haarvest.datasets import read_annotations, read_dataset
from haarvest.errors import DatasetError
from tests.datasets.examples import get_boxes, write_blank_image, write_file

POSE_LINE = "0 0.3 0.5 0.4 0.5 0.2 0.4 0.4 0.4 0.3 0.5 0.2 0.6 0.4 0.6"


def write_part(directory, stem, line="0 0.5 0.5 0.2 0.5"):
    write_blank_image(directory / f"images/{stem}.png")
    write_file(directory / f"labels/{stem}.txt", line)


def read_stems(path, split):
    return [image.path.stem for image in read_dataset(path, split=split)]


@pytest.fixture
def root(tmp_path):
    """The directories of the splits have names that do not identify them."""
    write_part(tmp_path / "Cars-1/first", "a")
    write_part(tmp_path / "Cars-1/second", "b")
    write_file(tmp_path / "Cars-1/second.txt", "data/second/images/b.png\n./second/images/._b.png\n")
    return tmp_path / "Cars-1"


@pytest.mark.parametrize(
    "text",
    [
        "train: first/images\nvalidation: second/images",
        "train: first/images\nval: second/images\nvalidation: first/images\ntest: null",
        "train: first/images\nval: ~\ntest: [second/images]\npath:",
        "train: ../first/images\nval: ../second/images\ntest: ../missing/images",
        "train: Cars-1/first/images\nval: Cars-1/second/images",
        "train: Cars-2/first/images\nval: Cars-2/second/images",
        "path: ./\nTrain: first\nValidation: second.txt",
        "path: /content/Cars-1/first\ntrain: images\nval: ../second/images",
        "path: Cars-1/first\ntrain: images\nval: ../second/images",
        "base: &base {train: first/images}\n<<: *base\nval: second\\images",
    ],
)
def test_entries_select_the_split(root, text):
    path = write_file(root / "data.yaml", f"{text}\nnames: [car]\n")
    for source in (path, root):
        assert [read_stems(source, split) for split in ("train", "test", None)] == [["a"], ["b"], ["a", "b"]]
        assert read_dataset(source, split="test").problems == []


def test_parent_directory_is_tried_literally_first(root):
    write_part(root / "configuration/second", "decoy")
    path = write_file(root / "configuration/data.yaml", "train: ../first/images\nval: ../second/images\nnc: 1")
    assert get_boxes(read_dataset(path, split="test")) == {"b.png": [("class_0", [40, 20, 60, 60])]}


def test_root_is_relative_to_the_working_directory(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_file(tmp_path / "other/cars.yaml", "path: Cars-1\ntrain: first\nval: second\nnames: [car]")
    assert read_stems(path, "test") == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val: null", "has no `val` or `test` entry"),
        ("val: ../valid/images", "`val` names ../valid/images, which does not exist"),
        ("val: images\nnc: 2", "`nc` is 2, but `names` has 1"),
    ],
)
def test_training_images_do_not_replace_a_validation_split(tmp_path, text, message):
    write_part(tmp_path / "set", "a")
    write_file(tmp_path / "set/data.yaml", f"train: images\n{text}\nnames: [car]")
    with pytest.raises(DatasetError, match=message):
        read_dataset(tmp_path / "set", split="test")


def test_images_in_both_splits_are_counted(root):
    path = write_file(root / "data.yaml", "train: first\nval: [first, second]\nnames: [car]")
    (problem,) = read_dataset(path, split="test").problems
    assert problem.message == "1 of the 2 images to score are in the training split"


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        (POSE_LINE, [5, 2]),
        ("0 0.3 0.5 0.4 0.5" + " -1" * 10, [5, 2]),
        ("0 0.3 0.5 0.4 0.5 0.2 0.4 1 0.4 0.4 1", [2, 3]),
        ("0 0.3 0.5 0.4 0.5 0.2 0.4 2 0.4 0.4 2 0 0 0", [3, 3]),
    ],
)
def test_keypoints_without_a_shape_are_not_read_as_a_polygon(tmp_path, line, shape):
    write_part(tmp_path, "a", line)
    with pytest.raises(DatasetError, match=rf"a\.txt:1: is ambiguous.*kpt_shape: \[{shape[0]}, {shape[1]}\]"):
        read_annotations(tmp_path)
    write_file(tmp_path / "data.yaml", f"train: images\nnames: [face]\nkpt_shape: {shape}")
    assert get_boxes(read_annotations(tmp_path)) == {"a.png": [("face", [10, 20, 50, 60])]}


@pytest.mark.parametrize(
    ("line", "entry", "expected"),
    [
        (POSE_LINE, "task: segment", [20, 32, 40, 48]),
        ("0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6", "", [40, 32, 60, 48]),
        ("0 0.4 0.4 0.5 0.35 0.6 0.4 0.6 0.6 0.4 0.6", "", [40, 28, 60, 48]),
    ],
)
def test_polygons_are_read(tmp_path, line, entry, expected):
    write_part(tmp_path, "a", line)
    write_file(tmp_path / "data.yaml", f"train: images\nnames: [face]\n{entry}")
    assert read_dataset(tmp_path).images[0].xyxy.tolist() == [expected]
