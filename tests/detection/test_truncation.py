import numpy as np
import pytest

import haarvest
from haarvest.geometry.boxes import compute_iou

DETECTOR = haarvest.Detector("face")
# Fractions of the face's box that are outside the left, top, right and bottom borders; None keeps the photo's border.
CLOSE_UP = (0.15, 0.15, 0.15, 0.15)
CUTS = [
    (0.1, 0.1, 0.1, 0.1),
    CLOSE_UP,
    (0.3, None, None, None),
    (None, 0.3, None, None),
    (None, None, 0.3, None),
    (None, None, None, 0.3),
    (0.2, 0.2, None, None),
    (None, None, 0.25, 0.25),
]


@pytest.fixture(scope="module")
def cut_face(portrait_path):
    """A function that returns the portrait cropped by `fractions`, and the visible part of its face."""
    photo = haarvest.read_image(portrait_path)
    (xyxy,) = DETECTOR.detect(photo).xyxy

    def crop_photo(fractions):
        edges = xyxy + np.array(fractions, float) * np.tile(xyxy[2:] - xyxy[:2], 2) * [1, 1, -1, -1]
        x0, y0, x1, y1 = np.where(np.isnan(edges), (0, 0, *photo.shape[1::-1]), edges).astype(int)
        return photo[y0:y1, x0:x1], xyxy.clip((x0, y0) * 2, (x1, y1) * 2) - (x0, y0) * 2

    return crop_photo


@pytest.mark.parametrize("fractions", CUTS)
def test_truncated_face_is_found_inside_the_image(cut_face, fractions):
    pixels, visible = cut_face(fractions)
    detections = DETECTOR.detect(pixels)
    assert len(detections) == 1
    assert compute_iou(detections.xyxy, visible[None]) > 0.6
    assert ((detections.xyxy >= 0) & (detections.xyxy <= pixels.shape[1::-1] * 2)).all()
    assert detections.keypoints.shape == (1, 5, 2)


def test_cascade_alone_finds_a_face_with_30_percent_outside(cut_face):
    pixels, visible = cut_face((None, None, 0.3, None))
    assert (
        compute_iou(DETECTOR.replace(verify=False, min_confidence=0.1).detect(pixels).xyxy, visible[None]).max() > 0.6
    )


def test_close_up_follows_the_options(cut_face):
    pixels, _ = cut_face(CLOSE_UP)
    assert len(DETECTOR.replace(max_size=80).detect(pixels)) == 0
    assert len(DETECTOR.replace(min_size=800).detect(pixels)) == 0
    assert len(DETECTOR.replace(rotations=[180]).detect(pixels)) == 0
    assert len(DETECTOR.replace(rotations=[0, 90]).detect(pixels).angle) == 1
    assert len(DETECTOR.detect(pixels, mask=np.zeros(pixels.shape[:2]))) == 0


@pytest.mark.parametrize("shape", [(1, 1), (14, 11), (56, 44), (300, 240), (2, 900)])
def test_noise_and_flat_images_are_not_close_ups(shape):
    assert len(DETECTOR.detect(np.random.default_rng(0).integers(0, 256, shape, np.uint8))) == 0
    assert len(DETECTOR.detect(np.full((*shape, 3), (214, 160, 130), np.uint8))) == 0
