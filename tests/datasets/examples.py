"""One small data set, written by hand in every format."""

import json
import struct

import numpy as np
from PIL import Image

SIZE = (100, 80)
EXPECTED = {
    "a 1.png": [("cat", [10, 20, 40, 60]), ("dog", [50, 10, 90, 30])],
    "b.png": [("cat", [0, 0, 100, 80])],
    "c.png": [],
}
YOLO_LABELS = {"a 1": "0 0.25 0.5 0.3 0.5\n1 0.7 0.25 0.4 0.25\n", "b": "0 0.5 0.5 1 1\n", "c": ""}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_blank_image(path, size=SIZE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, 128).save(path, **options)
    return path


def write_images(directory):
    for name in EXPECTED:
        write_blank_image(directory / name)


def get_boxes(dataset):
    """Return the boxes of `dataset` in the form of EXPECTED."""
    return {image.path.name: list(zip(image.labels, image.xyxy.tolist(), strict=True)) for image in dataset}


def create_coco_document():
    images = [{"id": index, "file_name": name, "width": 100, "height": 80} for index, name in enumerate(EXPECTED)]
    annotations = [
        {"image_id": index, "category_id": 7 if label == "cat" else 3, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for index, boxes in enumerate(EXPECTED.values())
        for label, (x0, y0, x1, y1) in boxes
    ]
    categories = [{"id": 3, "name": "dog"}, {"id": 7, "name": "cat"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_coco_example(directory, document=None):
    write_images(directory / "images")
    return write_file(directory / "truth.json", json.dumps(document or create_coco_document(), indent=1))


def format_voc(name, boxes, size=SIZE):
    objects = "".join(
        f"<object><name>{label}</name>\n<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>\n"
        for label, (x0, y0, x1, y1) in boxes
    )
    dimensions = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>\n{dimensions}\n{objects}</annotation>"


def write_voc_example(directory):
    write_images(directory / "JPEGImages")
    for name, boxes in EXPECTED.items():
        write_file(directory / "Annotations" / name.replace(".png", ".xml"), format_voc(name, boxes))
    return directory / "Annotations"


def write_yolo_example(directory, image_directory="images", label_directory="labels", names_file="obj.names"):
    write_images(directory / image_directory)
    for stem, text in YOLO_LABELS.items():
        write_file(directory / label_directory / f"{stem}.txt", text)
    if names_file:
        write_file(directory / names_file, "cat\ndog\n")
    return directory / label_directory


def write_yaml_example(directory):
    write_yolo_example(directory, "train/images", "train/labels", None)
    return write_file(directory / "data.yaml", "train: ../train/images\nnames:\n  0: cat\n  1: dog\n")


def write_imglab_example(directory):
    write_images(directory / "photos")
    images = "".join(
        f"<image file='photos/{name}'>\n"
        + "".join(
            f"<box left='{x0}' top='{y0}' width='{x1 - x0}' height='{y1 - y0}'><label>{label}</label></box>\n"
            for label, (x0, y0, x1, y1) in boxes
        )
        + "</image>\n"
        for name, boxes in EXPECTED.items()
    )
    return write_file(directory / "boxes.xml", f"<dataset><images>\n{images}</images></dataset>")


def write_info_example(directory):
    write_images(directory / "photos")
    lines = "photos/a 1.png 2 10 20 30 40 50 10 40 20\nphotos/b.png 1 0 0 100 80\nphotos/c.png 0\n"
    return write_file(directory / "info.dat", lines)


def create_smooth_samples(count, width, height):
    noise = np.random.default_rng(0).integers(0, 256, (count, 3, 5), np.uint8)
    return np.array([Image.fromarray(sample).resize((width, height), Image.BICUBIC) for sample in noise])


def encode_vec(samples, declared_count=None):
    header = struct.pack("<iihh", declared_count or len(samples), samples[0].size, 0, 0)
    return header + b"".join(b"\0" + sample.astype("<i2").tobytes() for sample in samples)


def write_vec_example(directory):
    return write_file(directory / "samples.vec", encode_vec(create_smooth_samples(3, 6, 6)))
