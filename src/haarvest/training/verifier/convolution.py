"""Convolution as a matrix product, over (sample, row, column, channel) arrays.

A *view* reads a flat array as a matrix, whose element (i, j) is `values[rows[i] + columns[j]]`. The *patch view* of a
layer's input has a row per output pixel and a column per weight of a filter, so a convolution is the product of that
view and the weights. The same kernel computes both gradients, from the transposed view and into the view.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import CHANNEL_MULTIPLE
from haarvest.imaging.crops import Floats
from haarvest.jit import kernel
from haarvest.jit.simd import get_pointer, load_lanes, multiply_add, store_vector

type Offsets = NDArray[np.int64]

_LANES = CHANNEL_MULTIPLE
_TILE_ROWS = 6  # times 16 columns: 12 of AVX2's 16 registers accumulate
_CHUNK_LENGTH = 288  # rows of the right factor that stay in the L1 cache


class View(NamedTuple):
    """The offsets of a matrix's rows and columns in a flat array."""

    rows: Offsets
    columns: Offsets

    def transpose(self) -> View:
        return View(self.columns, self.rows)


@functools.lru_cache(512)
def create_dense_view(row_count: int, column_count: int) -> View:
    """Return the view of a C-contiguous matrix."""
    return View(np.arange(row_count) * column_count, np.arange(column_count))


@functools.lru_cache(512)
def create_patch_view(shape: tuple[int, ...], kernel_size: int, stride: int) -> View:
    """Return the patch view of a C-contiguous (N, S, S, C) array."""
    count, size, _, depth = shape
    origins, taps = np.arange(0, size - kernel_size + 1, stride), np.arange(kernel_size)
    rows = (np.arange(count)[:, None, None] * size + origins[:, None]) * size + origins
    return View(rows.ravel() * depth, (taps[:, None] * size * depth + np.arange(kernel_size * depth)).ravel())


@kernel
def add_product(
    left: Floats,
    left_rows: Offsets,
    left_columns: Offsets,
    right: Floats,
    target: Floats,
    target_rows: Offsets,
    target_columns: Offsets,
) -> None:
    """Add the product of the view of `left` and the C-contiguous matrix `right` to the view of `target`.

    The target's columns must be adjacent in runs of 16.
    """
    rows, columns, targets = get_pointer(left_rows, 0), get_pointer(left_columns, 0), get_pointer(target_rows, 0)
    last, width = len(left_rows) - 1, len(target_columns)
    for start in range(0, len(left_columns), _CHUNK_LENGTH):
        stop = min(start + _CHUNK_LENGTH, len(left_columns))
        for block in range(0, width, _LANES):
            sums = get_pointer(target, target_columns[block])
            for i0 in range(0, last + 1, _TILE_ROWS):  # The last tile repeats the last row.
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                i4, i5 = min(i0 + 4, last), min(i0 + 5, last)
                row0, sum0 = get_pointer(left, rows[i0]), load_lanes(sums, targets[i0], _LANES)
                row1, sum1 = get_pointer(left, rows[i1]), load_lanes(sums, targets[i1], _LANES)
                row2, sum2 = get_pointer(left, rows[i2]), load_lanes(sums, targets[i2], _LANES)
                row3, sum3 = get_pointer(left, rows[i3]), load_lanes(sums, targets[i3], _LANES)
                row4, sum4 = get_pointer(left, rows[i4]), load_lanes(sums, targets[i4], _LANES)
                row5, sum5 = get_pointer(left, rows[i5]), load_lanes(sums, targets[i5], _LANES)
                for j in range(start, stop):
                    factor, k = load_lanes(right, j * width + block, _LANES), columns[j]
                    sum0, sum1 = multiply_add(factor, row0[k], sum0), multiply_add(factor, row1[k], sum1)
                    sum2, sum3 = multiply_add(factor, row2[k], sum2), multiply_add(factor, row3[k], sum3)
                    sum4, sum5 = multiply_add(factor, row4[k], sum4), multiply_add(factor, row5[k], sum5)
                store_vector(sums, targets[i0], sum0)
                store_vector(sums, targets[i1], sum1)
                store_vector(sums, targets[i2], sum2)
                store_vector(sums, targets[i3], sum3)
                store_vector(sums, targets[i4], sum4)
                store_vector(sums, targets[i5], sum5)
