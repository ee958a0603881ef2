"""`scaling="window"`: weak classifiers for a window enlarged by a factor from 1 to 2.

Corners are rounded to whole pixels or cells. Each rectangle's weight is corrected for its rounded area, so that it
contributes the same multiple of its mean as before, and a feature that was zero on a flat patch still is.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.scan.layout import Layout
from haarvest.scan.plan import Program
from haarvest.scan.structs import ENLARGED_TABLES

type Size = tuple[int, int]

# Program columns: float weights and bias, the table, and three rows of two corners per rectangle.
WEIGHTS, BIAS, TABLE, CORNERS, ROW_SIZE = 0, 2, 3, 7, 19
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
    return program._replace(
        kind=ENLARGED_TABLES, rows=rows.astype(np.int32), offset_count=ROW_SIZE - CORNERS, row_cost=_ROW_COST
    )
