"""Rotated, antialiased color crops as floats.

A crop's pixel is interpolated bilinearly or, if it covers more than 2 image pixels per axis, averaged over a grid of
nearest-neighbor *taps*. Positions are 16.16 fixed point. The image's border is replicated.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.flat import IMAGE
from haarvest.jit import inline, kernel, make_read_only, subroutine
from haarvest.jit.memory import Struct, get_address, get_array, view_struct
from haarvest.jit.simd import (
    Pointer,
    Vector,
    accumulate_lanes,
    broadcast_like,
    cast_pointer,
    concatenate,
    convert,
    get_pointer,
    keep_alive,
    load_lanes,
    maximum,
    minimum,
    reinterpret,
    store_vector,
)

type Floats = NDArray[np.float32]
type _Pair = tuple[int, int]  # (x, y)
type Frame = tuple[float, float, float, float, float, float]
"""A crop's center, its top edge and its left edge, each as (x, y) in the image."""

PIXEL_LANES = 4  # a pixel of `sample_crops` is one vector: red, green, blue, unused
_LANES = 8
_MAX_BILINEAR_STEP = 2.0  # in image pixels per crop pixel
_MAX_TAP_COUNT = 4  # per axis
_MAX_COORDINATE = 2.0**28  # keeps pixel indices within 32 bits
_ONE = 1 << 16


def prepare_pixels(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return `pixels` as the one array type that `sample_crops` is compiled for: 3-D, contiguous and read-only."""
    return make_read_only(pixels).reshape(*pixels.shape[:2], -1)


class _Lines(NamedTuple):
    """The taps of a crop's row. Tap (i, j) is at `data + starts[j] + offsets[j * stride + i * pitch + column]`."""

    data: Pointer
    starts: Pointer
    offsets: Pointer
    stride: int
    pitch: int


@inline
def _split_positions(like: Vector, start: int, step: int) -> tuple[Vector, Vector]:
    """Return (a, b) with `(a << 16) + b == start + lane * step`, which alone would overflow 32 bits."""
    lanes = accumulate_lanes(broadcast_like(like, 1)) - 1
    return lanes * (step >> 16) + (start >> 16), lanes * (step & 65535) + (start & 65535)


@inline
def _fill_offsets(start: _Pair, step: _Pair, last: _Pair, strides: _Pair, pitch: int, offsets: Pointer) -> None:
    """Store the byte offsets of the pixels on a line. Their indices are clamped from 0 to `last`."""
    xs, x_fractions = _split_positions(load_lanes(offsets, 0, _LANES), start[0], step[0])
    ys, y_fractions = _split_positions(xs, start[1], step[1])
    for column in range(0, pitch, _LANES):
        columns = minimum(maximum(xs + (x_fractions >> 16), 0), last[0])
        rows = minimum(maximum(ys + (y_fractions >> 16), 0), last[1])
        store_vector(offsets, column, columns * strides[0] + rows * strides[1])
        xs, x_fractions = xs + _LANES * (step[0] >> 16), x_fractions + _LANES * (step[0] & 65535)
        ys, y_fractions = ys + _LANES * (step[1] >> 16), y_fractions + _LANES * (step[1] & 65535)


@subroutine
def _copy_taps(data: Pointer, depth: int, offsets: Pointer, count: int, words: Pointer) -> None:
    """Copy the pixels at `offsets` to `words`, reading no byte past a pixel, and make `offsets` refer to the copies."""
    channel_step = min(depth - 1, 1)
    for index in range(count):
        pixel = get_pointer(data, np.uint32(offsets[index]))
        words[index] = pixel[0] | pixel[channel_step] << 8 | pixel[2 * channel_step] << 16
        offsets[index] = 4 * index


@inline
def _load_pair(data: Pointer, offsets: Pointer, index: int) -> Vector:
    first, second = load_lanes(data, np.uint32(offsets[index]), 4), load_lanes(data, np.uint32(offsets[index + 1]), 4)
    return concatenate(reinterpret(first, np.int32), reinterpret(second, np.int32))


@inline
def _load_taps(lines: _Lines, i: int, j: int, column: int) -> Vector:
    """Return 4 bytes from tap (i, j) of each of 8 columns."""
    data = get_pointer(lines.data, lines.starts[j])
    offsets = get_pointer(lines.offsets, j * lines.stride + i * lines.pitch + column)
    low = concatenate(_load_pair(data, offsets, 0), _load_pair(data, offsets, 2))
    return concatenate(low, concatenate(_load_pair(data, offsets, 4), _load_pair(data, offsets, 6)))


@inline
def _interpolate_byte(left: Vector, right: Vector, mask: int, weights: Vector) -> Vector:
    values = convert(left & mask, np.float32)
    return values + (convert(right & mask, np.float32) - values) * weights


@inline
def _interpolate_row(lines: _Lines, start: _Pair, step: _Pair, row: Pointer) -> None:
    """Interpolate between the 2 x 2 taps around each position on a line."""
    _, xs = _split_positions(load_lanes(lines.offsets, 0, _LANES), start[0], step[0])
    _, ys = _split_positions(xs, start[1], step[1])
    for column in range(0, lines.pitch, _LANES):
        x_weights = convert(xs & 65535, np.float32) * (1 / _ONE)
        y_weights = convert(ys & 65535, np.float32) * (1 / _ONE)
        top_left, top_right = _load_taps(lines, 0, 0, column), _load_taps(lines, 1, 0, column)
        bottom_left, bottom_right = _load_taps(lines, 0, 1, column), _load_taps(lines, 1, 1, column)
        for byte in range(3):
            above = _interpolate_byte(top_left, top_right, 255 << 8 * byte, x_weights)
            below = _interpolate_byte(bottom_left, bottom_right, 255 << 8 * byte, x_weights)
            store_vector(
                row, byte * lines.pitch + column, (above + (below - above) * y_weights) * (1 / (1 << 8 * byte))
            )
        xs, ys = xs + _LANES * step[0], ys + _LANES * step[1]


@inline
def _average_even_row(lines: _Lines, tap_count: int, row: Pointer) -> None:
    """Average 4 or 16 taps, with the sums of two bytes in one integer."""
    weight = np.float32(1 / (tap_count * tap_count))
    for column in range(0, lines.pitch, _LANES):
        outer = middle = broadcast_like(load_lanes(lines.offsets, 0, _LANES), 0)
        for j in range(tap_count):
            for i in range(tap_count):
                taps = _load_taps(lines, i, j, column)
                outer, middle = outer + (taps & 0xFF00FF), middle + (taps & 0xFF00)
        store_vector(row, column, convert(outer & 0xFFFF, np.float32) * weight)
        store_vector(row, lines.pitch + column, convert(middle >> 8, np.float32) * weight)
        store_vector(row, 2 * lines.pitch + column, convert(outer >> 16, np.float32) * weight)


@inline
def _average_odd_row(lines: _Lines, row: Pointer) -> None:
    """Average 9 taps. The bundled weights depend on this order of rounding."""
    weight = np.float32(1 / 9)
    for column in range(0, lines.pitch, _LANES):
        first = second = third = broadcast_like(load_lanes(row, 0, _LANES), 0)
        for j in range(3):
            for i in range(3):
                taps = _load_taps(lines, i, j, column)
                first += convert(taps & 0xFF, np.float32) * weight
                second += convert(taps & 0xFF00, np.float32) * weight
                third += convert(taps & 0xFF0000, np.float32) * weight
        store_vector(row, column, first)
        store_vector(row, lines.pitch + column, second * (1 / 0x100))
        store_vector(row, 2 * lines.pitch + column, third * (1 / 0x10000))


@inline
def _arrange_channels(depth: int, pitch: int, row: Pointer) -> None:
    """Turn the three bytes of gray or BGR pixels into red, green and blue."""
    for column in range(0, pitch, _LANES):
        first = load_lanes(row, column, _LANES)
        if depth == 1:
            store_vector(row, pitch + column, first)
        else:
            store_vector(row, column, load_lanes(row, 2 * pitch + column, _LANES))
        store_vector(row, 2 * pitch + column, first)


@inline
def _clamp_index(position: float, count: int) -> int:
    return min(max(int(position), 0), count - 1)


@subroutine
def sample_crop(image: Struct, frame: Frame, size: int, pitch: int, crop: Pointer, scratch: Pointer) -> None:
    """Fill the float32 `crop` (size, 3, pitch) with red, green and blue rows, from an `IMAGE`.

    `pitch` is `size` rounded up to a multiple of 8, and `scratch` holds `36 * pitch` int32 values, aligned to 8 bytes.
    The image's rows under a rotated crop must span less than 4 GiB.
    """
    width, height, depth = image.width, image.height, image.channel_count
    row_stride, needs_arranging = image.row_stride, depth == 1 or image.is_bgr != 0
    x_radius, y_radius = (abs(frame[2]) + abs(frame[4])) / 2 + 2, (abs(frame[3]) + abs(frame[5])) / 2 + 2
    if not abs(frame[0]) + abs(frame[1]) + x_radius + y_radius < _MAX_COORDINATE:
        frame, x_radius, y_radius = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0, 0.0
    column_dx, column_dy, row_dx, row_dy = frame[2] / size, frame[3] / size, frame[4] / size, frame[5] / size
    left, top = frame[0] - (column_dx + row_dx) * size / 2, frame[1] - (column_dy + row_dy) * size / 2
    scale = math.sqrt(abs(column_dx * row_dy - column_dy * row_dx))
    is_bilinear, step = scale <= _MAX_BILINEAR_STEP, (int(column_dx * _ONE), int(column_dy * _ONE))
    tap_count = 2 if is_bilinear else min(int(scale + 0.5), _MAX_TAP_COUNT)
    # A bilinear pixel's taps are its corners: an integer is then the center of an image pixel, and not its edge.
    shift, corner_step = (0.5, _ONE) if is_bilinear else (0.0, 0)
    first_row, last_row = _clamp_index(frame[1] - y_radius, height), _clamp_index(frame[1] + y_radius, height)
    last = _clamp_index(frame[0] + x_radius, width), last_row - first_row
    strides, data = (depth, row_stride), get_array(image.pixels, first_row * row_stride, np.uint8)
    is_at_end = (height - 1 - last_row) * row_stride + (width - last[0]) * depth < 4
    is_separable = column_dy == 0 and row_dx == 0 and not is_at_end  # All lines then have the same column offsets.
    starts, tap_centers = cast_pointer(scratch, np.int64), cast_pointer(get_pointer(scratch, 8), np.float64)
    offsets, words = get_pointer(scratch, 4 * pitch), get_pointer(scratch, 20 * pitch)
    source = cast_pointer(words, np.uint8) if is_at_end else data
    lines = _Lines(source, starts, offsets, 0 if is_separable else tap_count * pitch, pitch)
    for i in range(tap_count):
        starts[i], tap_centers[i] = 0, 0.5 if is_bilinear else (i + 0.5) / tap_count
    start: Any = np.int64(0), np.int64(0)
    for row in range(size):
        for j in range(tap_count):
            v = row + tap_centers[j]
            if is_separable and row + j:
                start = start[0], np.int64((top + v * row_dy - shift) * _ONE) + j * corner_step - first_row * _ONE
            else:
                for i in range(tap_count):
                    x = np.int64((left + tap_centers[i] * column_dx + v * row_dx - shift) * _ONE) + i * corner_step
                    y = np.int64((top + tap_centers[i] * column_dy + v * row_dy - shift) * _ONE) + j * corner_step
                    start, line = (x, y - first_row * _ONE), get_pointer(offsets, j * lines.stride + i * pitch)
                    _fill_offsets(start, step, (last[0], 0 if is_separable else last[1]), strides, pitch, line)
            if is_separable:
                starts[j] = min(max(start[1] >> 16, 0), last[1]) * row_stride
        if is_at_end:
            _copy_taps(data, depth, offsets, tap_count * tap_count * pitch, words)
        target = get_pointer(crop, 3 * row * pitch)
        if is_bilinear:
            _interpolate_row(lines, start, step, target)
        elif tap_count == 2:
            _average_even_row(lines, 2, target)
        elif tap_count == 3:
            _average_odd_row(lines, target)
        else:
            _average_even_row(lines, 4, target)
        if needs_arranging:
            _arrange_channels(depth, pitch, target)


@kernel
def sample_crops(pixels: NDArray[np.uint8], centers: Floats, spans: Floats, crops: Floats) -> None:
    """Fill `crops` (N, S, S, 4). The rows of `spans[n]` are crop n's top and left edges as vectors in the image."""
    size = crops.shape[1]
    pitch = -(-size // _LANES) * _LANES
    planes, scratch = np.empty(3 * size * pitch, np.float32), np.empty(36 * pitch, np.int32)
    header = np.empty(1, IMAGE)
    image = view_struct(header, IMAGE)
    image.height, image.width, image.channel_count = pixels.shape
    image.pixels, image.row_stride, image.is_bgr = get_address(pixels), pixels.shape[1] * pixels.shape[2], False
    for index in range(len(crops)):
        center, span = get_pointer(centers[index], 0), get_pointer(spans[index], 0)
        frame = center[0] + 0.0, center[1] + 0.0, span[0] + 0.0, span[1] + 0.0, span[2] + 0.0, span[3] + 0.0
        sample_crop(image, frame, size, pitch, get_pointer(planes, 0), get_pointer(scratch, 0))
        for row in range(size):
            source = get_pointer(planes, 3 * row * pitch)
            target = get_pointer(crops, (index * size + row) * size * PIXEL_LANES)
            for column in range(size):
                for channel in range(3):
                    target[column * PIXEL_LANES + channel] = source[channel * pitch + column]
                target[column * PIXEL_LANES + 3] = 0
    keep_alive(header)
    keep_alive(planes)
    keep_alive(scratch)
