"""The network's inputs for a batch of training crops."""

import numpy as np

from haarvest.cascade.verifier import INPUT_CHANNEL_COUNT
from haarvest.detection.verifier.inputs import compute_gains, standardize_pixels
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.jit import kernel
from haarvest.jit.simd import get_pointer, load_lanes, store_vector


@kernel
def standardize_crops(crops: Floats, brightness_gain: float, inputs: Floats) -> None:
    """Fill `inputs` (N, S, S, 3) from the result of `sample_crops`, with the values of `standardize_crop`."""
    size = crops.shape[1]
    for index in range(len(crops)):
        crop = get_pointer(crops, index * size * size * PIXEL_LANES)
        output = get_pointer(inputs, index * size * size * INPUT_CHANNEL_COUNT)
        gains = compute_gains(crop, size, (size * PIXEL_LANES, PIXEL_LANES, 1), brightness_gain)
        for pixel in range(size * size):
            colors = get_pointer(crop, PIXEL_LANES * pixel)
            values = standardize_pixels(
                load_lanes(colors, 0, 1), load_lanes(colors, 1, 1), load_lanes(colors, 2, 1), gains
            )
            for channel in range(INPUT_CHANNEL_COUNT):
                store_vector(output, INPUT_CHANNEL_COUNT * pixel + channel, values[channel])


def convert_to_inputs(crops: Floats, brightness_gain: float) -> Floats:
    """Return the network's inputs for `crops`, from `standardize_crops`."""
    inputs = np.empty((*crops.shape[:3], INPUT_CHANNEL_COUNT), np.float32)
    standardize_crops(crops, brightness_gain, inputs)
    return inputs


def compute_units(sizes: Floats, stretch: float) -> Floats:
    """Return the units of the x and y axes of boxes with (N, 2) `sizes`; see `Verifier`."""
    scales = np.sqrt(sizes.prod(axis=1, keepdims=True))
    return (scales * (sizes / scales) ** stretch).astype(np.float32, copy=False)
