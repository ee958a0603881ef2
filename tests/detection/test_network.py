import numpy as np
import pytest

from haarvest.detection.verifier.network import run_network
from tests.cascade.verifiers import create_random_verifier


def run_reference_network(verifier, values):
    for layer in verifier.layers:
        windows = np.lib.stride_tricks.sliding_window_view(values, layer.weights.shape[:2], axis=(1, 2))
        windows = windows[:, :: layer.stride, :: layer.stride]
        outputs = np.einsum("nyxcij,ijco->nyxo", windows, layer.weights * layer.scales.astype(float)) + layer.biases
        values = outputs.clip(0)
    return outputs[:, 0, 0]


@pytest.mark.parametrize("count", [1, 5, 6, 7])
def test_network_matches_reference(count):
    verifier = create_random_verifier(count)
    inputs = np.random.default_rng(count).standard_normal((count, 12, 12, 3), np.float32)
    expected = run_reference_network(verifier, inputs)
    assert expected.min() < 0 < expected.max()
    np.testing.assert_allclose(run_network(verifier, inputs), expected, atol=1e-5)
