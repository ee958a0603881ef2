"""Calibration: the probability that a group of hits is an object, fitted on held-out scenes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import LabelledImage
from haarvest.detection.merging import merge_hits
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.parallel import map_in_threads
from haarvest.training.data import Scene
from haarvest.training.windows import find_windows

_PRIOR_SLOPE, _SLOPE_PRECISION, _INTERCEPT_PRECISION = 2.0, 1.0, 0.01
_MIN_SLOPE = 0.1
_ITERATION_COUNT = 100


def fit_calibration(scores: NDArray[np.floating], is_object: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the (slope, intercept) of a logistic regression of `is_object` on ln(scores).

    A Gaussian prior keeps the slope finite and positive on few or separable groups.
    """
    inputs = np.column_stack([np.log(scores, dtype=np.float64), np.ones(len(scores))])
    prior, precision = np.array([_PRIOR_SLOPE, 0]), np.diag([_SLOPE_PRECISION, _INTERCEPT_PRECISION])
    parameters = prior.copy()
    for _ in range(_ITERATION_COUNT):
        probabilities = np.exp(-np.logaddexp(0, -inputs @ parameters))
        gradient = inputs.T @ (probabilities - is_object) + precision @ (parameters - prior)
        step = np.linalg.solve((inputs.T * (probabilities * (1 - probabilities))) @ inputs + precision, gradient)
        parameters -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return round(max(float(parameters[0]), _MIN_SLOPE), 3), round(float(parameters[1]), 3)


def collect_groups(
    cascade: Cascade, scenes: Sequence[Scene], object_size: tuple[float, float], scale: float, thread_count: int
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Scan `scenes`, enlarged by `scale`. Return the score of each group, and whether it matches an object."""

    def match_groups(scene: Scene) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        windows = find_windows(cascade, scene.pixels, scale)
        groups = merge_hits(windows.compute_boxes(object_size), windows.margins)
        outcomes = match_detections(groups.xyxy, LabelledImage.create(scene.pixels, scene.xyxy, ignored=scene.ignored))
        return groups.scores[outcomes != IGNORED], outcomes[outcomes != IGNORED] >= 0

    scores, is_object = zip(*map_in_threads(match_groups, scenes, thread_count), strict=True)
    return np.concatenate(scores), np.concatenate(is_object)
