"""Each format gives the expected boxes, in its usual layouts and as editors save it."""

import json
import math

import numpy as np
import pytest

from haarvest.datasets import read_annotations, read_dataset
from haarvest.errors import DatasetError
from tests.datasets import examples
from tests.datasets.examples import EXPECTED, get_boxes, write_blank_image, write_file

WRITERS = {
    "coco": examples.write_coco_example,
    "voc": examples.write_voc_example,
    "yolo": examples.write_yolo_example,
    "yaml": examples.write_yaml_example,
    "imglab": examples.write_imglab_example,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_recognized_from_its_path_and_from_its_root(tmp_path, name, monkeypatch):
    path = WRITERS[name](tmp_path)
    monkeypatch.chdir(tmp_path)
    for source in (path, tmp_path, ".", path.name):
        dataset = read_annotations(source)
        assert (get_boxes(dataset), dataset.problems) == (EXPECTED, [])
        assert dataset.format == name.replace("yaml", "yolo")
        assert all(image.size == examples.SIZE and image.is_complete and not image.is_crop for image in dataset)


@pytest.mark.parametrize("name", WRITERS)
def test_byte_order_mark_and_crlf_change_nothing(tmp_path, name):
    WRITERS[name](tmp_path)
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".png":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert get_boxes(read_annotations(tmp_path)) == EXPECTED


@pytest.mark.parametrize(
    ("layout", "source"),
    [
        (("photos", "photos", "photos/classes.txt"), "photos"),
        (("photos", "photos/labels", "photos/labels/classes.txt"), "photos"),
        (("photos", "photos/labels", "photos/labels/classes.txt"), "photos/labels"),
        (("images", "labels", "classes.txt"), "images"),
        (("images", "labels", "obj.names"), "obj.names"),
        (("images/train", "labels/train", "obj.names"), "images/train"),
        (("images/train", "labels/train", "obj.names"), "labels/train"),
    ],
)
def test_yolo_layouts(tmp_path, layout, source):
    examples.write_yolo_example(tmp_path, *layout)
    assert get_boxes(read_annotations(tmp_path / source)) == EXPECTED


def test_darknet_list_of_images(tmp_path):
    examples.write_yolo_example(tmp_path, "obj", "obj")
    path = write_file(tmp_path / "train.txt", "".join(f"obj/{name}\n" for name in EXPECTED))
    assert get_boxes(read_annotations(path)) == EXPECTED


def test_yolo_polygon_confidence_and_keypoints(tmp_path):
    path = examples.write_yaml_example(tmp_path)
    label_path = write_file(tmp_path / "train/labels/b.txt", "1 0.1 0.5 0.6 0.25 0.3 0.75\n0 0.5 0.5 0.2 0.5 0.93\n")
    assert get_boxes(read_annotations(path))["b.png"] == [("dog", [10, 20, 60, 60]), ("cat", [40, 20, 60, 60])]
    write_file(path, "train: train/images\nnames: [no, 007]\nkpt_shape: [2, 3]\n")
    write_file(label_path, "0 0.5 0.5 1 1 0.1 0.5 2 0 0 0\n")
    image = read_annotations(path).images[1]
    assert image.labels == ("no",)
    np.testing.assert_equal(image.keypoints, [[[10, 40], [math.nan, math.nan]]])


def test_yolo_image_without_label_file_is_background_only_for_ultralytics(tmp_path):
    (examples.write_yolo_example(tmp_path / "darknet") / "c.txt").unlink()
    dataset = read_annotations(tmp_path / "darknet")
    assert len(dataset) == 2
    assert "c.png: has no label file" in str(dataset.problems[0])
    path = examples.write_yaml_example(tmp_path / "ultralytics")
    (path.parent / "train/labels/c.txt").unlink()
    assert get_boxes(read_annotations(path)) == EXPECTED


def test_coco_crowd_keypoints_and_loose_types(tmp_path):
    document = examples.create_coco_document()
    document["annotations"][0] |= {"image_id": "0", "bbox": ["10", 20.0, 30, 40], "keypoints": [15, 25, 2, 0, 0, 0]}
    document["annotations"][2] |= {"iscrowd": 1, "image_id": 1.0}
    first, second, _ = read_annotations(examples.write_coco_example(tmp_path, document))
    np.testing.assert_equal(first.keypoints, [[[15, 25], [math.nan] * 2], [[math.nan] * 2] * 2])
    assert first.xyxy[0].tolist() == [10, 20, 40, 60]
    assert (second.labels, second.ignored.tolist()) == ((), [[0, 0, 100, 80]])


def test_coco_layout_with_equal_file_names_in_each_split(tmp_path):
    for split in ("train2017", "val2017"):
        examples.write_images(tmp_path / split)
        write_file(tmp_path / f"annotations/instances_{split}.json", json.dumps(examples.create_coco_document()))
    for split, expected in (("train", "train2017"), ("test", "val2017")):
        assert {image.path.parent.name for image in read_dataset(tmp_path, "cat", split=split)} == {expected}


def test_voc_pairs_renamed_files_by_stem_and_skips_boxes_of_parts(tmp_path):
    write_blank_image(tmp_path / "old.png")
    write_blank_image(tmp_path / "new.png")
    part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
    text = examples.format_voc("old.png", [("cat", [1.5, 2, 30, 40])], size=(0, 0))
    write_file(tmp_path / "new.xml", text.replace("</name>", f"</name>{part}<difficult>1</difficult>"))
    dataset = read_annotations(tmp_path)
    assert get_boxes(dataset) == {"new.png": [("cat", [1.5, 2, 30, 40])]}
    assert dataset.images[0].difficult_rows == (0,)


def test_imglab_parts_and_ignored_boxes(tmp_path):
    write_blank_image(tmp_path / "a.png")
    path = write_file(
        tmp_path / "faces.xml",
        "<dataset><images><image file='a.png'><box top='1' left='2' width='30' height='40'>"
        "<part name='10' x='7' y='8'/><part name='9' x='5' y='6'/></box>"
        "<box top='50' left='50' width='9' height='9' ignore='1'/></image></images></dataset>",
    )
    (image,) = read_dataset(path, "face")
    assert (image.labels, image.xyxy.tolist()) == (("face",), [[2, 1, 32, 41]])
    assert (image.keypoints.tolist(), image.ignored.tolist()) == ([[[5, 6], [7, 8]]], [[50, 50, 59, 59]])


def test_info_list_merges_lines_of_one_image(tmp_path):
    path = examples.write_info_example(tmp_path)
    write_file(path, path.read_text() + '"photos\\a 1.png"\t2 10 20 30 40 1 2 3 4\n')
    boxes = [xyxy for _, xyxy in get_boxes(read_dataset(tmp_path))["a 1.png"]]
    assert boxes == [[10, 20, 40, 60], [50, 10, 90, 30], [1, 2, 4, 6]]


@pytest.mark.parametrize("size", [(24, 24), (48, 12), (12, 48), (50, 20), (7, 11)])
def test_vec_shape_is_inferred(tmp_path, size):
    samples = examples.create_smooth_samples(20, *size)
    dataset = read_dataset(write_file(tmp_path / "samples.vec", examples.encode_vec(samples)))
    assert all(image.is_crop and not image.is_complete and image.size == size for image in dataset)
    np.testing.assert_array_equal([image.read_gray() for image in dataset], samples)


def test_vec_problems(tmp_path):
    samples = examples.create_smooth_samples(4, 12, 12)
    path = write_file(tmp_path / "samples.vec", examples.encode_vec(samples, declared_count=9))
    assert "declares 9 samples of 144 pixels, but holds 4" in str(read_dataset(path).problems[0])
    for window_size in ((10, 10), (18, 8)):
        with pytest.raises(DatasetError, match=r"144 pixels \(12x12\), but window_size is"):
            read_dataset(path, window_size=window_size)
    with pytest.raises(DatasetError, match=r"samples\.vec: is truncated"):
        read_dataset(write_file(path, examples.encode_vec(samples)[:-5]))


def test_same_boxes_in_three_formats(data_directory):
    directory = data_directory / "formats/same-boxes"
    coco, voc, yolo = (
        {name: sorted(boxes) for name, boxes in get_boxes(read_annotations(directory / source)).items()}
        for source in ("coco.json", "voc", "labels")
    )
    assert coco == voc == yolo
    assert read_annotations(directory).object_count == 25


@pytest.mark.parametrize(
    ("source", "label", "image_count", "object_count"),
    [
        ("formats/dlib", None, 4, 18),
        ("formats/voc-blood", "WBC", 120, 126),
        ("formats/opencv/pos.txt", None, 3, 6),
        ("formats/opencv/limestone_24x24.vec", None, 253, 253),
        ("faces/crops/mtfl.json", None, 13, 7876),
        ("cars", None, 1050, 550),
    ],
)
def test_public_data(data_directory, source, label, image_count, object_count):
    dataset = read_dataset(data_directory / source, label)
    assert (len(dataset), dataset.object_count) == (image_count, object_count)


@pytest.mark.parametrize(
    ("false", "true"), [(0, 1), (0.0, 1.0), (False, True), ("0", "1"), ("false", "true"), (None, 1)]
)
def test_coco_flags_in_any_spelling(tmp_path, false, true):
    document = examples.create_coco_document()
    document["annotations"][0] |= {"iscrowd": false, "ignore": false, "difficult": true}
    document["annotations"][1] |= {"iscrowd": true}
    document["annotations"][2] |= {"difficult": false}
    dataset = read_annotations(examples.write_coco_example(tmp_path, document))
    rows = [(image.labels, image.difficult_rows, len(image.ignored)) for image in dataset]
    assert rows == [(("cat",), (0,), 1), (("cat",), (), 0), ((), (), 0)]


def test_coco_syntax_error_names_the_line_and_the_text(tmp_path):
    with pytest.raises(DatasetError, match=r"truth\.json:2: is not a COCO file: .* at 'NaN}"):
        read_annotations(write_file(tmp_path / "truth.json", '{"images": [],\n"annotations": [{"area": NaN}]}'))
