"""The state of a boosting run: sample weights and scores, updated one weak classifier at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import BinnedColumns, bin_by_quantiles
from haarvest.boosting.rules import (
    RULES,
    OutputRule,
    Rule,
    add_leaf_outputs,
    fill_logit_weights,
    find_majority,
    measure_error,
    normalize_weights,
    scale_weights,
    select_criterion,
)
from haarvest.boosting.search import StumpSearch
from haarvest.boosting.splitting import WeightedSamples, group_by_class
from haarvest.boosting.trees import Tree, grow_tree
from haarvest.boosting.weighting import sample_by_weight
from haarvest.errors import ParameterError

_NEGATED_LABELS = np.array([1.0, -1.0])

type Columns = BinnedColumns | NDArray[Any]
"""The candidate columns of one round: binned, or as raw `values[column, sample]`."""


class WeakClassifier(NamedTuple):
    """A tree, the output of each of its nodes, and its weighted error in its round."""

    tree: Tree
    outputs: NDArray[np.float64]
    error: float


class Subsample(NamedTuple):
    """Distinct samples drawn by weight, and the factors that make their later weights unbiased estimates."""

    samples: NDArray[np.intp]
    multipliers: NDArray[np.float64]


class Booster:
    """Boosts `classes`: booleans, ±1, or indices below `class_count`.

    `scores` has one value per sample for two classes. With more, which only the Discrete (SAMME) and Real
    (SAMME.R) rules allow, it stays zero. `weights` are the initial sample weights, uniform by default.
    `smoothing` is added to each class weight of a Real leaf; it defaults to the mean sample weight.
    """

    def __init__(
        self,
        classes: NDArray[Any],
        rule: Rule = "gentle",
        *,
        class_count: int = 2,
        weights: NDArray[Any] | None = None,
        learning_rate: float = 1.0,
        smoothing: float | None = None,
    ) -> None:
        allowed_rules = RULES if class_count == 2 else ("discrete", "real")
        if rule not in allowed_rules:
            raise ParameterError(f"rule={rule!r} must be one of {', '.join(allowed_rules)} for {class_count} classes")
        self.rule, self.learning_rate, self.class_count = rule, learning_rate, class_count
        self.classes = np.maximum(np.asarray(classes, np.intp), 0)
        if self.classes.ndim != 1 or self.classes.max(initial=0) >= class_count:
            raise ParameterError(f"classes must be a vector of indices below class_count={class_count}")
        count = len(self.classes)
        self.scores, self._priors = np.zeros(count), normalize_weights(weights, count)
        self._smoothing = 1 / count if smoothing is None else smoothing
        if rule == "logit":
            samples = np.tile(np.arange(count, dtype=np.uint32), 2)
            self.entries = WeightedSamples(samples, np.empty(2 * count), np.arange(3) * count)
            self.set_logit_weights(self.scores)
        else:
            self.entries = group_by_class(self.classes, self._priors, class_count)

    @property
    def weights(self) -> NDArray[np.float64]:
        """The current weight of each sample. They sum to 1."""
        return np.bincount(self.entries.samples, self.entries.weights).astype(np.float64, copy=False)

    def draw_subsample(self, count: int, rng: np.random.Generator) -> Subsample:
        """Draw at most `count` distinct samples by weight, to rank many columns quickly for the next few rounds."""
        weights = self.weights
        samples, repeat_counts = np.unique(sample_by_weight(weights, count, rng), return_counts=True)
        return Subsample(samples, repeat_counts / (count * weights[samples]))

    def select_entries(self, subsample: Subsample) -> WeightedSamples:
        """Return the current entries of `subsample`, with its samples numbered from 0."""
        positions = np.full(len(self.scores), -1)
        positions[subsample.samples] = np.arange(len(subsample.samples))
        positions = positions[self.entries.samples]
        selected = np.flatnonzero(positions >= 0)
        return WeightedSamples(
            positions[selected].astype(np.uint32),
            self.entries.weights[selected] * subsample.multipliers[positions[selected]],
            np.searchsorted(selected, self.entries.class_bounds),
        )

    def compute_impurities(
        self, candidates: BinnedColumns, subsample: Subsample, thread_count: int = 1
    ) -> NDArray[np.float64]:
        """Score the best stump of each column, which holds the values of `subsample.samples`. Lower is better."""
        criterion = select_criterion(self.rule, 1, self.class_count)
        return StumpSearch(candidates, thread_count).compute_impurities(self.select_entries(subsample), criterion)

    def add_tree(self, candidates: Columns | Callable[[], Columns], *, max_depth: int = 1) -> WeakClassifier:
        """Run one round: grow a tree on the columns `candidates`, or those that it returns, and update the weights."""
        candidates = candidates() if callable(candidates) else candidates
        if not isinstance(candidates, BinnedColumns):
            candidates = bin_by_quantiles(candidates)
        if candidates.bins.shape[1] != len(self.scores):
            raise ParameterError(f"candidates has {candidates.bins.shape[1]} samples, expected {len(self.scores)}")
        criterion = select_criterion(self.rule, max_depth, self.class_count)
        tree, leaves = grow_tree(candidates, self.entries, criterion=criterion, max_depth=max_depth)
        output_rule = self.fit_output_rule(leaves, tree.class_weights)
        outputs = output_rule.compute_outputs(tree.class_weights)
        self.add_outputs(leaves, outputs)
        return WeakClassifier(tree, outputs, output_rule.error)

    def fit_output_rule(self, leaves: NDArray[np.uint32], class_weights: NDArray[np.float64]) -> OutputRule:
        """Return the rule for the outputs of a weak classifier that was fitted to the current `entries`."""
        error = measure_error(self.entries, self.classes, leaves, find_majority(class_weights))
        return OutputRule(self.rule, error, self.learning_rate, self._smoothing)

    def add_outputs(self, leaves: NDArray[Any], outputs: NDArray[np.float64]) -> None:
        """Add `outputs[leaves]` to the scores, and update the weights."""
        leaves = np.ascontiguousarray(leaves, np.uint32).reshape(self.scores.shape)
        if leaves.max() >= len(outputs):
            raise ParameterError(f"leaves has the index {leaves.max()}, but outputs has {len(outputs)} rows")
        if self.class_count > 2:
            scale_weights(self.entries, leaves, outputs / (1 - self.class_count if self.rule == "real" else -1))
            return
        add_leaf_outputs(self.scores, leaves, np.ascontiguousarray(outputs, np.float64))
        if self.rule == "logit":
            self.set_logit_weights(self.scores)
        else:
            scale_weights(self.entries, leaves, outputs[:, None] * _NEGATED_LABELS)

    def set_logit_weights(self, scores: NDArray[np.float64]) -> None:
        """Derive the Logit rule's weights from `scores`, which are half of the log odds."""
        fill_logit_weights(self.classes, scores, self._priors, self.entries.weights.reshape(2, -1))
