"""The public face sets as labelled images in memory. docs/benchmarks.md gives their layout."""

import dataclasses
from collections.abc import Container
from pathlib import Path

import numpy as np

import haarvest
from haarvest.datasets import LabelledImage
from recipes.faces.teacher import Teacher, read_resized

MIN_FACE_HEIGHT = 10  # Smaller faces become ignored regions.
_SHEET_CELL_SIZE = 80
_MIN_MARKED_HEIGHT = 20  # `faces/photos` and `faces/validation` mark smaller faces as ignored regions.
_MEDIAN_HEIGHT_RANGE, _MIN_FACTOR = (20, 90), 0.35


def compute_heights(xyxy: np.ndarray) -> np.ndarray:
    return xyxy[:, 3] - xyxy[:, 1]


def ignore_tiny_faces(image: LabelledImage) -> LabelledImage:
    is_tiny = compute_heights(image.xyxy) < MIN_FACE_HEIGHT
    ignored = np.vstack([image.ignored, image.xyxy[is_tiny]])
    return dataclasses.replace(image.select_rows(np.flatnonzero(~is_tiny).tolist()), ignored=ignored)


def read_reduced_photos(path: Path) -> list[LabelledImage]:
    """Read `faces/photos` or `faces/validation`, with its small faces as objects."""
    images = []
    for image in haarvest.read_dataset(path):
        is_small = compute_heights(image.ignored) < _MIN_MARKED_HEIGHT
        xyxy, pixels = np.vstack([image.xyxy, image.ignored[is_small]]), haarvest.read_image(image.path)
        images.append(ignore_tiny_faces(LabelledImage.create(pixels, xyxy, "face", ignored=image.ignored[~is_small])))
    return images


def read_full_photos(path: Path) -> list[LabelledImage]:
    """Read `wider_train`. Its faces are large, so each photo is reduced to a random median face height."""
    images, rng = [], np.random.default_rng(4)
    for image in haarvest.read_dataset(path):
        heights = compute_heights(np.vstack([image.xyxy, image.ignored]))
        factor = np.clip(np.exp(rng.uniform(*np.log(_MEDIAN_HEIGHT_RANGE))) / np.median(heights), _MIN_FACTOR, 1)
        pixels = read_resized(image.path, round(factor * max(image.size)))
        factor = max(pixels.shape) / max(image.size)
        keypoints = None if image.keypoints is None else factor * image.keypoints
        labelled = LabelledImage.create(
            pixels, factor * image.xyxy, "face", ignored=factor * image.ignored, keypoints=keypoints
        )
        images.append(ignore_tiny_faces(labelled))
    return images


def read_sheets(path: Path, excluded_names: Container[str] = ()) -> list[LabelledImage]:
    """Return each cell of the contact sheets as an image, so that no face has another cell as its context."""
    cells = []
    for sheet in haarvest.read_dataset(path):
        if sheet.path.name not in excluded_names:
            pixels = haarvest.read_image(sheet.path)
            for row, xyxy in enumerate(sheet.xyxy):
                x, y = origin = ((xyxy[:2] + xyxy[2:]) / 2 // _SHEET_CELL_SIZE * _SHEET_CELL_SIZE).astype(int)
                cell = pixels[y : y + _SHEET_CELL_SIZE, x : x + _SHEET_CELL_SIZE].copy()
                keypoints = None if sheet.keypoints is None else sheet.keypoints[row, None] - origin
                box = xyxy - np.tile(origin, 2)
                cells.append(LabelledImage.create(cell, [box], "face", keypoints=keypoints, is_complete=False))
    return cells


def label_photos(
    directory: Path, teacher: Teacher, side_range: tuple[int, int], *, step: int = 1, has_pets: bool = False
) -> list[LabelledImage]:
    """Return every `step`-th photo of a directory, model-labelled, at a random longer side in `side_range`."""
    rng = np.random.default_rng(0)
    return [
        ignore_tiny_faces(teacher.label_scene(read_resized(path, rng.integers(*side_range)), has_pets))
        for path in sorted(directory.glob("*.jpg"))[::step]
    ]


def label_crops(directory: Path, teacher: Teacher) -> list[LabelledImage]:
    """Return the model-labelled crops of FairFace."""
    return list(filter(None, map(teacher.label_crop, sorted(directory.glob("*.jpg")))))


def label_permissive_photos(directory: Path, teacher: Teacher) -> list[LabelledImage]:
    """Return the model-labelled photos that are CC BY or in the public domain."""
    return [
        *label_photos(directory / "congress", teacher, (130, 330)),
        *label_photos(directory / "open_images", teacher, (320, 560), has_pets=True),
        *label_photos(directory / "open_images_people", teacher, (560, 1024)),
        *label_photos(directory / "open_images_bags", teacher, (480, 800)),
        *label_photos(directory / "open_images_streets", teacher, (480, 800), step=6),
    ]
