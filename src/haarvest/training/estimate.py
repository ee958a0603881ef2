"""The accuracy of a new model on held-out images, with intervals."""

import math
from collections.abc import Sequence

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.detection.detector import Detector
from haarvest.evaluation.scoring import Evaluation, score_detections
from haarvest.parallel import map_in_threads

type ClassEvaluations = dict[str, Evaluation]

_Z = 1.96  # for 95%
_MIN_USEFUL_RATE = 0.5
_METRICS = {"average_precision": "average precision", "precision": "precision", "recall": "recall"}


def evaluate_classes(cascade: Cascade, images: Sequence[LabelledImage], thread_count: int) -> ClassEvaluations:
    """Score each class of `cascade` on `images`, at its default `min_confidence`."""
    detector = Detector(cascade, threads=1)
    find_all = detector.replace(min_confidence=0).detect
    detections = map_in_threads(lambda image: find_all(image.read_pixels()), images, thread_count)
    return {
        label: score_detections(
            Dataset(images).select_label(label),
            [found[found.label == label] for found in detections],
            min_confidence=detector.options.min_confidence,
            false_positive_counts=(),
        )
        for label in cascade.labels
    }


def compute_mean_average_precision(evaluations: ClassEvaluations) -> float:
    """Return the mean of the average precisions of the classes that have objects."""
    return float(np.mean([item.average_precision for item in evaluations.values() if item.dataset.object_count] or [0]))


def compute_interval(evaluation: Evaluation, metric: str) -> tuple[float, float]:
    """Return the union of the bootstrap interval over images and Wilson's over objects or detections.

    The bootstrap alone has no width if a few objects are all found.
    """
    rate, count = evaluation.metrics[metric], evaluation.dataset.object_count
    if metric == "precision":
        point = evaluation.curve.find_point(evaluation.min_confidence)
        count = max(int(evaluation.curve.true_positives[point] + evaluation.curve.false_positives[point]), 1)
    center = (rate + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    radius = _Z * math.sqrt(max(rate * (1 - rate), 0) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    low, high = evaluation.intervals[metric]
    return max(float(np.fmin(low, center - radius)), 0), min(float(np.fmax(high, center + radius)), 1)


def _format_rate(rate: float, interval: Sequence[float]) -> str:
    return "undefined" if math.isnan(rate) else f"{rate:.0%} ({interval[0]:.0%} to {interval[1]:.0%})"


def describe_estimate(evaluations: ClassEvaluations) -> str:
    """Return a message with each class's figures and their 95% intervals, and advice if they are low."""
    scored = {label: item for label, item in evaluations.items() if item.dataset.object_count}
    first, mean = next(iter(evaluations.values())), compute_mean_average_precision(evaluations)
    lines = [
        f"On held-out data, with 95% intervals; precision and recall are at min_confidence={first.min_confidence:g}:"
    ]
    for label, item in evaluations.items():
        figures = ["no held-out objects"]
        if label in scored:
            figures = [f"{item.dataset.object_count:,} objects"]
            figures += (
                f"{title} {_format_rate(item.metrics[name], compute_interval(item, name))}"
                for name, title in _METRICS.items()
            )
        lines.append(f"  {label}: {', '.join(figures)}")
    if len(scored) > 1:  # The classes' errors may be fully correlated, so their bounds are averaged.
        bounds = np.mean([compute_interval(item, "average_precision") for item in scored.values()], axis=0)
        lines.append(f"  Mean average precision: {_format_rate(mean, bounds.tolist())}")
    lines.append("These images come from the training set. Measure the model on images from other sources too.")
    if mean < _MIN_USEFUL_RATE:
        lines.append(
            f"The average precision is below {_MIN_USEFUL_RATE:.0%}. "
            "Check that every object has a tight box, and add objects and backgrounds."
        )
    return "\n".join(lines)
