"""Calibration: the probability that a group of hits is an object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import LabelledImage
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.parallel import map_in_threads
from haarvest.training.data.windows import scan_scene
from haarvest.training.native.groups import merge_hits

_PRIOR, _PRIOR_PRECISIONS = (2.0, 0.0), (1.0, 0.01)  # of the slope and the intercept
_MIN_SLOPE = 0.1
_MAX_ITERATION_COUNT = 200


class MatchedGroups(NamedTuple):
    """The score of each group of hits, and whether it matches an object."""

    scores: NDArray[np.float32]
    is_object: NDArray[np.bool_]


def compute_sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    probabilities: NDArray[Any] = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def fit_logistic_regression(
    inputs: NDArray[np.float64], is_object: NDArray[np.bool_], prior: ArrayLike, precisions: ArrayLike
) -> NDArray[np.float64]:
    """Return the weights of the columns of `inputs`, under a Gaussian prior that keeps them finite."""
    weights, precision = np.array(prior, np.float64), np.diag(precisions)
    for _ in range(_MAX_ITERATION_COUNT):
        probabilities = compute_sigmoid(inputs @ weights)
        gradient = inputs.T @ (probabilities - is_object) + precision @ (weights - np.asarray(prior))
        step = np.linalg.solve((inputs.T * (probabilities * (1 - probabilities))) @ inputs + precision, gradient)
        weights -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return weights


def match_scenes(cascade: Cascade, scenes: Sequence[LabelledImage], scale: float, thread_count: int) -> MatchedGroups:
    """Return the groups of hits on `scenes`, except those on ignored regions."""

    def match_groups(scene: LabelledImage) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        hits = scan_scene(cascade, scene.read_pixels(), scale)
        groups = merge_hits(hits.compute_boxes(), hits.margins)
        outcomes = match_detections(groups.xyxy, scene)
        return groups.scores[outcomes != IGNORED], outcomes[outcomes != IGNORED] >= 0

    scores, is_object = map(np.concatenate, zip(*map_in_threads(match_groups, scenes, thread_count), strict=True))
    return MatchedGroups(scores, is_object)


def fit_calibration(groups: MatchedGroups) -> tuple[float, float]:
    """Return the (slope, intercept) of the log odds that a group is an object, given ln(score)."""
    inputs = np.column_stack([np.log(groups.scores, dtype=np.float64), np.ones(len(groups.scores))])
    slope, intercept = fit_logistic_regression(inputs, groups.is_object, _PRIOR, _PRIOR_PRECISIONS).round(3).tolist()
    return max(slope, _MIN_SLOPE), intercept
