"""The four boosting rules for two classes: what each weak classifier is fitted to, and what it outputs.

With labels y = ±1 and scores F, the Discrete, Real and Gentle rules weight a sample by exp(-yF).
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import BinnedColumns, bin_by_quantiles
from haarvest.boosting.splitting import Criterion, WeightedSamples, group_by_class
from haarvest.boosting.trees import Tree, compute_impurities, grow_tree
from haarvest.boosting.weighting import sample_by_weight
from haarvest.errors import ParameterError
from haarvest.jit import kernel

type Rule = Literal["discrete", "real", "gentle", "logit"]
RULES: tuple[Rule, ...] = get_args(Rule.__value__)
MAX_RESPONSE = 4.0
"""LogitBoost's working response z is clipped to this magnitude."""
MIN_ERROR = 1e-10
"""The floor of the weighted error, which keeps the weight of a perfect weak classifier finite."""
MIN_WEIGHT = 1e-60
"""The floor of a positive weight: products of three weights must not underflow."""
_MAX_EXPONENT = 100.0

type FeatureSource = Callable[[], BinnedColumns | NDArray[Any]]
"""Returns the candidate columns of one round: binned, or as raw `values[column, sample]`."""


class WeakClassifier(NamedTuple):
    """A tree, the output of each of its nodes, and its weighted error in its round."""

    tree: Tree
    outputs: NDArray[np.float64]
    error: float


class Subsample(NamedTuple):
    """Distinct samples drawn by weight, and the factors that make their later weights unbiased estimates."""

    samples: NDArray[np.intp]
    multipliers: NDArray[np.float64]


def select_criterion(rule: Rule, max_depth: int | None) -> Criterion:
    """Return the impurity that minimizes the rule's loss. Below the root, the error is too flat to guide a search."""
    if rule == "discrete" and max_depth == 1:
        return Criterion.ERROR
    return Criterion.Z_SCORE if rule == "real" else Criterion.GINI


def compute_log_odds(error: float) -> float:
    """Return ln((1 - error) / error), kept finite."""
    error = min(max(error, MIN_ERROR), 1 - MIN_ERROR)
    return float(np.log((1 - error) / error))


def compute_leaf_outputs(
    rule: Rule, negative: NDArray[np.float64], positive: NDArray[np.float64], error: float, smoothing: float
) -> NDArray[np.float64]:
    """Return the outputs of leaves with the class weights `negative` and `positive`, out of a total of 1."""
    if rule == "discrete":
        return np.where(positive > negative, 0.5, -0.5) * compute_log_odds(error)
    if rule == "real":
        return 0.5 * np.log((positive + smoothing) / (negative + smoothing))
    mean = (positive - negative) / np.maximum(positive + negative, MIN_WEIGHT)
    return mean if rule == "gentle" else mean * (MAX_RESPONSE / 2)


def compute_logit_entries(
    is_positive: NDArray[np.bool_], log_odds: NDArray[np.float64], priors: NDArray[np.float64]
) -> WeightedSamples:
    """Express LogitBoost's regression as a classification with fractional labels.

    A sample's weight p(1 - p) is divided between the classes so that their normalized difference is
    z / `MAX_RESPONSE`. The Gini impurity is then proportional to the squared error of z.
    """
    signs = 2.0 * is_positive - 1
    odds = np.exp(np.clip(-signs * log_odds, -_MAX_EXPONENT, _MAX_EXPONENT))
    responses = 1 + odds
    half_weights = priors * odds / (responses * responses)
    half_weights /= 2 * half_weights.sum()
    shifts = half_weights * signs * np.minimum(responses / MAX_RESPONSE, 1)
    samples = np.arange(len(priors), dtype=np.uint32)
    weights = np.concatenate([half_weights - shifts, half_weights + shifts])
    return WeightedSamples(np.concatenate([samples, samples]), weights, np.arange(3) * len(priors))


@kernel
def scale_weights(entries: WeightedSamples, leaves: NDArray[np.uint32], factors: NDArray[np.float64]) -> None:
    """Multiply each entry's weight by `factors[leaf, class]`, then normalize the weights to a sum of 1."""
    total = 0.0
    for class_index in range(len(entries.class_bounds) - 1):
        start, stop = entries.class_bounds[class_index], entries.class_bounds[class_index + 1]
        samples, weights = entries.samples[start:stop], entries.weights[start:stop]
        for index in range(len(samples)):
            weights[index] *= factors[leaves[samples[index]], class_index]
            total += weights[index]
    weights, scale = entries.weights, 1 / total
    for index in range(len(weights)):
        weight = weights[index] * scale
        weights[index] = MIN_WEIGHT if (weight < MIN_WEIGHT) & (weight > 0) else weight


def compute_factors(exponents: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `exp(exponents)`, kept within a range where weights neither overflow nor vanish."""
    return np.exp(np.minimum(np.maximum(exponents, -_MAX_EXPONENT), _MAX_EXPONENT))


class Booster:
    """The state of two-class boosting: each sample's score and weight.

    `weights` are the initial sample weights, uniform by default. `smoothing` is added to both class weights
    of a Real leaf; it defaults to the mean sample weight.
    """

    def __init__(
        self,
        is_positive: NDArray[Any],
        rule: Rule = "gentle",
        *,
        weights: NDArray[Any] | None = None,
        learning_rate: float = 1.0,
        smoothing: float | None = None,
    ) -> None:
        if rule not in RULES:
            raise ParameterError(f"rule={rule!r} must be one of {', '.join(RULES)}")
        self.rule, self.learning_rate = rule, learning_rate
        self.is_positive = np.asarray(is_positive) > 0
        self.scores = np.zeros(len(self.is_positive))
        self._priors = normalize_weights(weights, len(self.scores))
        self._smoothing = 1 / len(self.scores) if smoothing is None else smoothing
        self.entries = (
            compute_logit_entries(self.is_positive, self.scores, self._priors)
            if rule == "logit"
            else group_by_class(self.is_positive, self._priors, 2)
        )

    @property
    def weights(self) -> NDArray[np.float64]:
        """The current weight of each sample. They sum to 1."""
        return np.bincount(self.entries.samples, self.entries.weights).astype(np.float64, copy=False)

    def draw_subsample(self, count: int, rng: np.random.Generator) -> Subsample:
        """Draw at most `count` distinct samples by weight, to rank many columns cheaply for the next few rounds."""
        weights = self.weights
        samples, repeat_counts = np.unique(sample_by_weight(weights, count, rng), return_counts=True)
        return Subsample(samples, repeat_counts / (count * weights[samples]))

    def compute_impurities(
        self, candidates: BinnedColumns, subsample: Subsample, thread_count: int = 1
    ) -> NDArray[np.float64]:
        """Score the best stump of each column, which holds the values of `subsample.samples`. Lower is better."""
        positions = np.full(len(self.scores), -1)
        positions[subsample.samples] = np.arange(len(subsample.samples))
        positions = positions[self.entries.samples]
        kept = np.flatnonzero(positions >= 0)
        entries = WeightedSamples(
            positions[kept].astype(np.uint32),
            self.entries.weights[kept] * subsample.multipliers[positions[kept]],
            np.searchsorted(kept, self.entries.class_bounds),
        )
        return compute_impurities(candidates, entries, select_criterion(self.rule, 1), thread_count)

    def add_tree(self, source: FeatureSource, *, max_depth: int = 1, thread_count: int = 1) -> WeakClassifier:
        """Run one round: grow a tree on the source's candidates, and update the scores and the weights."""
        candidates = source()
        if not isinstance(candidates, BinnedColumns):
            candidates = bin_by_quantiles(candidates)
        if candidates.bins.shape[1] != len(self.scores):
            raise ParameterError(f"source returned {candidates.bins.shape[1]} samples, expected {len(self.scores)}")
        criterion = select_criterion(self.rule, max_depth)
        tree, leaves = grow_tree(
            candidates, self.entries, criterion=criterion, max_depth=max_depth, thread_count=thread_count
        )
        negative, positive = tree.class_weights.T
        if self.rule == "logit":
            error = float(self.weights @ ((positive > negative)[leaves] != self.is_positive))
        else:
            error = float(np.minimum(negative, positive)[tree.columns < 0].sum())
        outputs = self.learning_rate * compute_leaf_outputs(self.rule, negative, positive, error, self._smoothing)
        self.add_outputs(leaves, outputs)
        return WeakClassifier(tree, outputs, error)

    def add_outputs(self, leaves: NDArray[np.uint32], outputs: NDArray[np.float64]) -> None:
        """Add `outputs[leaves]` to the scores, and update the weights."""
        self.scores += outputs.take(leaves)
        if self.rule == "logit":
            self.entries = compute_logit_entries(self.is_positive, 2 * self.scores, self._priors)
        else:
            scale_weights(self.entries, leaves, compute_factors(np.multiply.outer(outputs, [1, -1])))


def normalize_weights(weights: NDArray[Any] | None, sample_count: int) -> NDArray[np.float64]:
    """Validate sample weights and return a copy that sums to 1. `None` means uniform weights."""
    result = np.ones(sample_count) if weights is None else np.array(weights, np.float64)
    if result.shape != (sample_count,):
        raise ParameterError(f"weights has shape {result.shape}, expected ({sample_count},)")
    if not (0 < (total := result.sum()) < np.inf and result.min() >= 0):
        raise ParameterError("weights must be finite and non-negative, and at least one must be positive")
    result /= total
    return result
