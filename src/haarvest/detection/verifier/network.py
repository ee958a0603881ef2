"""The forward pass of the verifier's network, on (sample, row, column, channel) arrays."""

import weakref

import numpy as np

from haarvest.cascade.verifier import Verifier
from haarvest.detection.verifier.convolution import Offsets, add_product, create_patch_view
from haarvest.imaging.crops import Floats
from haarvest.jit import kernel
from haarvest.jit.simd import get_pointer
from haarvest.scan.layout import allocate_aligned

_float_layers: weakref.WeakKeyDictionary[Verifier, list[tuple[Floats, Floats]]] = weakref.WeakKeyDictionary()


def _convert_layers(verifier: Verifier) -> list[tuple[Floats, Floats]]:
    """Return each layer's (filter size, channels) weights, and its biases."""
    layers = []
    for layer in verifier.layers:
        weights = allocate_aligned(layer.weights.size, np.dtype(np.float32)).reshape(-1, len(layer.biases))
        np.multiply(layer.weights.reshape(weights.shape), layer.scales, out=weights)
        layers.append((weights, layer.biases))
    return layers


@kernel
def _convolve(inputs: Floats, rows: Offsets, columns: Offsets, weights: Floats, biases: Floats, floor: float) -> Floats:
    """Return the product of a patch view and `weights`, plus `biases`, and at least `floor`."""
    outputs, width = np.empty((len(rows), len(biases)), np.float32), len(biases)
    for row in range(len(rows)):
        target = get_pointer(outputs, row * width)
        for column in range(width):
            target[column] = biases[column]
    add_product(inputs, rows, columns, weights, outputs, np.arange(0, outputs.size, width), np.arange(width))
    values, lowest = get_pointer(outputs, 0), np.float32(floor)
    for index in range(outputs.size):
        values[index] = max(values[index], lowest)
    return outputs


def run_network(verifier: Verifier, inputs: Floats) -> Floats:
    """Return the last layer's (N, columns) outputs for contiguous (N, S, S, 3) `inputs`."""
    if (layers := _float_layers.get(verifier)) is None:
        layers = _float_layers[verifier] = _convert_layers(verifier)
    (count, size, _, depth), values = inputs.shape, inputs.reshape(-1, inputs.shape[3])
    for layer, (weights, biases) in zip(verifier.layers, layers, strict=True):
        patches = create_patch_view((count, size, size, depth), len(layer.weights), layer.stride)
        values = _convolve(values, *patches, weights, biases, -np.inf if layer is verifier.layers[-1] else 0.0)
        size, depth = layer.compute_output_size(size), len(biases)
    return values
