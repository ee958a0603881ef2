"""Many trees in flat arrays, and the kernel that sums their votes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel
from haarvest.parallel import map_in_threads

_BLOCK_SIZE = 256
_MIN_VOTES_PER_THREAD = 200_000


class Forest(NamedTuple):
    """Tree t is the nodes `bounds[t]:bounds[t + 1]`, its root first. The other arrays are indexed by node.

    A leaf has feature -1. At any other node, a sample goes `left_steps[node]` nodes further if its value is
    less than the threshold, and otherwise to the node after that; NaN goes by `is_missing_right`.
    A leaf adds `votes[node]` to the scores from column `score_columns[node]` on. `gains` are the splits'
    decreases in Gini impurity.
    """

    bounds: NDArray[np.intp]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float64]
    left_steps: NDArray[np.uint32]
    is_missing_right: NDArray[np.bool_]
    gains: NDArray[np.float64]
    score_columns: NDArray[np.uint32]
    votes: NDArray[np.float64]

    def select(self, start: int, stop: int) -> Forest:
        """Return a view of the trees `start:stop`."""
        bounds = self.bounds[start : stop + 1]
        nodes = slice(bounds[0], bounds[-1])
        return Forest._make([bounds - bounds[0], *(array[nodes] for array in self[1:])])

    def list_members(self) -> list[Forest]:
        return [self.select(index, index + 1) for index in range(len(self.bounds) - 1)]

    def add_votes(self, X: NDArray[Any], scores: NDArray[np.float64], thread_count: int) -> None:
        """Add every tree's votes for `X[sample, feature]` to `scores[sample, column]`."""
        X = np.require(X, requirements=["C", "A", "W"])
        step = max(-(-len(X) // thread_count), _MIN_VOTES_PER_THREAD // len(self.bounds), 1)
        parts = [slice(start, start + step) for start in range(0, len(X), step)]
        # Unpickling from a memory map gives read-only arrays, which would compile the kernel again.
        forest = Forest._make(array if array.flags.writeable else array.copy() for array in self)
        map_in_threads(lambda part: _add_votes(forest, X[part], scores[part]), parts, thread_count)

    def compute_importances(self, feature_count: int) -> NDArray[Any]:
        return np.bincount(self.features + 1, self.gains, feature_count + 1)[1:]


def concatenate_forests(forests: Sequence[Forest]) -> Forest:
    """Join forests of one tree each."""
    bounds = np.cumsum([0, *(len(forest.features) for forest in forests)])
    return Forest._make([bounds, *map(np.concatenate, list(zip(*forests, strict=True))[1:])])


@inline
def _find_child(forest: Forest, node: np.uintp, value: float) -> np.uintp:
    is_right = (value >= forest.thresholds[node]) | ((value != value) & forest.is_missing_right[node])
    return np.uintp(node + forest.left_steps[node] + is_right)


@inline
def _find_leaves(
    forest: Forest, root: np.uintp, block: NDArray[Any], nodes: NDArray[np.uintp], pending: NDArray[np.uintp]
) -> None:
    """Advance all rows one level at a time: their loads overlap, and no branch depends on a value."""
    pending_count = np.uintp(len(block) if forest.features[root] >= 0 else 0)
    for row in range(len(block)):
        nodes[row], pending[row] = root, row
    while pending_count:
        for index in range(pending_count):
            row = pending[index]
            nodes[row] = _find_child(forest, nodes[row], block[row, np.uintp(forest.features[nodes[row]])])
        kept_count = np.uintp(0)
        for index in range(pending_count):
            row = pending[kept_count] = pending[index]
            kept_count += np.uintp(forest.features[nodes[row]] >= 0)
        pending_count = kept_count


@inline
def _add_stump_votes(forest: Forest, root: np.uintp, block: NDArray[Any], scores: NDArray[np.float64]) -> None:
    values, threshold = block[:, forest.features[root]], forest.thresholds[root]
    votes, score_columns = forest.votes[root + 1 :], forest.score_columns[root + 1 :]
    is_missing_right = forest.is_missing_right[root]
    for row in range(len(values)):
        side = np.uintp(not values[row] < threshold if is_missing_right else values[row] >= threshold)
        scores[row, score_columns[side]] += votes[side, 0]


@kernel
def _add_votes(forest: Forest, X: NDArray[Any], scores: NDArray[np.float64]) -> None:
    nodes, pending = np.empty(_BLOCK_SIZE, np.uintp), np.empty(_BLOCK_SIZE, np.uintp)
    width = forest.votes.shape[1]
    for start in range(0, len(X), _BLOCK_SIZE):
        block, block_scores = X[start : start + _BLOCK_SIZE], scores[start : start + _BLOCK_SIZE]
        for tree in range(len(forest.bounds) - 1):
            root = np.uintp(forest.bounds[tree])
            if width == 1 and forest.bounds[tree + 1] - forest.bounds[tree] == 3:
                _add_stump_votes(forest, root, block, block_scores)
                continue
            _find_leaves(forest, root, block, nodes, pending)
            for row in range(len(block)):
                leaf = nodes[row]
                for column in range(width):
                    block_scores[row, np.uintp(forest.score_columns[leaf] + column)] += forest.votes[leaf, column]
