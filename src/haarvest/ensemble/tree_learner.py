"""The built-in weak learner: the boosting core's trees, on a table with missing values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import bin_by_quantiles
from haarvest.boosting.search import StumpSearch
from haarvest.boosting.splitting import Criterion, WeightedSamples
from haarvest.boosting.trees import Tree, grow_tree
from haarvest.ensemble.forest import FEATURE, LEFT_STEP, SPLIT_SIZE, Forest
from haarvest.ensemble.votes import VoteRule, Votes
from haarvest.jit import inline, kernel
from haarvest.jit.simd import cast_pointer

# Where a binned column puts the missing values of its feature.
_MISSING_LEFT, _MISSING_RIGHT, _NONE_MISSING = range(3)
_MIN_INCREMENTAL_SIZE = 30_000  # Below this many values, updating histograms costs more than rebuilding them.


@inline
def _measure_node(class_weights: NDArray[np.float64]) -> tuple[float, float]:
    """Return the total weight and its product with the Gini impurity."""
    total = products = 0.0
    for weight in class_weights:
        products += total * weight
        total += weight
    return total, 2 * products / total if total > 0 else 0.0


@kernel
def _convert_nodes(tree: Tree, column_table: NDArray[np.intp], forest: Forest) -> None:
    for node in range(len(tree.columns)):
        column, left = tree.columns[node], tree.left_children[node]
        cast_pointer(forest.splits[node], np.float64)[0] = np.nan if column < 0 else tree.thresholds[node]
        if column < 0:
            forest.is_missing_right[node], forest.gains[node] = False, 0.0
            continue
        left_weight, left_impurity = _measure_node(tree.class_weights[left])
        right_weight, right_impurity = _measure_node(tree.class_weights[left + 1])
        side = column_table[column, 1]
        forest.splits[node, FEATURE], forest.splits[node, LEFT_STEP] = column_table[column, 0], left - node
        forest.is_missing_right[node] = right_weight > left_weight if side == _NONE_MISSING else side == _MISSING_RIGHT
        forest.gains[node] = max(_measure_node(tree.class_weights[node])[1] - left_impurity - right_impurity, 0.0)


class TreeFit(NamedTuple):
    leaves: NDArray[np.uint32]
    class_weights: NDArray[np.float64]
    tree: Tree
    column_table: NDArray[np.intp]

    def create_member(self, vote_rule: VoteRule, votes: Votes | None = None) -> Forest:
        """`votes` are `vote_rule(self.class_weights)`, if the caller has them."""
        count = len(self.class_weights)
        forest = Forest(
            np.array([0, count]),
            np.zeros((count, SPLIT_SIZE), np.uint32),
            np.empty(count, np.bool_),
            np.empty(count),
            *(votes or vote_rule(self.class_weights)),
        )
        _convert_nodes(self.tree, self.column_table, forest)
        return forest


class TreeLearner:
    """Bins `X` once, and grows trees on it.

    A feature with missing values becomes two columns, with NaN below and above every number, so that each split
    finds the better side for them. For other features, a NaN at prediction time follows the heavier child.
    """

    def __init__(
        self, X: NDArray[Any], max_bins: int | None, max_depth: int | None, criterion: Criterion, thread_count: int
    ) -> None:
        self._max_depth, self._criterion, self._thread_count = max_depth, criterion, thread_count
        self._searches: dict[int, StumpSearch] = {}
        has_missing = np.isnan(X.min(axis=0))
        incomplete = np.flatnonzero(has_missing)
        features = np.concatenate([np.arange(X.shape[1]), incomplete])
        sides = np.where(has_missing[features], _MISSING_LEFT, _NONE_MISSING)
        sides[X.shape[1] :] = _MISSING_RIGHT
        self._column_table = np.stack([features, sides], axis=1)
        values = X.T
        if len(incomplete):
            values = values[features]
            np.copyto(values, np.where(sides == _MISSING_RIGHT, np.inf, -np.inf)[:, None], where=np.isnan(values))
        self._columns = bin_by_quantiles(values, max_bins)

    def fit(self, entries: WeightedSamples, seed: int, problem: int | None = None) -> TreeFit:
        """Grow a tree. Calls with the same `problem` differ only in their weights, and share work."""
        search = None
        is_incremental = self._columns.bins.size >= _MIN_INCREMENTAL_SIZE
        if problem is not None and (is_incremental or self._max_depth == 1):
            if problem not in self._searches:
                self._searches[problem] = StumpSearch(self._columns, self._thread_count, is_incremental=is_incremental)
            search = self._searches[problem]
        tree, leaves = grow_tree(
            self._columns,
            entries,
            criterion=self._criterion,
            max_depth=self._max_depth,
            seed=seed,
            root_search=search,
        )
        return TreeFit(leaves, tree.class_weights, tree, self._column_table)

    @staticmethod
    def join_members(members: Sequence[Any]) -> Forest:
        """Join forests of one tree each."""
        bounds = np.cumsum([0, *(len(forest.splits) for forest in members)])
        return Forest._make([bounds, *map(np.concatenate, list(zip(*members, strict=True))[1:])])
