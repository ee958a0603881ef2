"""The four boosting rules: what each weak classifier is fitted to, and what it outputs.

With labels y = ±1 and scores F, the Discrete, Real and Gentle rules weight a sample by exp(-yF). A weak
classifier is seen as a partition: `leaves[sample]` indexes the rows of `class_weights[leaf, class]`.
"""

import math
import sys
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.splitting import Criterion, WeightedSamples
from haarvest.errors import ParameterError
from haarvest.jit import kernel

type Rule = Literal["discrete", "real", "gentle", "logit"]
RULES: tuple[Rule, ...] = get_args(Rule.__value__)
MAX_RESPONSE = 4.0
"""LogitBoost's working response z is clipped to this magnitude."""
MIN_ERROR = 1e-10
"""The floor of the weighted error, which keeps the weight of a perfect weak classifier finite."""
MIN_WEIGHT = 1e-15
"""The floor of a positive weight. Without it, strong learners such as deep trees end up fitting a few samples."""
_MAX_EXPONENT = 100.0
_TIE_TOLERANCE = 1e-10


def select_criterion(rule: Rule, max_depth: int | None, class_count: int = 2) -> Criterion:
    """Return the impurity that minimizes the rule's loss, or Gini's where that cannot guide a greedy search."""
    if class_count == 2 and rule == "discrete" and max_depth == 1:
        return Criterion.ERROR
    return Criterion.Z_SCORE if class_count == 2 and rule == "real" else Criterion.GINI


def normalize_weights(weights: NDArray[Any] | None, sample_count: int) -> NDArray[np.float64]:
    """Validate sample weights and return a copy that sums to 1. `None` means uniform weights."""
    result = np.ones(sample_count) if weights is None else np.array(weights, np.float64)
    if result.shape != (sample_count,):
        raise ParameterError(f"weights has shape {result.shape}, expected ({sample_count},)")
    if not (0 < (total := result.sum()) < np.inf and result.min() >= 0):
        raise ParameterError("weights must be finite and non-negative, and at least one must be positive")
    result /= total
    return result


@kernel
def find_majority(class_weights: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return each leaf's heaviest class. Weights that differ only by rounding go to the first class."""
    majority = np.empty(len(class_weights), np.intp)
    for leaf in range(len(class_weights)):
        majority[leaf], limit = 0, 0.0
        for class_index in range(class_weights.shape[1]):
            if class_weights[leaf, class_index] > limit:
                majority[leaf], limit = class_index, class_weights[leaf, class_index] * (1 + _TIE_TOLERANCE)
    return majority


@kernel
def measure_error(
    entries: WeightedSamples, classes: NDArray[np.intp], leaves: NDArray[np.uint32], predictions: NDArray[np.intp]
) -> float:
    """Return the weight of the samples whose class is not `predictions[leaf]`."""
    error, losses = 0.0, np.empty(2)  # A comparison would compile to an unpredictable branch; a lookup does not.
    losses[0], losses[1] = 0.0, 1.0
    for index in range(len(entries.samples)):
        sample = entries.samples[index]
        error += entries.weights[index] * losses[np.uintp(predictions[leaves[sample]] != classes[sample])]
    return error


def compute_discrete_weight(error: float, class_count: int) -> float:
    """Return SAMME's ln((1 - error) / error) + ln(K - 1), kept finite. Two-class AdaBoost uses half of it."""
    error = min(max(error, MIN_ERROR), 1 - MIN_ERROR)
    return math.log((1 - error) / error * (class_count - 1))


def compute_real_outputs(
    negative: NDArray[np.float64], positive: NDArray[np.float64], smoothing: float
) -> NDArray[np.float64]:
    return 0.5 * np.log((positive + smoothing) / (negative + smoothing))


class OutputRule(NamedTuple):
    """Maps a weak classifier's class weights, out of a total of 1, to its outputs. `error` is its weighted error."""

    rule: Rule
    error: float
    learning_rate: float
    smoothing: float

    def compute_outputs(self, class_weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return one output per leaf for two classes, and `outputs[leaf, class]` (SAMME, SAMME.R) for more."""
        class_count = class_weights.shape[1]
        if self.rule == "discrete":
            weight = self.learning_rate * compute_discrete_weight(self.error, class_count)
            majority = find_majority(class_weights)
            if class_count == 2:
                return weight * (majority - 0.5)
            return np.where(majority[:, None] == np.arange(class_count), weight, 0.0)
        if class_count > 2:
            logarithms = np.log(class_weights + self.smoothing)
            logarithms -= logarithms.mean(axis=1, keepdims=True)
            return np.asarray(logarithms * (self.learning_rate * (class_count - 1)))
        negative, positive = class_weights[:, 0], class_weights[:, 1]
        if self.rule == "real":
            return self.learning_rate * compute_real_outputs(negative, positive, self.smoothing)
        scale = self.learning_rate * (1 if self.rule == "gentle" else MAX_RESPONSE / 2)
        return scale * (positive - negative) / (positive + negative + sys.float_info.min)


@kernel
def fill_logit_weights(
    classes: NDArray[np.intp], scores: NDArray[np.float64], priors: NDArray[np.float64], weights: NDArray[np.float64]
) -> None:
    """Express LogitBoost's regression as a classification with fractional labels, in `weights[class, sample]`.

    A sample's weight p(1 - p) is divided between the classes so that their normalized difference is
    z / `MAX_RESPONSE`. The Gini impurity is then proportional to the squared error of z.
    """
    negative, positive, total = weights[0], weights[1], 0.0
    # The call of `exp` and the sum have loops of their own, which lets the loops with divisions vectorize.
    for sample in range(len(scores)):
        exponent = (2.0 - 4.0 * classes[sample]) * scores[sample]
        positive[sample] = math.exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
    for sample in range(len(scores)):
        response = 1 + positive[sample]
        negative[sample] = priors[sample] * positive[sample] / (response * response)
    for sample in range(len(scores)):
        total += 2 * negative[sample]
    for sample in range(len(scores)):
        weight, magnitude = negative[sample], min((1 + positive[sample]) / MAX_RESPONSE, 1.0)
        shift = magnitude if classes[sample] else -magnitude
        negative[sample], positive[sample] = weight * (1 - shift) / total, weight * (1 + shift) / total


@kernel
def add_leaf_outputs(scores: NDArray[np.float64], leaves: NDArray[np.uint32], outputs: NDArray[np.float64]) -> None:
    """Add `outputs[leaves]` to `scores`, without the two temporary arrays that NumPy would need."""
    for sample in range(len(scores)):
        scores[sample] += outputs[leaves[sample]]


@kernel
def scale_weights(entries: WeightedSamples, leaves: NDArray[np.uint32], exponents: NDArray[np.float64]) -> None:
    """Multiply each entry's weight by `exp(exponents[leaf, class])`, then normalize the weights to a sum of 1."""
    factors, total = np.empty(len(exponents)), 0.0
    for class_index in range(len(entries.class_bounds) - 1):
        for leaf in range(len(factors)):
            exponent = exponents[leaf, class_index]
            factors[leaf] = math.exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT)) if exponent else 1.0
        start, stop = entries.class_bounds[class_index], entries.class_bounds[class_index + 1]
        samples, weights = entries.samples[start:stop], entries.weights[start:stop]
        for index in range(len(samples)):
            weights[index] *= factors[leaves[samples[index]]]
            total += weights[index]
    weights, scale = entries.weights, 1 / total
    for index in range(len(weights)):
        weight = weights[index] * scale
        weights[index] = MIN_WEIGHT if (weight < MIN_WEIGHT) & (weight > 0) else weight
