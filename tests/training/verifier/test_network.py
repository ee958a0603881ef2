"""The forward and backward passes against a naive float64 network, and the optimizer."""

import numpy as np

from haarvest.cascade.verifier import Verifier
from haarvest.training.verifier.network import Backpropagation, LayerShape, Network, quantize_layer
from haarvest.training.verifier.normalization import EPSILON
from haarvest.training.verifier.optimizer import orthogonalize_matrix
from tests.cascade.verifiers import run_reference_network

NETWORK = Network(14, [LayerShape(4, 2, 16), LayerShape(3, 1, 48), LayerShape(3, 1, 32), LayerShape(2, 1, 16)], 20)
RNG = np.random.default_rng(0)
PARAMETERS = NETWORK.create_parameters(RNG) + RNG.normal(0, 0.1, NETWORK.parameter_count).astype(np.float32)
INPUTS = RNG.standard_normal((13, 14, 14, 3), np.float32)


def run_reference(parameters):
    values = INPUTS.astype(float)
    for (size, stride, _), (weights, gains, biases) in zip(
        NETWORK.layers, NETWORK.split_parameters(parameters), strict=True
    ):
        windows = np.lib.stride_tricks.sliding_window_view(values, (size, size), (1, 2))[:, ::stride, ::stride]
        sums = np.einsum("nyxcij,ijco->nyxo", windows, weights.reshape(size, size, -1, len(biases)))
        values = ((sums - sums.mean((0, 1, 2))) / np.sqrt(sums.var((0, 1, 2)) + EPSILON) * gains + biases).clip(0)
    return (sums + biases)[:, 0, 0]


def test_forward_pass_matches_reference():
    outputs = Backpropagation(NETWORK, len(INPUTS)).run_forward(PARAMETERS, INPUTS)
    np.testing.assert_allclose(outputs, run_reference(PARAMETERS), atol=1e-4)


def test_gradient_matches_finite_differences():
    rng, passes = np.random.default_rng(1), Backpropagation(NETWORK, len(INPUTS))
    output_gradient = rng.standard_normal(passes.run_forward(PARAMETERS, INPUTS).shape, np.float32)
    passes.run_backward(PARAMETERS, output_gradient)
    groups = [group.ravel() for layer in NETWORK.split_parameters(np.arange(len(PARAMETERS))) for group in layer]
    indices = np.concatenate([rng.choice(group, 4) for group in groups])
    expected = []
    for index in indices:
        step = 1e-6 * (np.arange(len(PARAMETERS)) == index)
        expected.append(
            np.vdot(run_reference(PARAMETERS + step) - run_reference(PARAMETERS - step), output_gradient) / 2e-6
        )
    assert np.count_nonzero(np.abs(expected) > 0.01) > 40
    np.testing.assert_allclose(passes.gradient[indices], expected, rtol=1e-3, atol=1e-3)


def test_exported_network_differs_only_by_rounding():
    passes = Backpropagation(NETWORK, len(INPUTS))
    expected = passes.run_forward(PARAMETERS, INPUTS)
    arrays = NETWORK.export_layers(PARAMETERS, passes.moments)
    layers = tuple(quantize_layer(shape, *pair) for shape, pair in zip(NETWORK.layers, arrays, strict=True))
    assert abs(run_reference_network(Verifier(14, (1, 1), layers), INPUTS) - expected).max() < 0.15 * expected.std()


def test_orthogonalization_keeps_the_singular_vectors_and_evens_the_values():
    matrix = (np.random.default_rng(2).standard_normal((100, 32)) * np.geomspace(1, 10, 32)).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    diagonal = left.T @ orthogonalize_matrix(matrix) @ right.T
    np.testing.assert_allclose(diagonal, np.eye(32), atol=0.35)
    np.testing.assert_allclose(diagonal - np.diag(np.diag(diagonal)), 0, atol=1e-3)
