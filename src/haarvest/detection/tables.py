"""The arithmetic of `ChannelTables` on a vector of windows, shared by the scan and the trainer.

`planes` points to the top left corner of the first window in the channel integrals; the other windows follow it
in memory. All arithmetic is exact or correctly rounded, so every CPU computes the same scores.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import BIN_COUNT, CELL_SIZE, CHANNEL_COUNT, ChannelTables
from haarvest.jit import inline
from haarvest.simd import (
    Vector,
    add_saturating,
    broadcast,
    convert,
    get_pointer,
    load_lanes,
    load_vector,
    maximum,
    minimum,
    multiply_high,
    reinterpret,
    shuffle_bytes,
)

_MAX_EXACT_AREA = 257  # cells whose sum fits 16 bits
_NORM_SCALE = 2.0**17
_NOISE_FLOOR = 2.0  # added to the mean gradient, so that a flat window's noise is not amplified


class TableArrays(NamedTuple):
    """`ChannelTables` for one memory layout of the integrals.

    Attributes:
        offsets: (T, 8), of the corners of both rectangles.
        coefficients: (T, 4) rows of (first weight, second weight, gain, bias).
        tables: (T, 16).
        norm_offsets: (R, 4), of the corners of the rectangles whose sum is the window's contrast.
        norm_area: Of the region that these rectangles cover, in cells.
    """

    offsets: NDArray[np.int32]
    coefficients: NDArray[np.int16]
    tables: NDArray[np.int8]
    norm_offsets: NDArray[np.int32]
    norm_area: int


def compute_corner_offsets(rectangles: NDArray[np.int32], strides: tuple[int, int, int]) -> NDArray[np.int32]:
    """Map (N, ..., 5) rectangles to 4 offsets each, given the (channel, row, column) `strides` of the integrals."""
    origins = rectangles[..., 0] * strides[0] + rectangles[..., 2] * strides[1] + rectangles[..., 1] * strides[2]
    widths, heights = rectangles[..., 3] * strides[2], rectangles[..., 4] * strides[1]
    corners = np.stack([origins, origins + widths, origins + heights, origins + widths + heights], axis=-1)
    return corners.astype(np.int32).reshape(len(rectangles), 4 * np.prod(rectangles.shape[1:-1], dtype=int))


def list_norm_rectangles(window_size: tuple[int, int]) -> NDArray[np.int32]:
    """Return rectangles that cover the central three quarters of each side of the window, in each gradient channel."""
    column_count, row_count = window_size[0] // CELL_SIZE, window_size[1] // CELL_SIZE
    left, top = column_count // 8, row_count // 8
    width, bottom = column_count - 2 * left, row_count - top
    step = _MAX_EXACT_AREA // width
    bands = [(y, min(step, bottom - y)) for y in range(top, bottom, step)]
    return np.array([(c, left, y, width, height) for c in range(1, CHANNEL_COUNT) for y, height in bands], np.int32)


def create_table_arrays(
    classifiers: ChannelTables, window_size: tuple[int, int], strides: tuple[int, int, int]
) -> TableArrays:
    """Return the kernels' form of `classifiers`, for integrals with the (channel, row, column) `strides`."""
    norm_rectangles = list_norm_rectangles(window_size)
    return TableArrays(
        compute_corner_offsets(classifiers.rectangles, strides),
        np.column_stack([classifiers.weights, classifiers.gains, classifiers.biases]),
        classifiers.tables.copy(),
        compute_corner_offsets(norm_rectangles, strides),
        int(norm_rectangles[:, 3] @ norm_rectangles[:, 4]) // (CHANNEL_COUNT - 1),
    )


@inline
def _sum_rectangle(planes: Any, offsets: Any) -> Vector:
    top = load_vector(planes, offsets[0]) - load_vector(planes, offsets[1])
    return top - load_vector(planes, offsets[2]) + load_vector(planes, offsets[3])


@inline
def compute_norms(arrays: TableArrays, planes: Any) -> Vector:
    """Return int16 lanes that are inversely proportional to each window's mean gradient magnitude."""
    total = broadcast(np.float32(_NOISE_FLOOR * arrays.norm_area))
    for index in range(len(arrays.norm_offsets)):
        sums = _sum_rectangle(planes, get_pointer(arrays.norm_offsets, 4 * index))
        total += convert(convert(reinterpret(sums, np.uint16), np.int32), np.float32)
    norms = minimum(np.float32(_NORM_SCALE * arrays.norm_area) / total, np.float32(2**15 - 1))
    return convert(convert(norms, np.int32), np.int16)


@inline
def compute_values(arrays: TableArrays, index: int, planes: Any, norms: Vector) -> Vector:
    """Return the normalized feature values of weak classifier `index`."""
    offsets, coefficients = get_pointer(arrays.offsets, 8 * index), get_pointer(arrays.coefficients, 4 * index)
    first, second = _sum_rectangle(planes, offsets), _sum_rectangle(planes, get_pointer(offsets, 4))
    return multiply_high(first * coefficients[0] + second * coefficients[1], norms)


@inline
def compute_bins(arrays: TableArrays, index: int, planes: Any, norms: Vector) -> Vector:
    """Return the bins of weak classifier `index`, as int16 lanes."""
    coefficients = get_pointer(arrays.coefficients, 4 * index)
    bins = multiply_high(compute_values(arrays, index, planes, norms), coefficients[2]) + coefficients[3]
    return minimum(maximum(bins, 0), BIN_COUNT - 1)


@inline
def add_table_outputs(arrays: TableArrays, start: int, stop: int, planes: Any, norms: Vector, scores: Vector) -> Vector:
    """Return the int16 `scores` plus the outputs of the weak classifiers `start:stop`, with saturation."""
    for index in range(start, stop):
        # The output is looked up into each lane's upper byte; the shift extends its sign.
        indices = reinterpret(compute_bins(arrays, index, planes, norms) << 8, np.int8)
        outputs = shuffle_bytes(load_lanes(arrays.tables, BIN_COUNT * index, BIN_COUNT), indices)
        scores = add_saturating(scores, reinterpret(outputs, np.int16) >> 8)
    return scores
