"""`scaling="window"`: weak classifiers for a window enlarged by a factor from 1 to 2.

Corners are rounded to whole pixels or cells. Each rectangle's weight is corrected for its rounded area, so that it
contributes the same multiple of its mean as before, and a feature that was zero on a flat patch still is.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import BIN_COUNT, ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.jit import implement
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
from haarvest.scan.evaluators.tables import COLOR_NORM, TableEvaluator, add_outputs, finish_stage, start_stage
from haarvest.scan.layout import Layout
from haarvest.scan.plan import Program, evaluate_stage, prepare_tile

type Size = tuple[int, int]

# Program columns: float weights and bias, the table, and three rows of two corners per rectangle.
_WEIGHTS, _BIAS, _TABLE, _CORNERS, _ROW_SIZE = 0, 2, 3, 7, 19
_ROW_COST = 16.0


def _scale_rectangles(rectangles: NDArray[np.int32], factors: NDArray[np.float64]) -> NDArray[np.int32]:
    """Scale rows of (x, y, width, height) by (x, y) `factors`, keeping shared edges shared."""
    origins = np.rint(rectangles[..., :2] * factors)
    ends = np.rint((rectangles[..., :2] + rectangles[..., 2:]) * factors)
    return np.concatenate([origins, ends - origins], axis=-1).astype(np.int32)


def _compute_area_ratios(rectangles: NDArray[np.int32], scaled: NDArray[np.int32]) -> NDArray[np.float64]:
    ratios: NDArray[np.float64] = rectangles[..., 2:].prod(axis=-1) / scaled[..., 2:].prod(axis=-1).clip(1)
    return ratios


def enlarge_haar(trees: HaarTrees, window_size: Size, enlarged_size: Size) -> HaarTrees:
    """Return `trees` for a window of `enlarged_size`."""
    factors = np.divide(enlarged_size, window_size)
    rectangles = _scale_rectangles(trees.rectangles, factors)
    # A tilted rectangle's sides are diagonals. It keeps its center, as far as the window allows.
    x, y, width, height = np.moveaxis(trees.rectangles[trees.is_tilted], -1, 0)
    new_width, new_height = (np.floor(side * factors.min()) for side in (width, height))
    extent = new_width + new_height
    left = np.rint((x + (width - height) / 2) * factors[0] - extent / 2).clip(0, enlarged_size[0] - extent)
    top = np.rint((y + (width + height) / 2) * factors[1] - extent / 2).clip(0, enlarged_size[1] - extent)
    rectangles[trees.is_tilted] = np.stack([left + new_height, top, new_width, new_height], axis=-1)
    inner_area_ratio = np.subtract(enlarged_size, 2).prod() / np.subtract(window_size, 2).prod()
    weights = trees.weights * _compute_area_ratios(trees.rectangles, rectangles) * inner_area_ratio
    return msgspec.structs.replace(trees, rectangles=rectangles, weights=weights.astype(np.float32))


def enlarge_lbp(trees: LbpTrees, window_size: Size, enlarged_size: Size) -> LbpTrees:
    """Return `trees` for a window of `enlarged_size`. The nine cells of a feature stay equal."""
    factors = np.divide(enlarged_size, window_size)
    sizes = np.minimum(np.rint(trees.cells[:, 2:] * factors), np.floor_divide(enlarged_size, 3))
    centers = (trees.cells[:, :2] + 1.5 * trees.cells[:, 2:]) * factors
    origins = np.rint(centers - 1.5 * sizes).clip(0, enlarged_size - 3 * sizes)
    return msgspec.structs.replace(trees, cells=np.c_[origins, sizes].astype(np.int32))


class EnlargedTableEvaluator(NamedTuple):
    """Evaluates `ChannelTables` in float32, with each rectangle as two halves whose sums fit 16 bits."""

    base: TableEvaluator


def enlarge_tables(
    tables: ChannelTables, window_size: Size, enlarged_size: Size, layout: Layout, program: Program
) -> Program:
    """Return `program` with rows for an `EnlargedTableEvaluator`."""
    factors = np.divide(enlarged_size, window_size)
    channels, rectangles = tables.rectangles[..., 0], _scale_rectangles(tables.rectangles[..., 1:], factors)
    # The norm is a gradient per pixel, which falls as the object grows; gray differences do not.
    weights = tables.weights * _compute_area_ratios(tables.rectangles[..., 1:], rectangles)
    weights *= np.where(channels == 0, 1 / factors.mean(), 1) * tables.gains[:, None] / 2**32
    x, y, width, height = np.moveaxis(rectangles[..., None], -2, 0)
    corners = (y + height * np.repeat([0, 1, 2], 2) // 2) * layout.pitch + x + width * np.tile([0, 1], 3)
    rows = np.c_[
        np.c_[weights, tables.biases].astype(np.float32).view(np.int32),
        tables.tables.view(np.int32),
        (corners + channels[..., None] * layout.plane_size).reshape(len(tables), -1),
    ]
    return program._replace(rows=rows.astype(np.int32), offset_count=_ROW_SIZE - _CORNERS, row_cost=_ROW_COST)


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
        row, value = get_pointer(program, index * _ROW_SIZE), broadcast(np.float32(0))
        reals = cast_pointer(row, np.float32)
        if index == color_row:
            norm = broadcast(np.float32(COLOR_NORM))
        for half in range(4):
            corners = get_pointer(row, _CORNERS + 2 * (half + half // 2))
            sums = load_vector(table, corners[0]) - load_vector(table, corners[1])
            sums += load_vector(table, corners[3]) - load_vector(table, corners[2])
            value += convert(reinterpret(sums, np.uint16), np.float32) * reals[_WEIGHTS + half // 2]
        bins = convert(convert(minimum(maximum(value * norm + reals[_BIAS], 0), BIN_COUNT - 1), np.int32), np.int16)
        totals = add_outputs(totals, get_pointer(row, _TABLE), bins)
    return finish_stage(evaluator.base, stage, totals, scores, mask)
