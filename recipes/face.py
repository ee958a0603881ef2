"""Train the bundled `face` model: python -m recipes.face [OUTPUT]

It reads the data under `HAARVEST_DATA`.
"""

import dataclasses
import os
import sys
from pathlib import Path

import msgspec
import numpy as np

import haarvest
from haarvest.progress import Progress
from haarvest.training.verifier import calibrate_verifier

DEFAULT_OUTPUT = Path(__file__).parents[1] / "src/haarvest/models/face.json"
KEYPOINT_TEST_SHEET = "mtfl_12.jpg"  # left out of training, to measure the keypoints on
TARGET_PRECISION = 0.99
SCALE_FACTOR = 1.3
OPTIONS = {
    "seed": 0,
    "window_size": (32, 32),
    "object_size": (22, 28),
    "weak_count": 3072,
    "positive_count": 60_000,
    "negative_count": 48_000,
    "mining_pixel_count": 250_000_000,
    "candidate_count": 1200,
    "subsample_size": 4096,
    "learning_rate": 0.6,
    "miss_rate": 0.02,
    "threshold_margin": 0.04,
    "jitter": 0.85,
    "rotation": 9,
    "lighting": 0,
    "min_contrast": 0.15,
    "border_cut": 0.06,
    "branch_count": 1,
    "color": False,  # The model must work on gray photos, and must not rely on skin tone.
    "verifier": True,
    "verifier_step_count": 28_000,
}


def print_message(progress: Progress) -> None:
    if progress.message:
        print(f"{progress.elapsed_seconds:.0f} s: {progress.message}", file=sys.stderr)


def train_model(data_directory: Path) -> haarvest.Cascade:
    mtfl = haarvest.read_dataset(data_directory / "faces/crops/mtfl.json")
    mtfl = dataclasses.replace(mtfl, images=[image for image in mtfl if image.path.name != KEYPOINT_TEST_SHEET])
    positives = [data_directory / "faces/crops/wider.json", mtfl, data_directory / "faces/photos/truth.json"]
    backgrounds = data_directory / "backgrounds"
    return haarvest.train_cascade(positives, backgrounds, on_progress=print_message, **OPTIONS)


def choose_defaults(cascade: haarvest.Cascade, validation: haarvest.Dataset) -> haarvest.Cascade:
    """Calibrate the confidence, and choose the lowest threshold that has `TARGET_PRECISION`."""
    defaults = msgspec.structs.replace(cascade.defaults, min_size=OPTIONS["object_size"], scale_factor=SCALE_FACTOR)
    cascade = calibrate_verifier(cascade.replace(defaults=defaults), validation)
    curve = haarvest.evaluate_detector(haarvest.Detector(cascade), validation).curve
    threshold = curve.thresholds[np.flatnonzero(curve.precision >= TARGET_PRECISION)[-1]]
    return cascade.replace(defaults=msgspec.structs.replace(defaults, min_confidence=round(float(threshold), 2)))


def main() -> None:
    data_directory = Path(os.environ["HAARVEST_DATA"])
    validation = haarvest.read_dataset(data_directory / "faces/validation/truth.json")
    cascade = choose_defaults(train_model(data_directory), validation)
    cascade.save(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_OUTPUT)


if __name__ == "__main__":
    main()
