"""Grayscale, resize and integral images against their definitions and against OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from haarvest.errors import ImageError, ParameterError
from haarvest.imaging.grayscale import convert_from_planes, convert_to_gray, convert_to_planes, is_gray
from haarvest.imaging.integral import compute_integral_image
from haarvest.imaging.resize import resize_image, resize_region
from haarvest.jit import make_read_only

lengths = st.integers(1, 300)


def draw_image(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@given(lengths, lengths, st.sampled_from([3, 4]))
def test_gray_matches_the_formula_and_opencv(height, width, channel_count):
    image = draw_image(height, width, channel_count)
    np.testing.assert_array_equal(convert_to_gray(image), (image[..., :3] @ [9798, 19235, 3735] + 16384) >> 15)
    np.testing.assert_array_equal(convert_to_gray(image, is_bgr=True), cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))


def test_gray_accepts_strided_and_read_only_arrays():
    image = make_read_only(draw_image(40, 50, 3))
    np.testing.assert_array_equal(convert_to_gray(image[::2, ::-1]), convert_to_gray(image)[::2, ::-1])
    np.testing.assert_array_equal(convert_to_gray(image[..., :1]), image[..., 0])


@given(lengths, lengths, lengths, lengths)
@example(391, 391, 256, 256)
@example(1000, 1000, 215, 7)
@example(1, 9, 40, 5)
@example(2, 1, 33, 3)
@example(16, 16, 200, 9)
@example(130, 20, 64, 9)
@example(70, 60, 70, 60)
def test_resize_matches_opencv(source_width, source_height, width, height):
    image = draw_image(source_height, source_width)
    expected = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR_EXACT)
    np.testing.assert_array_equal(resize_image(image, (width, height)), expected)


@pytest.mark.parametrize("size", [(50, 40), (70, 60)])
@pytest.mark.parametrize(("left", "top"), [(-5, -5), (3, 2), (15, 2), (3, 15)])
def test_a_resized_region_repeats_the_border(size, left, top):
    image, target = make_read_only(draw_image(60, 70)), np.zeros((50, 64), np.uint8)
    resize_region(image, size, (left, top, 60, 50), target)
    padded = np.pad(resize_image(image, size), 30, "edge")
    np.testing.assert_array_equal(target[:, :60], padded[30 + top :, 30 + left :][:50, :60])


@given(st.integers(1, 40), st.integers(1, 70))
def test_integrals_match_their_definitions(height, width):
    image = draw_image(height, width)
    for kind, values in (("plain", image.astype(np.int64)), ("squared", image.astype(np.int64) ** 2)):
        np.testing.assert_array_equal(compute_integral_image(image, kind), np.pad(values, (1, 0)).cumsum(0).cumsum(1))
    tilted = compute_integral_image(image, "tilted")
    np.testing.assert_array_equal(tilted, cv2.integral3(image)[2])
    y, x = np.indices(image.shape)
    for column in range(width + 1):
        assert tilted[height, column] == image[abs(x - column + 1) <= height - y - 1].sum()


def test_bad_arguments_are_rejected():
    for function in (convert_to_gray, compute_integral_image, lambda image: resize_image(image, (2, 2))):
        with pytest.raises(ImageError, match="float64"):
            function(np.zeros((3, 3)))
    with pytest.raises(ParameterError, match="size"):
        resize_image(draw_image(3, 3), (0, 2))
    with pytest.raises(ParameterError, match="kind"):
        compute_integral_image(draw_image(3, 3), "cubed")


@pytest.mark.parametrize("depth", [3, 4])
def test_planes_hold_the_gray_image_and_its_chroma(depth):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 37, depth), np.uint8)
    planes, gray = convert_to_planes(pixels[:, ::-1], True), convert_to_gray(pixels[:, ::-1]).astype(int)
    red, _, blue = np.moveaxis(pixels[:, ::-1, :3], 2, 0)
    np.testing.assert_array_equal(planes, [gray, (red - gray) // 2 + 128, (blue - gray) // 2 + 128])
    np.testing.assert_allclose(convert_from_planes(planes), pixels[:, ::-1, :3], atol=2)
    assert (convert_to_planes(pixels[..., 0], True)[1:] == 128).all()


def test_one_colored_pixel_makes_an_image_not_gray():
    pixels = np.full((200, 200, 3), 90, np.uint8)
    assert is_gray(pixels) and is_gray(pixels[..., 0])
    pixels[101, 7, 2] = 120
    assert not is_gray(pixels)
