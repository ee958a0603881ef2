"""Logistic sample weights, and subsampling by weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_EXPONENT = np.float32(40)
_MAX_ITERATION_COUNT = 50
_TOLERANCE = 0.02


def compute_logistic_weights(
    scores: NDArray[Any], positive_count: int, is_active: NDArray[np.bool_] | None = None, intercept: float = 0.0
) -> tuple[NDArray[np.float32], float]:
    """Return the weights 1 / (1 + exp(2y(score - b))), scaled to ½ per class, and the intercept b.

    The first `positive_count` samples have y = 1. Newton's method, started at `intercept`, finds the b at which
    the classes weigh the same: pass the previous result. Inactive samples get no weight.
    """
    exponents = np.multiply(scores, 2, dtype=np.float32)
    exponents[positive_count:] *= -1
    weights = np.empty_like(exponents)
    halves = weights[:positive_count], weights[positive_count:]
    low, high = -np.inf, np.inf
    for iteration in range(_MAX_ITERATION_COUNT):
        np.subtract(exponents[:positive_count], np.float32(2 * intercept), out=halves[0])
        np.add(exponents[positive_count:], np.float32(2 * intercept), out=halves[1])
        np.exp(np.clip(weights, -_MAX_EXPONENT, _MAX_EXPONENT, out=weights), out=weights)
        weights += 1
        np.divide(1 if is_active is None else is_active, weights, out=weights)
        totals = [float(half.sum()) for half in halves]
        if min(totals) == 0 or abs(imbalance := float(np.log(totals[0] / totals[1]))) < _TOLERANCE:
            break
        low, high = (low, intercept) if imbalance > 0 else (intercept, high)
        slope = sum(2 - 2 * float(np.square(half).sum()) / total for half, total in zip(halves, totals, strict=True))
        intercept -= imbalance / max(slope, 0.5**iteration)
        if not low < intercept < high:
            intercept = (low + high) / 2
    for half, total in zip(halves, totals, strict=True):
        half *= 0.5 / (total or 1)
    return weights, intercept


def sample_by_weight(weights: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return `count` ascending indices, each drawn in proportion to its weight by systematic resampling."""
    cumulative = np.cumsum(weights, dtype=np.float64)
    points: NDArray[np.float64] = (np.arange(1, count + 1) - rng.random()) / count * cumulative[-1]
    return np.searchsorted(cumulative, points)
