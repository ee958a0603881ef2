"""Stages of decision trees, for Haar and LBP alike, evaluated without a branch per window.

A tree becomes *chains*: paths of nodes, listed from the deepest up to the root. A node adds its *delta* if its own
condition and those of all nodes above it hold. A stump is a chain of one node.

Leaves are summed as 32-bit fixed point. Only if a sum is within the rounding error of the threshold, the stage runs
again on the leaves' residuals, which gives the float64 sum that OpenCV computes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import Trees
from haarvest.errors import ModelError
from haarvest.jit import inline, interface
from haarvest.simd import (
    Pointer,
    Vector,
    broadcast,
    cast_pointer,
    convert,
    get_pointer,
    interleave,
    pack_bits,
    select,
    store_vector,
)

MAX_ROW_COUNT = 1_000_000
IS_ROOT, DELTA, RESIDUAL = range(3)
"""The first columns of a program row."""
_THRESHOLD_EPSILON = np.float32(1e-5)
_INFINITE_LEAF = 2.0**24
"""A leaf of this magnitude decides its stage, like an infinite one."""

# The columns of `Chains.stage_rows`: int64, then float64.
_FIRST_ROW, _END_ROW, _INITIAL_SUM, _INITIAL_RESIDUAL, _TREE_COUNT, _IS_LEAF = range(6)
_OFFSET, _RESIDUAL_SCALE, _SCALE, _THRESHOLD, _FINITE_LIMIT = range(6, 11)
_STAGE_COLUMN_COUNT = 11


class Chains(NamedTuple):
    """The chains of all trees, one entry per node on a chain, in the order of evaluation.

    Attributes:
        nodes: The node's index in `Trees`.
        is_negated: Whether the condition is that the node branches right.
        columns: The first three columns of its program row.
        starts: (S + 1,): the first entry of each stage.
        stage_rows: Constants of each stage, for `evaluate_tree_stage`, once `set_row_starts` has run.
    """

    nodes: NDArray[np.int64]
    is_negated: NDArray[np.bool_]
    columns: NDArray[np.int32]
    starts: NDArray[np.int64]
    stage_rows: NDArray[np.int64]

    def set_row_starts(self, row_starts: NDArray[np.int64]) -> None:
        """Record the range of program rows of each stage."""
        self.stage_rows[:, _FIRST_ROW], self.stage_rows[:, _END_ROW] = row_starts[:-1], row_starts[1:]


def _quantize_leaves(trees: Trees, stages: Stages) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the (coarse, residual) words of each leaf, and the stage rows without the trees' base values."""
    tree_counts = np.diff(stages.weak_starts)
    leaf_starts = trees.node_starts[:-1] + np.arange(len(trees))
    leaf_stages = np.arange(len(stages)).repeat(tree_counts).repeat(np.diff(trees.node_starts) + 1)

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
    stage_rows[:, _IS_LEAF] = ~np.isin(np.arange(len(stages)), stages.parents)
    stage_rows.view(np.float64)[:, _OFFSET:] = np.c_[
        offsets, 1 / residual_scales, 1 / scales, thresholds, finite_limits
    ]
    return words, stage_rows


def create_chains(trees: Trees, stages: Stages, sort_keys: NDArray[Any]) -> Chains:
    """Decompose `trees`. Within a stage, chains are ordered by the `sort_keys` of their deepest nodes."""
    words, stage_rows = _quantize_leaves(trees, stages)
    node_trees = np.arange(len(trees)).repeat(np.diff(trees.node_starts))
    is_internal = trees.children > 0
    children = trees.node_starts[node_trees, None] + np.where(is_internal, 0, node_trees[:, None]) + abs(trees.children)

    # A node's condition is its primary side: an internal child if there is one. Its base value is that of the
    # leaf which is reached when no condition holds.
    nodes = np.arange(len(children))
    primary_sides = (is_internal[:, 1] & ~is_internal[:, 0]).astype(np.int64)
    base_leaves, is_pending = children.copy(), is_internal.copy()
    while is_pending.any():
        pending = base_leaves[is_pending]
        base_leaves[is_pending] = children[pending, 1 - primary_sides[pending]]
        is_pending[is_pending] = is_internal[pending, 1 - primary_sides[pending]]
    bases = words[base_leaves[nodes, 1 - primary_sides]]
    deltas = words[base_leaves[nodes, primary_sides]] - bases
    stage_rows[:, _INITIAL_SUM : _INITIAL_RESIDUAL + 1] += np.add.reduceat(
        bases[trees.node_starts[:-1]], stages.weak_starts[:-1]
    )

    parents, parent_sides = np.full(len(nodes), -1), np.zeros(len(nodes), np.int64)
    parents[children[is_internal]], parent_sides[children[is_internal]] = np.nonzero(is_internal)
    node_stages = np.searchsorted(stages.weak_starts, node_trees, "right") - 1
    current = nodes[~is_internal.any(axis=1)]
    current = current[np.lexsort([sort_keys[current], node_stages[current]])]
    chains, sides, owns_delta = np.arange(len(current)), primary_sides[current], np.ones(len(current), np.int64)
    entries, entry_count = [], 0
    while len(current):
        entries.append(np.c_[chains, current, sides, parents[current] < 0, deltas[current] * owns_delta[:, None]])
        if (entry_count := entry_count + len(current)) > MAX_ROW_COUNT:
            raise ModelError(f"the paths of all trees have more than {MAX_ROW_COUNT} nodes in total")
        has_parent = parents[current] >= 0
        chains, current, owns_delta = chains[has_parent], current[has_parent], owns_delta[has_parent]
        sides, current = parent_sides[current], parents[current]
        owns_delta &= sides == primary_sides[current]
    table = np.concatenate(entries)
    table = table[np.argsort(table[:, 0], kind="stable")]
    starts = np.searchsorted(node_stages[table[:, 1]], np.arange(len(stages) + 1))
    return Chains(table[:, 1], table[:, 2] == 1, table[:, 3:].astype(np.int32), starts, stage_rows)


@interface
def sum_deltas(
    evaluator: Any, program: Pointer, rows: tuple[int, int], column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    """Add `column` of each program row in the range `rows` whose conditions hold. Lanes are deinterleaved."""


@inline
def evaluate_tree_stage(
    evaluator: Any, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    """`evaluate_stage` for an evaluator with `stage_rows`. The score is a leaf stage's sum."""
    constants = get_pointer(evaluator.stage_rows, stage * _STAGE_COLUMN_COUNT)
    rows = (constants[_FIRST_ROW], constants[_END_ROW])
    word, coarse = 0, broadcast(np.int32(0))
    while True:
        total = broadcast(np.int32(constants[_INITIAL_SUM + word]))
        total = interleave(sum_deltas(evaluator, program, rows, DELTA + word, table, norms, total))
        if word == 1:
            break
        mask &= ~pack_bits(total < 0)
        if not mask & (pack_bits(total < constants[_TREE_COUNT]) | -constants[_IS_LEAF]):
            return mask
        word, coarse = 1, total
    reals = cast_pointer(constants, np.float64)
    sums = convert(coarse, np.float64) + reals[_OFFSET] + convert(total, np.float64) * reals[_RESIDUAL_SCALE]
    sums *= reals[_SCALE]
    store_vector(scores, 0, select(sums > reals[_FINITE_LIMIT], np.nan, sums))
    passed: int = pack_bits(sums >= reals[_THRESHOLD])
    return mask & passed
