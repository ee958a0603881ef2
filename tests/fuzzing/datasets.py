"""The `vec`, `lists` and `annotations` targets."""

import functools
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np

from haarvest.datasets import read_annotations, read_dataset, read_negatives
from haarvest.errors import DatasetError
from haarvest.studio.store import LabelStore
from tests.datasets import examples
from tests.datasets.examples import write_file
from tests.fuzzing.seeds import Seed


def _check_dataset(read, source, root):
    """Require valid boxes and pixels, or an error that names a file under `root`."""

    def scan_directory(path=".", scandir=os.scandir):
        """A mutated path can name any directory, such as "/"."""
        if not Path(path).resolve().is_relative_to(root.resolve()):
            raise PermissionError(13, "outside the fuzzer's directory")
        return scandir(path)

    try:
        with mock.patch("os.scandir", scan_directory):
            dataset = read(source)
    except DatasetError as error:
        assert str(root) in str(error)
        raise
    for image in dataset:
        boxes = np.vstack([image.xyxy, image.ignored, image.rejected])
        assert np.isfinite(boxes).all() and (boxes[:, 2:] > boxes[:, :2]).all()
        assert image.keypoints is None or not np.isinf(image.keypoints).any()
        assert len("".join(image.labels).encode()) >= len(image.labels) == len(image.xyxy)
        if dataset.format == "vec":
            assert image.read_gray().shape[::-1] == image.size


def _create_seeds(root, source, read=read_annotations):
    """Return two seeds for each file under `root` but the images: one reads `source`, and one reads `root`."""
    paths = sorted(path for path in root.rglob("*.*") if path.suffix != ".png")
    loaders = [functools.partial(_check_dataset, read, path, root) for path in dict.fromkeys([source, root])]
    return [Seed(path, load, DatasetError) for path in paths for load in loaders]


def create_vec_seeds(directory):
    seeds = []
    for count, width, height in [(1, 1, 1), (3, 6, 6), (1, 8, 5), (2, 24, 24)]:
        root, samples = directory / f"{width}x{height}", examples.create_smooth_samples(count, width, height)
        path = write_file(root / "samples.vec", examples.encode_vec(samples))
        seeds += _create_seeds(root, path, functools.partial(read_dataset, window_size=(width, height)))
        if width == height:
            seeds += _create_seeds(root, path, read_negatives)
    return seeds


def create_list_seeds(directory):
    info, backgrounds, darknet = (directory / name for name in ("info", "backgrounds", "darknet"))
    examples.write_images(backgrounds / "neg")
    background_list = write_file(
        backgrounds / "bg.txt", '"neg/a 1.png"\r\n# a comment\nneg\\b.png\nC:\\me\\neg\\c.png\n'
    )
    examples.write_yolo_example(darknet, "obj", "obj")
    write_file(darknet / "test.txt", "data/obj/b.png\n")
    training_list = write_file(darknet / "train.txt", "data/obj/a 1.png\ndata/obj/c.png\n")
    darknet_seeds = _create_seeds(darknet, training_list, functools.partial(read_annotations, split="train"))
    return [
        *_create_seeds(info, examples.write_info_example(info)),
        *_create_seeds(backgrounds, background_list, read_negatives),
        *(seed for seed in darknet_seeds if seed.path == training_list),
    ]


def _write_coco_extensions(directory):
    document = examples.create_coco_document() | {"info": {"description": "haarvest", "version": "1"}}
    document["images"][0] |= {"path": "images/a 1.png", "is_complete": False, "rejected_bboxes": [[1, 2, 30.5, 4]]}
    document["images"][1] |= {"is_crop": True, "path": "caf\udce9.png"}
    for index, annotation in enumerate(document["annotations"]):
        annotation |= {
            "iscrowd": index // 2,
            "ignore": 0,
            "difficult": index % 2,
            "score": 1,
            "keypoints": [20, 30, 2, 0, 0, 0],
        }
    return examples.write_coco_example(directory, document)


def _write_studio_labels(directory):
    examples.write_images(directory)
    image = {"id": 1, "file_name": "../../b.png", "width": 100, "height": 80, "is_complete": True}
    annotation = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30.5, 40], "area": 1220}
    document = {
        "info": {"description": "haarvest studio", "version": "1"},
        "categories": [{"id": 1, "name": "cat"}],
        "images": [image | {"rejected_bboxes": [[1, 2, 30, 40]]}],
        "annotations": [annotation | {"id": index + 1, "iscrowd": index} for index in range(2)],
    }
    return write_file(directory / "haarvest-studio/cat/labels.json", json.dumps(document))


def _write_voc_image_sets(directory):
    examples.write_voc_example(directory)
    path = directory / "Annotations/b.xml"
    write_file(path, path.read_text().replace("</name>", "</name><difficult>1</difficult>"))
    return write_file(directory / "ImageSets/Main/cat_train.txt", "a 1  1\nb  0\nc -1\n")


def _write_yolo_keypoints(directory):
    examples.write_images(directory / "images/train")
    write_file(directory / "labels/train/b.txt", "1 0.5 0.5 0.4 0.2 0.4 0.5 2 0 0 0\n")
    write_file(directory / "val.txt", "images/train/b.png\n")
    text = "path: .\ntrain: [images/train]\nval: val.txt\nkpt_shape: [2, 3]\nnames: ['cat', \"dog\"]\n"
    return write_file(directory / "data.yaml", text)


def _write_yolo_polygons(directory):
    labels = examples.write_yolo_example(directory)
    write_file(labels / "b.txt", "0 0.1 0.1 0.9 0.2 0.5 0.8\n1 0.5 0.5 0.2 0.2 0.9\n")
    return labels


def _write_imglab_parts(directory):
    path = examples.write_imglab_example(directory)
    text = path.read_text().replace("</label>", "</label><part name='0' x='12' y='25'/>", 2)
    return write_file(path, text.replace("b.png'>\n<box", "b.png' width='100' height='80'>\n<box ignore='1'"))


def create_annotation_seeds(directory):
    """Each format gets about the same number of seeds."""
    writers = {
        "coco": (_write_coco_extensions, 4),
        "studio": (_write_studio_labels, 1),
        "voc": (_write_voc_image_sets, 1),
        "yolo": (_write_yolo_polygons, 1),
        "yaml": (examples.write_yaml_example, 1),
        "pose": (_write_yolo_keypoints, 1),
        "imglab": (_write_imglab_parts, 4),
    }
    seeds = []
    for name, (write_example, weight) in writers.items():
        seeds += _create_seeds(directory / name, path := write_example(directory / name)) * weight
        if name == "studio":
            seeds.append(Seed(path, functools.partial(LabelStore, path, "cat"), DatasetError))
    return seeds
