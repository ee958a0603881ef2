"""The forward pass of the verifier's network, on (sample, row, column, channel) arrays."""

import weakref

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import CHANNEL_MULTIPLE, Layer, Verifier
from haarvest.imaging.crops import Floats
from haarvest.jit import kernel, subroutine
from haarvest.jit.simd import Pointer, get_pointer, load_lanes, maximum, multiply_add, store_vector

_TILE_PIXELS = 6  # times 16 channels: 12 of AVX2's 16 registers accumulate
# The columns of a layer. Its biases begin at `_START` in the parameters, and its weights follow them.
_START, _KERNEL_SIZE, _STRIDE, _OUTPUT_SIZE, _CHANNEL_COUNT = range(5)
_packed_networks: weakref.WeakKeyDictionary[Verifier, tuple[Floats, NDArray[np.int64]]] = weakref.WeakKeyDictionary()


def _pack_weights(layer: Layer) -> Floats:
    """Return (channel block, kernel row, kernel column and input channel, channel in the block) weights."""
    weights = layer.weights * layer.scales
    blocks = weights.reshape(len(weights), -1, len(layer.scales) // CHANNEL_MULTIPLE, CHANNEL_MULTIPLE)
    return np.ascontiguousarray(blocks.transpose(2, 0, 1, 3), np.float32)


def _pack_network(verifier: Verifier) -> tuple[Floats, NDArray[np.int64]]:
    """Return the parameters of all layers in one array, and a row per layer."""
    parameters, rows, start, size = [], [], 0, verifier.input_size
    for layer in verifier.layers:
        size = layer.compute_output_size(size)
        parameters += [layer.biases, _pack_weights(layer).ravel()]
        rows.append((start, len(layer.weights), layer.stride, size, len(layer.biases)))
        start += layer.biases.size + layer.weights.size
    return np.concatenate(parameters, dtype=np.float32), np.array(rows, np.int64)


@subroutine
def _convolve(
    inputs: Floats, parameters: Floats, layer: Pointer, floor: float, starts: NDArray[np.int64], outputs: Floats
) -> None:
    """Set `outputs` to the convolution, at least `floor`. Each kernel row reads one contiguous run of inputs."""
    sample_count, size, _, channel_count = outputs.shape
    input_size, depth, kernel_size, stride = inputs.shape[2], inputs.shape[3], layer[_KERNEL_SIZE], layer[_STRIDE]
    biases, weights = get_pointer(parameters, layer[_START]), get_pointer(parameters, layer[_START] + channel_count)
    run_length, last = kernel_size * depth, sample_count * size * size - 1
    for sample in range(sample_count):
        for y in range(size):
            for x in range(size):
                start = ((sample * input_size + y * stride) * input_size + x * stride) * depth
                starts[(sample * size + y) * size + x] = start
    for block in range(channel_count // CHANNEL_MULTIPLE):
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


@kernel
def _run_layers(inputs: Floats, parameters: Floats, layers: NDArray[np.int64]) -> Floats:
    for index in range(len(layers)):
        layer = get_pointer(layers, index * layers.shape[1])
        size, floor = layer[_OUTPUT_SIZE], -np.inf if index == len(layers) - 1 else 0.0
        outputs = np.empty((len(inputs), size, size, layer[_CHANNEL_COUNT]), np.float32)
        starts = np.zeros(len(inputs) * size * size + _TILE_PIXELS, np.int64)
        _convolve(inputs, parameters, layer, floor, starts, outputs)
        inputs = outputs
    return inputs


def run_network(verifier: Verifier, inputs: Floats) -> Floats:
    """Return the last layer's (N, columns) outputs for contiguous (N, S, S, 3) `inputs`."""
    if (packed := _packed_networks.get(verifier)) is None:
        packed = _packed_networks[verifier] = _pack_network(verifier)
    return _run_layers(inputs, *packed)[:, 0, 0]
