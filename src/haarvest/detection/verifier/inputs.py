"""The network's input: crops, standardized by their center.

It is luma in standard deviations of the center, and two color differences relative to the center's mean. The luma is
shifted by `brightness_gain` times that mean, on a scale from -0.5 to 0.5.
"""

import math
from typing import Any

import numpy as np

from haarvest.cascade.verifier import INPUT_CHANNEL_COUNT
from haarvest.jit import inline, subroutine
from haarvest.jit.simd import Pointer, Vector, broadcast_like, get_pointer, load_lanes, maximum, minimum, store_vector

type _Gains = tuple[np.float32, np.float32, np.float32, np.float32]

_DEVIATION_FLOOR, _MEAN_FLOOR, _MAX_LUMA, _CHROMA_GAIN = 2.0, 16.0, 4.0, 3.0


@inline
def _compute_luma(red: Any, green: Any, blue: Any) -> Any:
    return np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue


@inline
def compute_gains(crop: Pointer, size: int, strides: tuple[int, int, int], brightness_gain: float) -> _Gains:
    """Return the mean luma, the gains of luma and chroma, and the brightness. `strides` are (row, column, channel)."""
    total, square_total, count = 0.0, 0.0, 0
    for row in range(size // 4, size - size // 4):
        for column in range(size // 4, size - size // 4):
            pixel = get_pointer(crop, row * strides[0] + column * strides[1])
            luma = _compute_luma(pixel[0], pixel[strides[2]], pixel[2 * strides[2]])
            total, square_total, count = total + float(luma), square_total + float(luma * luma), count + 1
    deviation = math.sqrt(max(square_total / count - (total / count) ** 2, 0.0))
    mean, luma_gain = np.float32(total / count), np.float32(1 / (deviation + _DEVIATION_FLOOR))
    chroma_gain = np.float32(_CHROMA_GAIN / (mean + _MEAN_FLOOR))
    return mean, luma_gain, chroma_gain, np.float32(brightness_gain * (mean / 255 - 0.5))


@inline
def standardize_pixels(red: Vector, green: Vector, blue: Vector, gains: _Gains) -> tuple[Vector, Vector, Vector]:
    mean, luma_gain, chroma_gain, brightness = gains
    luma = minimum(maximum((_compute_luma(red, green, blue) - mean) * luma_gain, -_MAX_LUMA), _MAX_LUMA)
    return luma + brightness, (red - green) * chroma_gain, (blue - green) * chroma_gain


@subroutine
def standardize_crop(crop: Pointer, size: int, pitch: int, brightness_gain: float) -> Vector:
    """Standardize the result of `sample_crop` in place, and return the largest magnitude in each of 8 lanes."""
    gains = compute_gains(crop, size, (INPUT_CHANNEL_COUNT * pitch, 1, pitch), brightness_gain)
    highest = lowest = broadcast_like(load_lanes(crop, 0, 8), 0)
    for row in range(size):
        for column in range(0, pitch, 8):
            pixels = get_pointer(crop, row * INPUT_CHANNEL_COUNT * pitch + column)
            red, green, blue = load_lanes(pixels, 0, 8), load_lanes(pixels, pitch, 8), load_lanes(pixels, 2 * pitch, 8)
            luma, red, blue = standardize_pixels(red, green, blue, gains)
            store_vector(pixels, 0, luma)
            store_vector(pixels, pitch, red)
            store_vector(pixels, 2 * pitch, blue)
            highest = maximum(highest, maximum(luma, maximum(red, blue)))
            lowest = minimum(lowest, minimum(luma, minimum(red, blue)))
    return maximum(highest, 0 - lowest)
