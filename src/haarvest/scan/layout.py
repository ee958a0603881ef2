"""How a tile lies in memory.

A *tile* is a rectangle of windows on one pyramid level, small enough to stay in cache. Its *table* holds planes of
integrals at a fixed pitch. The window in tile row r and column c has the *position* `r * pitch + c`, and each corner
that it reads is at a constant *offset* from that position. So adjacent windows are adjacent lanes of a vector.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE
from haarvest.flat import ALIGNMENT, Target

_OVERHANG_FRACTION = 3 / 8  # of the window: its context, and about a third of the object


class Layout(NamedTuple):
    """The geometry of a tile.

    Attributes:
        step: Pixels between adjacent windows.
        extent: (width, height) of the pixels that a window reads.
        border: (x, y) by which the first window's extent starts before the level, whose border pixels repeat.
        tile_columns: Windows per tile row, a multiple of `LANE_COUNT`.
        tile_rows: Rows of windows per tile.
        pitch: Table elements per plane row. A row can be filled in whole vectors.
        plane_size: Table elements per plane.
    """

    step: int
    extent: tuple[int, int]
    border: tuple[int, int]
    tile_columns: int
    tile_rows: int
    pitch: int
    plane_size: int


def create_layout(target: Target, step: int, extent: tuple[int, int], border: tuple[int, int] = (0, 0)) -> Layout:
    """Return the layout for windows of `extent` pixels, `step` pixels apart."""
    overlap_columns, overlap_rows = (side // step + 1 for side in extent)
    tile_rows = max(target.tile_rows * 2 // step, overlap_rows)
    pitch = -(-(target.tile_columns + overlap_columns) // target.lane_count) * target.lane_count
    return Layout(step, extent, border, target.tile_columns, tile_rows, pitch, (tile_rows + overlap_rows + 1) * pitch)


def compute_offset[T: (int, NDArray[np.int32])](layout: Layout, x: T, y: T) -> T:
    """Return the offset of the point (x, y) of a pixel-resolution integral, stored as `step ** 2` planes."""
    step = layout.step
    return (y % step * step + x % step) * layout.plane_size + y // step * layout.pitch + x // step


def compute_overhang(side: int) -> int:
    """Return the pixels by which a native window with this side may extend past a pyramid level, in whole cells."""
    return int(side * _OVERHANG_FRACTION) // CELL_SIZE * CELL_SIZE


def allocate_aligned[T: np.generic](size: int, dtype: np.dtype[T]) -> NDArray[T]:
    """Return `size` zeros that start on a cache line."""
    memory = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size * dtype.itemsize].view(dtype)
