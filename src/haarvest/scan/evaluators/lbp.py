"""The evaluator for trees of local binary patterns. `programs/lbp.py` describes its program."""

from typing import Any, NamedTuple

import numpy as np

from haarvest.jit import implement, inline, subroutine
from haarvest.jit.memory import Struct, get_array
from haarvest.jit.simd import (
    LANE_COUNT,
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
    store_vector,
    widen_deinterleaved,
)
from haarvest.scan.evaluators.integrals import integrate_tile
from haarvest.scan.evaluators.tree_stages import apply_node, evaluate_tree_stage, sum_deltas
from haarvest.scan.interfaces import Workspace, evaluate_stage, load_corners, load_evaluator, prepare_tile
from haarvest.scan.layout import Layout
from haarvest.scan.programs.lbp import CORNERS, ROW_SIZE, SUBSET
from haarvest.scan.programs.tree_stages import STACK_SIZE
from haarvest.scan.structs import DTYPES, NARROW_LBP, WIDE_LBP
from haarvest.scan.tiles import scan_bands

_NARROW_DTYPES, _WIDE_DTYPES = DTYPES[NARROW_LBP], DTYPES[WIDE_LBP]
_POWERS_OF_TWO = 0x8040201008040201 - 2**64


class LbpKind(NamedTuple):
    bias: int
    """Moves an unsigned cell sum into the table's signed range."""


class LbpEvaluator(NamedTuple):
    bias: int
    stage_rows: Pointer


@implement(load_evaluator, LbpKind)
def _load_evaluator(kind: LbpKind, scanner: Struct, level: Struct) -> LbpEvaluator:
    return LbpEvaluator(kind.bias, get_array(scanner, scanner.stage_rows, np.int64))


@implement(prepare_tile, LbpEvaluator)
def _prepare_tile(
    evaluator: LbpEvaluator, layout: Layout, workspace: Workspace, column_count: int, row_count: int
) -> None:
    integrate_tile(layout, workspace, column_count, row_count, False)
    for row in range(row_count):  # LBP needs no norm, so every window keeps 1.
        for column in range(0, column_count, LANE_COUNT):
            store_vector(workspace.norms, row * layout.pitch + column, broadcast(np.int16(1)))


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
        row, offset = get_pointer(program, offset), offset + ROW_SIZE
        first = _subtract_neighbors(table, get_pointer(row, CORNERS), 0)
        second = _subtract_neighbors(table, get_pointer(row, CORNERS + 4), evaluator.bias)
        third = _subtract_neighbors(table, get_pointer(row, CORNERS + 8), 0)
        fourth = _subtract_neighbors(table, get_pointer(row, CORNERS + 12), evaluator.bias)
        center = third[1] - second[1]
        # Bits 7 to 0 of the pattern go clockwise from the top left.
        is_upper_block = second[0] - first[0] < center
        byte_index = _append_bit(_append_bit(zero, second[1] - first[1] < center), second[2] - first[2] < center)
        byte_index = _append_bit(_append_bit(byte_index, third[2] - second[2] < center), fourth[2] - third[2] < center)
        bit_index = _append_bit(_append_bit(zero, fourth[1] - third[1] < center), fourth[0] - third[0] < center)
        bit_index = _append_bit(bit_index, third[0] - second[0] < center)
        subset, selector = get_pointer(row, SUBSET), reinterpret(byte_index, np.int8)
        lower = shuffle_bytes(reinterpret(load_lanes(subset, 0, 4), np.int8), selector)
        upper = shuffle_bytes(reinterpret(load_lanes(subset, 4, 4), np.int8), selector)
        bit = reinterpret(shuffle_bytes(powers_of_two, reinterpret(bit_index, np.int8)), np.int16)
        bit &= select(is_upper_block, reinterpret(upper, np.int16), reinterpret(lower, np.int16))
        holds = widen_deinterleaved(bit & 0xFF) == 0
        sums = apply_node(row, column, holds, sums, stack)
    return sums[0]


implement(evaluate_stage, LbpEvaluator)(evaluate_tree_stage)


@subroutine
def scan_narrow_lbp(scan: Pointer, thread_index: int) -> int:
    """Scan with a 16-bit table."""
    return scan_bands(NARROW_LBP, LbpKind(2**15), _NARROW_DTYPES, scan, thread_index)


@subroutine
def scan_wide_lbp(scan: Pointer, thread_index: int) -> int:
    """Scan with a 32-bit table."""
    return scan_bands(WIDE_LBP, LbpKind(0), _WIDE_DTYPES, scan, thread_index)
