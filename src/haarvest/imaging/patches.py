"""Small patches of a frame, at a fixed size whatever the size of the object."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.imaging.resize import CHUNK_WIDTH, resize_region
from haarvest.jit import kernel, make_read_only
from haarvest.jit.simd import convert, load_lanes, store_vector

_MAX_OVERSAMPLING = 4


class Sample(NamedTuple):
    """`pixels` centered on the frame's point (x, y), each covering `x_step` by `y_step` pixels of the frame."""

    pixels: NDArray[np.uint8]
    x: float
    y: float
    x_step: float
    y_step: float


@kernel
def _average_blocks(samples: NDArray[np.uint8], factor: int, pixels: NDArray[np.uint8]) -> None:
    pitch = samples.shape[1]
    column_sums = np.empty(pitch, np.int32)
    reciprocal = (1 << 16) // (factor * factor)
    for y in range(pixels.shape[0]):
        for x in range(0, pitch, CHUNK_WIDTH):
            sums = convert(load_lanes(samples, y * factor * pitch + x, CHUNK_WIDTH), np.int32)
            for row in range(y * factor + 1, (y + 1) * factor):
                sums += convert(load_lanes(samples, row * pitch + x, CHUNK_WIDTH), np.int32)
            store_vector(column_sums, x, sums)
        for x in range(pixels.shape[1]):
            total = 0
            for column in range(x * factor, (x + 1) * factor):
                total += column_sums[np.uint64(column)]
            pixels[y, x] = (total * reciprocal + (1 << 15)) >> 16


def sample_region(
    gray: NDArray[np.uint8], center: tuple[float, float], steps: tuple[float, float], size: tuple[int, int]
) -> Sample:
    """Return `size` (width, height) pixels around `center`, about `steps` (x, y) apart. The border is replicated.

    The samples lie on a grid that is fixed to the frame, so a still object gives the same pixels.
    """
    # A bilinear sample averages about 2x2 pixels; larger steps average several samples, against aliasing.
    factor = min(max(round(min(steps) / 2), 1), _MAX_OVERSAMPLING)
    height, width = gray.shape
    resized = max(round(width * factor / steps[0]), 1), max(round(height * factor / steps[1]), 1)
    x_step, y_step = width / resized[0], height / resized[1]
    column_count, row_count = size[0] * factor, size[1] * factor
    left, top = round(center[0] / x_step - column_count / 2), round(center[1] / y_step - row_count / 2)
    samples = np.empty((row_count, -(-column_count // CHUNK_WIDTH) * CHUNK_WIDTH), np.uint8)
    resize_region(make_read_only(gray), resized, (left, top, column_count, row_count), samples)
    if factor == 1:
        pixels = np.ascontiguousarray(samples[:, :column_count])
    else:
        pixels = np.empty(size[::-1], np.uint8)
        _average_blocks(samples, factor, pixels)
    x, y = (left + column_count / 2) * x_step, (top + row_count / 2) * y_step
    return Sample(pixels, x, y, x_step * factor, y_step * factor)
