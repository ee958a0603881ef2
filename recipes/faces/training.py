"""The settings of both face models, and the steps from images to a model file."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
from msgspec.structs import replace

import haarvest
from haarvest.datasets import Dataset, LabelledImage
from haarvest.progress import Progress
from haarvest.training.verifier import refine_keypoints
from recipes.faces.synthesis import cut_cells

MODEL_DIRECTORY = Path(__file__).parents[2] / "src/haarvest/models"
OPTIONS = {
    "seed": 0,
    "window_size": (22, 22),
    "object_size": (11, 14),
    "size_margin": 1.6,  # The smallest training faces are 10 pixels high.
    "weak_count": 384,
    "positive_count": 100_000,
    "negative_count": 80_000,
    "mining_pixel_count": 200_000_000,
    "candidate_count": 2400,
    "subsample_size": 8192,
    "jitter": 1.1,
    "rotation": 8,
    "min_contrast": 0.2,
    "border_cut": 0.08,
    "branch_count": 1,
    "flip": True,
    "flip_vertical": False,
    "rot90": False,
    "color": False,  # The model must work on gray photos, and must not rely on skin tone.
    "verifier": True,
    "hit_count": 600,
    "size_bias": 36,
    "prefilter_pass_rate": 0.18,
    "verifier_size": "large",
}
MIN_SIZE, SCALE_FACTOR = (12.57, 16.0), 1.4
DUPLICATE_OVERLAP = (0.3, 0.6)
PREFILTER_SIZE_PRIOR = (64.0, 2.0)


class Scoring(NamedTuple):
    """The settings that follow training, chosen on `faces/validation`. See `ChannelTables` and `Verifier`."""

    cascade_calibration: tuple[float, float]
    prefilter_threshold: float
    calibration: tuple[float, float, float]
    size_prior: tuple[float, float]
    min_confidence: float


def print_message(progress: Progress) -> None:
    if progress.message:
        print(f"{progress.elapsed_seconds:.0f} s: {progress.message}", file=sys.stderr)


def train_model(images: Sequence[LabelledImage], step_count: int) -> haarvest.Cascade:
    step_counts = {"verifier_step_count": step_count, "prefilter_step_count": step_count // 2}
    return haarvest.train_cascade(Dataset(images), on_progress=print_message, **step_counts, **OPTIONS)


def apply_scoring(cascade: haarvest.Cascade, scoring: Scoring) -> haarvest.Cascade:
    verifier = cascade.verifier
    prefilter = replace(
        verifier.prefilter, calibration=(1.0, 0.0, -scoring.prefilter_threshold), size_prior=PREFILTER_SIZE_PRIOR
    )
    return cascade.replace(
        classifiers=replace(cascade.tables, calibration=scoring.cascade_calibration),
        verifier=replace(
            verifier,
            prefilter=prefilter,
            calibration=scoring.calibration,
            size_prior=scoring.size_prior,
            duplicate_overlap=DUPLICATE_OVERLAP,
        ),
        defaults=replace(
            cascade.defaults, min_size=MIN_SIZE, scale_factor=SCALE_FACTOR, min_confidence=scoring.min_confidence
        ),
    )


def run_recipe(
    name: str, collect_images: Callable[[Path], list[LabelledImage]], step_count: int, scoring: Scoring
) -> None:
    """Train a model, and save it to the path in the command line or else as the bundled model `name`."""
    cv2.setNumThreads(1)
    images = collect_images(Path(os.environ["HAARVEST_DATA"]))
    cascade = refine_keypoints(train_model(images, step_count), cut_cells(images))
    apply_scoring(cascade, scoring).save(sys.argv[1] if len(sys.argv) > 1 else MODEL_DIRECTORY / f"{name}.json")
