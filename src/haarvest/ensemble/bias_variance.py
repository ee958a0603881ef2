"""The bias-variance decomposition of the 0-1 loss (Domingos, 2000)."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mode
from sklearn.base import clone
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d, resample

from haarvest.errors import ParameterError


class BiasVariance(NamedTuple):
    """Means over the test samples. `error == bias + net_variance`.

    A sample's main prediction is its most frequent one. `bias` is the error of the main prediction, label noise
    included, and `variance` is the rate of predictions that differ from it. Variance adds to the error where the
    main prediction is right and can lower it where that is wrong; `net_variance` is the balance.
    """

    error: float
    bias: float
    variance: float
    net_variance: float


def decompose_bias_variance(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    n_resamples: int = 50,
    random_state: Any = None,
) -> BiasVariance:
    """Fit clones of `estimator` to stratified bootstrap samples of the training set, and decompose their test error."""
    if not isinstance(n_resamples, Integral) or n_resamples < 2:
        raise ParameterError(f"n_resamples={n_resamples!r} must be an integer of at least 2")
    check_consistent_length(X_test, y_test)
    random_state = check_random_state(random_state)
    predictions = [
        clone(estimator).fit(*resample(X_train, y_train, stratify=y_train, random_state=random_state)).predict(X_test)
        for _ in range(n_resamples)
    ]
    _, indices = np.unique(np.array([column_or_1d(y_test), *predictions]), return_inverse=True)
    expected, predicted = indices[0], indices[1:]
    main = mode(predicted).mode
    error, bias = float((predicted != expected).mean()), float((main != expected).mean())
    return BiasVariance(error, bias, float((predicted != main).mean()), error - bias)
