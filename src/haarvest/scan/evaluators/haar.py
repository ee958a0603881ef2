"""The evaluator for trees of Haar features. `programs/haar.py` describes its program."""

from typing import Any, NamedTuple

import numpy as np

from haarvest.jit import implement, inline, subroutine
from haarvest.jit.memory import Struct, get_array
from haarvest.jit.simd import (
    Pointer,
    Vector,
    allocate_vectors,
    broadcast,
    cast_pointer,
    convert,
    deinterleave,
    get_pointer,
    load_vector,
    select,
    widen_deinterleaved,
)
from haarvest.scan.evaluators.integrals import integrate_tile, normalize_variance
from haarvest.scan.evaluators.tree_stages import apply_node, evaluate_tree_stage, sum_deltas
from haarvest.scan.interfaces import Workspace, evaluate_stage, load_corners, load_evaluator, prepare_tile
from haarvest.scan.layout import Layout
from haarvest.scan.programs.haar import CORNERS, EDGE, FACTOR, FORM, ROW_SIZE, TERM, THRESHOLD, TWO_RECTANGLES
from haarvest.scan.programs.tree_stages import STACK_SIZE
from haarvest.scan.structs import DTYPES, LARGE_HAAR, NARROW_HAAR, WIDE_HAAR
from haarvest.scan.tiles import scan_bands

_NARROW_DTYPES, _WIDE_DTYPES = DTYPES[NARROW_HAAR], DTYPES[WIDE_HAAR]


class HaarKind(NamedTuple):
    accumulator: Any
    """An integer dtype that holds a window's sum of squares."""
    bias: int
    """Moves an unsigned rectangle sum into the table's signed range."""


class HaarEvaluator(NamedTuple):
    accumulator: Any
    bias: int
    stage_rows: Pointer
    norm_limit: np.float32
    has_tilted: bool


@implement(load_evaluator, HaarKind)
def _load_evaluator(kind: HaarKind, scanner: Struct, level: Struct) -> HaarEvaluator:
    stage_rows = get_array(scanner, scanner.stage_rows, np.int64)
    return HaarEvaluator(kind.accumulator, kind.bias, stage_rows, scanner.norm_limit, scanner.has_tilted != 0)


@implement(prepare_tile, HaarEvaluator)
def _prepare_tile(
    evaluator: HaarEvaluator, layout: Layout, workspace: Workspace, column_count: int, row_count: int
) -> None:
    integrate_tile(layout, workspace, column_count, row_count, evaluator.has_tilted)
    normalize_variance(evaluator, layout, workspace, column_count, row_count)


@inline
def _subtract_corners(table: Pointer, row: Pointer, index: int) -> Vector:
    """Return the corner `index` minus the next one."""
    first, second = load_corners(table, get_pointer(row, CORNERS + index))
    return first - second


@implement(sum_deltas, HaarEvaluator)
def _sum_deltas(
    evaluator: Any, program: Pointer, rows: Pointer, column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    norm, offset = deinterleave(load_vector(norms, 0)), rows[0]
    while offset < rows[1]:
        row, offset = get_pointer(program, offset), offset + ROW_SIZE
        inner = _subtract_corners(table, row, 4)
        value = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2) + inner + inner
        holds = convert(widen_deinterleaved(value), np.float32) * norm < cast_pointer(row, np.float32)[THRESHOLD]
        total = select(holds, total + row[column], total)
    while offset < rows[2]:
        row, offset = get_pointer(program, offset), offset + ROW_SIZE
        inner = _subtract_corners(table, row, 4) + _subtract_corners(table, row, 6)
        value = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2) + inner * row[FACTOR]
        holds = convert(widen_deinterleaved(value), np.float32) * norm < cast_pointer(row, np.float32)[THRESHOLD]
        total = select(holds, total + row[column], total)

    sums, terms, stack = (total, total), broadcast(np.float32(0)), allocate_vectors(np.int32, STACK_SIZE)
    while offset < rows[3]:
        row, offset = get_pointer(program, offset), offset + ROW_SIZE
        reals = cast_pointer(row, np.float32)
        outer = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2)
        if row[FORM] >= EDGE:
            inner = _subtract_corners(table, row, 4)
            if row[FORM] > EDGE:
                inner += _subtract_corners(table, row, 6)
                if row[FORM] > TWO_RECTANGLES:
                    inner += _subtract_corners(table, row, 8) - _subtract_corners(table, row, 10)
            feature = convert(widen_deinterleaved(outer + inner * row[FACTOR]), np.float32)
        else:
            term = convert(widen_deinterleaved(outer - evaluator.bias), np.float32) + (evaluator.bias << 16)
            terms += term * reals[FACTOR]
            if row[FORM] == TERM:
                continue
            feature, terms = terms, broadcast(np.float32(0))
        sums = apply_node(row, column, feature * norm < reals[THRESHOLD], sums, stack)
    return sums[0]


implement(evaluate_stage, HaarEvaluator)(evaluate_tree_stage)


@subroutine
def scan_narrow_haar(scan: Pointer, thread_index: int) -> int:
    """Scan with a 16-bit table."""
    return scan_bands(NARROW_HAAR, HaarKind(np.int32, 2**15), _NARROW_DTYPES, scan, thread_index)


@subroutine
def scan_wide_haar(scan: Pointer, thread_index: int) -> int:
    """Scan with a 32-bit table."""
    return scan_bands(WIDE_HAAR, HaarKind(np.int32, 0), _WIDE_DTYPES, scan, thread_index)


@subroutine
def scan_large_haar(scan: Pointer, thread_index: int) -> int:
    """Scan with a 32-bit table and 64-bit sums of squares."""
    return scan_bands(LARGE_HAAR, HaarKind(np.int64, 0), _WIDE_DTYPES, scan, thread_index)
