"""`evaluate_detector` and `compare_detectors`: run detectors over labelled images, and score them."""

import dataclasses
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from haarvest.batch.tasks import Failure, run_tasks
from haarvest.cascade.model import Cascade
from haarvest.datasets.model import Dataset, Problem, format_problems, normalize_label, raise_fatal_problems
from haarvest.datasets.reading import read_annotations, report_training_images, select_class
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import DatasetError, ParameterError
from haarvest.evaluation.scoring import Evaluation, ScoringOptions, score_detections
from haarvest.evaluation.size_limits import find_size_exclusions
from haarvest.files import PathLike, check_path
from haarvest.imaging.files import convert_to_array
from haarvest.progress import Monitor

_MAX_WARM_UP_COUNT = 8


class _Measurement(NamedTuple):
    detections: Detections
    seconds: float


class _Task:
    """Decodes one image, and times each detector on it with one thread. It is pickled for a cluster."""

    def __init__(self, detectors: Iterable[Detector]) -> None:
        self.detectors = [detector.replace(min_confidence=0.0, threads=1) for detector in detectors]
        self.warm_up_counts = [_MAX_WARM_UP_COUNT] * len(self.detectors)

    def __call__(self, image: PathLike | NDArray[np.uint8]) -> list[_Measurement]:
        pixels = convert_to_array(image)
        return [self._measure_detector(index, pixels) for index in range(len(self.detectors))]

    def _measure_detector(self, index: int, pixels: NDArray[np.uint8]) -> _Measurement:
        detector = self.detectors[index]
        # Kernels load on first use, and those of grouping and verification only when there is a candidate.
        if self.warm_up_counts[index] > 0:
            self.warm_up_counts[index] -= _MAX_WARM_UP_COUNT if len(detector.detect(pixels)) else 1
        start = time.thread_time()
        detections = detector.detect(pixels)
        return _Measurement(detections, time.thread_time() - start)


def check_scoring_options(**scoring_options: Unpack[ScoringOptions]) -> None:
    """Raise the error that `score_detections` would raise for an option after the run."""
    score_detections(Dataset([]), [], **scoring_options)


def read_ground_truth(source: PathLike | Dataset, label: str | None, detectors: Iterable[Detector]) -> list[Dataset]:
    """Return for each detector one class of `source`, from its validation or test split.

    `label` defaults to the model's label if `source` has that class, and otherwise to the only class.
    """
    if isinstance(source, Dataset):
        path = Path("dataset")
        dataset = report_training_images(source, path)
    else:
        check_path("dataset", source)
        path = Path(source)
        dataset = read_annotations(path, split="test", strict=False, allow_detections=False)
    names, truths = dataset.labels, []
    for detector in detectors:
        model_label = normalize_label(detector.cascade.label)
        truths.append(select_class(dataset, model_label if label is None and model_label in names else label, path))
        raise_fatal_problems(truths[-1].problems)
    if any(image.is_crop for truth in truths for image in truth):
        raise DatasetError(
            f"{path} has images without boxes, which are read as crops. Evaluation needs "
            "whole images with annotations; Detector.score_windows classifies crops"
        )
    return truths


def compare_detectors(
    detectors: Mapping[str, Detector],
    dataset: PathLike | Dataset,
    *,
    label: str | None = None,
    scheduler: str | None = None,
    monitor: Monitor | None = None,
    **scoring_options: Unpack[ScoringOptions],
) -> list[Evaluation]:
    """Evaluate named detectors on the same images, each decoded once. See `evaluate_detector` for the options.

    `monitor` receives the count of finished images, and can cancel the run.
    """
    check_scoring_options(**scoring_options)
    if not detectors or not all(isinstance(detector, Detector) for detector in detectors.values()):
        raise ParameterError(f"detectors={detectors!r} must map one or more names to haarvest.Detector objects")
    truths = read_ground_truth(dataset, label, detectors.values())
    return run_evaluations(detectors, truths, scheduler, monitor or Monitor(), **scoring_options)


def run_evaluations(
    detectors: Mapping[str, Detector],
    truths: Sequence[Dataset],
    scheduler: str | None,
    monitor: Monitor,
    **scoring_options: Unpack[ScoringOptions],
) -> list[Evaluation]:
    """Score each detector on its entry of `truths`, the result of `read_ground_truth`."""
    images = truths[0].images
    sources = (each.path if each.path and each.pixels is None else each.read_pixels() for each in images)
    threads = next(iter(detectors.values())).options.threads
    with closing(run_tasks(_Task(detectors.values()), sources, threads=threads, scheduler=scheduler)) as results:
        pairs = list(
            zip(images, (result for _, result in monitor.track(results, "Evaluating", len(images))), strict=True)
        )
    measured = {row: result for row, (_, result) in enumerate(pairs) if not isinstance(result, Failure)}
    failures = [
        Problem(image.path or Path("dataset"), None, f"skipped: {result.message}", is_fatal=not measured)
        for image, result in pairs
        if isinstance(result, Failure)
    ]
    raise_fatal_problems(failures)
    evaluations = []
    for index, ((name, detector), truth) in enumerate(zip(detectors.items(), truths, strict=True)):
        scored = dataclasses.replace(
            truth, images=[truth.images[row] for row in measured], problems=[*truth.problems, *failures]
        )
        found = [result[index].detections for result in measured.values()]
        evaluation = score_detections(scored, found, min_confidence=detector.options.min_confidence, **scoring_options)
        is_missed = np.isinf(evaluation.object_confidence)
        evaluations.append(
            dataclasses.replace(
                evaluation,
                name=name,
                seconds_per_image=sum(result[index].seconds for result in measured.values()) / len(measured),
                min_neighbors=detector.options.min_neighbors,
                size_exclusions=find_size_exclusions(detector, evaluation.object_xyxy, is_missed),
            )
        )
    return evaluations


def evaluate_detector(
    detector: Detector | PathLike | Cascade,
    dataset: PathLike | Dataset,
    *,
    label: str | None = None,
    scheduler: str | None = None,
    **scoring_options: Unpack[ScoringOptions],
) -> Evaluation:
    """Measure the accuracy and the speed of `detector`.

    Precision and recall are at the detector's `min_confidence`; the other metrics use every candidate. Skipped
    images and boxes cause one warning, and are listed in `Evaluation.problems`. Objects that are missed
    beyond `min_size` or `max_size` cause another, and are counted in `Evaluation.size_exclusions`.

    Args:
        detector: the detector, or a model for one. Its `threads` option sets how many images are processed at once.
        dataset: labelled images in any supported format. If it has splits, the validation or test split is used.
        label: the class to find. By default it is the one with the model's label, or else the only class.
        scheduler: the address of a Dask scheduler whose workers see the same paths.
        **scoring_options: `false_positive_counts`, `min_iou` and `align_boxes`, as in `score_detections`.
    """
    detector = detector if isinstance(detector, Detector) else Detector(detector)
    detectors = {detector.cascade.label: detector}
    (evaluation,) = compare_detectors(detectors, dataset, label=label, scheduler=scheduler, **scoring_options)
    if evaluation.problems:
        warnings.warn(f"the input has problems:\n{format_problems(evaluation.problems, limit=5)}", stacklevel=2)
    for exclusion in evaluation.size_exclusions:
        warnings.warn(exclusion.describe(), stacklevel=2)
    return evaluation
