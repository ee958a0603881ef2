"""`evaluate_detector` and `compare_detectors`: run detectors over labelled images, and score them."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from haarvest.batch.tasks import Failure, run_tasks
from haarvest.cascade.model import Cascade
from haarvest.datasets.model import (
    Dataset,
    LabelledImage,
    Problem,
    format_problems,
    normalize_label,
    raise_fatal_problems,
)
from haarvest.datasets.reading import read_annotations, report_training_images, select_class
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import DatasetError, ParameterError
from haarvest.evaluation.miss_causes import find_miss_causes, find_proposals
from haarvest.evaluation.scoring import Evaluation, ScoringOptions, score_detections
from haarvest.evaluation.size_limits import find_size_exclusions
from haarvest.files import PathLike, check_path
from haarvest.imaging.files import convert_to_array
from haarvest.progress import Monitor

_MAX_WARM_UP_COUNT = 8


class GroundTruth(NamedTuple):
    """The images for one detector, the classes to score if it has several, and the dataset's other classes."""

    dataset: Dataset
    labels: tuple[str, ...] | None
    unscored_labels: tuple[str, ...]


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


def _select_classes(dataset: Dataset, cascade: Cascade, requested: Sequence[str], path: Path) -> GroundTruth:
    """Return the classes of `dataset` that `cascade` is scored on. Unmatched classes of several become problems."""
    model_labels, names = tuple(map(normalize_label, cascade.labels)), dataset.labels
    if len(model_labels) == 1 and len(requested) < 2:
        label = requested[0] if requested else model_labels[0] if model_labels[0] in names else None
        unscored_labels = tuple(name for name in names if name != label and len(names) > 1)
        return GroundTruth(select_class(dataset, label, path), None, unscored_labels)
    if unknown := [label for label in requested if label not in model_labels]:
        raise ParameterError(f"label={unknown[0]!r} is not a class of the model, which has {list(model_labels)}")
    labels = tuple(requested) or model_labels
    problems = list(dataset.problems)
    if extra := [name for name in names if name not in model_labels and not requested]:
        problems.append(Problem(path, None, f"the model lacks the classes {extra}, so they count as background"))
    if (absent := [label for label in labels if label not in names]) and not any(item.is_fatal for item in problems):
        is_fatal = len(absent) == len(labels)
        effect = f"; it has {names}" if is_fatal else ", so only their false positives count"
        problems.append(Problem(path, None, f"has no objects of the model's classes {absent}{effect}", is_fatal))
    selected = dataclasses.replace(dataset.select_label(*labels), problems=problems)
    return GroundTruth(selected, labels, tuple(name for name in names if name not in labels))


def read_ground_truth(
    source: PathLike | Dataset, label: str | Sequence[str] | None, detectors: Iterable[Detector]
) -> list[GroundTruth]:
    """Return for each detector its classes of `source`, from the validation or test split. See `evaluate_detector`."""
    if isinstance(source, Dataset):
        path = Path("dataset")
        dataset = report_training_images(source, path)
    else:
        check_path("dataset", source)
        path = Path(source)
        dataset = read_annotations(path, split="test", strict=False, allow_detections=False)
    requested = list(dict.fromkeys(map(normalize_label, [label] if isinstance(label, str) else label or ())))
    truths = [_select_classes(dataset, detector.cascade, requested, path) for detector in detectors]
    for truth in truths:
        raise_fatal_problems(truth.dataset.problems)
    if any(image.is_crop for truth in truths for image in truth.dataset):
        raise DatasetError(
            f"{path} has images without boxes, which are read as crops. Evaluation needs "
            "whole images with annotations; Detector.score_windows classifies crops"
        )
    return truths


def compare_detectors(
    detectors: Mapping[str, Detector],
    dataset: PathLike | Dataset,
    *,
    label: str | Sequence[str] | None = None,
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
    truths: Sequence[GroundTruth],
    scheduler: str | None,
    monitor: Monitor,
    **scoring_options: Unpack[ScoringOptions],
) -> list[Evaluation]:
    """Score each detector on its entry of `truths`, the result of `read_ground_truth`."""
    threads = next(iter(detectors.values())).options.threads

    def map_images(task: Callable[[Any], Any], images: Sequence[LabelledImage], title: str) -> Iterator[Any]:
        sources = (each.path if each.path and each.pixels is None else each.read_pixels() for each in images)
        with closing(run_tasks(task, sources, threads=threads, scheduler=scheduler)) as results:
            yield from (result for _, result in monitor.track(results, title, len(images)))

    def scan_images(detector: Detector, dataset: Dataset, indices: list[int]) -> Iterable[Any]:
        task = functools.partial(find_proposals, detector)
        return map_images(task, [dataset.images[index] for index in indices], "Tracing misses") if indices else ()

    images = truths[0].dataset.images
    pairs = list(zip(images, map_images(_Task(detectors.values()), images, "Evaluating"), strict=True))
    measured = {row: result for row, (_, result) in enumerate(pairs) if not isinstance(result, Failure)}
    failures = [
        Problem(image.path or Path("dataset"), None, f"skipped: {result.message}", is_fatal=not measured)
        for image, result in pairs
        if isinstance(result, Failure)
    ]
    raise_fatal_problems(failures)
    evaluations = []
    for index, ((name, detector), truth) in enumerate(zip(detectors.items(), truths, strict=True)):
        dataset = truth.dataset
        scored = dataclasses.replace(
            dataset, images=[dataset.images[row] for row in measured], problems=[*dataset.problems, *failures]
        )
        found = [result[index].detections for result in measured.values()]
        evaluation = score_detections(
            scored, found, labels=truth.labels, min_confidence=detector.options.min_confidence, **scoring_options
        )
        is_missed = np.isinf(evaluation.object_confidence)
        evaluations.append(
            dataclasses.replace(
                evaluation,
                name=name,
                seconds_per_image=sum(result[index].seconds for result in measured.values()) / len(measured),
                min_neighbors=detector.options.min_neighbors,
                size_exclusions=find_size_exclusions(detector, evaluation.object_xyxy, is_missed),
                unscored_labels=truth.unscored_labels,
                miss_causes=find_miss_causes(
                    detector, evaluation, found, functools.partial(scan_images, detector, scored)
                ),
            )
        )
    return evaluations


def evaluate_detector(
    detector: Detector | PathLike | Cascade,
    dataset: PathLike | Dataset,
    *,
    label: str | Sequence[str] | None = None,
    scheduler: str | None = None,
    **scoring_options: Unpack[ScoringOptions],
) -> Evaluation:
    """Measure the accuracy and the speed of `detector`.

    Precision and recall are at the detector's `min_confidence`; the other metrics use every candidate. Skipped
    images and boxes, and the classes that only the dataset or only a model of several classes has, cause one
    warning, and are listed in `Evaluation.problems`. Objects that are missed
    beyond `min_size` or `max_size` cause another, and are counted in `Evaluation.size_exclusions`.

    Args:
        detector: the detector, or a model for one. Its `threads` option sets how many images are processed at once.
        dataset: labelled images in any supported format. If it has splits, the validation or test split is used.
        label: the class or classes to score; by default the model's. A model of one class that the dataset lacks is
            scored on the dataset's only class.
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
