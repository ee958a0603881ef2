"""The integrals of a tile, and the variance normalization of its windows, for Haar and LBP features."""

from typing import Any

import numpy as np

from haarvest.imaging.constants import MAX_NARROW_AREA
from haarvest.imaging.integral import integrate_row, integrate_row_pairs, integrate_tilted_row
from haarvest.jit import inline
from haarvest.jit.simd import (
    LANE_COUNT,
    Pointer,
    Vector,
    accumulate_lanes,
    broadcast,
    broadcast_last,
    broadcast_like,
    cast_pointer,
    compute_square_root,
    convert,
    get_pointer,
    load_lanes,
    load_vector,
    multiply_pairs,
    reinterpret,
    select,
    store_vector,
)
from haarvest.scan.interfaces import Workspace
from haarvest.scan.layout import Layout, compute_offset

_PAIR_LANE_COUNT = 2 * LANE_COUNT

_compute_offset = inline(compute_offset)


@inline
def _locate_row(layout: Layout, y: int) -> int:
    """`compute_offset(layout, 0, y)` for steps 1 and 2, without a division."""
    shift = layout.step - 1
    return 2 * (y & shift) * layout.plane_size + (y >> shift) * layout.pitch


@inline
def integrate_tile(layout: Layout, workspace: Workspace, column_count: int, row_count: int, has_tilted: bool) -> None:
    """Fill the table with the plain integral, followed by the tilted one.

    The first row of each is arbitrary, since it cancels in every rectangle sum; so is the tilted one's second row.
    """
    count = column_count + layout.extent[0] // layout.step
    height = (row_count - 1) * layout.step + layout.extent[1]
    table = workspace.table
    tilted = get_pointer(table, layout.step * layout.step * layout.plane_size)
    odd_offset = _compute_offset(layout, 1, 0)
    before_even = _compute_offset(layout, -1, 0)
    for y in range(1, height + 1):
        row, above, top = _locate_row(layout, y), _locate_row(layout, y - 1), _locate_row(layout, y - 2)
        pixels = get_pointer(workspace.pixels, (y - 1) * workspace.pixel_pitch)
        if layout.step == 1:
            integrate_row(pixels, count, get_pointer(table, above), get_pointer(table, row))
        else:
            integrate_row_pairs(pixels, count, get_pointer(table, above), get_pointer(table, row), layout.plane_size)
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
def _sum_squares(
    layout: Layout, pixels: Pointer, pixel_pitch: int, row_count: int, zero: Vector
) -> tuple[Vector, Vector]:
    """Return the squares summed over `row_count` rows, per *cell* of `step` columns and per first column of a cell.

    The second sums are 0 unless the window's inner columns end within a cell.
    """
    cells = first_columns = zero
    for row in range(row_count):
        if layout.step == 1:
            pairs = reinterpret(convert(load_vector(pixels, row * pixel_pitch), np.int32), np.int16)
        else:
            pairs = convert(load_lanes(pixels, row * pixel_pitch, _PAIR_LANE_COUNT), np.int16)
        cells += convert(multiply_pairs(pairs, pairs), zero)
        if layout.extent[0] & (layout.step - 1):
            firsts = reinterpret(reinterpret(pairs, np.int32) & 255, np.int16)
            first_columns += convert(multiply_pairs(firsts, firsts), zero)
    return cells, first_columns


@inline
def normalize_variance(evaluator: Any, layout: Layout, workspace: Workspace, column_count: int, row_count: int) -> None:
    """Set each window's norm to `1 / (area * deviation)` of its inner pixels, or to 0 from `evaluator.norm_limit` on.

    Sums slide down the tile: those of pixels per window, from the table, and those of squares as prefix sums over
    cells. The square roots have a loop of their own, which is short enough to keep the divider busy.
    """
    step, pixel_pitch, bias = 1 if layout.step == 1 else 2, workspace.pixel_pitch, evaluator.bias
    inner_width, inner_height = layout.extent[0] - 2, layout.extent[1] - 2
    area, cell_count = float(inner_width * inner_height), inner_width // step
    sums = cast_pointer(workspace.scratch, evaluator.accumulator)
    prefixes, first_columns = get_pointer(sums, pixel_pitch), get_pointer(sums, 2 * pixel_pitch)
    zero, right = broadcast_like(load_vector(sums, 0), 0), _compute_offset(layout, inner_width + 1, 0)
    strip_height = max(MAX_NARROW_AREA // max(inner_width, 1), 1) if bias else max(inner_height, 1)

    carry = zero
    for x in range(0, column_count + cell_count, LANE_COUNT):
        pixels = get_pointer(workspace.pixels, pixel_pitch + x * step + 1)
        cells, firsts = _sum_squares(layout, pixels, pixel_pitch, inner_height, zero)
        running = accumulate_lanes(cells) + carry
        carry = broadcast_last(running)
        store_vector(prefixes, x, running - cells)
        store_vector(first_columns, x, firsts)
    for x in range(0, column_count, LANE_COUNT):
        total = zero
        top = 1
        while top <= inner_height:
            bottom = min(top + strip_height, inner_height + 1)
            total += _sum_strip(layout, get_pointer(workspace.table, x), top, bottom, right, bias, sums)
            top = bottom
        store_vector(sums, x, total)

    for row in range(row_count):
        norms, x = get_pointer(workspace.norms, row * layout.pitch), 0
        while x < column_count:
            square = load_vector(prefixes, x + cell_count) - load_vector(prefixes, x)
            square += load_vector(first_columns, x + cell_count)
            mean = convert(load_vector(sums, x), np.float64)
            norm = convert(1 / compute_square_root(area * convert(square, np.float64) - mean * mean), np.float32)
            store_vector(norms, x, select(norm < evaluator.norm_limit, norm, 0))
            x += LANE_COUNT
        if x + LANE_COUNT <= layout.pitch:  # Unused lanes must not hold subnormal numbers, which are slow.
            store_vector(norms, x, broadcast(np.float32(0)))
        top, bottom, carry, x = row * step + 1, row * step + 1 + inner_height, zero, 0
        while x < column_count + cell_count:
            pixels = get_pointer(workspace.pixels, x * step + 1)
            entering = _sum_squares(layout, get_pointer(pixels, bottom * pixel_pitch), pixel_pitch, step, zero)
            leaving = _sum_squares(layout, get_pointer(pixels, top * pixel_pitch), pixel_pitch, step, zero)
            cells = entering[0] - leaving[0]
            running = accumulate_lanes(cells)
            store_vector(prefixes, x, load_vector(prefixes, x) + carry + running - cells)
            if layout.extent[0] & (step - 1):
                store_vector(first_columns, x, load_vector(first_columns, x) + entering[1] - leaving[1])
            carry += broadcast_last(running)
            x += LANE_COUNT
        x = 0
        while x < column_count:
            table = get_pointer(workspace.table, x)
            total = load_vector(sums, x) + _sum_strip(layout, table, bottom, bottom + step, right, bias, sums)
            store_vector(sums, x, total - _sum_strip(layout, table, top, top + step, right, bias, sums))
            x += LANE_COUNT
