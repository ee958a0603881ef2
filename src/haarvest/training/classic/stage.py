"""One stage: add weak classifiers until a threshold keeps d of the positives and at most f of the negatives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.booster import Booster, WeakClassifier
from haarvest.cascade.features import convert_to_rectangles
from haarvest.cascade.trees import HaarTrees
from haarvest.training.classic.search import FeatureSearch
from haarvest.training.classic.settings import ClassicSettings
from haarvest.training.progress import Monitor

_SCORE_TOLERANCE = 2e-5  # The scan passes a sum that is up to 1e-5 below the threshold, and rounds leaves to float32.


class StageTarget(NamedTuple):
    """The goal of one stage, and the limits on its size."""

    detection_rate: float
    false_positive_rate: float
    depth: int
    max_weak_count: int


class Stage(NamedTuple):
    """The trees and the threshold of a stage, and which of its negative samples pass it."""

    trees: list[HaarTrees]
    threshold: float
    is_false_positive: NDArray[np.bool_]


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
        children=references[tree.left_children[is_split, None] + [0, 1]].astype(np.int32),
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
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in HaarTrees.__struct_fields__}
    return HaarTrees(**arrays | {"node_starts": np.cumsum([0, *node_counts], dtype=np.int32)})


def compute_threshold(scores: NDArray[np.float64], detection_rate: float, margin: float) -> float:
    """Return the highest threshold that `detection_rate` of `scores` reach, less `margin` standard deviations."""
    miss_count = len(scores) - math.ceil(detection_rate * len(scores) - 1e-9)
    return float(np.partition(scores, miss_count)[miss_count] - margin * scores.std())


def train_stage(
    positives: NDArray[np.uint8],
    negatives: NDArray[np.uint8],
    target: StageTarget,
    settings: ClassicSettings,
    rng: np.random.Generator,
    thread_count: int,
    monitor: Monitor,
) -> Stage:
    """Boost until `target` is met, its size limit is reached, or no feature splits the samples."""
    counts = [len(positives), len(negatives)]
    booster = Booster(
        np.repeat([True, False], counts),
        settings.boosting,
        weights=np.repeat(1 / np.array(counts), counts),
        learning_rate=settings.learning_rate,
    )
    search = FeatureSearch(np.concatenate([positives, negatives]), booster, settings, rng, thread_count, monitor)
    positive_scores, negative_scores = np.split(booster.scores, counts[:1])
    trees: list[HaarTrees] = []
    threshold, passing_rate = 0.0, 1.0
    while passing_rate > target.false_positive_rate and len(trees) < target.max_weak_count:
        monitor.check()
        monitor.report("boosting", 0.5 + 0.5 * (1 - passing_rate) / (1 - target.false_positive_rate))
        features, columns = search.find_candidates(target.depth)
        weak = booster.add_tree(lambda columns=columns: columns, max_depth=target.depth)  # type: ignore[misc]
        if weak.tree.columns[0] < 0:
            negative_scores = negative_scores - weak.outputs[0]
            break
        trees.append(convert_tree(weak, features))
        threshold = compute_threshold(positive_scores, target.detection_rate, settings.threshold_margin)
        passing_rate = float(np.mean(negative_scores >= threshold - _SCORE_TOLERANCE))
    return Stage(trees, threshold, negative_scores >= threshold - _SCORE_TOLERANCE)
