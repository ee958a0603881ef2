"""The evaluator for trees of local binary patterns.

The table is a 16-bit integral that wraps, unless a cell's sum needs 32 bits. A subset is two 16-byte blocks: one
comparison selects the block, four select a byte in it by a shuffle, and three select a bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import LbpTrees
from haarvest.detection.chains import IS_ROOT, create_chains, evaluate_tree_stage, sum_deltas
from haarvest.detection.integrals import MAX_NARROW_AREA, integrate_tile
from haarvest.detection.layout import Layout, compute_offset
from haarvest.detection.plan import Program, evaluate_stage, prepare_tile
from haarvest.jit import implement, inline
from haarvest.simd import (
    BLOCK_BYTES,
    Pointer,
    Vector,
    broadcast,
    cast_pointer,
    get_pointer,
    load_lanes,
    load_vector,
    reinterpret,
    select,
    shuffle_bytes,
    widen_deinterleaved,
)

_SUBSET, _CORNERS, _CORNER_COUNT = 3, 11, 16
_ROW_SIZE = _CORNERS + _CORNER_COUNT
_ROW_COST = 16.0
_PASS_RATE = 0.4


class LbpEvaluator(NamedTuple):
    stage_rows: NDArray[np.int64]
    bias: int
    """Moves an unsigned cell sum into the table's signed range."""


def compile_lbp(trees: LbpTrees, stages: Stages, layout: Layout) -> tuple[LbpEvaluator, Program]:
    """Translate `trees` to a program for tiles of `layout`."""
    chains = create_chains(trees, stages, np.zeros(len(trees.cells)))
    chains.set_row_starts(chains.starts)
    x, y, width, height = trees.cells[chains.nodes].T[..., None]
    grid_rows, grid_columns = np.divmod(np.arange(_CORNER_COUNT, dtype=np.int32), 4)
    corners = compute_offset(layout, x + grid_columns * width, y + grid_rows * height)
    # The kernel tests `cell < center` and whether a bit is clear, so reverse and invert the subsets.
    bits = np.unpackbits(trees.subsets[chains.nodes].view(np.uint8), axis=1, bitorder="little")
    subsets = np.packbits(bits[:, ::-1] == chains.is_negated[:, None], axis=1, bitorder="little")
    rows = np.c_[chains.columns, np.ascontiguousarray(subsets).view(np.int32), corners].astype(np.int32)
    is_narrow = (width * height).max() <= MAX_NARROW_AREA
    dtypes = (np.int16 if is_narrow else np.int32, np.int16, np.float64)
    program = Program(rows, _CORNER_COUNT, chains.starts, _ROW_COST, _PASS_RATE, layout.step**2, dtypes)
    return LbpEvaluator(chains.stage_rows, 2**15 if is_narrow else 0), program


@implement(prepare_tile, LbpEvaluator)
def _prepare_tile(evaluator: LbpEvaluator, layout: Layout, workspace: Any, column_count: int, row_count: int) -> None:
    integrate_tile(layout, workspace, column_count, row_count, False)
    if workspace.norms[0] == 0:  # LBP needs no norm, so every window keeps 1.
        for position in range(len(workspace.norms)):
            workspace.norms[position] = 1


@inline
def _subtract_neighbors(table: Pointer, corners: Pointer, bias: int) -> tuple[Vector, Vector, Vector]:
    """Return the three differences of four corners in a row, each plus `bias`, which is its own negative."""
    second, third = load_vector(table, corners[1]) + bias, load_vector(table, corners[2])
    return second - load_vector(table, corners[0]), third - second, load_vector(table, corners[3]) + bias - third


@implement(sum_deltas, LbpEvaluator)
def _sum_deltas(
    evaluator: Any, program: Pointer, rows: tuple[int, int], column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    chain_total, zero = total, broadcast(np.int16(0))
    for index in range(rows[0], rows[1]):
        row = get_pointer(program, index * _ROW_SIZE)
        first = _subtract_neighbors(table, get_pointer(row, _CORNERS), 0)
        second = _subtract_neighbors(table, get_pointer(row, _CORNERS + 4), evaluator.bias)
        third = _subtract_neighbors(table, get_pointer(row, _CORNERS + 8), 0)
        fourth = _subtract_neighbors(table, get_pointer(row, _CORNERS + 12), evaluator.bias)
        center = third[1] - second[1]
        # Bits 7 to 0 of the pattern go clockwise from the top left. Both bytes of a lane hold the same value.
        is_upper_block = second[0] - first[0] < center
        byte_index = select(second[1] - first[1] < center, 0x0808, zero)
        byte_index |= select(second[2] - first[2] < center, 0x0404, zero)
        byte_index |= select(third[2] - second[2] < center, 0x0202, zero)
        byte_index |= select(fourth[2] - third[2] < center, 0x0101, zero)
        bit = select(fourth[1] - third[1] < center, -1, zero) ^ 0x0F0F
        bit &= select(fourth[0] - third[0] < center, -1, zero) ^ 0x3333
        bit &= select(third[0] - second[0] < center, -1, zero) ^ 0x5555
        subset, selector = cast_pointer(get_pointer(row, _SUBSET), np.uint8), reinterpret(byte_index, np.uint8)
        lower = reinterpret(shuffle_bytes(load_lanes(subset, 0, BLOCK_BYTES), selector), np.int16)
        upper = reinterpret(shuffle_bytes(load_lanes(subset, BLOCK_BYTES, BLOCK_BYTES), selector), np.int16)
        holds = widen_deinterleaved(select(is_upper_block, upper, lower) & bit) == 0
        chain_total = select(holds, chain_total + row[column], total)
        if row[IS_ROOT]:
            total = chain_total
    return total


implement(evaluate_stage, LbpEvaluator)(evaluate_tree_stage.py_func)
