"""The evaluator for `ChannelTables`, whose arithmetic the trainer shares.

`planes` points to the top left corner of the first window in the channel integrals; the other windows follow it
in memory. All arithmetic is exact or correctly rounded, so every CPU computes the same scores.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import BIN_COUNT, CELL_SIZE, CHANNEL_COUNT, GRAY_CHANNEL_COUNT, ChannelTables
from haarvest.imaging.channels import HALO, fill_channel_integrals, fill_mean_integral
from haarvest.imaging.integral import MAX_NARROW_AREA
from haarvest.jit import implement, inline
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
from haarvest.scan.layout import Layout, create_layout, load_corners
from haarvest.scan.plan import Program, evaluate_stage, prepare_tile

type Strides = tuple[int, int, int]
"""The distances between channels, between rows and between columns of the integrals."""

ROW_SIZE = 16
COLOR_NORM = 2**15 - 1
_STAGE_ROW_SIZE = 5
_FIRST_WEIGHT, _SECOND_WEIGHT, _GAIN, _BIAS, _TABLE, _CORNERS = 0, 1, 2, 3, 4, 8
_WORD_COUNT = LANE_COUNT // 2
_NORM_SCALE = 2.0**17
_NOISE_FLOOR = 2.0  # added to the mean gradient, so that a flat window's noise is not amplified
_OVERHANG_FRACTION = 3 / 8  # of the window: its context, and about a third of the object
_ROW_COST = 9.0
_PASS_RATE = 0.7


class TableEvaluator(NamedTuple):
    """What the kernels need besides the program.

    Attributes:
        stage_rows: (S, 5) rows of (first program row, end row, threshold, -1 if the stage has a parent and else 0,
            first row of a color feature).
        norm_offsets: (R, 4), of the corners of the rectangles whose sum is the window's contrast.
        norm_area: Of the region that these rectangles cover, in cells.
    """

    stage_rows: NDArray[np.int32]
    norm_offsets: NDArray[np.int32]
    norm_area: int


def _compute_corner_offsets(rectangles: NDArray[np.int32], strides: Strides) -> NDArray[np.int32]:
    """Map rows of (channel, x, y, width, height) to the offsets of four corners."""
    channel, row, column = strides
    factors = [[channel] * 4, [column] * 4, [row] * 4, [0, column, 0, column], [0, 0, row, row]]
    return rectangles @ np.array(factors, np.int32)


def create_evaluator(
    classifiers: ChannelTables, stages: Stages, window_size: tuple[int, int], strides: Strides
) -> TableEvaluator:
    """The contrast is the sum of the gradient channels over the central three quarters of each side of the window."""
    column_count, row_count = window_size[0] // CELL_SIZE, window_size[1] // CELL_SIZE
    left, top = column_count // 8, row_count // 8
    width, bottom = column_count - 2 * left, row_count - top
    step = MAX_NARROW_AREA // width
    bands = [(y, min(step, bottom - y)) for y in range(top, bottom, step)]
    rectangles = np.array([(c, left, y, width, n) for c in range(1, GRAY_CHANNEL_COUNT) for y, n in bands], np.int32)
    starts, ends = stages.weak_starts[:-1], stages.weak_starts[1:]
    color_counts = np.diff(np.r_[0, classifiers.is_color_feature.cumsum()][stages.weak_starts])
    columns = starts, ends, stages.thresholds, np.where(stages.parents < 0, 0, -1), ends - color_counts
    stage_rows = np.column_stack(columns).astype(np.int32)
    return TableEvaluator(stage_rows, _compute_corner_offsets(rectangles, strides), width * (bottom - top))


def create_program_rows(classifiers: ChannelTables, strides: Strides) -> NDArray[np.int32]:
    """Return one cache line per weak classifier. An int16 is stored twice, since 32 bits broadcast faster."""
    rows = np.empty((len(classifiers), ROW_SIZE), np.int32)
    coefficients = np.column_stack([classifiers.weights, classifiers.gains, classifiers.biases])
    rows.view(np.int16)[:, : 2 * _TABLE] = coefficients.repeat(2, axis=1)
    rows[:, _TABLE:_CORNERS].view(np.int8)[:] = classifiers.tables
    rows[:, _CORNERS:] = _compute_corner_offsets(classifiers.rectangles, strides).reshape(-1, ROW_SIZE - _CORNERS)
    return rows


def compute_overhang(window_size: tuple[int, int]) -> tuple[int, int]:
    """Return the pixels (x, y) by which a window may extend past a pyramid level, in whole cells."""
    x, y = (int(side * _OVERHANG_FRACTION) // CELL_SIZE * CELL_SIZE for side in window_size)
    return x, y


def compile_tables(cascade: Cascade, window_size: tuple[int, int]) -> tuple[Layout, TableEvaluator, Program]:
    """Translate a native model to a program for the scan, whose step is one cell, with norms for `window_size`."""
    (width, height), (x, y) = window_size, compute_overhang(window_size)
    layout = create_layout(CELL_SIZE, (width + 2 * HALO, height + 2 * HALO), (x + HALO, y + HALO))
    strides = layout.plane_size, layout.pitch, 1
    rows, dtypes = create_program_rows(cascade.tables, strides), (np.int16, np.int16, np.int16)
    channel_count, plane_count = (CHANNEL_COUNT, 3) if cascade.tables.uses_color else (GRAY_CHANNEL_COUNT, 1)
    program = Program(rows, 8, cascade.stages.weak_starts, _ROW_COST, _PASS_RATE, channel_count, dtypes, plane_count)
    return layout, create_evaluator(cascade.tables, cascade.stages, window_size, strides), program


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
    for index in range(len(evaluator.norm_offsets)):
        sums = _sum_rectangle(planes, get_pointer(evaluator.norm_offsets, 4 * index))
        total += convert(reinterpret(sums, np.uint16), np.int32)
    norms = np.float32(_NORM_SCALE * evaluator.norm_area) / convert(total, np.float32)
    return convert(minimum(convert(norms, np.int32), 2**15 - 1), np.int16)


@inline
def compute_values(row: Pointer, planes: Pointer, norms: Vector) -> Vector:
    """Return the normalized feature values of the weak classifier in program `row`."""
    first = _sum_rectangle(planes, get_pointer(row, _CORNERS)) * _broadcast_coefficient(row, _FIRST_WEIGHT)
    second = _sum_rectangle(planes, get_pointer(row, _CORNERS + 4)) * _broadcast_coefficient(row, _SECOND_WEIGHT)
    return multiply_high(first + second, norms)


@inline
def compute_bins(row: Pointer, planes: Pointer, norms: Vector) -> Vector:
    """Return the bins of the weak classifier in program `row`, as int16 lanes."""
    scaled = multiply_high(compute_values(row, planes, norms), _broadcast_coefficient(row, _GAIN))
    return minimum(maximum(scaled + _broadcast_coefficient(row, _BIAS), 0), BIN_COUNT - 1)


@inline
def start_stage(evaluator: TableEvaluator, stage: int, scores: Pointer) -> tuple[int, int, int, Vector]:
    """Return the stage's first program row, its first color row, its end row, and the totals that it adds to."""
    constants = get_pointer(evaluator.stage_rows, _STAGE_ROW_SIZE * stage)
    return constants[0], constants[4], constants[1], load_vector(scores, 0) & constants[3]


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
    passed: int = pack_bits(totals >= get_pointer(evaluator.stage_rows, _STAGE_ROW_SIZE * stage)[2])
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
        totals = add_outputs(totals, get_pointer(row, _TABLE), compute_bins(row, table, lane_norms))
    for index in range(color_row, end_row):
        row = get_pointer(program, index * ROW_SIZE)
        bins = compute_bins(row, table, broadcast(np.int16(COLOR_NORM)))
        totals = add_outputs(totals, get_pointer(row, _TABLE), bins)
    return finish_stage(evaluator, stage, totals, scores, mask)


implement(evaluate_stage, TableEvaluator)(evaluate_table_stage)


@implement(prepare_tile, TableEvaluator)
def _prepare_tile(evaluator: TableEvaluator, layout: Layout, workspace: Any, column_count: int, row_count: int) -> None:
    planes, pixels = get_pointer(workspace.table, 0), workspace.pixels
    cell_rows = row_count - 1 + (layout.extent[1] - 2 * HALO) // CELL_SIZE
    cell_columns = column_count - 1 + (layout.extent[0] - 2 * HALO) // CELL_SIZE
    gray = get_pointer(pixels, 0)
    fill_channel_integrals(gray, pixels.shape[2], cell_rows, cell_columns, planes, layout.pitch, layout.plane_size)
    for index in range(1, len(pixels)):
        plane = get_pointer(planes, (GRAY_CHANNEL_COUNT + index - 1) * layout.plane_size)
        fill_mean_integral(get_pointer(pixels[index], 0), pixels.shape[2], cell_rows, cell_columns, plane, layout.pitch)
    for row in range(row_count):
        for position in range(row * layout.pitch, row * layout.pitch + column_count, LANE_COUNT):
            store_vector(workspace.norms, position, compute_norms(evaluator, get_pointer(planes, position)))
