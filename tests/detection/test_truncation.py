import numpy as np
import pytest

import haarvest
from haarvest.geometry.boxes import compute_iou

# Fractions of the face's box that are outside the left, top, right and bottom borders; None keeps the photo's border.
CLOSE_UP = (0.15, 0.15, 0.15, 0.15)
CUTS = [
    (0, 0, 0, 0),
    (0.1, 0.1, 0.1, 0.1),
    CLOSE_UP,
    (0.25, None, None, None),
    (None, 0.3, None, None),
    (None, None, 0.3, None),
    (None, None, None, 0.3),
    (0.2, 0.2, None, None),
]
DEEP_CUTS = [(0.3, None, None, None), (None, None, 0.25, 0.25)]


@pytest.fixture(scope="module")
def version_1_detector(version_1_face_path):
    return haarvest.Detector(version_1_face_path)


@pytest.fixture(scope="module", params=["face", "version 1"])
def detector(request, version_1_detector):
    return haarvest.Detector("face") if request.param == "face" else version_1_detector


@pytest.fixture(scope="module")
def photo(portrait_path):
    return haarvest.read_image(portrait_path)


def cut_face(detector, photo, fractions):
    """Return `photo` cropped by `fractions` of the box that `detector` finds, and the visible part of that box."""
    (xyxy,) = detector.detect(photo).xyxy
    edges = xyxy + np.array(fractions, float) * np.tile(xyxy[2:] - xyxy[:2], 2) * [1, 1, -1, -1]
    x0, y0, x1, y1 = np.where(np.isnan(edges), (0, 0, *photo.shape[1::-1]), edges).astype(int)
    return photo[y0:y1, x0:x1], xyxy.clip((x0, y0) * 2, (x1, y1) * 2) - (x0, y0) * 2


def assert_cut_face_is_found(detector, photo, fractions):
    pixels, visible = cut_face(detector, photo, fractions)
    detections = detector.detect(pixels)
    assert len(detections) == 1
    assert compute_iou(detections.xyxy, visible[None]) > 0.6
    assert ((detections.xyxy >= 0) & (detections.xyxy <= pixels.shape[1::-1] * 2)).all()
    assert detections.keypoints.shape == (1, 5, 2)


@pytest.mark.parametrize("fractions", CUTS)
def test_truncated_face_is_found_inside_the_image(detector, photo, fractions):
    assert_cut_face_is_found(detector, photo, fractions)


@pytest.mark.parametrize("fractions", DEEP_CUTS)
def test_version_1_model_finds_a_deeply_cut_face(version_1_detector, photo, fractions):
    assert_cut_face_is_found(version_1_detector, photo, fractions)


def test_cascade_alone_finds_a_face_with_30_percent_outside(version_1_detector, photo):
    pixels, visible = cut_face(version_1_detector, photo, (None, None, 0.3, None))
    detections = version_1_detector.replace(verify=False, min_confidence=0.1).detect(pixels)
    assert compute_iou(detections.xyxy, visible[None]).max() > 0.6


def test_close_up_follows_the_options(detector, photo):
    pixels, _ = cut_face(detector, photo, CLOSE_UP)
    assert len(detector.replace(max_size=80).detect(pixels)) == 0
    assert len(detector.replace(min_size=800).detect(pixels)) == 0
    assert len(detector.replace(rotations=[180]).detect(pixels)) == 0
    assert len(detector.replace(rotations=[0, 90]).detect(pixels).angle) == 1
    assert len(detector.detect(pixels, mask=np.zeros(pixels.shape[:2]))) == 0


@pytest.mark.parametrize("shape", [(1, 1), (14, 11), (56, 44), (300, 240), (2, 900)])
def test_noise_and_flat_images_are_not_close_ups(detector, shape):
    assert len(detector.detect(np.random.default_rng(0).integers(0, 256, shape, np.uint8))) == 0
    assert len(detector.detect(np.full((*shape, 3), (214, 160, 130), np.uint8))) == 0
