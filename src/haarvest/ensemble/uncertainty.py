"""Uncertainty sampling for active learning (Lewis and Gale, 1994)."""

from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from haarvest.errors import ParameterError


def select_uncertain_samples(
    classifier: Any, X: Any, count: int = 1, *, strategy: Literal["margin", "confidence", "entropy"] = "margin"
) -> NDArray[np.intp]:
    """Return the indices of the `count` rows of `X` with the least certain predictions, by ascending certainty.

    From `predict_proba`, "margin" ranks by the gap between the two most probable classes, "confidence" by the
    highest probability, and "entropy" by the entropy.
    """
    if not isinstance(count, Integral) or count < 1:
        raise ParameterError(f"count={count!r} must be a positive integer")
    probabilities = np.sort(classifier.predict_proba(X), axis=1)
    match strategy:
        case "margin":
            certainties = probabilities[:, -1] - probabilities[:, :-1].max(axis=1, initial=0)
        case "confidence":
            certainties = probabilities[:, -1]
        case "entropy":
            certainties = -entr(probabilities).sum(axis=1)
        case _:
            raise ParameterError(f"strategy={strategy!r} must be one of margin, confidence, entropy")
    last = min(count, len(certainties)) - 1
    candidates = np.flatnonzero(~(certainties > np.partition(certainties, last)[last]))  # The limit may be NaN.
    return candidates[np.argsort(certainties[candidates], kind="stable")[:count]]
