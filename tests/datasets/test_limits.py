"""Inputs that once took quadratic time or memory, or gave text that cannot be saved."""

import json
import time

import pytest

from haarvest.datasets import read_annotations
from haarvest.errors import DatasetError
from tests.datasets import examples
from tests.datasets.examples import get_boxes, write_blank_image, write_file


@pytest.mark.parametrize(
    ("name", "content"),
    [("info.txt", "a.png 1 " * 30_000 + "/"), ("ImageSets/Main/cat_train.txt", "a" + " " * 100_000 + "b")],
    ids=["info list", "image set"],
)
def test_long_line_is_refused_without_quadratic_backtracking(tmp_path, name, content):
    path, start_time = write_file(tmp_path / name, content), time.thread_time()
    with pytest.raises(DatasetError, match="has no usable images"):
        read_annotations(path)
    assert time.thread_time() - start_time < 10  # Backtracking takes over a minute.


def test_info_list_merges_the_lines_of_an_image_without_duplicates(tmp_path):
    write_blank_image(tmp_path / "v1.png 2/a.png")
    lines = [f"v1.png 2/a.png 1 {x} 1 9 9" for x in (1, 2, 1, 3, 3)]
    dataset = read_annotations(write_file(tmp_path / "info.txt", "\n".join(lines)))
    assert get_boxes(dataset) == {"a.png": [("object", [x, 1, x + 9, 10]) for x in (1, 2, 3)]}


def test_keypoint_count_is_limited(tmp_path):
    document = examples.create_coco_document()
    document["annotations"][0]["keypoints"] = [1, 1, 2] * 1000
    assert read_annotations(examples.write_coco_example(tmp_path, document)).images[0].keypoints.shape == (2, 1000, 2)
    document["annotations"][0]["keypoints"] += [1, 1, 2]
    parts = "".join(f"<part name='{index}' x='1' y='1'/>" for index in range(1001))
    imglab = f"<dataset><image file='images/b.png'><box>{parts}</box></image></dataset>"
    for name, content in {"truth.json": json.dumps(document), "boxes.xml": imglab}.items():
        with pytest.raises(DatasetError, match=rf"{name}.* 1,001 keypoints per box; the limit is 1,000"):
            read_annotations(write_file(tmp_path / name, content))


def test_lone_surrogate_in_a_label_is_replaced(tmp_path):
    path = examples.write_yaml_example(tmp_path)
    write_file(path, 'train: train/images\nnames: ["cat\\ud800", dog]\n')
    assert read_annotations(path).labels == ["cat?", "dog"]
