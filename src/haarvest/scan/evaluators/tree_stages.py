"""Runs the stages of decision trees that `programs/tree_stages.py` describes."""

from typing import Any

import numpy as np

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
from haarvest.scan.programs.tree_stages import (
    ACTION,
    DELTA,
    FINITE_LIMIT,
    INITIAL_SUM,
    IS_CHILD,
    IS_LEAF,
    OFFSET,
    POPS,
    PUSHES,
    RESIDUAL_SCALE,
    ROW_RANGES,
    SCALE,
    STACK_STRIDE,
    STAGE_COLUMN_COUNT,
    THRESHOLD,
    TREE_COUNT,
)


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
    if action == IS_CHILD:
        return total, select(holds, sums[1] + row[column], total)
    offset = (action & -STACK_STRIDE) * (LANE_COUNT // STACK_STRIDE)
    value = select(holds, sums[1] + row[column], load_vector(stack, offset) if action & POPS else total)
    if action & PUSHES:
        store_vector(stack, offset, value)
        return total, total
    return total if action & IS_CHILD else value, value


@inline
def evaluate_tree_stage(
    evaluator: Any, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    """`evaluate_stage` for an evaluator with `stage_rows`. The score is a leaf stage's sum."""
    constants = get_pointer(evaluator.stage_rows, stage * STAGE_COLUMN_COUNT)
    rows = get_pointer(constants, ROW_RANGES)
    word, coarse = 0, broadcast(np.int32(0))
    while True:
        total = broadcast(np.int32(constants[INITIAL_SUM + word]))
        total = sum_deltas(evaluator, program, rows, DELTA + word, table, norms, total)
        if word == 1:
            break
        mask &= int(pack_bits(narrow_interleaved(total) >= 0))
        even, odd = split_halves(reinterpret(total, np.uint32))
        if not (pack_bits(minimum(even, odd) < constants[TREE_COUNT]) | mask & -constants[IS_LEAF]):
            return mask
        word, coarse = 1, total
    coarse, total = interleave(coarse), interleave(total)
    reals = cast_pointer(constants, np.float64)
    sums = convert(coarse, np.float64) + reals[OFFSET] + convert(total, np.float64) * reals[RESIDUAL_SCALE]
    sums *= reals[SCALE]
    store_vector(scores, 0, select(sums > reals[FINITE_LIMIT], np.nan, sums))
    return mask & int(pack_bits(sums >= reals[THRESHOLD]))
