"""The channels of native models, and their integral images.

A channel has one 8-bit value per cell of 2 x 2 pixels. Channel 0 is the mean gray value. The next four decompose each
pixel's gradient along the horizontal, vertical, diagonal and antidiagonal axes. A color model has two more, the means
of the chroma planes. Integrals wrap at 16 bits, so the sum over a rectangle of up to 257 cells is exact.
"""

from typing import Any

import numpy as np

from haarvest.imaging.constants import HALO
from haarvest.jit import inline, subroutine
from haarvest.jit.simd import (
    LANE_COUNT,
    Vector,
    accumulate_lanes,
    broadcast,
    broadcast_last,
    cast_pointer,
    compute_absolute,
    get_pointer,
    load_vector,
    minimum,
    select,
    store_vector,
)


@inline
def _load_pixel_pairs(pixels: Any, index: int) -> tuple[Vector, Vector]:
    """Return the even and the odd pixels from `index` on, as int16 lanes."""
    pairs = load_vector(cast_pointer(get_pointer(pixels, index), np.int16), 0)
    return pairs & 255, (pairs >> 8) & 255


@inline
def _add_gradient(sums: Any, dx: Vector, dy: Vector) -> Any:
    """Add to the sums of (|dx|, |dy|, min(|dx|, |dy|), and the latter where dx and dy have the same sign)."""
    absolute_dx, absolute_dy = compute_absolute(dx), compute_absolute(dy)
    common = minimum(absolute_dx, absolute_dy)
    return sums[0] + absolute_dx, sums[1] + absolute_dy, sums[2] + common, sums[3] + select((dx ^ dy) >= 0, common, 0)


@inline
def _compute_cells(pixels: Any, index: int, stride: int) -> Any:
    """Return the channels of `LANE_COUNT` adjacent cells. `index` is the top left pixel of the first one's halo."""
    above_left, above_right = _load_pixel_pairs(pixels, index + 1)
    upper_before, upper_left = _load_pixel_pairs(pixels, index + stride)
    upper_right, upper_after = _load_pixel_pairs(pixels, index + stride + 2)
    lower_before, lower_left = _load_pixel_pairs(pixels, index + 2 * stride)
    lower_right, lower_after = _load_pixel_pairs(pixels, index + 2 * stride + 2)
    below_left, below_right = _load_pixel_pairs(pixels, index + 3 * stride + 1)
    zero = broadcast(np.int16(0))
    sums = _add_gradient((zero, zero, zero, zero), upper_right - upper_before, lower_left - above_left)
    sums = _add_gradient(sums, upper_after - upper_left, lower_right - above_right)
    sums = _add_gradient(sums, lower_right - lower_before, below_left - upper_left)
    dx_sum, dy_sum, common, diagonal = _add_gradient(sums, lower_after - lower_left, below_right - upper_right)
    return (
        (upper_left + upper_right + lower_left + lower_right + 2) >> 2,
        minimum((dx_sum - common + 1) >> 1, 255),
        minimum((dy_sum - common + 1) >> 1, 255),
        minimum((diagonal * 3 + 2) >> 2, 255),
        minimum(((common - diagonal) * 3 + 2) >> 2, 255),
    )


@inline
def _integrate_cells(planes: Any, index: int, row_stride: int, cells: Vector, carry: Vector) -> Vector:
    """Store the integrals of `cells` at `index`, and return the row's running sum in every lane."""
    row_sums = accumulate_lanes(cells) + carry
    store_vector(planes, index, row_sums + load_vector(planes, index - row_stride))
    return broadcast_last(row_sums)


@subroutine
def fill_channel_integrals(
    pixels: Any, pixel_stride: int, row_count: int, column_count: int, planes: Any, row_stride: int, plane_stride: int
) -> None:
    """Write the integrals of `row_count` x `column_count` cells.

    `pixels` points to the top left pixel of the halo. `planes` points to int16 values, of which
    `channel * plane_stride + y * row_stride + x` receives the sum of the cells above row y and left of column x.
    Whole vectors are read and written: each plane needs `LANE_COUNT` elements of padding, and `pixels` twice that.
    """
    zero = broadcast(np.int16(0))
    for channel in range(5):
        for column in range(column_count + 1):
            planes[channel * plane_stride + column] = 0
    for row in range(row_count):
        carries = zero, zero, zero, zero, zero
        start = (row + 1) * row_stride
        for column in range(0, column_count, LANE_COUNT):
            cells, index = _compute_cells(pixels, 2 * (row * pixel_stride + column), pixel_stride), start + column + 1
            carries = (
                _integrate_cells(planes, index, row_stride, cells[0], carries[0]),
                _integrate_cells(planes, index + plane_stride, row_stride, cells[1], carries[1]),
                _integrate_cells(planes, index + 2 * plane_stride, row_stride, cells[2], carries[2]),
                _integrate_cells(planes, index + 3 * plane_stride, row_stride, cells[3], carries[3]),
                _integrate_cells(planes, index + 4 * plane_stride, row_stride, cells[4], carries[4]),
            )
        for channel in range(5):
            planes[channel * plane_stride + start] = 0


@subroutine
def fill_mean_integral(
    pixels: Any, pixel_stride: int, row_count: int, column_count: int, plane: Any, row_stride: int
) -> None:
    """Like `fill_channel_integrals`, for only the cells' means."""
    for column in range(column_count + 1):
        plane[column] = 0
    for row in range(row_count):
        carry, start = broadcast(np.int16(0)), (row + 1) * row_stride
        for column in range(0, column_count, LANE_COUNT):
            index = (2 * row + HALO) * pixel_stride + 2 * column + HALO
            upper, lower = _load_pixel_pairs(pixels, index), _load_pixel_pairs(pixels, index + pixel_stride)
            cells = (upper[0] + upper[1] + lower[0] + lower[1] + 2) >> 2
            carry = _integrate_cells(plane, start + column + 1, row_stride, cells, carry)
        plane[start] = 0
