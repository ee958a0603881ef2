"""Measure the accuracy of a face model beside YuNet and OpenCV: python -m benchmarks.faces SECTION...

It reads the data under `HAARVEST_DATA`. Recall is in percent, after the boxes are aligned to each set's convention.
"""

import argparse
import dataclasses
import itertools
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import haarvest
from benchmarks.common import get_data_directory
from benchmarks.face_keypoints import print_keypoint_errors
from benchmarks.peers import (
    YUNET_HELP,
    YUNET_MIN_CONFIDENCE,
    Detect,
    Pixels,
    add_resizing,
    create_opencv_cascade,
    create_yunet,
)
from haarvest.datasets import Dataset, LabelledImage
from haarvest.detections import Detections
from haarvest.evaluation import Evaluation, score_detections
from haarvest.geometry.boxes import compute_iou

FALSE_POSITIVE_COUNTS = (10, 31, 100)


def read_set(name: str, step: int = 1) -> Dataset:
    """Return every `step`-th image of a set, decoded to RGB."""
    images = haarvest.read_dataset(get_data_directory() / "faces" / name / "truth.json").images[::step]
    return Dataset([dataclasses.replace(image, pixels=haarvest.read_image(image.path)) for image in images])


def rotate_image(image: LabelledImage, pixels: Pixels, angle: float) -> LabelledImage:
    """Return the whole image rotated on a black canvas. A box keeps its size, as a rotated detection does."""
    matrix = cv2.getRotationMatrix2D(np.divide(image.size, 2).tolist(), angle, 1)
    size = np.ceil(np.abs(matrix[:, :2]) @ image.size).astype(int)
    matrix[:, 2] += (size - image.size) / 2
    centers = (image.xyxy[:, :2] + image.xyxy[:, 2:]) / 2 @ matrix[:, :2].T + matrix[:, 2]
    half_sizes = (image.xyxy[:, 2:] - image.xyxy[:, :2]) / 2
    xyxy = np.hstack([centers - half_sizes, centers + half_sizes])
    return LabelledImage.create(cv2.warpAffine(pixels, matrix, size.tolist()), xyxy)


def read_rotated_set(step: int = 1) -> Dataset:
    """Return every `step`-th image of FDDB, each at a random angle."""
    dataset = read_set("fddb", step)
    angles = np.random.default_rng(0).uniform(0, 360, len(dataset))
    return Dataset([rotate_image(image, image.pixels, angle) for image, angle in zip(dataset, angles, strict=True)])


def compute_cut_regions(xyxy: NDArray[np.float32], size: tuple[int, int]) -> dict[str, NDArray[np.int64]]:
    """Return the regions of a photo that crop a face 10% inside each edge of its box, or cut 30% off one side."""
    margins = np.tile(xyxy[2:] - xyxy[:2], 2) * [1, 1, -1, -1]
    regions = {"close-up": xyxy + 0.1 * margins}
    for index, side in enumerate(("left", "top", "right", "bottom")):
        regions[f"cut at the {side}"] = np.where(np.arange(4) == index, xyxy + 0.3 * margins, (0, 0, *size))
    return {name: np.rint(region).clip(0, size * 2).astype(np.int64) for name, region in regions.items()}


def is_face_found(detections: Detections, xyxy: NDArray[np.float32]) -> bool:
    return bool((compute_iou(detections.xyxy, xyxy[None]) >= 0.5).any())


def print_recalls(name: str, dataset: Dataset, detect: Detect, min_confidence: float | None = None) -> Evaluation:
    detections = [detect(image.read_pixels()) for image in dataset]
    evaluation = score_detections(dataset, detections, min_confidence=min_confidence or 0, align_boxes=True)
    figures = [f"{100 * evaluation.compute_recall_at(count):.1f} at {count}" for count in FALSE_POSITIVE_COUNTS]
    if min_confidence is not None:
        figures.append(f"by default recall {100 * evaluation.recall:.1f}, precision {100 * evaluation.precision:.1f}")
    print(f"  {name:32} {', '.join(figures)}", flush=True)
    return evaluation


def print_breakdown(evaluation: Evaluation) -> None:
    """Print the recall at the default threshold by the labelled box's height, and by its mean gray value."""
    is_accepted = evaluation.confidence >= evaluation.min_confidence
    found = set(zip(evaluation.image_indices[is_accepted], evaluation.object_indices[is_accepted], strict=True))
    rows = []
    for image_index, image in enumerate(evaluation.dataset):
        gray = image.read_gray()
        for index, box in enumerate(image.xyxy):
            x0, y0, x1, y1 = box.clip(0).astype(int)
            rows.append((box[3] - box[1], gray[y0:y1, x0:x1].mean(), (image_index, index) in found))
    heights, brightness, is_found = np.array(rows).T
    for name, values, edges in (
        ("height", heights, (0, 32, 48, 96, 192, np.inf)),
        ("brightness", brightness, (0, 60, 90, 120, 150, 256)),
    ):
        for low, high in itertools.pairwise(edges):
            selected = is_found[(low <= values) & (values < high)]
            print(f"    {name} {low} to {high}: {100 * selected.mean():.1f} of {len(selected)} faces")


class Benchmark:
    """Each `measure_` method is a section."""

    def __init__(self, model: str, yunet_path: Path | None, has_peers: bool) -> None:
        self.name, self.detector = Path(model).stem, haarvest.Detector(model, threads=1)
        self.yunet_path, self.has_peers = yunet_path, has_peers

    def create_scorer(self, **options: object) -> Detect:
        return self.detector.replace(min_confidence=0, **options).detect

    def print_peer_recalls(self, dataset: Dataset, opencv_factor: float = 1) -> None:
        if self.yunet_path and self.has_peers:
            print_recalls("YuNet", dataset, create_yunet(self.yunet_path))
        if self.has_peers:
            print_recalls(
                f"OpenCV alt2 at {opencv_factor}x", dataset, add_resizing(create_opencv_cascade(), opencv_factor)
            )

    def measure_fddb(self) -> None:
        dataset, threshold = read_set("fddb"), self.detector.options.min_confidence
        detect = self.create_scorer()
        print_breakdown(print_recalls(self.name, dataset, detect, threshold))
        print_recalls(f"{self.name}, verify=False", dataset, self.create_scorer(verify=False), threshold)
        print_recalls(f"{self.name}, min_size=48", dataset, self.create_scorer(min_size=48))
        print_recalls(
            f"{self.name}, gray input", dataset, lambda pixels: detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        )
        self.print_peer_recalls(dataset)

    def measure_cmu(self) -> None:
        dataset = read_set("cmu")
        print_recalls(f"{self.name}, min_size=16", dataset, self.create_scorer(min_size=16))
        self.print_peer_recalls(dataset, opencv_factor=1.5)

    def measure_validation(self) -> None:
        dataset = read_set("validation")
        print_breakdown(print_recalls(self.name, dataset, self.create_scorer(), self.detector.options.min_confidence))
        self.print_peer_recalls(dataset)

    def measure_borders(self) -> None:
        """The recall of each face in its whole photo and in crops, where its visible part must be found."""
        rows = []
        for image in read_set("validation"):
            detections = self.detector.detect(image.pixels)
            for xyxy in image.xyxy:
                row = {"height": xyxy[3] - xyxy[1], "whole photo": is_face_found(detections, xyxy)}
                for name, (x0, y0, x1, y1) in compute_cut_regions(xyxy, image.size).items():
                    visible = xyxy.clip((x0, y0) * 2, (x1, y1) * 2) - (x0, y0) * 2
                    row[name] = is_face_found(self.detector.detect(image.pixels[y0:y1, x0:x1]), visible)
                rows.append(row | {"cut, mean": np.mean([row[name] for name in row if name.startswith("cut")])})
        for min_height in (0, 48, 96):
            selected = [row for row in rows if row["height"] >= min_height]
            recalls = (f"{name} {100 * np.mean([row[name] for row in selected]):.1f}" for name in list(rows[0])[1:])
            print(f"  {len(selected)} faces from {min_height} px: {', '.join(recalls)}")

    def measure_rotations(self) -> None:
        detect = self.create_scorer(rotations="all")
        # The labelled boxes have no angle, so each detection is matched without its own.
        print_recalls(
            f"{self.name}, rotations=all",
            read_rotated_set(),
            lambda pixels: dataclasses.replace(detect(pixels), angle=None),
        )

    def measure_keypoints(self) -> None:
        detectors = {self.name: self.detector.replace(min_confidence=YUNET_MIN_CONFIDENCE).detect}
        if self.yunet_path:
            detectors["YuNet"] = create_yunet(self.yunet_path)
            detectors["YuNet, enlarged 2x"] = add_resizing(create_yunet(self.yunet_path), 2)  # The faces are small.
        print_keypoint_errors(detectors)


def main() -> None:
    sections = [name.removeprefix("measure_") for name in vars(Benchmark) if name.startswith("measure_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--model", default="face")
    parser.add_argument("--yunet", type=Path, help=YUNET_HELP)
    parser.add_argument("--peers", action="store_true", help="also measure the recall of OpenCV, and of YuNet if given")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    benchmark = Benchmark(arguments.model, arguments.yunet, arguments.peers)
    for section in arguments.sections:
        print(f"{section}:")
        getattr(benchmark, f"measure_{section}")()


if __name__ == "__main__":
    main()
