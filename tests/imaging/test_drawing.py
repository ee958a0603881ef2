import dataclasses

import numpy as np
import pytest
from PIL import Image

from haarvest.detections import Detections
from haarvest.errors import HaarvestError
from haarvest.imaging.drawing import draw_detections
from haarvest.imaging.files import write_image
from haarvest.imaging.object_crops import crop_detection

BLANK = np.zeros((200, 240), np.uint8)
BOX = Detections(np.float32([[60, 80, 180, 120]]), np.float32([0.9]), np.array(["car"]))


def draw_mask(**fields):
    return draw_detections(BLANK, dataclasses.replace(BOX, **fields)).any(axis=2)


def test_box_outline_is_drawn_on_a_copy():
    mask = draw_mask()
    assert np.flatnonzero(mask[100]).tolist() == [60, 61, 178, 179]
    assert np.flatnonzero(mask[:, 170]).tolist() == [80, 81, 118, 119]
    assert mask[70:80, 60:90].mean() > 0.5  # the caption
    assert not BLANK.any()


def test_rotation_is_clockwise():
    mask = draw_mask(angle=np.float32([30]))
    assert mask[125:136, 167:178].any()  # The middle of the right edge moves down.
    assert not mask[65:76, 167:178].any()


def test_keypoints_and_track_state_are_drawn():
    assert draw_mask(keypoints=np.float32([[[100, 100], [np.nan, np.nan]]]))[100, 100]
    assert np.flatnonzero(draw_mask(is_detected=np.array([False]))[100]).tolist() == [60, 179]
    assert draw_mask(track_id=np.array([12]))[:80].sum() > draw_mask()[:80].sum()


@pytest.mark.parametrize("xyxy", [[-50, -50, 10, 10], [230, 190, 400, 400], [5, 5, 5, 5]])
def test_box_at_border_is_drawn_and_cropped(xyxy):
    detections = dataclasses.replace(BOX, xyxy=np.float32([xyxy]), label=np.array(["Mačka\n顔"]))
    assert draw_detections(BLANK, detections).any()
    assert 1 <= crop_detection(BLANK, *detections).size <= 100


def test_crop_of_rotated_box_is_upright():
    pixels = np.random.default_rng(0).integers(0, 256, (200, 240, 3), np.uint8)
    np.testing.assert_array_equal(crop_detection(pixels, *BOX), pixels[80:120, 60:180])
    crop = crop_detection(pixels, *dataclasses.replace(BOX, angle=np.float32([90])))
    np.testing.assert_allclose(crop, np.rot90(pixels[40:160, 100:140]), atol=1)


@pytest.mark.parametrize("function", [crop_detection, draw_detections])
def test_every_form_of_image_and_row_is_accepted(tmp_path, function):
    pixels, path = np.random.default_rng(0).integers(0, 256, (200, 240, 3), np.uint8), tmp_path / "image.png"
    write_image(path, pixels)
    expected = pixels[80:120, 60:180] if function is crop_detection else draw_detections(pixels, BOX)
    for image in (pixels, path, str(path), path.read_bytes(), Image.fromarray(pixels)):
        for row in (BOX[0], next(iter(BOX)), list(BOX), [BOX[0]]):
            np.testing.assert_array_equal(function(image, row), expected)


@pytest.mark.parametrize("function", [crop_detection, draw_detections])
@pytest.mark.parametrize(
    "detection", [None, BOX.xyxy, (60, 80, 180, 120), "car", dataclasses.replace(BOX, xyxy=BOX.xyxy * np.nan)]
)
def test_invalid_detection_is_named(function, detection):
    with pytest.raises(HaarvestError, match=r"^detections? "):
        function(BLANK, detection)


@pytest.mark.parametrize("row_count", [0, 2])
def test_crop_needs_one_row(row_count):
    with pytest.raises(HaarvestError, match=f"has {row_count} rows"):
        crop_detection(BLANK, BOX[np.zeros(row_count, int)])


def test_drawing_does_not_show_pixels_that_alpha_hides():
    pixels = np.uint8([[[200, 100, 50, 0], [200, 100, 50, 255]]])
    assert draw_detections(pixels, BOX[:0]).tolist() == [[[0, 0, 0], [200, 100, 50]]]
