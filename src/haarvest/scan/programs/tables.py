"""The program for `ChannelTables`, whose format the trainer shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import CELL_SIZE, CHANNEL_COUNT, GRAY_CHANNEL_COUNT, ChannelTables
from haarvest.imaging.constants import MAX_NARROW_AREA
from haarvest.scan.layout import Layout
from haarvest.scan.plan import Program
from haarvest.scan.structs import TABLES

type Strides = tuple[int, int, int]
"""The distances between channels, between rows and between columns of the integrals."""

ROW_SIZE = 16
STAGE_ROW_SIZE = 5
FIRST_WEIGHT, SECOND_WEIGHT, GAIN, BIAS, TABLE, CORNERS = 0, 1, 2, 3, 4, 8
_ROW_COST = 14.0
_PASS_RATE = 0.7


class TableEvaluator(NamedTuple):
    """What the kernels need besides the program. The arrays are int32; in a scan they are pointers.

    Attributes:
        stage_rows: (S, 5) rows of (first program row, end row, threshold, -1 if the stage has a parent and else 0,
            first row of a color feature).
        norm_offsets: (R, 4), of the corners of the rectangles whose sum is the window's contrast.
        norm_count: R.
        norm_area: Of the region that these rectangles cover, in cells.
        initial_score: The score that a root stage adds to.
    """

    stage_rows: Any
    norm_offsets: Any
    norm_count: int
    norm_area: int
    initial_score: int = 0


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
    norm_offsets = _compute_corner_offsets(rectangles, strides)
    return TableEvaluator(stage_rows, norm_offsets, len(norm_offsets), width * (bottom - top))


def create_program_rows(classifiers: ChannelTables, strides: Strides) -> NDArray[np.int32]:
    """Return one cache line per weak classifier. An int16 is stored twice, since 32 bits broadcast faster."""
    rows = np.empty((len(classifiers), ROW_SIZE), np.int32)
    coefficients = np.column_stack([classifiers.weights, classifiers.gains, classifiers.biases])
    rows.view(np.int16)[:, : 2 * TABLE] = coefficients.repeat(2, axis=1)
    rows[:, TABLE:CORNERS].view(np.int8)[:] = classifiers.tables
    rows[:, CORNERS:] = _compute_corner_offsets(classifiers.rectangles, strides).reshape(-1, ROW_SIZE - CORNERS)
    return rows


def compile_tables(cascade: Cascade, window_size: tuple[int, int], layout: Layout) -> Program:
    """Translate a native model to a program for tiles of `layout`, with norms for `window_size`."""
    strides = layout.plane_size, layout.pitch, 1
    fields = create_evaluator(cascade.tables, cascade.stages, window_size, strides)._asdict()
    del fields["initial_score"]  # It is a property of a level.
    rows, row_starts = create_program_rows(cascade.tables, strides), cascade.stages.weak_starts
    plane_counts = (CHANNEL_COUNT, 3) if cascade.tables.uses_color else (GRAY_CHANNEL_COUNT, 1)
    return Program(TABLES, fields, rows, ROW_SIZE - CORNERS, row_starts, _ROW_COST, _PASS_RATE, *plane_counts)
