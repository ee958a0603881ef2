"""Stages of decision trees, for Haar and LBP alike, evaluated without a branch per window.

Every node is evaluated, children first, and selects per lane between the values of its two sides. One side of a node
is *primary*, and its condition is that a window takes that side. Values are relative to the leaf that is reached
when no condition holds, so a node with a leaf on its other side only adds a *delta*. The value of any other subtree
waits on a stack.

Leaves are summed as 32-bit fixed point. Only if a sum is within the rounding error of the threshold, the stage runs
again on the leaves' residuals, which gives the float64 sum that OpenCV computes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import Trees

ACTION, DELTA, RESIDUAL = range(3)
"""The first columns of a program row."""
# The bits of an action, above which is the node's stack offset. The larger subtree comes first, which bounds the stack.
IS_CHILD, PUSHES, POPS = 1, 2, 4
STACK_STRIDE, STACK_SIZE = 16, 32
_THRESHOLD_EPSILON = np.float32(1e-5)
_INFINITE_LEAF = 2.0**24
"""A leaf of this magnitude decides its stage, like an infinite one."""

# The columns of `TreeOrder.stage_rows`: int64, then float64.
INITIAL_SUM, _INITIAL_RESIDUAL, TREE_COUNT, IS_LEAF = range(4)
OFFSET, RESIDUAL_SCALE, SCALE, THRESHOLD, FINITE_LIMIT = range(4, 9)
ROW_RANGES = 9
STAGE_COLUMN_COUNT = 13


class TreeOrder(NamedTuple):
    """The nodes that can change a result, in the order of evaluation.

    Attributes:
        nodes: The node's index in `Trees`.
        is_negated: Whether its primary side is the right one.
        columns: The first three columns of its program row.
        starts: (S + 1,): the position of each stage's first node.
        stage_rows: Constants of each stage, for `evaluate_tree_stage`.
    """

    nodes: NDArray[np.int64]
    is_negated: NDArray[np.bool_]
    columns: NDArray[np.int32]
    starts: NDArray[np.int64]
    stage_rows: NDArray[np.int64]

    def set_row_ranges(self, row_size: int, *bounds: NDArray[Any]) -> None:
        """Record up to 4 program rows per stage, which `sum_deltas` receives as offsets in the program."""
        self.stage_rows[:, ROW_RANGES : ROW_RANGES + len(bounds)] = np.transpose(bounds) * np.int64(row_size)


def _find_leaf_stages(trees: Trees, stages: Stages) -> NDArray[np.int64]:
    return np.arange(len(stages)).repeat(np.diff(stages.weak_starts)).repeat(np.diff(trees.node_starts) + 1)


def _quantize_leaves(trees: Trees, stages: Stages) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the (coarse, residual) words of each leaf, and the stage rows without the trees' base values."""
    tree_counts = np.diff(stages.weak_starts)
    leaf_starts = trees.node_starts[:-1] + np.arange(len(trees))
    leaf_stages = _find_leaf_stages(trees, stages)

    def compute_bounds(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.add.reduceat(np.maximum.reduceat(np.abs(values), leaf_starts), stages.weak_starts[:-1]) + 1

    # Replace each infinite leaf by a finite one with the same effect. NaN and +inf pass, even beside -inf.
    leaves = trees.leaves.astype(np.float64)
    always_fails, always_passes = leaves <= -_INFINITE_LEAF, ~(leaves < _INFINITE_LEAF)
    leaves[always_fails | always_passes] = 0
    finite_limits = np.ceil(compute_bounds(leaves))
    leaves[always_fails] = -3 * finite_limits[leaf_stages[always_fails]]
    leaves[always_passes] = 3 * np.ceil(compute_bounds(leaves))[leaf_stages[always_passes]]
    thresholds = (stages.thresholds - _THRESHOLD_EPSILON).astype(np.float64).clip(-finite_limits, finite_limits)

    scales = 2 ** np.floor(np.log2((2**31 - 2**21) / (compute_bounds(leaves) + np.abs(thresholds))))
    residual_scales = 2 ** np.floor(np.log2((2**31 - 1) / tree_counts))
    coarse, fractions = np.divmod(leaves * scales[leaf_stages], 1)
    words = np.stack([coarse, np.rint(fractions * residual_scales[leaf_stages])], axis=1).astype(np.int64)

    # With this offset a coarse sum below 0 fails, and one of at least the tree count passes.
    offsets = np.floor(thresholds * scales) - tree_counts + 1
    stage_rows = np.zeros((len(stages), STAGE_COLUMN_COUNT), np.int64)
    stage_rows[:, INITIAL_SUM], stage_rows[:, TREE_COUNT] = -offsets, tree_counts
    stage_rows[:, IS_LEAF] = stages.is_leaf
    stage_rows.view(np.float64)[:, OFFSET:ROW_RANGES] = np.c_[
        offsets, 1 / residual_scales, 1 / scales, thresholds, finite_limits
    ]
    return words, stage_rows


def _list_layers(roots: NDArray[Any], children: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the nodes at each depth."""
    layers = [roots]
    while len(below := (candidates := children[layers[-1]])[candidates < len(children)]):
        layers.append(below)
    return layers


def _prune_subtrees(trees: Trees, stages: Stages, children: NDArray[Any]) -> None:
    """In a stage of one tree whose sum is not reported, replace each subtree whose leaves all pass, or all fail."""
    leaf_stages = _find_leaf_stages(trees, stages)
    is_decisive = ((np.diff(stages.weak_starts) == 1) & ~stages.is_leaf)[leaf_stages]
    is_decisive &= np.abs(trees.leaves) < _INFINITE_LEAF
    passes = trees.leaves >= (stages.thresholds - _THRESHOLD_EPSILON)[leaf_stages]
    outcomes = np.r_[np.zeros(len(children)), is_decisive * np.where(passes, 1, -1)]
    replacements = np.arange(len(outcomes))
    for layer in reversed(_list_layers(trees.node_starts[:-1], children)):
        children[layer] = replacements[children[layer]]
        left, right = children[layer].T
        replacements[layer] = np.where(outcomes[left] * outcomes[right] > 0, left, layer)


def order_nodes(trees: Trees, stages: Stages, tree_keys: NDArray[Any]) -> TreeOrder:
    """Order the nodes of `trees`. Within a stage, trees are sorted by `tree_keys`."""
    words, stage_rows = _quantize_leaves(trees, stages)
    roots, tree_sizes = trees.node_starts[:-1], np.diff(trees.node_starts)
    node_count, node_trees = len(trees.children), np.arange(len(trees)).repeat(tree_sizes)[:, None]
    # Leaves are numbered after the nodes.
    children = roots[node_trees] + np.where(
        trees.children > 0, trees.children, node_count + node_trees - trees.children
    )
    _prune_subtrees(trees, stages, children)
    layers = _list_layers(roots, children)

    sizes, bases = np.zeros(node_count + len(words), np.int64), np.r_[np.zeros((node_count, 2), np.int64), words]
    is_negated = np.zeros(node_count, np.bool_)
    for layer in reversed(layers):
        left_size, right_size = sizes[children[layer]].T
        sizes[layer] = left_size + right_size + 1
        is_negated[layer] = (right_size > 0) & ((left_size == 0) | (right_size < left_size))
        bases[layer] = bases[children[layer, 1 - is_negated[layer]]]
    primary, secondary = np.where(is_negated[:, None], children[:, ::-1], children).T
    stage_rows[:, INITIAL_SUM : _INITIAL_RESIDUAL + 1] += np.add.reduceat(bases[roots], stages.weak_starts[:-1])

    tree_order = np.lexsort([tree_keys, np.arange(len(stages)).repeat(np.diff(stages.weak_starts))])
    positions, actions = np.zeros_like(sizes), np.zeros_like(sizes)
    tree_starts = np.r_[0, sizes[roots[tree_order]].cumsum()]
    positions[roots[tree_order]] = tree_starts[1:] - 1
    for layer in layers:
        has_subtree, offsets = sizes[secondary[layer]] > 0, actions[layer] & -STACK_STRIDE
        actions[layer] |= has_subtree * POPS
        actions[secondary[layer]] = offsets | IS_CHILD | PUSHES
        actions[primary[layer]] = offsets + has_subtree * STACK_STRIDE | IS_CHILD
        positions[primary[layer]] = positions[layer] - 1
        positions[secondary[layer]] = positions[layer] - 1 - sizes[primary[layer]]
    nodes = np.concatenate(layers)
    nodes = nodes[np.argsort(positions[nodes])]
    columns = np.c_[actions[:node_count], bases[primary] - bases[secondary]].astype(np.int32)
    return TreeOrder(nodes, is_negated[nodes], columns[nodes], tree_starts[stages.weak_starts], stage_rows)
