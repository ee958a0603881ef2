"""`score_detections`: accuracy of precomputed detections, with bootstrap intervals."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import Dataset, Problem, compute_upright_boxes
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.evaluation.curves import Curve
from haarvest.evaluation.matching import IGNORED, Alignment, fit_alignment, match_detections, restore_decimals
lazy from haarvest.evaluation.size_limits import SizeExclusion

DEFAULT_FALSE_POSITIVE_COUNTS = (0, 5, 10, 50, 100)
_RESAMPLE_COUNT = 1000


class ScoringOptions(TypedDict, total=False):
    """The options that the functions which run a detector pass to `score_detections`."""

    false_positive_counts: Sequence[int]
    min_iou: float
    align_boxes: bool


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The accuracy of one detector on one dataset. Rates are fractions; an undefined rate is NaN.

    The arrays have one row per detection that is not ignored, in order of decreasing confidence.

    Attributes:
        dataset: the ground truth, with its difficult objects as ignored regions.
        xyxy: the upright boxes, after alignment.
        confidence: their confidences.
        image_indices: the index in `dataset` of each detection's image.
        object_indices: the index of the matched box in that image, or -1 for a false positive.
        min_confidence: the threshold of `precision`, `recall` and `false_positive_count`.
        false_positive_counts: where `metrics` and `intervals` report the recall.
        min_iou: the overlap that a match needs.
        alignment: what was applied to the boxes, if anything.
        name: the model's name.
        seconds_per_image: the mean detection time without decoding, if it was measured.
        min_neighbors: the detector's option, if a detector was run. It applies to every metric.
        size_exclusions: the detector's size limits beyond which objects were missed.
    """

    dataset: Dataset
    xyxy: NDArray[np.float64]
    confidence: NDArray[np.float32]
    image_indices: NDArray[np.int64]
    object_indices: NDArray[np.int64]
    min_confidence: float
    false_positive_counts: tuple[int, ...]
    min_iou: float
    alignment: Alignment | None
    name: str = "detector"
    seconds_per_image: float | None = None
    min_neighbors: int | None = None
    size_exclusions: tuple[SizeExclusion, ...] = ()

    @functools.cached_property
    def curve(self) -> Curve:
        """True and false positives at every threshold."""
        return Curve.accumulate(self.confidence, self.object_indices >= 0, self.dataset.object_count)

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """`precision`, `recall`, `average_precision`, and `recall_at_N` for each of `false_positive_counts`."""
        return self._compute_metrics(self.curve)

    @functools.cached_property
    def object_xyxy(self) -> NDArray[np.float64]:
        """The boxes of all objects, in the order of `dataset`."""
        return np.concatenate([np.empty((0, 4)), *(image.xyxy for image in self.dataset)])

    @functools.cached_property
    def object_confidence(self) -> NDArray[np.float32]:
        """For each row of `object_xyxy`, the confidence of its detection, or -inf if it has none."""
        starts = np.cumsum([0, *(len(image.xyxy) for image in self.dataset)])
        is_match = self.object_indices >= 0
        confidence = np.full(starts[-1], -np.inf, np.float32)
        confidence[(starts[self.image_indices] + self.object_indices)[is_match]] = self.confidence[is_match]
        return confidence

    @property
    def precision(self) -> float:
        """The fraction of detections at `min_confidence` that match an object."""
        return self.metrics["precision"]

    @property
    def recall(self) -> float:
        """The fraction of objects that are found at `min_confidence`."""
        return self.metrics["recall"]

    @property
    def average_precision(self) -> float:
        """The area under the interpolated precision-recall curve."""
        return self.metrics["average_precision"]

    @property
    def false_positive_count(self) -> int:
        """The number of false positives at `min_confidence`."""
        return int(self.curve.false_positives[self.curve.find_point(self.min_confidence)])

    @property
    def problems(self) -> list[Problem]:
        """The defects of the ground truth, such as skipped images and boxes."""
        return [problem for problem in self.dataset.problems if not problem.is_minor]

    def compute_recall_at(self, false_positive_count: int) -> float:
        """Return the highest recall with at most `false_positive_count` false positives in the whole dataset."""
        _check_options([false_positive_count], self.min_iou)
        return self.curve.compute_recall_at(false_positive_count)

    def compute_threshold_at(self, false_positive_count: int) -> float:
        """Return the `min_confidence` that gives the recall of `compute_recall_at`, or NaN if that recall is 0."""
        _check_options([false_positive_count], self.min_iou)
        return self.curve.compute_threshold_at(false_positive_count)

    @functools.cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% percentile bootstrap interval of each of `metrics`.

        Images are resampled, not objects, because the errors within an image are correlated.
        """
        samples: dict[str, list[float]] = {name: [] for name in self.metrics}
        for curve in self._resample_curves():
            for name, value in self._compute_metrics(curve).items():
                if not math.isnan(value):
                    samples[name].append(value)
        return {
            name: tuple(np.percentile(values or [np.nan], [2.5, 97.5]).tolist()) for name, values in samples.items()
        }

    def summarize(self) -> dict[str, Any]:
        """Return the settings, metrics and intervals as plain values."""
        return {
            "model": self.name,
            "image_count": len(self.dataset),
            "object_count": self.dataset.object_count,
            "min_confidence": self.min_confidence,
            "min_neighbors": self.min_neighbors,
            "min_iou": self.min_iou,
            "alignment": self.alignment and self.alignment._asdict(),
            "false_positive_count": self.false_positive_count,
            **self.metrics,
            **{f"threshold_at_{count}": self.compute_threshold_at(count) for count in self.false_positive_counts},
            "intervals": self.intervals,
            "seconds_per_image": self.seconds_per_image,
            "label": ", ".join(self.dataset.labels),
            "size_exclusions": [exclusion._asdict() for exclusion in self.size_exclusions],
        }

    def _resample_curves(self) -> Iterator[Curve]:
        """Yield the curves of resampled images, at only the thresholds that a metric depends on."""
        rng, is_match = np.random.default_rng(0), self.object_indices >= 0
        object_counts = np.array([len(image.xyxy) for image in self.dataset], np.int64)
        thresholds = np.unique(
            np.append(self.confidence[is_match], np.array([self.min_confidence, np.inf], np.float32))
        )[::-1]
        groups = [
            (self.image_indices[mask], np.searchsorted(-self.confidence[mask], -thresholds, side="right"))
            for mask in (is_match, ~is_match)
        ]
        for _ in range(_RESAMPLE_COUNT if (count := len(object_counts)) else 0):
            weights = np.bincount(rng.integers(count, size=count), minlength=count)
            true, false = (
                np.cumulative_sum(weights.take(images), include_initial=True)[ends] for images, ends in groups
            )
            yield Curve(thresholds, true, false, int(weights @ object_counts))

    def _compute_metrics(self, curve: Curve) -> dict[str, float]:
        point = curve.find_point(self.min_confidence)
        return {
            "precision": float(curve.precision[point]),
            "recall": float(curve.recall[point]),
            "average_precision": curve.compute_average_precision(),
            **{f"recall_at_{count}": curve.compute_recall_at(count) for count in self.false_positive_counts},
        }

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={value:.3f}' for name, value in self.metrics.items())})"


def _check_options(false_positive_counts: Sequence[int], min_iou: float) -> None:
    """Raise `ParameterError` for an invalid option of `score_detections`."""
    if not 0 < min_iou <= 1:
        raise ParameterError(f"min_iou={min_iou!r} must be above 0 and at most 1")
    if not all(count >= 0 for count in false_positive_counts):
        raise ParameterError(f"false_positive_counts={list(false_positive_counts)} must not be negative")


def score_detections(
    dataset: Dataset,
    detections: Sequence[Detections],
    *,
    min_confidence: float = 0.0,
    false_positive_counts: Sequence[int] = DEFAULT_FALSE_POSITIVE_COUNTS,
    min_iou: float = 0.5,
    align_boxes: bool = False,
) -> Evaluation:
    """Score `detections`, one per image of `dataset` and in its order. Labels are not compared.

    A rotated detection is matched as the upright box that encloses it.

    Args:
        dataset: the ground truth of one class.
        detections: every candidate; confidences can be any finite scores.
        min_confidence: the threshold at which precision and recall are reported.
        false_positive_counts: the totals of false positives at which recall is reported.
        min_iou: the intersection over union that a match needs.
        align_boxes: first give all boxes one offset and one scale, the medians over the overlapping pairs. This
            compares detectors that were trained on different box conventions.
    """
    _check_options(false_positive_counts, min_iou)
    if len(detections) != len(dataset):
        raise ParameterError(f"detections has {len(detections)} entries, but dataset has {len(dataset)} images")
    dataset = dataclasses.replace(dataset, images=[image.ignore_objects(image.difficult_rows) for image in dataset])
    ranked = [found.sort_by_confidence() for found in detections]
    confidence = np.concatenate([np.empty(0), *(found.confidence for found in ranked)], dtype=np.float32)
    if not np.isfinite(confidence).all():
        raise ParameterError("detections has a confidence that is not finite")
    boxes: list[NDArray[Any]] = [
        compute_upright_boxes(found, image.size) for found, image in zip(ranked, dataset, strict=True)
    ]
    alignment = None
    if align_boxes:
        alignment = fit_alignment(zip((restore_decimals(image.xyxy) for image in dataset), boxes, strict=True))
        boxes = [alignment.transform_boxes(xyxy) for xyxy in boxes]
    matches = (match_detections(xyxy, image, min_iou) for xyxy, image in zip(boxes, dataset, strict=True))
    outcomes = np.concatenate([np.empty(0, np.int64), *matches])
    order = np.argsort(-confidence, kind="stable")
    order = order[outcomes[order] != IGNORED]
    return Evaluation(
        dataset,
        np.concatenate([np.empty((0, 4)), *boxes])[order],
        confidence[order],
        np.repeat(np.arange(len(boxes)), [len(xyxy) for xyxy in boxes])[order],
        outcomes[order],
        min_confidence,
        tuple(false_positive_counts),
        min_iou,
        alignment,
    )
