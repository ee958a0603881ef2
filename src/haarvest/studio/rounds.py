"""One round of the loop: hold out validation images, train on the rest, and measure."""

import threading
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from haarvest.datasets import Dataset, LabelledImage
from haarvest.errors import ImageError, ParameterError
from haarvest.progress import Monitor, Progress
lazy from haarvest.detection.detector import Detector
lazy from haarvest.evaluation import score_detections
lazy from haarvest.training.data.split import split_dataset
lazy from haarvest.training.train import train_cascade

_QUICK_WEAK_COUNT, _MAX_QUICK_OBJECT_COUNT = 320, 1000


class Round(msgspec.Struct, frozen=True, kw_only=True):
    """The label counts of a round, held-out images included, and its model's quality on those.

    `inferred_count` is the number of further objects that had no label.
    """

    object_count: int
    inferred_count: int = 0
    rejected_count: int
    validation_image_count: int
    validation_object_count: int
    average_precision: float | None


def check_trainable(dataset: Dataset) -> None:
    """Raise `ParameterError` with the user's next step unless `dataset` has both objects and background."""
    training = split_dataset(dataset)[0]
    if not training.object_count:
        scope = " outside the validation and test splits" if dataset.object_count else ""
        raise ParameterError(f"Draw at least one box{scope} before training.")
    if not any(image.is_complete for image in training):
        raise ParameterError("Mark at least one image as complete: only complete images supply the background.")


def train_detector(dataset: Dataset, *, threads: int | None, **options: Any) -> Detector:
    """Return a detector that reports every candidate. For speed it has no verifier, and few objects shorten it."""
    if dataset.object_count <= _MAX_QUICK_OBJECT_COUNT:
        options.setdefault("weak_count", _QUICK_WEAK_COUNT)
    cascade = train_cascade(dataset, verifier=False, threads=threads, **options)
    return Detector(cascade, min_confidence=0, threads=threads)


def run_round(
    dataset: Dataset,
    inferred_count: int,
    *,
    time_limit: float | None,
    threads: int | None,
    on_progress: Callable[[Progress], None],
    cancel: threading.Event,
) -> tuple[Detector, Round]:
    """Return the detector and the round's record.

    `inferred_count` of the objects in `dataset` are inferred, not labelled.

    Raises:
        TrainingInterrupted: `cancel` is set.
    """
    training, validation = split_dataset(dataset)
    detector = train_detector(training, time_limit=time_limit, threads=threads, on_progress=on_progress, cancel=cancel)
    monitor, detections = Monitor(on_progress, cancel), {}
    monitor.update(phase="validating", fraction=1.0)
    for image in validation:
        monitor.raise_if_cancelled()
        try:
            detections[image] = detector.detect(image.read_pixels())
        except ImageError as error:
            monitor.warn(f"skipped: {error}")
    monitor.raise_if_cancelled()  # A cancelled `train_cascade` returns its unfinished model.
    validation = Dataset(list(detections))
    average_precision = score_detections(validation, list(detections.values())).average_precision
    scored_count = validation.object_count - sum(len(image.difficult_rows) for image in validation)
    return detector, Round(
        object_count=dataset.object_count - inferred_count,
        inferred_count=inferred_count,
        rejected_count=sum(len(image.rejected) for image in dataset),
        validation_image_count=len(validation),
        validation_object_count=scored_count,
        average_precision=average_precision if scored_count else None,
    )


def compile_kernels(cancel: threading.Event) -> None:
    """Train and run a tiny model on noise, so that the first round finds its kernels compiled and loaded."""
    images = np.random.default_rng(0).integers(256, size=(4, 160, 160, 3), dtype=np.uint8)
    dataset = Dataset([LabelledImage.create(pixels, [(8, 8, 40, 40), (60, 60, 140, 140)]) for pixels in images])
    detector = train_detector(dataset, threads=1, weak_count=16, positive_count=256, negative_count=512, cancel=cancel)
    detector.detect(images[0])
