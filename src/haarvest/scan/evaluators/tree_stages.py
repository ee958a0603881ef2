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
from haarvest.jit import inline, interface
from haarvest.jit.simd import (
    LANE_COUNT,
    Pointer,
    Vector,
    broadcast,
    cast_pointer,
    convert,
    get_pointer,
    interleave,
    load_vector,
    minimum,
    narrow_interleaved,
    pack_bits,
    reinterpret,
    select,
    split_halves,
    store_vector,
)

ACTION, DELTA, RESIDUAL = range(3)
"""The first columns of a program row."""
# The bits of an action, above which is the node's stack offset. The larger subtree comes first, which bounds the stack.
_IS_CHILD, _PUSHES, _POPS = 1, 2, 4
STACK_SIZE = 32
_THRESHOLD_EPSILON = np.float32(1e-5)
_INFINITE_LEAF = 2.0**24
"""A leaf of this magnitude decides its stage, like an infinite one."""

# The columns of `TreeOrder.stage_rows`: int64, then float64.
_INITIAL_SUM, _INITIAL_RESIDUAL, _TREE_COUNT, _IS_LEAF = range(4)
_OFFSET, _RESIDUAL_SCALE, _SCALE, _THRESHOLD, _FINITE_LIMIT = range(4, 9)
_ROW_RANGES = 9
_STAGE_COLUMN_COUNT = 13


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
        self.stage_rows[:, _ROW_RANGES : _ROW_RANGES + len(bounds)] = np.transpose(bounds) * np.int64(row_size)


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
    stage_rows = np.zeros((len(stages), _STAGE_COLUMN_COUNT), np.int64)
    stage_rows[:, _INITIAL_SUM], stage_rows[:, _TREE_COUNT] = -offsets, tree_counts
    stage_rows[:, _IS_LEAF] = stages.is_leaf
    stage_rows.view(np.float64)[:, _OFFSET:_ROW_RANGES] = np.c_[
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
    stage_rows[:, _INITIAL_SUM : _INITIAL_RESIDUAL + 1] += np.add.reduceat(bases[roots], stages.weak_starts[:-1])

    tree_order = np.lexsort([tree_keys, np.arange(len(stages)).repeat(np.diff(stages.weak_starts))])
    positions, actions = np.zeros_like(sizes), np.zeros_like(sizes)
    tree_starts = np.r_[0, sizes[roots[tree_order]].cumsum()]
    positions[roots[tree_order]] = tree_starts[1:] - 1
    for layer in layers:
        has_subtree, offsets = sizes[secondary[layer]] > 0, actions[layer] & -LANE_COUNT
        actions[layer] |= has_subtree * _POPS
        actions[secondary[layer]] = offsets | _IS_CHILD | _PUSHES
        actions[primary[layer]] = offsets + has_subtree * LANE_COUNT | _IS_CHILD
        positions[primary[layer]] = positions[layer] - 1
        positions[secondary[layer]] = positions[layer] - 1 - sizes[primary[layer]]
    nodes = np.concatenate(layers)
    nodes = nodes[np.argsort(positions[nodes])]
    columns = np.c_[actions[:node_count], bases[primary] - bases[secondary]].astype(np.int32)
    return TreeOrder(nodes, is_negated[nodes], columns[nodes], tree_starts[stages.weak_starts], stage_rows)


@interface
def sum_deltas(
    evaluator: Any, program: Pointer, rows: Pointer, column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    """Add a stage's trees to `total`, whose lanes are deinterleaved. `column` is `DELTA` or `RESIDUAL`."""


@inline
def apply_node(row: Pointer, column: int, holds: Vector, sums: Any, stack: Pointer) -> tuple[Vector, Vector]:
    """Update `sums`: the total of the finished trees, and that plus the value of the latest subtree."""
    total, action = sums[0], row[ACTION]
    if action == 0:
        total = select(holds, sums[1] + row[column], total)
        return total, total
    if action == _IS_CHILD:
        return total, select(holds, sums[1] + row[column], total)
    value = select(holds, sums[1] + row[column], load_vector(stack, action & -LANE_COUNT) if action & _POPS else total)
    if action & _PUSHES:
        store_vector(stack, action & -LANE_COUNT, value)
        return total, total
    return total if action & _IS_CHILD else value, value


@inline
def evaluate_tree_stage(
    evaluator: Any, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    """`evaluate_stage` for an evaluator with `stage_rows`. The score is a leaf stage's sum."""
    constants = get_pointer(evaluator.stage_rows, stage * _STAGE_COLUMN_COUNT)
    rows = get_pointer(constants, _ROW_RANGES)
    word, coarse = 0, broadcast(np.int32(0))
    while True:
        total = broadcast(np.int32(constants[_INITIAL_SUM + word]))
        total = sum_deltas(evaluator, program, rows, DELTA + word, table, norms, total)
        if word == 1:
            break
        mask &= int(pack_bits(narrow_interleaved(total) >= 0))
        even, odd = split_halves(reinterpret(total, np.uint32))
        if not (pack_bits(minimum(even, odd) < constants[_TREE_COUNT]) | mask & -constants[_IS_LEAF]):
            return mask
        word, coarse = 1, total
    coarse, total = interleave(coarse), interleave(total)
    reals = cast_pointer(constants, np.float64)
    sums = convert(coarse, np.float64) + reals[_OFFSET] + convert(total, np.float64) * reals[_RESIDUAL_SCALE]
    sums *= reals[_SCALE]
    store_vector(scores, 0, select(sums > reals[_FINITE_LIMIT], np.nan, sums))
    return mask & int(pack_bits(sums >= reals[_THRESHOLD]))
