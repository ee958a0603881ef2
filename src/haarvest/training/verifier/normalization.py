"""Batch normalization followed by ReLU, and its gradient. Arrays have a row per pixel and a column per channel."""

import numpy as np

from haarvest.cascade.verifier import CHANNEL_MULTIPLE
from haarvest.imaging.crops import Floats
from haarvest.jit import kernel
from haarvest.jit.simd import (
    broadcast_like,
    compute_square_root,
    load_lanes,
    maximum,
    multiply_add,
    select,
    store_vector,
)

EPSILON = 1e-5
_LANES = CHANNEL_MULTIPLE


@kernel
def normalize_batch(sums: Floats, gains: Floats, biases: Floats, moments: Floats, outputs: Floats) -> None:
    """Fill the two rows of `moments` with each column's mean and variance, and `outputs` with the activations."""
    count, width = sums.shape
    for block in range(0, width, _LANES):
        # Sums of differences from the first row lose no precision to a large mean.
        origin = load_lanes(sums, block, _LANES)
        total = square_total = broadcast_like(origin, 0)
        for index in range(block, count * width, width):
            difference = load_lanes(sums, index, _LANES) - origin
            total, square_total = total + difference, multiply_add(difference, difference, square_total)
        shift = total / count
        mean, variance = origin + shift, maximum(square_total / count - shift * shift, 0)
        store_vector(moments, block, mean)
        store_vector(moments, width + block, variance)
        scale = load_lanes(gains, block, _LANES) / compute_square_root(variance + EPSILON)
        offset = load_lanes(biases, block, _LANES) - mean * scale
        for index in range(block, count * width, width):
            store_vector(outputs, index, maximum(multiply_add(load_lanes(sums, index, _LANES), scale, offset), 0))


@kernel
def backpropagate_normalization(
    sums: Floats,
    gains: Floats,
    moments: Floats,
    outputs: Floats,
    gradient: Floats,
    gain_gradient: Floats,
    bias_gradient: Floats,
) -> None:
    """Turn the `gradient` of `outputs` into that of `sums`, and fill the gradients of the gains and the biases."""
    count, width = sums.shape
    for block in range(0, width, _LANES):
        mean = load_lanes(moments, block, _LANES)
        inverse_deviation = np.float32(1) / compute_square_root(load_lanes(moments, width + block, _LANES) + EPSILON)
        total = product_total = broadcast_like(mean, 0)
        for index in range(block, count * width, width):
            value = select(load_lanes(outputs, index, _LANES) > 0, load_lanes(gradient, index, _LANES), 0)
            store_vector(gradient, index, value)
            total += value
            product_total = multiply_add(value, load_lanes(sums, index, _LANES) - mean, product_total)
        store_vector(bias_gradient, block, total)
        store_vector(gain_gradient, block, product_total * inverse_deviation)
        scale = load_lanes(gains, block, _LANES) * inverse_deviation
        offset, slope = total / count, product_total * inverse_deviation * inverse_deviation / count
        for index in range(block, count * width, width):
            expected = multiply_add(load_lanes(sums, index, _LANES) - mean, slope, offset)
            store_vector(gradient, index, (load_lanes(gradient, index, _LANES) - expected) * scale)
