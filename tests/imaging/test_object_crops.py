import cv2
import numpy as np
import pytest

from haarvest import Detection, Detector, align_face, crop_detection, read_image
from haarvest.errors import ParameterError

# InsightFace's coordinates, in which an integer is a pixel's center, as in OpenCV.
ARCFACE_POINTS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
NOISE = np.random.default_rng(0).integers(0, 256, (200, 240, 3), np.uint8)


def create_face(keypoints):
    return Detection([0, 0, 10, 10], 1, "face", keypoints=None if keypoints is None else np.asarray(keypoints).tolist())


def fit_similarity(source, target):
    """Return the 2x3 matrix with the least squared error, from a general linear solver."""
    rows = [row for x, y in source for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, x_shift, y_shift = np.linalg.lstsq(rows, target.ravel())[0]
    return np.array([[a, -b, x_shift], [b, a, y_shift]])


def test_face_at_the_template_is_copied():
    face = create_face(np.add(ARCFACE_POINTS, (30.5, 20.5)))
    np.testing.assert_array_equal(align_face(NOISE, face), NOISE[20:132, 30:142])


@pytest.mark.parametrize("seed", range(12))
def test_alignment_equals_least_squares_and_opencv_warp(portrait_path, seed):
    rng, pixels = np.random.default_rng(seed), read_image(portrait_path)
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.3, 1.8))[:, :2]
    center = rng.uniform(0, 512, 2) * [seed % 2, 1]  # Every second crop extends past the left border.
    keypoints = (ARCFACE_POINTS - 56 + rng.normal(0, 3, (5, 2))) @ matrix + center
    expected = cv2.warpAffine(pixels, fit_similarity(keypoints, ARCFACE_POINTS), (112, 112))
    np.testing.assert_allclose(align_face(pixels, create_face(keypoints + 0.5)), expected, atol=8)


@pytest.mark.parametrize(("scale", "size"), [(3, 112), (7, 112), (21, 112), (10, 14)])
def test_large_face_is_the_mean_of_its_pixels(scale, size):
    pixels = np.random.default_rng(0).integers(0, 256, (112 * scale,) * 2, np.uint8)
    pixels[: 56 * scale, : 40 * scale] //= 4
    expected = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    crop = align_face(pixels, create_face((ARCFACE_POINTS + 0.5) * scale), size)
    assert np.abs(crop[..., 0] - expected.astype(int)).mean() < 1.5  # Without antialiasing, it is above 25.


def test_gray_and_transparent_images_give_rgb():
    face, rgba = create_face(ARCFACE_POINTS + 0.5), np.dstack([NOISE, np.full(NOISE.shape[:2], 255, np.uint8)])
    rgba[:50, :, 3] = 0
    np.testing.assert_array_equal(align_face(NOISE[..., 0], face), NOISE[:112, :112, [0, 0, 0]])
    crop = align_face(rgba, face)
    np.testing.assert_array_equal(crop[50:], NOISE[50:112, :112])
    assert not crop[:50].any()


def test_face_outside_the_image_is_black():
    assert not align_face(NOISE, create_face(ARCFACE_POINTS + 1000)).any()


def test_detected_face_has_its_keypoints_at_the_template(portrait_path):
    detector, turned = Detector("face", rotations="all"), np.rot90(read_image(portrait_path))
    crop = align_face(turned, detector.detect(turned)[0])
    keypoints = Detector("face").detect(np.pad(crop, ((40, 40), (40, 40), (0, 0)))).keypoints[0] - 40
    assert np.linalg.norm(keypoints - ARCFACE_POINTS, axis=1).mean() < 5


@pytest.mark.parametrize(
    ("keypoints", "expected"),
    [
        (None, "keypoints=None, expected five"),
        (ARCFACE_POINTS[:2], "expected five"),
        (ARCFACE_POINTS * np.nan, "expected five finite"),
        (np.full((5, 2), 7.3), "no scale and angle"),
        (ARCFACE_POINTS * 1e12, "expected below"),
    ],
)
def test_unusable_keypoints_are_named(keypoints, expected):
    with pytest.raises(ParameterError, match=f"^detection .*{expected}"):
        align_face(NOISE, create_face(keypoints))


@pytest.mark.parametrize("function", [align_face, crop_detection])
@pytest.mark.parametrize("size", [0, 4097, 11.5, (112, 112), True])
def test_invalid_size_is_named(function, size):
    with pytest.raises(ParameterError, match=r"^size=.* from 1 to 4096"):
        function(NOISE, create_face(ARCFACE_POINTS), size)


def test_sized_crop_is_the_square_about_the_box():
    box = Detection([60, 80, 180, 120], 1, "car")
    square = NOISE[40:160, 60:180]
    np.testing.assert_array_equal(crop_detection(NOISE, box, 120), square)
    np.testing.assert_array_equal(crop_detection(NOISE, box._replace(angle=90), 120), np.rot90(square))
    expected = cv2.resize(square, (40, 40), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(crop_detection(NOISE, box, 40), expected, atol=1)
    at_border = crop_detection(NOISE, box._replace(xyxy=[0, 0, 20, 40]), 40)
    np.testing.assert_array_equal(at_border, np.pad(NOISE[:40, :30], ((0, 0), (10, 0), (0, 0))))
