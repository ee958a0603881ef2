"""One stage: boosted trees over Haar features, and the threshold on their sum."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.booster import Booster, WeakClassifier
from haarvest.boosting.weighting import compute_logistic_weights
from haarvest.cascade.features import convert_to_rectangles
from haarvest.cascade.trees import HaarTrees
from haarvest.progress import Monitor
from haarvest.training.classic.search import FeatureSearch
from haarvest.training.options import TrainingOptions

_SCORE_TOLERANCE = 2e-5  # The scan passes a sum that is up to 1e-5 below the threshold, and rounds leaves to float32.


def convert_tree(weak: WeakClassifier, features: NDArray[np.int32]) -> HaarTrees:
    """Return a tree whose columns index `features` in the form of a model."""
    tree = weak.tree
    is_split = tree.columns >= 0
    references = np.where(is_split, is_split.cumsum() - 1, 1 - (~is_split).cumsum())
    thresholds = tree.thresholds[is_split]
    rounded = thresholds.astype(np.float32)
    rectangles, weights, is_tilted = convert_to_rectangles(features[tree.columns[is_split]])
    return HaarTrees(
        node_starts=np.array([0, len(thresholds)], np.int32),
        children=references[tree.left_children[is_split, None] + np.arange(2)].astype(np.int32),
        leaves=weak.outputs[~is_split].astype(np.float32),
        rectangles=rectangles,
        weights=weights,
        is_tilted=is_tilted,
        # Rounding up leaves every float32 value on its side.
        thresholds=np.where(rounded < thresholds, np.nextafter(rounded, np.float32(np.inf)), rounded),
    )


def join_trees(parts: Sequence[HaarTrees]) -> HaarTrees:
    """Return the trees of `parts`, in order."""
    node_counts = np.concatenate([np.diff(part.node_starts) for part in parts])
    fields = HaarTrees.__struct_fields__
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in fields}
    arrays["node_starts"] = np.cumsum([0, *node_counts], dtype=np.int32)
    return HaarTrees(**arrays)


class StageBooster:
    """Boosts trees on uint8 (N, H, W) positive and negative windows.

    `initial_scores`, of the positives and then the negatives, continue a stage that already has trees.
    """

    def __init__(
        self,
        positives: NDArray[np.uint8],
        negatives: NDArray[np.uint8],
        settings: TrainingOptions,
        rng: np.random.Generator,
        thread_count: int,
        monitor: Monitor,
        initial_scores: NDArray[np.float64] | None = None,
    ) -> None:
        counts = [len(positives), len(negatives)]
        self.trees: list[HaarTrees] = []
        self._positive_count, self._monitor = len(positives), monitor
        self._booster = Booster(
            np.repeat([True, False], counts),
            settings["boosting"],
            weights=np.repeat(1 / np.array(counts), counts),
            learning_rate=settings["learning_rate"] if initial_scores is None else settings["final_learning_rate"],
        )
        self._intercept = 0.0  # the part of the stage's sum that the booster does not see
        if initial_scores is not None:  # New negatives score higher than the old ones: balance the classes again.
            self._intercept = compute_logistic_weights(initial_scores, len(positives))[1]
            self._booster.add_outputs(np.arange(len(initial_scores)), initial_scores - self._intercept)
        windows = np.concatenate([positives, negatives])
        self._search = FeatureSearch(windows, self._booster, settings, rng, thread_count, monitor)

    def add_tree(self, depth: int) -> bool:
        """Run one boosting round. Return false, and add nothing, if no feature splits the samples."""
        self._monitor.raise_if_cancelled()
        features, columns = self._search.find_candidates(depth)
        weak = self._booster.add_tree(columns, max_depth=depth)
        if weak.tree.columns[0] < 0:
            self._intercept -= weak.outputs[0]
            return False
        self.trees.append(convert_tree(weak, features))
        return True

    def compute_threshold(self, detection_rate: float, margin: float = 0.0) -> float:
        """Return the highest threshold that `detection_rate` of the positives reach, less `margin` deviations."""
        scores = self._booster.scores[: self._positive_count]
        miss_count = min(len(scores) - math.ceil(detection_rate * len(scores) - 1e-9), len(scores) - 1)
        return float(np.partition(scores, miss_count)[miss_count] - margin * scores.std() + self._intercept)

    @property
    def negative_scores(self) -> NDArray[np.float64]:
        """The stage's sum for each negative, raised so that one that the scan accepts reaches the threshold."""
        return self._booster.scores[self._positive_count :] + (self._intercept + _SCORE_TOLERANCE)
