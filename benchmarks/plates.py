"""Measure `license-plate` beside OpenCV's plate cascades, on one thread: python -m benchmarks.plates

It reads the data under `HAARVEST_DATA`. Rates are in percent, and times are CPU times.
"""

import argparse
import dataclasses
import itertools
import time

import cv2
import numpy as np

import haarvest
from benchmarks.common import describe_machine, get_data_directory
from benchmarks.peers import Detect, add_resizing, create_detections
from haarvest.datasets import Dataset
from haarvest.detections import Detections
from haarvest.evaluation import Evaluation, score_detections
from recipes.license_plate import TEST_PATH, VALIDATION_PATH, ignore_narrow_plates

MIN_WIDTH = 24
OPENCV_NAMES = ("russian_plate_number", "license_plate_rus_16stages")
OPENCV_ENLARGEMENTS = (1, 3)  # Their windows are 60 and 64 pixels wide.
_BORDER_DISTANCE = 1  # pixels


def create_peer(name: str, enlargement: int) -> Detect:
    """Search from the cascade's window size, and rank the boxes by their neighbor count."""
    detect = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{name}.xml").detectMultiScale2
    return add_resizing(
        lambda pixels: create_detections(*detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 1.1, 1)), enlargement
    )


def select_wide_plates(dataset: Dataset) -> Dataset:
    return Dataset([ignore_narrow_plates(image, MIN_WIDTH) for image in dataset])


def print_accuracy(name: str, dataset: Dataset, detect: Detect, align_boxes: bool = False) -> list[Detections]:
    """Print the average precision and the mean time, and return the detections."""
    detect(dataset.images[0].pixels)  # Loads the kernels.
    start = time.process_time()
    detections = [detect(image.pixels) for image in dataset]
    milliseconds = 1000 * (time.process_time() - start) / len(dataset)
    wide, every = (
        score_detections(part, detections, align_boxes=align_boxes) for part in (select_wide_plates(dataset), dataset)
    )
    low, high = wide.intervals["average_precision"]
    print(
        f"{name:32} AP {100 * wide.average_precision:.1f} ({100 * low:.1f} to {100 * high:.1f}) from {MIN_WIDTH} px, "
        f"{100 * every.average_precision:.1f} on all plates; {milliseconds:.1f} ms",
        flush=True,
    )
    return detections


def print_breakdown(evaluation: Evaluation) -> None:
    """Print the recall by width, and that of the plates from `MIN_WIDTH` by aspect ratio, brightness and truncation."""
    rows = []
    for image in evaluation.dataset:
        gray = image.read_gray()
        for box in image.xyxy:
            x0, y0, x1, y1 = box.clip(0).astype(int)
            distance = min(*box[:2], *(image.size - box[2:]))
            rows.append((*(box[2:] - box[:2]), gray[y0 : y1 + 1, x0 : x1 + 1].mean(), distance))
    widths, heights, brightness, distances = np.array(rows).T
    for name, values, edges, min_width in (
        ("width", widths, (0, 12, 16, MIN_WIDTH, 48, 96, np.inf), 0),
        ("aspect ratio", widths / heights, (0, 1.5, 2.5, 3.5, np.inf), MIN_WIDTH),
        ("mean gray value", brightness, (0, 80, 160, 256), MIN_WIDTH),
        ("distance to the border", distances.clip(0), (0, _BORDER_DISTANCE, np.inf), MIN_WIDTH),
    ):
        for low, high in itertools.pairwise(edges):
            is_found = ~evaluation.is_missed[(low <= values) & (values < high) & (widths >= min_width)]
            print(f"  {name} {low} to {high}: {is_found.sum()} of {len(is_found)} plates found")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="license-plate")
    parser.add_argument("--validation", action="store_true", help="use the validation photos, not the test photos")
    parser.add_argument("--peers", action="store_true", help="also measure OpenCV's cascades, with box alignment")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    images = haarvest.read_dataset(get_data_directory() / (VALIDATION_PATH if arguments.validation else TEST_PATH))
    dataset = Dataset([dataclasses.replace(image, pixels=haarvest.read_image(image.path)) for image in images])
    detector = haarvest.Detector(arguments.model, threads=1)
    print(describe_machine())

    detections = print_accuracy("license-plate", dataset, detector.replace(min_confidence=0).detect)
    threshold = detector.options.min_confidence
    for name, part in ((f"from {MIN_WIDTH} px", select_wide_plates(dataset)), ("all plates", dataset)):
        evaluation = score_detections(part, detections, min_confidence=threshold)
        print(
            f"  {name} ({part.object_count}), at {threshold}: recall {100 * evaluation.recall:.1f}, "
            f"precision {100 * evaluation.precision:.1f}, {evaluation.false_positive_count} false positives"
        )
    print_breakdown(evaluation)
    if arguments.peers:
        for name, enlargement in itertools.product(OPENCV_NAMES, OPENCV_ENLARGEMENTS):
            print_accuracy(f"{name} at {enlargement}x", dataset, create_peer(name, enlargement), align_boxes=True)


if __name__ == "__main__":
    main()
