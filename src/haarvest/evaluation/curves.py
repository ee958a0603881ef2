"""The detection curve, which holds the counts of true and false positives at every confidence threshold."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_COCO_RECALLS = np.linspace(0, 1, 101)


class Curve(NamedTuple):
    """One point per distinct confidence, in decreasing order, after a first point with no detections."""

    thresholds: NDArray[np.float32]
    true_positives: NDArray[np.int64]
    false_positives: NDArray[np.int64]
    object_count: int

    @classmethod
    def accumulate(cls, confidence: NDArray[np.float32], is_match: NDArray[np.bool_], object_count: int) -> Self:
        """Count detections, given in order of decreasing `confidence`."""
        # No threshold separates equal confidences, so only the last of them is a point.
        ends = np.flatnonzero(np.diff(confidence, append=-np.inf))
        true, false = (np.append(0, np.cumsum(mask)[ends]) for mask in (is_match, ~is_match))
        return cls(np.append(np.float32(np.inf), confidence[ends]), true, false, object_count)

    @property
    def recall(self) -> NDArray[np.float64]:
        """The fraction of objects found at each point; NaN without objects."""
        return self.true_positives / (self.object_count or np.nan)

    @property
    def precision(self) -> NDArray[np.float64]:
        """The fraction of detections that are correct at each point; NaN without detections."""
        counts = self.true_positives + self.false_positives
        return self.true_positives / np.where(counts > 0, counts, np.nan)

    def find_point(self, min_confidence: float) -> int:
        """Return the index of the point that keeps the detections with at least `min_confidence`."""
        return int(np.count_nonzero(self.thresholds >= np.float32(min_confidence))) - 1

    def compute_recall_at(self, false_positive_count: int) -> float:
        """Return the highest recall of a threshold that allows at most `false_positive_count` false positives."""
        return float(self._count_matches_at(false_positive_count) / (self.object_count or np.nan))

    def compute_threshold_at(self, false_positive_count: int) -> float:
        """Return the highest threshold with the recall of `compute_recall_at`, or NaN if that recall is 0.

        It is rounded down to the fewest decimals, from 3 on, that keep the same detections.
        """
        point = int(np.searchsorted(self.true_positives, self._count_matches_at(false_positive_count)))
        if point == 0:
            return math.nan
        exact = float(self.thresholds[point])
        rounded = (math.floor(exact * 10**digits) / 10**digits for digits in range(3, 10))
        return next((threshold for threshold in rounded if self.find_point(threshold) == point), exact)

    def _count_matches_at(self, false_positive_count: int) -> int:
        return int(self.true_positives[np.searchsorted(self.false_positives, false_positive_count, side="right") - 1])

    def compute_average_precision(self) -> float:
        """Return the area under the interpolated precision-recall curve, as in Pascal VOC since 2010."""
        return float(np.diff(self.recall, prepend=0) @ self._interpolate_precision())

    def compute_coco_average_precision(self) -> float:
        """Return the mean of the interpolated precision at 101 recalls, as in COCO; NaN without objects."""
        precision = np.append(self._interpolate_precision(), 0)[np.searchsorted(self.recall, _COCO_RECALLS)]
        return float(precision.mean()) if self.object_count else math.nan

    def _interpolate_precision(self) -> NDArray[np.float64]:
        return np.fmax.accumulate(np.fmax(self.precision[::-1], 0))[::-1]
