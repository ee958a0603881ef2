"""The exact stump search of Viola and Jones: sort each feature's values, and scan them once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.boosting.binning import compute_midpoints, generate_batches
from haarvest.boosting.rules import normalize_weights
from haarvest.errors import ParameterError


class Stump(NamedTuple):
    """Predicts positive where `polarity * value < polarity * threshold`. `error` is a fraction of the total weight."""

    feature: int
    threshold: float
    polarity: int
    error: float

    def predict(self, values: ArrayLike) -> NDArray[np.int_]:
        """Return ±1 for each row of `values[sample, feature]`, or for each element of a single feature."""
        array = np.asarray(values, np.float64)
        column = array if array.ndim == 1 else array[:, self.feature]
        return np.where(self.polarity * column < self.polarity * self.threshold, 1, -1)


def fit_stump(values: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Stump:
    """Return the stump with the least weighted error.

    `values` has shape (samples, features) or (samples,). `labels` are ±1, 0 and 1, or booleans. With the class
    weights T⁺, T⁻ in total and S⁺, S⁻ below a threshold, the error is min(S⁺ + T⁻ - S⁻, S⁻ + T⁺ - S⁺).
    A threshold lies midway between two values; it is -inf if a constant prediction is better than every split.
    Ties go to the first feature, then to the lowest threshold.
    """
    matrix, label_array = np.asarray(values), np.asarray(labels)
    if matrix.ndim not in (1, 2) or matrix.size == 0 or label_array.shape != matrix.shape[:1]:
        raise ParameterError(
            f"values has shape {matrix.shape} and labels has shape {label_array.shape}, "
            "expected (samples, features) and (samples,) with at least one element"
        )
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise ParameterError("values must be finite numbers")
    if not any(set(label_array.tolist()) <= allowed for allowed in ({-1, 1}, {0, 1})):
        raise ParameterError("labels must be -1 and 1, 0 and 1, or booleans")
    sample_weights = normalize_weights(None if weights is None else np.asarray(weights), len(matrix))
    positive_weights, negative_weights = sample_weights * (label_array > 0), sample_weights * (label_array <= 0)
    positive_total, negative_total = float(positive_weights.sum()), float(negative_weights.sum())
    signed_weights, stumps = positive_weights - negative_weights, []
    for features, columns in generate_batches(matrix.reshape(len(matrix), -1).T):
        order = np.argsort(columns)
        ordered = np.take_along_axis(columns, order, 1).astype(np.float64, copy=False)
        is_boundary = ordered[:, 1:] > ordered[:, :-1]
        if not is_boundary.any():
            continue
        balances = signed_weights[order].cumsum(axis=1)[:, :-1][is_boundary]  # S⁺ - S⁻
        errors = np.maximum(np.stack([positive_total - balances, negative_total + balances], axis=1), 0)
        best, side = divmod(int(errors.astype(np.float32).argmin()), 2)
        column, position = divmod(int(np.flatnonzero(is_boundary)[best]), is_boundary.shape[1])
        threshold = float(compute_midpoints(ordered[column, position], ordered[column, position + 1]))
        stumps.append(Stump(features.start + column, threshold, -1 if side else 1, float(errors[best, side])))
    stumps += [Stump(0, -np.inf, 1, positive_total), Stump(0, -np.inf, -1, negative_total)]
    return min(stumps, key=lambda stump: np.float32(stump.error))
