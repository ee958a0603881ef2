"""Annotation files and evaluation."""

import functools
import shutil
from pathlib import Path

import numpy as np

from benchmarks.sweep.inputs import PHOTOS, STOCK_MODEL, create_boxes, create_path, load_detector, write_input_image
from benchmarks.sweep.timing import Case, Input
from haarvest import Dataset, Detections, evaluate_detector, read_dataset
from haarvest.datasets import (
    AnnotatedImage,
    LabelledImage,
    Problem,
    format_problems,
    raise_fatal_problems,
    read_annotations,
    read_negatives,
    write_annotations,
    write_dataset,
)
from haarvest.evaluation import compare_detectors, score_detections
from haarvest.geometry.boxes import convert_to_xyxy


@functools.cache
def create_dataset(image_count: int, box_count: int) -> Dataset:
    """Return copies of a blank image with `box_count` boxes, in `images/` of a new directory."""
    xyxy = convert_to_xyxy(create_boxes(box_count).astype(np.float32))
    side = int(xyxy.max()) + 1
    source, directory = write_input_image(np.zeros((side, side), np.uint8), ".png"), create_path() / "images"
    directory.mkdir(parents=True)
    paths = [shutil.copy(source, directory / f"{index}.png") for index in range(image_count)]
    return Dataset([LabelledImage.create(path, xyxy, size=(side, side)) for path in paths])


def write_beside_images(dataset: Dataset, format_name: str) -> Path:
    output = dataset.images[0].path.parent.with_name(OUTPUT_NAMES[format_name])
    if not output.exists():
        write_dataset(dataset, output, format_name)
    return output


def create_detections(dataset: Dataset) -> list[Detections]:
    count = len(dataset.images[0].xyxy)
    xyxy, rng = convert_to_xyxy(create_boxes(count, seed=1).astype(np.float32)), np.random.default_rng(0)
    return [Detections(xyxy, rng.random(count, np.float32), np.full(count, "object")) for _ in dataset]


def create_records(dataset: Dataset) -> list[AnnotatedImage]:
    pairs = zip(dataset, create_detections(dataset), strict=True)
    return [AnnotatedImage(image.path.name, image.size, detections) for image, detections in pairs]


def create_problems(count: int) -> list[Problem]:
    return [Problem(Path(f"{index}.txt"), index, "the box is empty") for index in range(count)]


OUTPUT_NAMES = {"coco": "truth.json", "voc": "Annotations", "yolo": "labels"}
MANY_IMAGES = Input("{:,} images of {} boxes", create_dataset, (20, 5), (1000, 5))
MANY_BOXES = Input("{} image of {:,} boxes", create_dataset, (1, 100), (1, 5000))
PROBLEMS = Input("{:,} problems", create_problems, (10,), (50_000,))

CASES = [
    *(
        Case(
            f"read_dataset {name}",
            source.derive(functools.partial(write_beside_images, format_name=name)),
            read_dataset,
        )
        for name in OUTPUT_NAMES
        for source in (MANY_IMAGES, MANY_BOXES)
    ),
    Case("read_annotations", MANY_IMAGES.derive(lambda data: write_beside_images(data, "coco")), read_annotations),
    Case("read_negatives", MANY_IMAGES.derive(lambda data: write_beside_images(data, "coco")), read_negatives),
    *(
        Case(f"write_dataset {name}", MANY_IMAGES, lambda data, name=name: write_dataset(data, create_path(), name))
        for name in OUTPUT_NAMES
    ),
    *(
        Case(
            f"write_annotations {name}",
            MANY_BOXES.derive(create_records),
            lambda records, name=name: write_annotations(name, create_path(), records),
        )
        for name in OUTPUT_NAMES
    ),
    Case("Dataset.select_label", MANY_IMAGES, lambda dataset: dataset.select_label("object")),
    Case(
        "LabelledImage.create",
        MANY_BOXES.derive(lambda dataset: dataset.images[0]),
        lambda image: LabelledImage.create(image.path, image.xyxy),
    ),
    Case("format_problems", PROBLEMS, format_problems),
    Case("raise_fatal_problems", PROBLEMS, raise_fatal_problems),
    *(
        Case(
            "score_detections, Evaluation.summarize",
            source.derive(lambda dataset: (dataset, create_detections(dataset))),
            lambda pair: score_detections(*pair).summarize(),
        )
        for source in (MANY_IMAGES, MANY_BOXES)
    ),
    Case("evaluate_detector", PHOTOS, lambda directory: evaluate_detector(load_detector(), directory)),
    Case(
        "compare_detectors",
        PHOTOS,
        lambda directory: compare_detectors({"face": load_detector(), "alt": load_detector(STOCK_MODEL)}, directory),
    ),
]
