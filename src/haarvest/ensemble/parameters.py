"""Checks of the estimators' parameters. scikit-learn's own are private."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from haarvest.boosting.rules import RULES
from haarvest.errors import ParameterError


def _is_integer(value: Any, minimum: float = 1, maximum: float = math.inf) -> bool:
    return isinstance(value, Integral) and minimum <= int(value) <= maximum


def _is_positive(value: Any, exclusive_maximum: float = math.inf) -> bool:
    return isinstance(value, Real) and 0 < float(value) < exclusive_maximum


_BOOLEAN = ("True or False", lambda value: isinstance(value, bool | np.bool_))
_POSITIVE_INTEGER = ("a positive integer", _is_integer)
# For each parameter of any estimator: the description of its valid values, and their test.
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "algorithm": (f"one of {', '.join(RULES)}", lambda value: isinstance(value, str) and value in RULES),
    "early_stopping": _BOOLEAN,
    "estimator": (
        "a classifier with fit and predict, or None",
        lambda value: value is None or (hasattr(value, "fit") and hasattr(value, "predict")),
    ),
    "learning_rate": ("a positive number", _is_positive),
    "max_bins": ("an integer of at least 2, or None", lambda value: value is None or _is_integer(value, 2)),
    "max_depth": ("a positive integer or None", lambda value: value is None or _is_integer(value)),
    "max_samples": (
        "a positive integer, or a fraction above 0 and up to 1",
        lambda value: _is_integer(value) or (_is_positive(value) and value <= 1),
    ),
    "n_estimators": _POSITIVE_INTEGER,
    "n_iter_no_change": _POSITIVE_INTEGER,
    "n_jobs": (
        "a nonzero integer or None",
        lambda value: value is None or (isinstance(value, Integral) and value != 0),
    ),
    "oob_score": _BOOLEAN,
    "random_state": (
        "an integer from 0 to 2**32 - 1, a RandomState or None",
        lambda value: value is None or isinstance(value, np.random.RandomState) or _is_integer(value, 0, 2**32 - 1),
    ),
    "validation_fraction": ("above 0 and below 1", lambda value: _is_positive(value, 1)),
}


def check_parameters(parameters: dict[str, Any]) -> None:
    """Raise `ParameterError` for the first invalid value. A subclass's own parameters are not checked."""
    for name, (description, is_valid) in _CONSTRAINTS.items():
        if name in parameters and not is_valid(parameters[name]):
            raise ParameterError(f"{name}={parameters[name]!r} must be {description}")


def check_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64]:
    """Return one finite, non-negative weight per row, from an array, a number or `None`."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, 1 if sample_weight is None else sample_weight, np.float64)
    weights: NDArray[np.float64] = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ParameterError(f"sample_weight has shape {weights.shape}, expected {(row_count,)}")
    if not weights.any():
        raise ParameterError("every value of sample_weight is zero")
    return weights
