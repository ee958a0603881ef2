"""How a fitted weak classifier's leaves contribute to an ensemble's scores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.rules import OutputRule, compute_discrete_weight, find_majority


class Votes(NamedTuple):
    """Leaf i adds `values[i]` to the scores from column `score_columns[i]` on."""

    score_columns: NDArray[np.uint32]
    values: NDArray[np.float64]


type VoteRule = Callable[[NDArray[np.float64]], Votes]
"""Maps `class_weights[leaf, class]` to votes."""


def cast_majority_votes(class_weights: NDArray[np.float64], weight: float = 1.0) -> Votes:
    return Votes(find_majority(class_weights).astype(np.uint32), np.full((len(class_weights), 1), weight))


def cast_boosting_votes(output_rule: OutputRule, score_column: int, class_weights: NDArray[np.float64]) -> Votes:
    leaf_count, class_count = class_weights.shape
    if output_rule.rule == "discrete" and class_count > 2:  # One value per leaf, instead of one per class.
        weight = output_rule.learning_rate * compute_discrete_weight(output_rule.error, class_count)
        return cast_majority_votes(class_weights, weight)
    outputs = output_rule.compute_outputs(class_weights)
    return Votes(np.full(leaf_count, score_column, np.uint32), outputs.reshape(leaf_count, -1))
