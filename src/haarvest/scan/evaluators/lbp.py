"""The evaluator for trees of local binary patterns.

The table is a 16-bit integral that wraps, unless a cell's sum needs 32 bits. A subset is two 16-byte blocks: one
comparison selects the block, four select a byte in it by a shuffle, and three select a bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import LbpTrees
from haarvest.imaging.integral import MAX_NARROW_AREA
from haarvest.jit import implement, inline
from haarvest.jit.simd import (
    Pointer,
    Vector,
    allocate_vectors,
    broadcast,
    broadcast_like,
    convert,
    get_pointer,
    load_lanes,
    reinterpret,
    select,
    shuffle_bytes,
    widen_deinterleaved,
)
from haarvest.scan.evaluators.integrals import integrate_tile
from haarvest.scan.evaluators.tree_stages import STACK_SIZE, apply_node, evaluate_tree_stage, order_nodes, sum_deltas
from haarvest.scan.layout import Layout, compute_offset, load_corners
from haarvest.scan.plan import Program, evaluate_stage, prepare_tile

_SUBSET, _CORNERS, _CORNER_COUNT = 3, 11, 16
_ROW_SIZE = _CORNERS + _CORNER_COUNT
_POWERS_OF_TWO = 0x8040201008040201 - 2**64
_ROW_COST = 16.0
_PASS_RATE = 0.4


class LbpEvaluator(NamedTuple):
    stage_rows: NDArray[np.int64]
    bias: int
    """Moves an unsigned cell sum into the table's signed range."""


def compile_lbp(trees: LbpTrees, stages: Stages, layout: Layout) -> tuple[LbpEvaluator, Program]:
    """Translate `trees` to a program for tiles of `layout`."""
    order = order_nodes(trees, stages, np.zeros(len(trees)))
    order.set_row_ranges(_ROW_SIZE, order.starts[:-1], order.starts[1:])
    x, y, width, height = trees.cells[order.nodes].T[..., None]
    grid_rows, grid_columns = np.divmod(np.arange(_CORNER_COUNT, dtype=np.int32), 4)
    corners = compute_offset(layout, x + grid_columns * width, y + grid_rows * height)
    # The kernel tests `cell < center` and whether a bit is clear, so reverse and invert the subsets.
    bits = np.unpackbits(trees.subsets[order.nodes].view(np.uint8), axis=1, bitorder="little")
    subsets = np.packbits(bits[:, ::-1] == order.is_negated[:, None], axis=1, bitorder="little")
    rows = np.c_[order.columns, np.ascontiguousarray(subsets).view(np.int32), corners].astype(np.int32)
    is_narrow = (width * height).max() <= MAX_NARROW_AREA
    dtypes = (np.int16 if is_narrow else np.int32, np.int16, np.float64)
    program = Program(rows, _CORNER_COUNT, order.starts, _ROW_COST, _PASS_RATE, layout.step**2, dtypes)
    return LbpEvaluator(order.stage_rows, 2**15 if is_narrow else 0), program


@implement(prepare_tile, LbpEvaluator)
def _prepare_tile(evaluator: LbpEvaluator, layout: Layout, workspace: Any, column_count: int, row_count: int) -> None:
    integrate_tile(layout, workspace, column_count, row_count, False)
    if workspace.norms[0] == 0:  # LBP needs no norm, so every window keeps 1.
        for position in range(len(workspace.norms)):
            workspace.norms[position] = 1


@inline
def _subtract_neighbors(table: Pointer, corners: Pointer, bias: int) -> tuple[Vector, Vector, Vector]:
    """Return the three differences of four corners in a row, each plus `bias`, which is its own negative."""
    first, second = load_corners(table, corners)
    third, fourth = load_corners(table, get_pointer(corners, 2))
    return second + bias - first, third - (second + bias), fourth + bias - third


@inline
def _append_bit(bits: Vector, condition: Vector) -> Vector:
    return bits + bits + convert(condition, np.int16)


@implement(sum_deltas, LbpEvaluator)
def _sum_deltas(
    evaluator: Any, program: Pointer, rows: Pointer, column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    sums, zero, stack = (total, total), broadcast(np.int16(0)), allocate_vectors(np.int32, STACK_SIZE)
    powers_of_two = reinterpret(broadcast_like(load_lanes(rows, 0, 2), _POWERS_OF_TWO), np.int8)
    offset = rows[0]
    while offset < rows[1]:
        row, offset = get_pointer(program, offset), offset + _ROW_SIZE
        first = _subtract_neighbors(table, get_pointer(row, _CORNERS), 0)
        second = _subtract_neighbors(table, get_pointer(row, _CORNERS + 4), evaluator.bias)
        third = _subtract_neighbors(table, get_pointer(row, _CORNERS + 8), 0)
        fourth = _subtract_neighbors(table, get_pointer(row, _CORNERS + 12), evaluator.bias)
        center = third[1] - second[1]
        # Bits 7 to 0 of the pattern go clockwise from the top left.
        is_upper_block = second[0] - first[0] < center
        byte_index = _append_bit(_append_bit(zero, second[1] - first[1] < center), second[2] - first[2] < center)
        byte_index = _append_bit(_append_bit(byte_index, third[2] - second[2] < center), fourth[2] - third[2] < center)
        bit_index = _append_bit(_append_bit(zero, fourth[1] - third[1] < center), fourth[0] - third[0] < center)
        bit_index = _append_bit(bit_index, third[0] - second[0] < center)
        subset, selector = get_pointer(row, _SUBSET), reinterpret(byte_index, np.int8)
        lower = shuffle_bytes(reinterpret(load_lanes(subset, 0, 4), np.int8), selector)
        upper = shuffle_bytes(reinterpret(load_lanes(subset, 4, 4), np.int8), selector)
        bit = reinterpret(shuffle_bytes(powers_of_two, reinterpret(bit_index, np.int8)), np.int16)
        bit &= select(is_upper_block, reinterpret(upper, np.int16), reinterpret(lower, np.int16))
        holds = widen_deinterleaved(bit & 0xFF) == 0
        sums = apply_node(row, column, holds, sums, stack)
    return sums[0]


implement(evaluate_stage, LbpEvaluator)(evaluate_tree_stage)
