"""Small verifiers for tests."""

import numpy as np

from haarvest.cascade.verifier import Layer, Verifier


def create_random_layer(rng, kernel_size, input_count, output_count, stride):
    weights = rng.integers(-127, 128, (kernel_size, kernel_size, input_count, output_count), np.int8)
    scales = rng.uniform(0.5, 1.5, output_count) / (74 * kernel_size * input_count**0.5)
    return Layer(weights, scales.astype(np.float32), rng.normal(0, 0.1, output_count).astype(np.float32), stride)


def create_random_verifier(seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(4, 3, 16, 2), (3, 16, 32, 1), (3, 32, 16, 1)]
    return Verifier(12, (1.5, 1.5), tuple(create_random_layer(rng, *shape) for shape in shapes), keypoint_count=2)


def create_constant_verifier(outputs, keypoint_count=0):
    """Return a verifier whose network gives `outputs` for any input, and whose confidence is the network's."""
    biases = np.zeros(16, np.float32)
    biases[: len(outputs)] = outputs
    layer = Layer(np.zeros((4, 4, 3, 16), np.int8), np.ones(16, np.float32), biases, 1)
    return Verifier(4, (1.0, 1.0), (layer,), keypoint_count, calibration=(1.0, 0.0, 0.0))


def run_reference_network(verifier, values):
    for layer in verifier.layers:
        windows = np.lib.stride_tricks.sliding_window_view(values, layer.weights.shape[:2], axis=(1, 2))
        windows = windows[:, :: layer.stride, :: layer.stride]
        outputs = np.einsum("nyxcij,ijco->nyxo", windows, layer.weights * layer.scales.astype(float)) + layer.biases
        values = outputs.clip(0)
    return outputs[:, 0, 0]
