"""The network's input: crops, standardized by their center."""

import math

import numpy as np

from haarvest.cascade.verifier import INPUT_CHANNEL_COUNT
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.jit import inline, kernel
from haarvest.jit.simd import get_pointer

_DEVIATION_FLOOR, _MEAN_FLOOR, _MAX_LUMA, _CHROMA_GAIN = 2.0, 16.0, 4.0, 3.0


@inline
def _compute_luma(crop: Floats, pixel: int) -> np.float32:
    red, green, blue = crop[PIXEL_LANES * pixel], crop[PIXEL_LANES * pixel + 1], crop[PIXEL_LANES * pixel + 2]
    luma: np.float32 = np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue
    return luma


@kernel
def standardize_crops(crops: Floats, brightness_gain: float, inputs: Floats) -> None:
    """Fill `inputs` (N, S, S, 3) with luma in standard deviations of the center, and chroma relative to its mean.

    The luma is shifted by `brightness_gain` times that mean, on a scale from -0.5 to 0.5.
    """
    size = crops.shape[1]
    for index in range(len(crops)):
        crop = get_pointer(crops, index * size * size * PIXEL_LANES)
        output = get_pointer(inputs, index * size * size * INPUT_CHANNEL_COUNT)
        total, square_total, count = 0.0, 0.0, 0
        for row in range(size // 4, size - size // 4):
            for column in range(size // 4, size - size // 4):
                luma = _compute_luma(crop, row * size + column)
                total, square_total, count = total + float(luma), square_total + float(luma * luma), count + 1
        deviation = math.sqrt(max(square_total / count - (total / count) ** 2, 0.0))
        mean, luma_gain = np.float32(total / count), np.float32(1 / (deviation + _DEVIATION_FLOOR))
        chroma_gain, limit = np.float32(_CHROMA_GAIN / (mean + _MEAN_FLOOR)), np.float32(_MAX_LUMA)
        brightness = np.float32(brightness_gain * (mean / 255 - 0.5))
        for pixel in range(size * size):
            green = crop[PIXEL_LANES * pixel + 1]
            luma = (_compute_luma(crop, pixel) - mean) * luma_gain
            output[INPUT_CHANNEL_COUNT * pixel] = min(max(luma, -limit), limit) + brightness
            output[INPUT_CHANNEL_COUNT * pixel + 1] = (crop[PIXEL_LANES * pixel] - green) * chroma_gain
            output[INPUT_CHANNEL_COUNT * pixel + 2] = (crop[PIXEL_LANES * pixel + 2] - green) * chroma_gain


def convert_to_inputs(crops: Floats, brightness_gain: float) -> Floats:
    """Return the network's inputs for `crops`, from `standardize_crops`."""
    inputs = np.empty((*crops.shape[:3], INPUT_CHANNEL_COUNT), np.float32)
    standardize_crops(crops, brightness_gain, inputs)
    return inputs


def compute_units(sizes: Floats, stretch: float) -> Floats:
    """Return the units of the x and y axes of boxes with (N, 2) `sizes`; see `Verifier`."""
    scales = np.sqrt(sizes.prod(axis=1, keepdims=True))
    return (scales * (sizes / scales) ** stretch).astype(np.float32, copy=False)
