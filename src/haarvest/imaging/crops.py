"""Rotated, antialiased color crops as floats."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel, make_read_only
from haarvest.jit.simd import Vector, broadcast_like, convert, get_pointer, load_lanes, reinterpret, store_vector

type Floats = NDArray[np.float32]

PIXEL_LANES = 4  # a crop's pixel is one vector: red, green, blue, unused
_MAX_BILINEAR_STEP = 2.0  # in image pixels per crop pixel; above it, a grid of taps is averaged
_MAX_TAP_COUNT = 4  # per axis


def prepare_pixels(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return `pixels` as the one array type that `sample_crops` is compiled for: 3-D, contiguous and read-only."""
    if pixels.size < PIXEL_LANES:
        pixels = pixels.repeat(PIXEL_LANES, axis=1)  # Too small for one vector load.
    return make_read_only(pixels).reshape(*pixels.shape[:2], -1)


@inline
def _load_pixel(pixels: NDArray[np.uint8], y: int, x: int) -> Vector:
    """Load four bytes from the nearest pixel inside the image, without reading past the array's end."""
    height, width, depth = pixels.shape
    offset = (min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)) * depth
    start = min(offset, pixels.size - PIXEL_LANES)
    word = reinterpret(load_lanes(pixels, start, PIXEL_LANES), np.uint32) >> (8 * (offset - start))
    return convert(reinterpret(word, np.uint8), np.float32)


@kernel
def sample_crops(pixels: NDArray[np.uint8], centers: Floats, spans: Floats, crops: Floats) -> None:
    """Fill `crops` (N, S, S, 4). The rows of `spans[n]` are crop n's top and left edges as vectors in the image."""
    size = crops.shape[1]
    for index in range(len(crops)):
        column_dx, column_dy = spans[index, 0, 0] / size, spans[index, 0, 1] / size
        row_dx, row_dy = spans[index, 1, 0] / size, spans[index, 1, 1] / size
        left = centers[index, 0] - (column_dx + row_dx) * size / 2
        top = centers[index, 1] - (column_dy + row_dy) * size / 2
        step = math.sqrt(abs(column_dx * row_dy - column_dy * row_dx))
        tap_count = 1 if step <= _MAX_BILINEAR_STEP else min(int(step + 0.5), _MAX_TAP_COUNT)
        crop = get_pointer(crops, index * size * size * PIXEL_LANES)
        for pixel in range(size * size * PIXEL_LANES):
            crop[pixel] = 0
        for tap in range(tap_count * tap_count):
            u, v = (tap % tap_count + 0.5) / tap_count, (tap // tap_count + 0.5) / tap_count
            weight = np.float32(1 / (tap_count * tap_count))
            # 16.16 fixed point, in which an integer is a pixel's center for bilinear taps and its corner otherwise.
            shift = 0.5 if tap_count == 1 else 0.0
            x_step, y_step = int(column_dx * 65536), int(column_dy * 65536)
            for row in range(size):
                x = int((left + u * column_dx + (row + v) * row_dx - shift) * 65536)
                y = int((top + u * column_dy + (row + v) * row_dy - shift) * 65536)
                for offset in range(row * size * PIXEL_LANES, (row + 1) * size * PIXEL_LANES, PIXEL_LANES):
                    value = _load_pixel(pixels, y >> 16, x >> 16)
                    if tap_count == 1:
                        x_weight = broadcast_like(value, x & 65535) * (1 / 65536)
                        value += (_load_pixel(pixels, y >> 16, (x >> 16) + 1) - value) * x_weight
                        below = _load_pixel(pixels, (y >> 16) + 1, x >> 16)
                        below += (_load_pixel(pixels, (y >> 16) + 1, (x >> 16) + 1) - below) * x_weight
                        value += (below - value) * (broadcast_like(value, y & 65535) * (1 / 65536))
                    store_vector(crop, offset, load_lanes(crop, offset, PIXEL_LANES) + value * weight)
                    x, y = x + x_step, y + y_step
        if pixels.shape[2] == 1:
            for offset in range(0, size * size * PIXEL_LANES, PIXEL_LANES):
                crop[offset + 1] = crop[offset + 2] = crop[offset]
