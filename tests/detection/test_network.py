import numpy as np
import pytest

from haarvest.cascade.verifier import Layer, Verifier
from haarvest.detection.verifier.flat import pack_verifier
from haarvest.detection.verifier.passes import estimate_objects
from haarvest.detections import Detections
from haarvest.errors import ModelError
from haarvest.flat import KEYPOINTS
from haarvest.imaging.crops import prepare_pixels, sample_crops
from haarvest.training.verifier.inputs import convert_to_inputs
from tests.cascade.verifiers import create_random_layer, run_reference_network

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
CENTER, SIDE = 20, 16


def create_verifier(input_size, layers):
    return Verifier(input_size, (1.0, 1.0), tuple(layers), keypoint_count=5, brightness_gain=2.0)


def compute_keypoint_outputs(verifier):
    xyxy = np.array([[CENTER - SIDE / 2] * 2 + [CENTER + SIDE / 2] * 2], np.float32)
    candidates = Detections(xyxy, np.array([0.5], np.float32), np.array(["face"]))
    return (estimate_objects(verifier, PIXELS, candidates, refines=False).detection_rows[0, KEYPOINTS:] - CENTER) / SIDE


def compute_reference_outputs(verifier):
    crops = np.empty((1, verifier.input_size, verifier.input_size, 4), np.float32)
    spans = SIDE * np.eye(2, dtype=np.float32)[None]
    sample_crops(prepare_pixels(PIXELS), np.full((1, 2), CENTER, np.float32), spans, crops)
    return run_reference_network(verifier, convert_to_inputs(crops, verifier.brightness_gain))[0, -10:]


@pytest.mark.parametrize(
    ("input_size", "shapes"),
    [
        (12, [(4, 3, 16, 2), (3, 16, 32, 1), (3, 32, 16, 1)]),
        (15, [(5, 3, 32, 2), (1, 32, 48, 1), (2, 48, 16, 3), (2, 16, 16, 1)]),
        (8, [(3, 3, 16, 1), (6, 16, 16, 1)]),
        (1, [(1, 3, 16, 1)]),
    ],
)
def test_network_matches_the_float_reference(input_size, shapes):
    rng = np.random.default_rng(input_size)
    verifier = create_verifier(input_size, (create_random_layer(rng, *shape) for shape in shapes))
    expected = compute_reference_outputs(verifier)
    assert expected.min() < 0 < expected.max()
    np.testing.assert_allclose(compute_keypoint_outputs(verifier), expected, atol=5e-4 * abs(expected).max())


@pytest.mark.parametrize(("weight", "activation"), [(127, 1), (-128, 1), (127, 0)])
def test_extreme_weights_and_activations_do_not_overflow(weight, activation):
    ones = np.ones(16, np.float32)
    first = Layer(np.zeros((1, 1, 3, 16), np.int8), ones, ones * activation, 1)
    verifier = create_verifier(20, [first, Layer(np.full((20, 20, 16, 16), weight, np.int8), ones / 1e6, ones, 1)])
    np.testing.assert_allclose(compute_keypoint_outputs(verifier), compute_reference_outputs(verifier), atol=1e-4)


def test_filter_too_large_for_32_bit_sums_is_refused():
    ones = np.ones(16, np.float32)
    first = Layer(np.zeros((1, 1, 3, 16), np.int8), ones, ones, 1)
    with pytest.raises(ModelError, match="too many for 32-bit sums"):
        pack_verifier(create_verifier(96, [first, Layer(np.full((96, 96, 16, 16), 127, np.int8), ones, ones, 1)]))
