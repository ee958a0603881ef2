"""The verifier's network during training: its parameters, the forward and the backward pass, and its export.

Each hidden layer is a convolution, batch normalization and a ReLU. The last layer, the *head*, is linear. All
parameters lie in one flat array, as do their gradients.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from haarvest.cascade.verifier import CHANNEL_MULTIPLE, INPUT_CHANNEL_COUNT, Layer
from haarvest.imaging.crops import Floats
from haarvest.scan.layout import allocate_aligned
from haarvest.training.verifier.convolution import add_product, create_dense_view, create_patch_view
from haarvest.training.verifier.normalization import EPSILON, backpropagate_normalization, normalize_batch


class LayerShape(NamedTuple):
    kernel_size: int
    stride: int
    channel_count: int


class LayerParameters(NamedTuple):
    """Views of one layer's (filter size, channels) weights, and of its gains and biases. The head has no gains."""

    weights: Floats
    gains: Floats
    biases: Floats


def allocate_floats(*shape: int) -> Floats:
    return allocate_aligned(int(np.prod(shape)), np.dtype(np.float32)).reshape(shape)


def pad_channel_count(count: int) -> int:
    return -(-count // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE


class Network:
    """The shape of a network. The last of `hidden_layers` must cover its whole input."""

    def __init__(
        self, input_size: int, hidden_layers: Sequence[LayerShape], output_count: int, depth: int = INPUT_CHANNEL_COUNT
    ) -> None:
        self.layers = [*hidden_layers, LayerShape(1, 1, pad_channel_count(output_count))]
        self.sizes, self.depths = [input_size], [depth, *(layer.channel_count for layer in self.layers)]
        for kernel_size, stride, _ in self.layers:
            self.sizes.append((self.sizes[-1] - kernel_size) // stride + 1)
        row_counts = [layer.kernel_size**2 * depth + 2 for layer, depth in zip(self.layers, self.depths, strict=False)]
        self._starts = np.cumsum([0, *np.multiply(row_counts, self.depths[1:])]).tolist()
        self.parameter_count: int = self._starts[-1]

    def split_parameters(self, parameters: Floats) -> list[LayerParameters]:
        ranges = zip(itertools.pairwise(self._starts), self.depths[1:], strict=True)
        matrices = (parameters[start:stop].reshape(-1, width) for (start, stop), width in ranges)
        return [LayerParameters(matrix[:-2], matrix[-2], matrix[-1]) for matrix in matrices]

    def create_parameters(self, rng: np.random.Generator) -> Floats:
        """Return random filters and a head of zeros."""
        parameters = allocate_floats(self.parameter_count)
        for weights, gains, _ in self.split_parameters(parameters)[:-1]:
            weights[:], gains[:] = rng.uniform(-1, 1, weights.shape) / np.sqrt(len(weights)), 1
        return parameters

    def export_layers(self, parameters: Floats, moments: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        """Return each layer's weights and biases, with the hidden layers' (mean, variance) `moments` folded in."""
        *hidden, head = self.split_parameters(parameters)
        layers = []
        for (weights, gains, biases), (mean, variance) in zip(hidden, moments, strict=True):
            scales = gains / np.sqrt(variance + EPSILON)
            layers.append((weights * scales, biases - mean * scales))
        return [*layers, (head.weights, head.biases)]


def quantize_layer(shape: LayerShape, weights: Floats, biases: Floats) -> Layer:
    """Return the layer with 8-bit weights."""
    scales = np.abs(weights).max(axis=0).clip(1e-12) / np.float32(127)
    integers = np.rint(weights / scales).astype(np.int8).reshape(shape.kernel_size, shape.kernel_size, -1, len(biases))
    return Layer(integers, scales, biases, shape.stride)


def run_layers(layers: Sequence[Layer], inputs: Floats) -> Floats:
    """Return the (N, columns) outputs of finished `layers` for (N, S, S, 3) `inputs`, in floating point."""
    for layer in layers:
        size, width = layer.compute_output_size(inputs.shape[1]), len(layer.biases)
        patches = create_patch_view(inputs.shape, len(layer.weights), layer.stride)
        sums, weights = np.tile(layer.biases, (len(patches.rows), 1)), (layer.weights * layer.scales).reshape(-1, width)
        add_product(inputs.reshape(-1, inputs.shape[-1]), *patches, weights, sums, *create_dense_view(*sums.shape))
        inputs = np.maximum(sums, 0).reshape(-1, size, size, width)
    return sums


class Backpropagation:
    """The memory for passes over batches of `batch_size` crops, on one thread.

    Attributes:
        moments: The (mean, variance) of each hidden layer's channels in the last batch.
        gradient: That of the parameters, from the last backward pass.
    """

    def __init__(self, network: Network, batch_size: int) -> None:
        self._network = network
        shapes = [(batch_size, size, size, depth) for size, depth in zip(network.sizes, network.depths, strict=True)]
        self._patches = [
            create_patch_view(shape, layer.kernel_size, layer.stride)
            for shape, layer in zip(shapes, network.layers, strict=False)
        ]
        matrices = [(batch_size * size * size, depth) for _, size, _, depth in shapes[1:]]
        self._sums, self._outputs, self._gradients = ([allocate_floats(*shape) for shape in matrices] for _ in range(3))
        self._inputs = self._outputs[:-1]
        self.moments = [allocate_floats(2, depth) for depth in network.depths[1:-1]]
        self.gradient = allocate_floats(network.parameter_count)

    def run_forward(self, parameters: Floats, inputs: Floats) -> Floats:
        """Return the head's outputs for C-contiguous (batch_size, S, S, 3) `inputs`, valid until the next call."""
        self._inputs = [inputs.reshape(-1, inputs.shape[-1]), *self._outputs[:-1]]
        layers = self._network.split_parameters(parameters)
        for index, ((weights, gains, biases), sums) in enumerate(zip(layers, self._sums, strict=True)):
            is_head = index == len(self.moments)
            sums[:] = biases if is_head else 0
            add_product(self._inputs[index], *self._patches[index], weights, sums, *create_dense_view(*sums.shape))
            if not is_head:
                normalize_batch(sums, gains, biases, self.moments[index], self._outputs[index])
        return self._sums[-1]

    def run_backward(self, parameters: Floats, output_gradient: Floats) -> None:
        """Set `gradient`, given that of the outputs of the last forward pass."""
        layers, targets = map(self._network.split_parameters, (parameters, self.gradient))
        self.gradient.fill(0)
        self._gradients[-1][:] = output_gradient
        targets[-1].biases[:] = output_gradient.sum(axis=0)
        for index in reversed(range(len(layers))):
            (weights, gains, _), target, gradient = layers[index], targets[index], self._gradients[index]
            if index < len(self.moments):
                forward = self._sums[index], gains, self.moments[index], self._outputs[index]
                backpropagate_normalization(*forward, gradient, target.gains, target.biases)
            patches, weight_view = self._patches[index], create_dense_view(*weights.shape)
            add_product(self._inputs[index], *patches.transpose(), gradient, target.weights, *weight_view)
            if index > 0:
                self._gradients[index - 1].fill(0)
                view = create_dense_view(*gradient.shape)
                add_product(gradient, *view, np.ascontiguousarray(weights.T), self._gradients[index - 1], *patches)
