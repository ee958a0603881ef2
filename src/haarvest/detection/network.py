"""The forward pass of the verifier's network, on (sample, row, column, channel) arrays."""

import weakref

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import CHANNEL_MULTIPLE, Layer, Verifier
from haarvest.jit import kernel
from haarvest.simd import get_pointer, load_lanes, maximum, multiply_add, store_vector

type Floats = NDArray[np.float32]

_TILE_PIXELS = 6  # times 16 channels: 12 of AVX2's 16 registers accumulate
_packed_weights: weakref.WeakKeyDictionary[Verifier, list[Floats]] = weakref.WeakKeyDictionary()


def _pack_weights(layer: Layer) -> Floats:
    """Return (channel block, kernel row, kernel column and input channel, channel in the block) weights."""
    weights = layer.weights * layer.scales
    blocks = weights.reshape(len(weights), -1, len(layer.scales) // CHANNEL_MULTIPLE, CHANNEL_MULTIPLE)
    return np.ascontiguousarray(blocks.transpose(2, 0, 1, 3), np.float32)


@kernel
def _convolve(inputs: Floats, weights: Floats, biases: Floats, stride: int, floor: float, outputs: Floats) -> None:
    """Set `outputs` to the convolution, at least `floor`. Each kernel row reads one contiguous run of inputs."""
    sample_count, size, _, channel_count = outputs.shape
    input_size, depth = inputs.shape[2:]
    block_count, kernel_size, run_length, _ = weights.shape
    last = sample_count * size * size - 1
    starts = np.zeros(last + _TILE_PIXELS, np.int64)
    for sample in range(sample_count):
        for y in range(size):
            for x in range(size):
                start = ((sample * input_size + y * stride) * input_size + x * stride) * depth
                starts[(sample * size + y) * size + x] = start
    for block in range(block_count):
        for first in range(0, last + 1, _TILE_PIXELS):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load_lanes(biases, block * CHANNEL_MULTIPLE, CHANNEL_MULTIPLE)
            tile = get_pointer(starts, first)
            for y in range(kernel_size):
                row = get_pointer(weights, (block * kernel_size + y) * run_length * CHANNEL_MULTIPLE)
                shift = y * input_size * depth
                run0, run1 = get_pointer(inputs, tile[0] + shift), get_pointer(inputs, tile[1] + shift)
                run2, run3 = get_pointer(inputs, tile[2] + shift), get_pointer(inputs, tile[3] + shift)
                run4, run5 = get_pointer(inputs, tile[4] + shift), get_pointer(inputs, tile[5] + shift)
                for k in range(run_length):
                    weight = load_lanes(row, k * CHANNEL_MULTIPLE, CHANNEL_MULTIPLE)
                    sum0, sum1 = multiply_add(weight, run0[k], sum0), multiply_add(weight, run1[k], sum1)
                    sum2, sum3 = multiply_add(weight, run2[k], sum2), multiply_add(weight, run3[k], sum3)
                    sum4, sum5 = multiply_add(weight, run4[k], sum4), multiply_add(weight, run5[k], sum5)
            pixel = first
            for total in (sum0, sum1, sum2, sum3, sum4, sum5):
                if pixel <= last:
                    store_vector(outputs, pixel * channel_count + block * CHANNEL_MULTIPLE, maximum(total, floor))
                pixel += 1


def run_network(verifier: Verifier, inputs: Floats) -> Floats:
    """Return the last layer's (N, columns) outputs for contiguous (N, S, S, 3) `inputs`."""
    if (packed := _packed_weights.get(verifier)) is None:
        packed = _packed_weights[verifier] = [_pack_weights(layer) for layer in verifier.layers]
    for layer, weights in zip(verifier.layers, packed, strict=True):
        size = layer.compute_output_size(inputs.shape[1])
        outputs = np.empty((len(inputs), size, size, len(layer.biases)), np.float32)
        floor = -np.inf if weights is packed[-1] else 0.0
        _convolve(inputs, weights, layer.biases.copy(), layer.stride, floor, outputs)
        inputs = outputs
    return inputs[:, 0, 0]
