"""Many trees in flat arrays, and the kernels that sum their votes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel
from haarvest.jit.simd import Pointer, cast_pointer, get_pointer
from haarvest.parallel import map_in_threads

FEATURE, LEFT_STEP, SPLIT_SIZE = 2, 3, 4
"""The columns of a split. The first two hold its float64 threshold, so that a node is read from one cache line."""
_BLOCK_SIZE = 256
_LEVELS_PER_PASS = 4
_MAX_CHECKED_FEATURES_PER_TREE = 8
_MIN_VOTES_PER_THREAD = 200_000


class Forest(NamedTuple):
    """Tree t is the nodes `bounds[t]:bounds[t + 1]`, its root first. The other arrays are indexed by node.

    A sample goes `splits[node, LEFT_STEP]` nodes further, and one more if its value is at least the threshold; NaN
    goes by `is_missing_right`. A leaf leads to itself: its step is 0, and its threshold is NaN.
    A leaf adds `votes[node]` to the scores from column `score_columns[node]` on. `gains` are the splits'
    decreases in Gini impurity.
    """

    bounds: NDArray[np.intp]
    splits: NDArray[np.uint32]
    is_missing_right: NDArray[np.bool_]
    gains: NDArray[np.float64]
    score_columns: NDArray[np.uint32]
    votes: NDArray[np.float64]

    @property
    def features(self) -> NDArray[np.intp]:
        """The feature of each node, or -1 for a leaf."""
        return np.where(self.splits[:, LEFT_STEP], self.splits[:, FEATURE].astype(np.intp), -1)

    @property
    def thresholds(self) -> NDArray[np.float64]:
        """The threshold of each node, or NaN for a leaf."""
        return self.splits.view(np.float64)[:, 0]

    def select_members(self, start: int, stop: int) -> Forest:
        """Return a view of the trees `start:stop`."""
        bounds = self.bounds[start : stop + 1]
        nodes = slice(bounds[0], bounds[-1])
        return Forest._make([bounds - bounds[0], *(array[nodes] for array in self[1:])])

    def list_members(self) -> list[Forest]:
        return [self.select_members(index, index + 1) for index in range(len(self.bounds) - 1)]

    def add_votes(self, X: NDArray[Any], scores: NDArray[np.float64], thread_count: int) -> None:
        """Add every tree's votes for `X[sample, feature]` to the contiguous `scores[sample, column]`."""
        X = np.require(X, requirements=["C", "A", "W"])
        step = max(-(-len(X) // thread_count), _MIN_VOTES_PER_THREAD // len(self.bounds), 1)
        parts = [slice(start, start + step) for start in range(0, len(X), step)]
        # Unpickling from a memory map gives read-only arrays, which would compile the kernel again.
        forest = Forest._make(array if array.flags.writeable else array.copy() for array in self)
        has_only_stumps = self.votes.shape[1] == 1 and (self.bounds[1:] - self.bounds[:-1] == 3).all()
        add_votes = _add_stump_votes if has_only_stumps else _add_tree_votes
        map_in_threads(lambda part: add_votes(forest, X[part], scores[part]), parts, thread_count)

    def compute_importances(self, feature_count: int) -> NDArray[Any]:
        return np.bincount(self.features + 1, self.gains, feature_count + 1)[1:]


@inline
def _find_child(forest: Forest, node: int, values: Pointer, may_be_nan: bool) -> int:
    split = get_pointer(forest.splits, SPLIT_SIZE * node)
    value = values[split[FEATURE]]
    is_right = value >= cast_pointer(split, np.float64)[0]
    if may_be_nan and value != value:
        is_right = forest.is_missing_right[np.uintp(node)]
    return int(node + split[LEFT_STEP] + is_right)


@inline
def _find_leaves(forest: Forest, tree: int, block: NDArray[Any], may_be_nan: bool, scratch: NDArray[np.intp]) -> None:
    """Set `scratch[0, row]` to each row's leaf.

    All rows descend one level at a time: their loads overlap, and no branch depends on a comparison. Every few
    levels, the rows that are at a leaf are dropped.
    """
    leaves, rows, nodes = get_pointer(scratch[0], 0), get_pointer(scratch[1], 0), get_pointer(scratch[2], 0)
    root, pending_count, level_count = forest.bounds[tree], len(block), 0
    while (forest.bounds[tree + 1] - root) >> level_count > 1:  # The depth of a balanced tree of this size.
        level_count += 1
    for row in range(pending_count):
        rows[row], nodes[row] = row, root
    while pending_count:
        for _ in range(level_count):
            for index in range(pending_count):
                values = get_pointer(block, rows[index] * block.shape[1])
                nodes[index] = _find_child(forest, nodes[index], values, may_be_nan)
        remaining_count, level_count = 0, min(level_count, _LEVELS_PER_PASS)
        for index in range(pending_count):
            row, node = rows[index], nodes[index]
            leaves[row], rows[remaining_count], nodes[remaining_count] = node, row, node
            remaining_count += get_pointer(forest.splits, SPLIT_SIZE * node)[LEFT_STEP] != 0
        pending_count = remaining_count


@inline
def _has_nan(block: NDArray[Any]) -> bool:
    values, count = get_pointer(block, 0), 0
    for index in range(block.size):
        count += values[index] != values[index]
    return count > 0


@kernel
def _add_tree_votes(forest: Forest, X: NDArray[Any], scores: NDArray[np.float64]) -> None:
    scratch, tree_count = np.empty((3, _BLOCK_SIZE), np.intp), len(forest.bounds) - 1
    for start in range(0, len(X), _BLOCK_SIZE):
        block, block_scores = X[start : start + _BLOCK_SIZE], scores[start : start + _BLOCK_SIZE]
        # With enough trees, one check of the block is faster than a check at each node.
        may_be_nan = X.shape[1] > _MAX_CHECKED_FEATURES_PER_TREE * tree_count or _has_nan(block)
        for tree in range(tree_count):
            if may_be_nan:  # Each call is compiled for its constant.
                _find_leaves(forest, tree, block, True, scratch)
            else:
                _find_leaves(forest, tree, block, False, scratch)
            for row in range(len(block)):
                leaf = np.uintp(scratch[0, row])
                for column in range(forest.votes.shape[1]):
                    block_scores[row, np.uintp(forest.score_columns[leaf] + column)] += forest.votes[leaf, column]


@kernel
def _add_stump_votes(forest: Forest, X: NDArray[Any], scores: NDArray[np.float64]) -> None:
    """Every tree has three nodes, and one vote per leaf."""
    for start in range(0, len(X), _BLOCK_SIZE):
        block, block_scores = X[start : start + _BLOCK_SIZE], get_pointer(scores, start * scores.shape[1])
        for root in range(0, len(forest.splits), 3):
            split = get_pointer(forest.splits, SPLIT_SIZE * root)
            values, threshold = get_pointer(block, split[FEATURE]), cast_pointer(split, np.float64)[0]
            votes, columns = get_pointer(forest.votes, root + 1), get_pointer(forest.score_columns, root + 1)
            is_missing_right = forest.is_missing_right[root]
            for row in range(len(block)):
                value = values[row * X.shape[1]]
                side = np.intp(not value < threshold) if is_missing_right else np.intp(value >= threshold)
                block_scores[row * scores.shape[1] + columns[side]] += votes[side]
