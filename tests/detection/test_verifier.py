import numpy as np
from msgspec.structs import replace

from haarvest.detection.verifier.passes import verify_detections
from haarvest.detections import Detections
from haarvest.geometry.boxes import convert_to_xyxy
from tests.cascade.verifiers import create_constant_verifier, create_random_verifier

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)


def create_candidates(xyxy, angle=None):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    angles = None if angle is None else np.full(len(xyxy), angle, np.float32)
    return Detections(xyxy, np.linspace(1, 0, len(xyxy), dtype=np.float32), np.full(len(xyxy), "face"), angles)


def test_implausible_candidate_is_corrected_once():
    verifier = create_constant_verifier([-8, 0.1, -0.2, np.log(0.5), np.log(2), 0, 0.5, 0.25], keypoint_count=1)
    detections = verify_detections(verifier, PIXELS, create_candidates([90, 40, 110, 60]))
    np.testing.assert_allclose(detections.xyxy, [[97, 26, 107, 66]], atol=1e-4)
    np.testing.assert_allclose(detections.keypoints, [[[110, 55]]], atol=1e-4)
    np.testing.assert_allclose(detections.confidence, [1 / (1 + np.exp(8))], rtol=1e-5)
    assert detections.angle is None


def test_plausible_candidate_is_corrected_twice_along_its_own_axes():
    verifier = create_constant_verifier([2, 0.5, 0, 0, 0, np.pi / 2])
    detections = verify_detections(verifier, PIXELS, create_candidates([90, 40, 110, 60], angle=90))
    np.testing.assert_allclose(detections.xyxy, [[80, 50, 100, 70]], atol=1e-4)
    np.testing.assert_allclose(detections.angle, [-90], atol=1e-4)
    assert detections.keypoints is None


def test_second_pass_averages_the_mirrored_crop():
    verifier = create_constant_verifier([2, 0.5, 0, 0, 0, 0, -0.2, 0.1, 0.4, 0.3], keypoint_count=2)
    detections = verify_detections(replace(verifier, mirror_order=(1, 0)), PIXELS, create_candidates([90, 40, 110, 60]))
    np.testing.assert_allclose(detections.xyxy, [[100, 40, 120, 60]], atol=1e-4)
    np.testing.assert_allclose(detections.keypoints, [[[104, 54], [116, 54]]], atol=1e-4)


def test_no_candidates_give_empty_keypoints():
    assert verify_detections(create_random_verifier(), PIXELS, create_candidates([])).keypoints.shape == (0, 2, 2)


def test_result_depends_on_neither_threads_nor_pixel_format():
    verifier, gray = create_random_verifier(), PIXELS[..., 0]
    candidates = create_candidates(convert_to_xyxy(np.random.default_rng(1).uniform(8, [280, 180, 40, 40], (50, 4))))
    expected = verify_detections(verifier, gray, candidates)
    assert len(expected) > 12
    assert expected == expected.sort_by_confidence()
    assert verify_detections(verifier, gray, candidates, thread_count=3) == expected
    assert verify_detections(verifier, np.dstack([gray] * 3), candidates) == expected
    assert verify_detections(verifier, np.dstack([gray] * 3 + [PIXELS[..., 1]]), candidates) == expected
    in_color = verify_detections(verifier, PIXELS, candidates)
    assert in_color != expected
    assert verify_detections(verifier, PIXELS[..., ::-1].copy()[..., ::-1], candidates) == in_color
