"""The integrals of a tile, and the variance normalization of its windows, for Haar and LBP features."""

from typing import Any

import numpy as np

from haarvest.detection.layout import Layout, compute_offset
from haarvest.imaging.integral import integrate_row, integrate_row_pairs, integrate_tilted_row
from haarvest.jit import inline
from haarvest.simd import (
    LANE_COUNT,
    Pointer,
    Vector,
    cast_pointer,
    compute_square_root,
    convert,
    get_pointer,
    load_vector,
    multiply_pairs,
    reinterpret,
    select,
    store_vector,
)

MAX_NARROW_AREA = 257
"""The sum of this many pixels fits 16 bits."""
_MAX_RECIPROCAL_DEVIATION = 0.1

_compute_offset = inline(compute_offset)


@inline
def _integrate_row(step: int, values: Pointer, count: int, above: Pointer, target: Pointer, odd_offset: int) -> None:
    if step == 1:
        integrate_row(values, count, above, target)
    else:
        integrate_row_pairs(values, count, above, target, odd_offset)


@inline
def _locate_row(layout: Layout, y: int) -> int:
    """`compute_offset(layout, 0, y)` for steps 1 and 2, without a division."""
    shift = layout.step - 1
    return 2 * (y & shift) * layout.plane_size + (y >> shift) * layout.pitch


@inline
def integrate_tile(layout: Layout, workspace: Any, column_count: int, row_count: int, has_tilted: bool) -> None:
    """Fill the table with the plain integral, followed by the tilted one.

    The first row of each is arbitrary, since it cancels in every rectangle sum; so is the tilted one's second row.
    """
    count = column_count + layout.extent[0] // layout.step
    height = (row_count - 1) * layout.step + layout.extent[1]
    table = get_pointer(workspace.table, 0)
    tilted = get_pointer(table, layout.step * layout.step * layout.plane_size)
    odd_offset = _compute_offset(layout, 1, 0)
    before_even = _compute_offset(layout, -1, 0)
    for y in range(1, height + 1):
        row, above, top = _locate_row(layout, y), _locate_row(layout, y - 1), _locate_row(layout, y - 2)
        pixels = get_pointer(workspace.pixels, (y - 1) * workspace.pixels.shape[1])
        _integrate_row(
            layout.step, pixels, count, get_pointer(table, above), get_pointer(table, row), layout.plane_size
        )
        if has_tilted and y > 1:
            left, center, right = before_even, 0, odd_offset
            for _ in range(layout.step):
                offsets = (row + center, row + left, above + left, above + right, top + center, top + left)
                integrate_tilted_row(table, tilted, count, offsets)
                left, center, right = center, right, 1


@inline
def _sum_strip(layout: Layout, table: Pointer, top: int, bottom: int, right: int, bias: int, dtype: Any) -> Vector:
    """Return the sums of each window's inner columns over the rows `top:bottom`. `right` is the offset of their end."""
    upper, lower = get_pointer(table, _locate_row(layout, top)), get_pointer(table, _locate_row(layout, bottom))
    left = 1 if layout.step == 1 else layout.plane_size
    total = load_vector(lower, right) - load_vector(lower, left) - load_vector(upper, right) + load_vector(upper, left)
    return convert(total - bias, dtype) + bias


@inline
def normalize_variance(
    layout: Layout, workspace: Any, column_count: int, row_count: int, accumulator: Any, bias: int
) -> None:
    """Set each window's norm to `1 / (area * deviation)` of its inner pixels, or to 0 if the deviation is 10 or less.

    Sums slide down the tile: those of pixels per window, from the table, and those of squares per column.
    `accumulator` is an array of an integer dtype that holds a window's sum of squares.
    """
    step, pixel_pitch = layout.step, workspace.pixels.shape[1]
    inner_width, inner_height = layout.extent[0] - 2, layout.extent[1] - 2
    area = float(inner_width * inner_height)
    width, prefix_count = (column_count - 1) * step + layout.extent[0], column_count + layout.extent[0] // step
    zeros = cast_pointer(workspace.scratch, accumulator)
    sums, squares = get_pointer(zeros, pixel_pitch), get_pointer(zeros, 2 * pixel_pitch)
    prefixes = get_pointer(zeros, 3 * pixel_pitch)
    for index in range(2 * pixel_pitch):
        sums[index] = 0
    first = 1 if step == 1 else layout.pitch
    last = (inner_width + 1) // step + (inner_width + 1) % step * layout.pitch
    right = _compute_offset(layout, inner_width + 1, 0)
    for y in range(1, (row_count - 1) * step + inner_height + 1):
        entering = get_pointer(workspace.pixels, y * pixel_pitch)
        leaving = get_pointer(entering, -inner_height * pixel_pitch)
        if y <= inner_height:
            leaving = cast_pointer(zeros, np.uint8)
        x = 0
        while x < width:
            new, old = convert(load_vector(entering, x), np.int32), convert(load_vector(leaving, x), np.int32)
            new, old = reinterpret(new, np.int16), reinterpret(old, np.int16)
            store_vector(squares, x, load_vector(squares, x) + convert(multiply_pairs(new + old, new - old), squares))
            x += LANE_COUNT
        top = y - inner_height
        if top <= 0:
            x = 0
            while x < column_count:
                strip = _sum_strip(layout, get_pointer(workspace.table, x), y, y + 1, right, bias, sums)
                store_vector(sums, x, load_vector(sums, x) + strip)
                x += LANE_COUNT
        if top < 0 or top & (step - 1):
            continue
        _integrate_row(step, squares, prefix_count, zeros, prefixes, layout.pitch)
        norms, stride = get_pointer(workspace.norms, (top >> step - 1) * layout.pitch), min(top, step)
        x = 0
        while x < column_count:
            table = get_pointer(workspace.table, x)
            total = load_vector(sums, x) + _sum_strip(layout, table, y + 1 - stride, y + 1, right, bias, sums)
            total -= _sum_strip(layout, table, top + 1 - stride, top + 1, right, bias, sums)
            store_vector(sums, x, total)
            square = convert(load_vector(prefixes, x + last) - load_vector(prefixes, x + first), np.float64)
            mean = convert(total, np.float64)
            norm = convert(1 / compute_square_root(area * square - mean * mean), np.float32)
            store_vector(norms, x, select(area * convert(norm, np.float64) < _MAX_RECIPROCAL_DEVIATION, norm, 0))
            x += LANE_COUNT
