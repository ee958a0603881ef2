import numpy as np
import pytest

from haarvest.geometry.rotated import compute_axes
from haarvest.imaging.crops import prepare_pixels, sample_crops
from haarvest.training.verifier.inputs import standardize_crops

SIZE = 8


def sample_crop(pixels, frame):
    frames, crops = np.array([frame], np.float32), np.empty((1, SIZE, SIZE, 4), np.float32)
    sample_crops(prepare_pixels(pixels), frames[:, :2].copy(), compute_axes(frames[:, 3], frames[:, 2:3]), crops)
    return crops[0, ..., :3]


def sample_reference_crop(pixels, frame):
    x, y, scale, angle = frame
    v, u = (np.mgrid[:SIZE, :SIZE] + 0.5 - SIZE / 2) * scale / SIZE
    xs = (x + u * np.cos(angle) - v * np.sin(angle) - 0.5).clip(0, pixels.shape[1] - 1)
    ys = (y + u * np.sin(angle) + v * np.cos(angle) - 0.5).clip(0, pixels.shape[0] - 1)
    x_weights = (1 - abs(xs[..., None] - np.arange(pixels.shape[1]))).clip(0)
    y_weights = (1 - abs(ys[..., None] - np.arange(pixels.shape[0]))).clip(0)
    crop = np.einsum("vuy,vux,yxc->vuc", y_weights, x_weights, np.atleast_3d(pixels)[..., :3])
    return np.broadcast_to(crop, (SIZE, SIZE, 3))


@pytest.mark.parametrize("shape", [(11, 13), (11, 13, 3), (11, 13, 4), (1, 1), (1, 1, 3)])
def test_crops_match_bilinear_reference_across_the_border(shape):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, shape, np.uint8)
    for frame in rng.uniform([-2, -2, 3, -3], [16, 14, 15, 3], (20, 4)):
        np.testing.assert_allclose(sample_crop(pixels, frame), sample_reference_crop(pixels, frame), atol=0.1)


@pytest.mark.parametrize("tap_count", [2, 3, 4])
@pytest.mark.parametrize("angle", [0, 0.7])
def test_reduced_crops_match_a_grid_of_nearest_pixels(tap_count, angle):
    pixels, scale = np.random.default_rng(0).integers(0, 256, (50, 60, 3), np.uint8), SIZE * (tap_count + 0.23)
    v, u = ((np.mgrid[: SIZE * tap_count, : SIZE * tap_count] + 0.5) / (SIZE * tap_count) - 0.5) * scale
    for x, y in [(25.31, 24.17), (2.31, 3.17), (57.31, 48.17)]:
        xs, ys = x + u * np.cos(angle) - v * np.sin(angle), y + u * np.sin(angle) + v * np.cos(angle)
        taps = pixels[ys.clip(0, 49).astype(int), xs.clip(0, 59).astype(int)]
        expected = taps.reshape(SIZE, tap_count, SIZE, tap_count, 3).mean(axis=(1, 3))
        np.testing.assert_allclose(sample_crop(pixels, (x, y, scale, angle)), expected, atol=1e-3)


@pytest.mark.parametrize("frame", [(np.nan, 0, 5, 0), (0, 1e30, 5, 0), (0, 0, 1e30, 1)])
def test_frame_out_of_range_gives_the_first_pixel(frame):
    pixels = np.arange(1, 61, dtype=np.uint8).reshape(4, 5, 3)
    assert (sample_crop(pixels, frame) == pixels[0, 0]).all()


@pytest.mark.parametrize("factor", [3, 4])
def test_large_region_is_averaged(factor):
    side = SIZE * factor
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    expected = pixels.reshape(SIZE, factor, SIZE, factor, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(sample_crop(pixels, (side / 2, side / 2, side, 0)), expected, atol=1e-3)


def test_standardization_matches_reference():
    crops = np.random.default_rng(0).uniform(0, 255, (3, SIZE, SIZE, 4)).astype(np.float32)
    crops[1, 2:6, 2:6] = 100
    inputs = np.empty((3, SIZE, SIZE, 3), np.float32)
    standardize_crops(crops, 2.0, inputs)
    luma = crops[..., :3] @ [0.299, 0.587, 0.114]
    mean, deviation = (statistic(luma[:, 2:6, 2:6], axis=(1, 2), keepdims=True) for statistic in (np.mean, np.std))
    np.testing.assert_allclose(
        inputs[..., 0], ((luma - mean) / (deviation + 2)).clip(-4, 4) + 2 * (mean / 255 - 0.5), atol=0.02
    )
    np.testing.assert_allclose(inputs[..., 1], 3 * (crops[..., 0] - crops[..., 1]) / (mean + 16), atol=1e-4)
    np.testing.assert_allclose(inputs[..., 2], 3 * (crops[..., 2] - crops[..., 1]) / (mean + 16), atol=1e-4)
