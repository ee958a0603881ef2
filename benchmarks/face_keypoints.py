"""The keypoint error of face detectors, for the `keypoints` section of `benchmarks.faces`.

All detectors get the same pixels and are scored on the faces that all of them find. Since datasets differ in where they
put a keypoint, each error is also given after subtracting the detector's mean offset of each keypoint.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import haarvest
from benchmarks.common import get_data_directory
from benchmarks.peers import Detect
from haarvest.datasets import LabelledImage
from haarvest.geometry.boxes import compute_area, compute_iou
from recipes.face import KEYPOINT_TEST_SHEET

type Points = NDArray[np.float64]

# The distance of the nose from the face's midline, in eye distances. From 0.5 on, the nose is beyond an eye.
POSES = {"frontal": (0, 0.25), "half profile": (0.25, 0.5), "profile": (0.5, np.inf)}


def read_retinaface_labels(path: Path) -> Iterator[tuple[str, float, list[str]]]:
    """Yield each image's file name, its width, and the lines of its faces that have keypoints."""
    for block in path.read_text(encoding="utf-8").split("# ")[1:]:
        header, *lines = block.strip().splitlines()
        name, width, _ = header.split()
        yield Path(name).name, float(width), [line for line in lines if len(line.split()) == 19 and "-1" not in line]


def read_validation_faces() -> list[LabelledImage]:
    """Return the photos of `faces/validation` with those of their faces that RetinaFace's annotations cover."""
    directory = get_data_directory() / "faces"
    photos = {image.path.name: image for image in haarvest.read_dataset(directory / "validation/truth.json")}
    images = []
    for name, width, lines in read_retinaface_labels(directory / "labelv2.txt"):
        if lines and (photo := photos.get(name)):
            rows = np.loadtxt(lines, ndmin=2) * photo.size[0] / width  # The photos are reduced.
            rows = rows[(compute_iou(rows[:, :4], photo.xyxy) >= 0.8).any(axis=1)]
            keypoints = rows[:, 4:].reshape(-1, 5, 3)[..., :2]
            images.append(LabelledImage.create(photo.path, rows[:, :4], keypoints=keypoints))
    return images


def predict_keypoints(detect: Detect, images: Sequence[LabelledImage]) -> Points:
    """Return for each face the keypoints of the most confident detection with an IoU of 0.5, or NaN."""
    predictions = []
    for image in images:
        detections = detect(image.read_pixels()).sort_by_confidence()
        for is_match in compute_iou(image.xyxy, detections.xyxy) >= 0.5:
            predictions.append(detections.keypoints[is_match][0] if is_match.any() else np.full((5, 2), np.nan))
    return np.array(predictions)


def compute_nose_offsets(keypoints: Points) -> Points:
    """Return the measure of `POSES`. The midline runs from between the eyes to between the mouth corners."""
    left_eye, right_eye, nose, left_mouth, right_mouth = (keypoints @ [1, 1j]).T
    eye_center = (left_eye + right_eye) / 2
    midline = (left_mouth + right_mouth) / 2 - eye_center
    return np.abs(((nose - eye_center) / midline).imag) / np.abs(((right_eye - left_eye) / midline).imag).clip(1e-6)


def print_errors(title: str, predictions: dict[str, Points], expected: Points, units: Points) -> None:
    """Print the mean over faces of the mean distance of their keypoints, in percent of each face's unit."""
    is_found = {name: np.isfinite(points).all(axis=(1, 2)) for name, points in predictions.items()}
    is_scored = np.all(list(is_found.values()), axis=0)
    print(f"  {title}: {is_scored.sum()} of {len(expected)} faces scored")
    for name, points in predictions.items():
        offsets = 100 * ((points - expected) / units[:, None, None])[is_scored]
        errors, centered = (np.linalg.norm(item, axis=2).mean(axis=1) for item in (offsets, offsets - offsets.mean(0)))
        figures = f"mean {errors.mean():5.2f}, median {np.median(errors):5.2f}, without offset {centered.mean():5.2f}"
        print(f"    {name:24} {figures}; {is_found[name].sum()} found", flush=True)


def print_keypoint_errors(detectors: dict[str, Detect]) -> None:
    sheets = haarvest.read_dataset(get_data_directory() / "faces/crops/mtfl.json")
    (sheet,) = (image for image in sheets if image.path.name == KEYPOINT_TEST_SHEET)
    predictions = {name: predict_keypoints(detect, [sheet]) for name, detect in detectors.items()}
    eye_distances = np.linalg.norm(sheet.keypoints[:, 0] - sheet.keypoints[:, 1], axis=1)
    print_errors("MTFL, in % of the eye distance", predictions, sheet.keypoints, eye_distances)

    # In profile the eye distance approaches 0, so the unit is the box's size. YuNet was trained on these annotations.
    images = read_validation_faces()
    expected = np.concatenate([image.keypoints for image in images])
    sizes = np.sqrt(compute_area(np.concatenate([image.xyxy for image in images])))
    predictions = {name: predict_keypoints(detect, images) for name, detect in detectors.items()}
    nose_offsets = compute_nose_offsets(expected)
    for pose, (low, high) in POSES.items():
        rows = (low <= nose_offsets) & (nose_offsets < high)
        selected = {name: points[rows] for name, points in predictions.items()}
        print_errors(f"Validation, {pose}, in % of the box's size", selected, expected[rows], sizes[rows])
