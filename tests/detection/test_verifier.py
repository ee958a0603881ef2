import numpy as np
from msgspec.structs import replace

from haarvest.detection.arrays import convert_to_detections
from haarvest.detection.verifier.passes import estimate_objects
from haarvest.detections import Detections
from haarvest.geometry.boxes import convert_to_xyxy
from tests.cascade.verifiers import create_constant_verifier, create_random_verifier

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)


def verify_detections(verifier, labels, pixels, candidates):
    estimates = estimate_objects(verifier, pixels, candidates)
    return convert_to_detections(estimates.detection_rows, np.array(labels), candidates.angle is not None)


def create_candidates(xyxy, angle=None):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    angles = None if angle is None else np.full(len(xyxy), angle, np.float32)
    return Detections(xyxy, np.linspace(1, 0, len(xyxy), dtype=np.float32), np.full(len(xyxy), "face"), angles)


def test_implausible_candidate_is_corrected_once():
    verifier = create_constant_verifier([-8, 0.1, -0.2, np.log(0.5), np.log(2), 0, 0.5, 0.25], keypoint_count=1)
    detections = verify_detections(verifier, ["face"], PIXELS, create_candidates([90, 40, 110, 60]))
    np.testing.assert_allclose(detections.xyxy, [[97, 26, 107, 66]], atol=1e-4)
    np.testing.assert_allclose(detections.keypoints, [[[110, 55]]], atol=1e-4)
    np.testing.assert_allclose(detections.confidence, [1 / (1 + np.exp(8))], rtol=1e-5)
    assert detections.angle is None


def test_plausible_candidate_is_corrected_twice_along_its_own_axes():
    verifier = create_constant_verifier([2, 0.5, 0, 0, 0, np.pi / 2])
    detections = verify_detections(verifier, ["face"], PIXELS, create_candidates([90, 40, 110, 60], angle=90))
    np.testing.assert_allclose(detections.xyxy, [[80, 50, 100, 70]], atol=1e-4)
    np.testing.assert_allclose(detections.angle, [-90], atol=1e-4)
    assert detections.keypoints is None


def test_second_pass_averages_the_mirrored_crop():
    verifier = create_constant_verifier([2, 0.5, 0, 0, 0, 0, -0.2, 0.1, 0.4, 0.3], keypoint_count=2)
    detections = verify_detections(
        replace(verifier, mirror_order=(1, 0)), ["face"], PIXELS, create_candidates([90, 40, 110, 60])
    )
    np.testing.assert_allclose(detections.xyxy, [[100, 40, 120, 60]], atol=1e-4)
    np.testing.assert_allclose(detections.keypoints, [[[104, 54], [116, 54]]], atol=1e-4)


def test_no_candidates_give_empty_keypoints():
    assert verify_detections(create_random_verifier(), ["face"], PIXELS, create_candidates([])).keypoints.shape == (
        0,
        2,
        2,
    )


def test_result_does_not_depend_on_the_pixel_format():
    verifier, gray = create_random_verifier(), PIXELS[..., 0]
    candidates = create_candidates(convert_to_xyxy(np.random.default_rng(1).uniform(8, [280, 180, 40, 40], (50, 4))))
    expected = verify_detections(verifier, ["face"], gray, candidates)
    assert len(expected) > 12
    assert expected == expected.sort_by_confidence()
    assert verify_detections(verifier, ["face"], np.dstack([gray] * 3), candidates) == expected
    assert verify_detections(verifier, ["face"], np.dstack([gray] * 3 + [PIXELS[..., 1]]), candidates) == expected
    in_color = verify_detections(verifier, ["face"], PIXELS, candidates)
    assert in_color != expected
    assert verify_detections(verifier, ["face"], PIXELS[..., ::-1].copy()[..., ::-1], candidates) == in_color


def test_confidence_is_the_product_of_object_quality_and_class_probabilities():
    outputs = [np.log(9), 0, 0, 0, 0, 0, np.log(4), *np.log([0.25, 0.01, 0.74])]
    verifier = replace(create_constant_verifier(outputs), class_count=3)
    detections = verify_detections(verifier, ["a", "b", "c"], PIXELS, create_candidates([90, 40, 110, 60]))
    assert (detections.label.tolist(), detections.class_id.tolist()) == (["c", "a"], [2, 0])
    np.testing.assert_allclose(detections.confidence, [0.9 * 0.8 * 0.74, 0.9 * 0.8 * 0.25], rtol=1e-5)


def test_stretched_crop_keeps_the_aspect_ratio_and_a_small_box_loses_confidence():
    verifier = replace(create_constant_verifier([0, 0, 0, 0, 0, 0, 30, 0]), class_count=1, stretch=1.0)
    candidates = create_candidates([[10, 10, 50, 20], [100, 100, 180, 180]])
    detections = verify_detections(replace(verifier, size_prior=(60.0, 1.0)), ["a"], PIXELS, candidates)
    np.testing.assert_allclose(detections.xyxy, candidates.xyxy[::-1], atol=1e-3)
    np.testing.assert_allclose(detections.confidence, [1 / 2, 1 / 4], rtol=1e-4)


def test_result_of_a_candidate_does_not_depend_on_the_others():
    verifier = replace(create_random_verifier(), mirror_order=(1, 0), duplicate_overlap=(1.0, 1.0))
    candidates = create_candidates(convert_to_xyxy(np.random.default_rng(2).uniform(8, [280, 180, 60, 60], (37, 4))))
    singles = [verify_detections(verifier, ["face"], PIXELS, candidates[i : i + 1]) for i in range(len(candidates))]
    expected = Detections.concatenate(singles).sort_by_confidence()
    assert verify_detections(verifier, ["face"], PIXELS, candidates) == expected


def test_coverage_limit_of_1_keeps_every_nested_box():
    verifier = replace(create_constant_verifier([0, 0, 0, 0, 0, 0, 30, 0]), class_count=1, duplicate_overlap=(0.5, 1.0))
    corners = np.random.default_rng(3).normal([0, 20, 3, 25], 0.2, (30, 4)) + np.outer(range(1, 31), [6, 0, 6, 0])
    assert len(verify_detections(verifier, ["a"], PIXELS, create_candidates([[0, 0, 200, 200], *corners]))) == 31


def test_prefilter_rejects_corrects_and_merges_candidates():
    prefilter = replace(create_constant_verifier([0, 0.5]), calibration=(1.0, 1.0, 0.0))
    verifier = replace(create_constant_verifier([2]), prefilter=prefilter, duplicate_overlap=(1.0, 1.0))
    boxes = [[10, 10, 30, 30], [11, 10, 31, 30], [100, 10, 140, 50], [10, 100, 30, 120], [0, 0, 5, 5], [50, 0, 55, 5]]
    candidates = create_candidates(boxes)  # Only the first three have a positive cascade logit.
    detections = verify_detections(verifier, ["a"], PIXELS, candidates)
    np.testing.assert_allclose(detections.xyxy, [[20, 10, 40, 30], [120, 10, 160, 50]], atol=1e-4)
    assert not len(verify_detections(verifier, ["a"], PIXELS, candidates[3:]))
    assert len(estimate_objects(verifier, PIXELS, candidates, is_truncated=True).rows) == len(boxes)
