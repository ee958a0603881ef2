"""`score_detections`: accuracy of precomputed detections, with bootstrap intervals."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.datasets.model import Dataset, Problem, compute_upright_boxes, normalize_label
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.evaluation.curves import Curve
from haarvest.evaluation.matching import IGNORED, Alignment, fit_alignment, match_detections, restore_decimals
lazy from haarvest.evaluation.size_limits import SizeExclusion

DEFAULT_FALSE_POSITIVE_COUNTS = (0, 5, 10, 50, 100)
_RESAMPLE_COUNT = 1000
_COCO_IOUS = np.linspace(0.5, 0.95, 10).tolist()
MISS_CAUSES = ("size", "cascade", "grouping", "verifier", "wrong_class")


class ScoringOptions(TypedDict, total=False):
    """The options that the functions which run a detector pass to `score_detections`."""

    false_positive_counts: Sequence[int]
    min_iou: float
    align_boxes: bool


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The accuracy of one detector on one dataset. Rates are fractions; an undefined rate is NaN.

    The arrays have one row per detection that is not ignored, in order of decreasing confidence. With several
    classes, `average_precision` is the mean over those that have objects, and the other rates pool all classes.

    Attributes:
        dataset: the ground truth, with its difficult objects as ignored regions.
        labels: the classes that are scored.
        detections: per image, the upright and aligned detections of these classes, best first.
        xyxy: the upright boxes, after alignment.
        class_ids: the index in `labels` of each detection's class.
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
        unscored_labels: the dataset's other classes, whose objects count as background.
        miss_causes: if a detector was run, one of `MISS_CAUSES` for each missed row of `object_xyxy`.
    """

    dataset: Dataset
    labels: tuple[str, ...]
    detections: Sequence[Detections]
    xyxy: NDArray[np.float64]
    class_ids: NDArray[np.int64]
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
    unscored_labels: tuple[str, ...] = ()
    miss_causes: Mapping[int, str] | None = None

    @functools.cached_property
    def classes(self) -> dict[str, Evaluation]:
        """The evaluation of each class of `labels`."""
        if len(self.labels) < 2:
            return dict.fromkeys(self.labels, self)
        classes = {}
        for class_id, label in enumerate(self.labels):
            evaluation = score_detections(
                self.dataset,
                self.detections,
                labels=[label],
                min_confidence=self.min_confidence,
                false_positive_counts=self.false_positive_counts,
                min_iou=self.min_iou,
            )
            rows, causes = np.flatnonzero(self.object_class_ids == class_id).tolist(), self.miss_causes
            causes = causes and {index: causes[row] for index, row in enumerate(rows) if row in causes}
            classes[label] = dataclasses.replace(evaluation, name=self.name, miss_causes=causes)
        return classes

    @functools.cached_property
    def curve(self) -> Curve:
        """True and false positives at every threshold."""
        return Curve.accumulate(self.confidence, self.object_indices >= 0, self.dataset.object_count)

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """`precision`, `recall`, `average_precision`, and `recall_at_N` for each of `false_positive_counts`."""
        metrics = self._compute_metrics(self.curve)
        if len(self.labels) > 1:
            metrics["average_precision"] = float(_average([item.average_precision for item in self.classes.values()]))
        return metrics

    @functools.cached_property
    def coco_average_precisions(self) -> NDArray[np.float64]:
        """COCO's mean average precision at the IoUs 0.5, 0.55, ..., 0.95, with no limit on detections per image."""
        if len(self.labels) > 1:
            return _average([item.coco_average_precisions for item in self.classes.values()])
        pairs = [(found, image) for found, image in zip(self.detections, self.dataset, strict=True) if len(found)]
        confidence = np.concatenate([np.empty(0, np.float32), *(found.confidence for found, _ in pairs)])
        precisions = []
        for min_iou in _COCO_IOUS:
            matches = [match_detections(found.xyxy, image, min_iou, is_coco=True) for found, image in pairs]
            order, outcomes = _rank_outcomes(confidence, matches)
            # pycocotools has a point for each detection, even among equal confidences.
            curve = Curve.accumulate(-np.arange(len(order), dtype=np.float32), outcomes >= 0, self.dataset.object_count)
            precisions.append(curve.compute_coco_average_precision())
        return np.array(precisions)

    @property
    def map_50(self) -> float:
        """COCO's mean average precision at an IoU of 0.5."""
        return float(self.coco_average_precisions[0])

    @property
    def map_50_95(self) -> float:
        """The mean of `coco_average_precisions`."""
        return float(self.coco_average_precisions.mean())

    @functools.cached_property
    def is_kept(self) -> NDArray[np.bool_]:
        """For each detection, whether it reaches `min_confidence`."""
        return self.confidence >= np.float32(self.min_confidence)

    @functools.cached_property
    def is_missed(self) -> NDArray[np.bool_]:
        """For each row of `object_xyxy`, whether it is missed at `min_confidence`."""
        return self.object_confidence < np.float32(self.min_confidence)

    @functools.cached_property
    def object_starts(self) -> NDArray[np.int64]:
        """The first row in `object_xyxy` of each image, and then the number of rows."""
        return np.cumsum([0, *(len(image.xyxy) for image in self.dataset)])

    @functools.cached_property
    def object_class_ids(self) -> NDArray[np.int64]:
        """For each row of `object_xyxy`, the index of its class in `labels`."""
        return _find_class_ids(self.labels, [label for image in self.dataset for label in image.labels])

    @functools.cached_property
    def predicted_class_ids(self) -> NDArray[np.int64]:
        """For each row of `object_xyxy`, the class that it is detected as at `min_confidence`, or `len(labels)`.

        The false positives of each class are matched to the missed objects of the others.
        """
        predicted = np.where(self.is_missed, len(self.labels), self.object_class_ids)
        false_rows = np.flatnonzero(self.is_kept & (self.object_indices < 0))
        for image_index in np.unique(self.image_indices[false_rows]) if len(self.labels) > 1 else ():
            start, end = self.object_starts[image_index : image_index + 2]
            missed = np.flatnonzero(self.is_missed[start:end])
            rows = false_rows[self.image_indices[false_rows] == image_index]
            image = self.dataset.images[image_index].select_rows(missed.tolist())
            outcomes = match_detections(self.xyxy[rows], image, self.min_iou)
            predicted[start + missed[outcomes[outcomes >= 0]]] = self.class_ids[rows[outcomes >= 0]]
        return predicted

    @functools.cached_property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Counts at `min_confidence` by (labelled class, detected class); the last index is the background."""
        count = len(self.labels)
        matrix = np.zeros((count + 1, count + 1), np.int64)
        np.add.at(matrix, (self.object_class_ids, self.predicted_class_ids), 1)
        matrix[-1, :-1] = np.bincount(self.class_ids[self.is_kept], minlength=count) - matrix[:-1, :-1].sum(axis=0)
        return matrix

    @functools.cached_property
    def count_errors(self) -> NDArray[np.int64]:
        """Per image, the number of detections at `min_confidence` minus the number of objects."""
        return np.bincount(self.image_indices[self.is_kept], minlength=len(self.dataset)) - np.diff(self.object_starts)

    @property
    def count_metrics(self) -> dict[str, float]:
        """The `mean_absolute_error` and the `bias` of the counts, and the `exact_fraction` of the images."""
        errors = self.count_errors
        samples = {"mean_absolute_error": abs(errors), "bias": errors, "exact_fraction": errors == 0}
        return {name: float(_average(values)) for name, values in samples.items()}

    @property
    def miss_counts(self) -> dict[str, int] | None:
        """The number of misses for each of `MISS_CAUSES`, if a detector was run."""
        if self.miss_causes is None:
            return None
        return {cause: list(self.miss_causes.values()).count(cause) for cause in MISS_CAUSES}

    @functools.cached_property
    def object_xyxy(self) -> NDArray[np.float64]:
        """The boxes of all objects, in the order of `dataset`."""
        return np.concatenate([np.empty((0, 4)), *(image.xyxy for image in self.dataset)])

    @functools.cached_property
    def object_confidence(self) -> NDArray[np.float32]:
        """For each row of `object_xyxy`, the confidence of its detection, or -inf if it has none."""
        starts, is_match = self.object_starts, self.object_indices >= 0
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
        samples = self._resampled_metrics
        if len(self.labels) > 1:  # The classes have the same resamples, since the seed is fixed.
            precisions = [item._resampled_metrics["average_precision"] for item in self.classes.values()]
            samples = samples | {"average_precision": _average(precisions).tolist()}
        defined = {name: [value for value in values if not math.isnan(value)] for name, values in samples.items()}
        return {
            name: tuple(np.percentile(values or [np.nan], [2.5, 97.5]).tolist()) for name, values in defined.items()
        }

    @functools.cached_property
    def _resampled_metrics(self) -> dict[str, list[float]]:
        resamples = [self._compute_metrics(curve) for curve in self._resample_curves()]
        return {name: [metrics[name] for metrics in resamples] for name in self.metrics}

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
            **self._summarize_metrics(),
            "seconds_per_image": self.seconds_per_image,
            "label": ", ".join(self.labels),
            "size_exclusions": [exclusion._asdict() for exclusion in self.size_exclusions],
            "labels": list(self.labels),
            "unscored_labels": list(self.unscored_labels),
            "classes": {label: item._summarize_metrics() for label, item in self.classes.items()},
            "confusion_matrix": self.confusion_matrix.tolist(),
        }

    def _summarize_metrics(self) -> dict[str, Any]:
        return {
            "object_count": self.dataset.object_count,
            "false_positive_count": self.false_positive_count,
            **self.metrics,
            **{f"threshold_at_{count}": self.compute_threshold_at(count) for count in self.false_positive_counts},
            "intervals": self.intervals,
            "map_50": self.map_50,
            "map_50_95": self.map_50_95,
            "count_metrics": self.count_metrics,
            "miss_counts": self.miss_counts,
        }

    def _resample_curves(self) -> Iterator[Curve]:
        """Yield the curves of resampled images, at only the thresholds that a metric depends on."""
        rng, is_match = np.random.default_rng(0), self.object_indices >= 0
        object_counts = np.diff(self.object_starts)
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


def _average(values: ArrayLike) -> NDArray[np.float64]:
    """Return `np.nanmean` along the first axis, without its warning if all values are NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    means: NDArray[np.float64] = np.nansum(np.asarray(values), axis=0) / np.where(counts, counts, np.nan)
    return means


def _find_class_ids(labels: Sequence[str], names: Sequence[str]) -> NDArray[np.int64]:
    class_ids = {label: class_id for class_id, label in enumerate(labels)}
    return np.array([class_ids[name] for name in names], np.int64)


def _rank_outcomes(
    confidence: NDArray[np.float32], matches: Sequence[NDArray[np.int64]]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the rows of the detections of all images that are not ignored, best first, and their outcomes."""
    outcomes = np.concatenate([np.empty(0, np.int64), *matches])
    order = np.argsort(-confidence, kind="stable")
    order = order[outcomes[order] != IGNORED]
    return order, outcomes[order]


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
    labels: Sequence[str] | None = None,
    min_confidence: float = 0.0,
    false_positive_counts: Sequence[int] = DEFAULT_FALSE_POSITIVE_COUNTS,
    min_iou: float = 0.5,
    align_boxes: bool = False,
) -> Evaluation:
    """Score `detections`, one per image of `dataset` and in its order.

    A detection matches only an object of its class, unless `labels` is `None` and neither argument has several
    classes. A rotated detection is matched as the upright box that encloses it.

    Args:
        dataset: the ground truth.
        detections: every candidate; confidences can be any finite scores.
        labels: the classes to score; by default those of both arguments.
        min_confidence: the threshold at which precision and recall are reported.
        false_positive_counts: the totals of false positives at which recall is reported.
        min_iou: the intersection over union that a match needs.
        align_boxes: first give all boxes one offset and one scale, the medians over the overlapping pairs. This
            compares detectors that were trained on different box conventions.
    """
    _check_options(false_positive_counts, min_iou)
    if len(detections) != len(dataset):
        raise ParameterError(f"detections has {len(detections)} entries, but dataset has {len(dataset)} images")
    if not all(np.isfinite(found.confidence.astype(np.float32)).all() for found in detections):
        raise ParameterError("detections has a confidence that is not finite")
    images = [dataclasses.replace(image, labels=tuple(map(normalize_label, image.labels))) for image in dataset]
    names = [[normalize_label(str(name)) for name in found.label.tolist()] for found in detections]
    dataset_labels, detected_labels = Dataset(images).labels, sorted(set().union(*names))
    if labels is None and max(len(dataset_labels), len(detected_labels)) < 2:
        labels = dataset_labels or detected_labels
        names = [[*labels] * len(found) for found in detections]
    elif labels is None:
        labels = sorted({*dataset_labels, *detected_labels})
    labels = tuple(dict.fromkeys(map(normalize_label, [labels] if isinstance(labels, str) else labels)))
    images = [image.select_label(*labels) for image in images]
    images = [image.ignore_objects(image.difficult_rows) for image in images]
    ranked = []
    for found, row_names, image in zip(detections, names, images, strict=True):
        boxes: NDArray[Any] = compute_upright_boxes(found, image.size)
        upright = Detections(boxes, found.confidence.astype(np.float32), np.array(row_names, np.str_))
        ranked.append(upright[np.isin(upright.label, labels)].sort_by_confidence())
    alignment = None
    if align_boxes:
        alignment = fit_alignment(
            (restore_decimals(image.xyxy), found.xyxy) for image, found in zip(images, ranked, strict=True)
        )
        ranked = [dataclasses.replace(found, xyxy=alignment.transform_boxes(found.xyxy)) for found in ranked]
    matches = [
        match_detections(found.xyxy, image, min_iou, labels=found.label)
        for found, image in zip(ranked, images, strict=True)
        if len(found)
    ]
    joined = Detections.concatenate(ranked)
    order, outcomes = _rank_outcomes(joined.confidence, matches)
    return Evaluation(
        dataclasses.replace(dataset, images=images),
        labels,
        ranked,
        joined.xyxy[order].astype(np.float64),
        _find_class_ids(labels, joined.label[order].tolist()),
        joined.confidence[order],
        np.repeat(np.arange(len(ranked)), [len(found) for found in ranked])[order],
        outcomes,
        min_confidence,
        tuple(false_positive_counts),
        min_iou,
        alignment,
        unscored_labels=tuple(label for label in dataset_labels if label not in labels),
    )
