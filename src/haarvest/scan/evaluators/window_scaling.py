"""The evaluator for `ChannelTables` in an enlarged window. `programs/window_scaling.py` creates its program."""

from typing import Any, NamedTuple

import numpy as np

from haarvest.cascade.tables import BIN_COUNT
from haarvest.jit import implement, subroutine
from haarvest.jit.memory import Struct
from haarvest.jit.simd import (
    Pointer,
    broadcast,
    cast_pointer,
    convert,
    get_pointer,
    load_vector,
    maximum,
    minimum,
    reinterpret,
)
from haarvest.scan.evaluators.tables import COLOR_NORM, TableKind, add_outputs, finish_stage, start_stage
from haarvest.scan.interfaces import evaluate_stage, load_evaluator, prepare_tile
from haarvest.scan.layout import Layout
from haarvest.scan.programs.tables import TableEvaluator
from haarvest.scan.programs.window_scaling import BIAS, CORNERS, ROW_SIZE, TABLE, WEIGHTS
from haarvest.scan.structs import DTYPES, ENLARGED_TABLES
from haarvest.scan.tiles import scan_bands

_DTYPES = DTYPES[ENLARGED_TABLES]


class EnlargedTableKind(NamedTuple):
    pass


class EnlargedTableEvaluator(NamedTuple):
    """Evaluates `ChannelTables` in float32, with each rectangle as two halves whose sums fit 16 bits."""

    base: TableEvaluator


@implement(load_evaluator, EnlargedTableKind)
def _load_evaluator(kind: EnlargedTableKind, scanner: Struct, level: Struct) -> EnlargedTableEvaluator:
    return EnlargedTableEvaluator(load_evaluator(TableKind(), scanner, level))


@implement(prepare_tile, EnlargedTableEvaluator)
def _prepare_tile(evaluator: Any, layout: Layout, workspace: Any, column_count: int, row_count: int) -> None:
    prepare_tile(evaluator.base, layout, workspace, column_count, row_count)


@implement(evaluate_stage, EnlargedTableEvaluator)
def _evaluate_stage(
    evaluator: Any, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    first_row, color_row, end_row, totals = start_stage(evaluator.base, stage, scores)
    norm = convert(load_vector(norms, 0), np.float32)
    for index in range(first_row, end_row):
        row, value = get_pointer(program, index * ROW_SIZE), broadcast(np.float32(0))
        reals = cast_pointer(row, np.float32)
        if index == color_row:
            norm = broadcast(np.float32(COLOR_NORM))
        for half in range(4):
            corners = get_pointer(row, CORNERS + 2 * (half + half // 2))
            sums = load_vector(table, corners[0]) - load_vector(table, corners[1])
            sums += load_vector(table, corners[3]) - load_vector(table, corners[2])
            value += convert(reinterpret(sums, np.uint16), np.float32) * reals[WEIGHTS + half // 2]
        bins = convert(convert(minimum(maximum(value * norm + reals[BIAS], 0), BIN_COUNT - 1), np.int32), np.int16)
        totals = add_outputs(totals, get_pointer(row, TABLE), bins)
    return finish_stage(evaluator.base, stage, totals, scores, mask)


@subroutine
def scan_enlarged_tables(scan: Pointer, thread_index: int) -> int:
    """Scan the levels whose window is enlarged."""
    return scan_bands(ENLARGED_TABLES, EnlargedTableKind(), _DTYPES, scan, thread_index)
