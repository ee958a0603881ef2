"""The evaluator for `ChannelTables`, whose arithmetic the trainer shares.

`planes` points to the top left corner of the first window in the channel integrals; the other windows follow it
in memory. All arithmetic is exact or correctly rounded, so every CPU computes the same scores.
"""

from typing import NamedTuple

import numpy as np

from haarvest.cascade.tables import BIN_COUNT, CELL_SIZE, GRAY_CHANNEL_COUNT
from haarvest.imaging.channels import fill_channel_integrals, fill_mean_integral
from haarvest.imaging.constants import HALO
from haarvest.jit import implement, inline, subroutine
from haarvest.jit.memory import Struct, get_array
from haarvest.jit.simd import (
    LANE_COUNT,
    Pointer,
    Vector,
    add_saturating,
    broadcast,
    broadcast_like,
    cast_pointer,
    convert,
    get_pointer,
    load_lanes,
    load_vector,
    maximum,
    minimum,
    multiply_high,
    pack_bits,
    reinterpret,
    shuffle_bytes,
    store_vector,
)
from haarvest.scan.interfaces import Workspace, evaluate_stage, load_corners, load_evaluator, prepare_tile
from haarvest.scan.layout import Layout
from haarvest.scan.programs.tables import (
    BIAS,
    CORNERS,
    FIRST_WEIGHT,
    GAIN,
    ROW_SIZE,
    SECOND_WEIGHT,
    STAGE_ROW_SIZE,
    TABLE,
    TableEvaluator,
)
from haarvest.scan.structs import DTYPES, TABLES
from haarvest.scan.tiles import scan_bands

COLOR_NORM = 2**15 - 1
_DTYPES = DTYPES[TABLES]
_WORD_COUNT = LANE_COUNT // 2
_NORM_SCALE = 2.0**17
_NOISE_FLOOR = 2.0  # added to the mean gradient, so that a flat window's noise is not amplified


class TableKind(NamedTuple):
    pass


@implement(load_evaluator, TableKind)
def _load_evaluator(kind: TableKind, scanner: Struct, level: Struct) -> TableEvaluator:
    stage_rows, norm_offsets = (
        get_array(scanner, scanner.stage_rows, np.int32),
        get_array(scanner, scanner.norm_offsets, np.int32),
    )
    return TableEvaluator(stage_rows, norm_offsets, scanner.norm_count, scanner.norm_area, level.initial_score)


@inline
def _sum_rectangle(planes: Pointer, offsets: Pointer) -> Vector:
    top_left, top_right = load_corners(planes, offsets)
    bottom_left, bottom_right = load_corners(planes, get_pointer(offsets, 2))
    return top_left - top_right - bottom_left + bottom_right


@inline
def _broadcast_coefficient(row: Pointer, column: int) -> Vector:
    return reinterpret(broadcast_like(load_lanes(row, 0, _WORD_COUNT), row[column]), np.int16)


@inline
def compute_norms(evaluator: TableEvaluator, planes: Pointer) -> Vector:
    """Return positive int16 lanes that are inversely proportional to each window's mean gradient magnitude."""
    total = broadcast(np.int32(_NOISE_FLOOR * evaluator.norm_area))
    for index in range(evaluator.norm_count):
        sums = _sum_rectangle(planes, get_pointer(evaluator.norm_offsets, 4 * index))
        total += convert(reinterpret(sums, np.uint16), np.int32)
    norms = np.float32(_NORM_SCALE * evaluator.norm_area) / convert(total, np.float32)
    return convert(minimum(convert(norms, np.int32), 2**15 - 1), np.int16)


@inline
def compute_values(row: Pointer, planes: Pointer, norms: Vector) -> Vector:
    """Return the normalized feature values of the weak classifier in program `row`."""
    first = _sum_rectangle(planes, get_pointer(row, CORNERS)) * _broadcast_coefficient(row, FIRST_WEIGHT)
    second = _sum_rectangle(planes, get_pointer(row, CORNERS + 4)) * _broadcast_coefficient(row, SECOND_WEIGHT)
    return multiply_high(first + second, norms)


@inline
def compute_bins(row: Pointer, planes: Pointer, norms: Vector) -> Vector:
    """Return the bins of the weak classifier in program `row`, as int16 lanes."""
    scaled = multiply_high(compute_values(row, planes, norms), _broadcast_coefficient(row, GAIN))
    return minimum(maximum(scaled + _broadcast_coefficient(row, BIAS), 0), BIN_COUNT - 1)


@inline
def start_stage(evaluator: TableEvaluator, stage: int, scores: Pointer) -> tuple[int, int, int, Vector]:
    """Return the stage's first program row, its first color row, its end row, and the totals that it adds to."""
    constants = get_pointer(evaluator.stage_rows, STAGE_ROW_SIZE * stage)
    totals = load_vector(scores, 0) if constants[3] else broadcast(np.int16(evaluator.initial_score))
    return constants[0], constants[4], constants[1], totals


@inline
def add_outputs(totals: Vector, outputs: Pointer, bins: Vector) -> Vector:
    """Look up the int16 `bins` in the table of int8 `outputs`, and add to `totals` with saturation."""
    # The output is looked up into each lane's upper byte; the shift extends its sign.
    values = shuffle_bytes(load_lanes(cast_pointer(outputs, np.int8), 0, BIN_COUNT), reinterpret(bins << 8, np.int8))
    return add_saturating(totals, reinterpret(values, np.int16) >> 8)


@inline
def finish_stage(evaluator: TableEvaluator, stage: int, totals: Vector, scores: Pointer, mask: int) -> int:
    """Store `totals` in `scores`, and return the bits of `mask` that reach the stage's threshold."""
    store_vector(scores, 0, totals)
    passed: int = pack_bits(totals >= get_pointer(evaluator.stage_rows, STAGE_ROW_SIZE * stage)[2])
    return mask & passed


@inline
def evaluate_table_stage(
    evaluator: TableEvaluator, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    """Add a stage's outputs to the int16 `scores`, with saturation. Return the bits of `mask` that pass."""
    first_row, color_row, end_row, totals = start_stage(evaluator, stage, scores)
    lane_norms = load_vector(norms, 0)
    for index in range(first_row, color_row):
        row = get_pointer(program, index * ROW_SIZE)
        totals = add_outputs(totals, get_pointer(row, TABLE), compute_bins(row, table, lane_norms))
    for index in range(color_row, end_row):
        row = get_pointer(program, index * ROW_SIZE)
        bins = compute_bins(row, table, broadcast(np.int16(COLOR_NORM)))
        totals = add_outputs(totals, get_pointer(row, TABLE), bins)
    return finish_stage(evaluator, stage, totals, scores, mask)


implement(evaluate_stage, TableEvaluator)(evaluate_table_stage)


@implement(prepare_tile, TableEvaluator)
def _prepare_tile(
    evaluator: TableEvaluator, layout: Layout, workspace: Workspace, column_count: int, row_count: int
) -> None:
    planes, pixels, stride = workspace.table, workspace.pixels, workspace.pixel_pitch
    cell_rows = row_count - 1 + (layout.extent[1] - 2 * HALO) // CELL_SIZE
    cell_columns = column_count - 1 + (layout.extent[0] - 2 * HALO) // CELL_SIZE
    fill_channel_integrals(pixels, stride, cell_rows, cell_columns, planes, layout.pitch, layout.plane_size)
    for index in range(1, workspace.pixel_plane_count):
        plane = get_pointer(planes, (GRAY_CHANNEL_COUNT + index - 1) * layout.plane_size)
        chroma = get_pointer(pixels, index * workspace.pixel_plane_size)
        fill_mean_integral(chroma, stride, cell_rows, cell_columns, plane, layout.pitch)
    for row in range(row_count):
        for position in range(row * layout.pitch, row * layout.pitch + column_count, LANE_COUNT):
            store_vector(workspace.norms, position, compute_norms(evaluator, get_pointer(planes, position)))


@subroutine
def scan_tables(scan: Pointer, thread_index: int) -> int:
    """Scan the levels whose window has the model's size."""
    return scan_bands(TABLES, TableKind(), _DTYPES, scan, thread_index)
