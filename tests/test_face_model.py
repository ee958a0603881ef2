import numpy as np
import pytest
from PIL import Image, ImageOps

import haarvest
from haarvest.cascade.files import resolve_model_path
from haarvest.geometry.boxes import compute_iou

MODELS = ["face", "face-permissive"]
# In the 512x600 portrait: the face, and its eyes, nose and mouth corners.
FACE = np.array([[175.0, 115, 355, 335]])
KEYPOINTS = np.array([[222, 191], [306, 189], [266, 232], [230, 277], [300, 275]])


@pytest.fixture(scope="module", params=MODELS)
def detector(request):
    return haarvest.Detector(request.param)


@pytest.fixture(scope="module")
def portrait(portrait_path):
    return haarvest.read_image(portrait_path)


def assert_one_face(detections, expected=FACE):
    assert len(detections) == 1
    assert compute_iou(detections.xyxy, expected) > 0.55


@pytest.mark.parametrize("name", MODELS)
def test_file_is_under_one_megabyte(name):
    assert resolve_model_path(name).stat().st_size < 1_000_000


def test_face_and_keypoints(detector, portrait):
    detections = detector.detect(portrait)
    assert_one_face(detections)
    assert detections.label.tolist() == ["face"]
    assert np.linalg.norm(detections.keypoints[0] - KEYPOINTS, axis=1).max() < 14


def test_best_candidate_of_the_cascade_is_the_face(detector, portrait):
    detections = detector.replace(verify=False, min_confidence=0).detect(portrait)
    assert_one_face(detections[:1])
    assert detections.keypoints is None


@pytest.mark.parametrize("offset", [0, 108, 216])
def test_face_at_15_percent_of_its_contrast(detector, portrait, offset):
    image = (portrait * 0.15 + offset).astype(np.uint8)
    assert_one_face(detector.detect(image))
    assert_one_face(detector.replace(verify=False, min_confidence=0).detect(image)[:1])


def test_gray_image(detector, portrait):
    assert_one_face(detector.detect(ImageOps.grayscale(Image.fromarray(portrait))))


@pytest.mark.parametrize("angle", [-20, 20])
def test_tilted_face(detector, portrait, angle):
    assert_one_face(detector.detect(Image.fromarray(portrait).rotate(angle, center=(265, 225))))


def test_small_face(detector, portrait):
    assert_one_face(detector.detect(Image.fromarray(portrait).reduce(8)), FACE / 8)
    assert_one_face(detector.replace(min_size=12).detect(Image.fromarray(portrait).reduce(12)), FACE / 12)


def test_face_cut_by_the_border(detector, portrait):
    assert_one_face(detector.detect(portrait[:, 215:]), (FACE - [215, 0, 215, 0]).clip(0))
    assert_one_face(detector.detect(portrait[165:]), (FACE - [0, 165, 0, 165]).clip(0))


def test_higher_threshold_only_removes_boxes(detector, data_directory):
    path = data_directory / "faces/validation/0_Parade_Parade_0_123.jpg"
    candidates = detector.replace(min_confidence=0).detect(path)
    expected = candidates[candidates.confidence >= 0.5]
    assert 0 < len(expected) < len(candidates)
    assert detector.replace(min_confidence=0.5).detect(path) == expected
