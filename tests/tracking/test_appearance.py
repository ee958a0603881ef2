import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.patches import sample_region
from haarvest.tracking.appearance import ArrayPixels
from haarvest.tracking.camshift import CamShift
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.cuts import CutDetector
from haarvest.tracking.gradient_features import match_template, sample_patch
from tests.tracking.scenes import Actor, render_frames

NOISE = np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)


@given(st.floats(80, 220), st.floats(70, 130), st.floats(0.3, 9))
def test_sample_reports_the_coordinates_of_its_pixels(x, y, step):
    rows, columns = np.indices((200, 250), np.uint8)
    for ramp, axis in (columns, 0), (rows, 1):
        sample = sample_region(ramp, (x - 30, y), (step, step), (9, 9))
        center, spacing = (sample.x, sample.y)[axis], (sample.x_step, sample.y_step)[axis]
        line = sample.pixels[4] if axis == 0 else sample.pixels[:, 4]
        assert abs(center - (x - 30, y)[axis]) <= step
        np.testing.assert_allclose(line, center - 0.5 + spacing * np.arange(-4, 5), atol=1.01)


def test_features_equal_a_naive_reference():
    patch = NOISE[74:126, 124:176].astype(float)
    dx, dy = patch[1:-1, 2:] - patch[1:-1, :-2], patch[2:, 1:-1] - patch[:-2, 1:-1]
    angles = np.arctan2(dy, dx)[..., None] - np.arange(8) * np.pi / 4
    energy = np.hypot(dx, dy)[..., None] * np.maximum(np.cos(angles) - abs(np.sin(angles)), 0)
    windows = np.lib.stride_tricks.sliding_window_view(energy, (4, 4), (0, 1))[::2, ::2]
    cells = np.einsum("yxcij,i,j", windows, [1, 3, 3, 1], [1, 3, 3, 1]).transpose(2, 1, 0)
    expected = cells / (cells.sum(axis=2, keepdims=True) + 32 * (energy.sum(axis=2).mean() + 1))
    np.testing.assert_allclose(sample_patch(NOISE, RotatedBox(150, 100, 24, 24)).features, expected, atol=1e-5)


def test_similarity_equals_a_naive_reference():
    features = sample_patch(NOISE, RotatedBox(150, 100, 24, 24)).features
    box = (features[7:19, 6:18] + features[7:19, 7:19]) / 2
    template = np.concatenate([box[:6], box[:6, ::-1]])
    old, new = (item.reshape(2, 6, 2, 6, 8) for item in (template.copy(), box))
    expected_template = (0.75 * old + 0.25 * new).reshape(12, 12, 8)
    old, new = (item - item.mean(axis=(1, 3), keepdims=True) for item in (old, new))
    expected = (old * new).sum() / np.sqrt((old**2).sum() * (new**2).sum())
    assert match_template(template, features, 0.5, 1.0, 0.25) == pytest.approx((expected, 1), abs=1e-3)
    np.testing.assert_allclose(template, expected_template, atol=1e-6)


def test_correlation_peak_equals_that_of_an_fft_reference(scenery):
    first, second = ArrayPixels(scenery), ArrayPixels(np.roll(scenery, (5, -11), (0, 1)))
    box = RotatedBox(120, 120, 48, 48)
    window = np.sin(np.pi * (np.arange(24) + 0.5) / 24) ** 2
    trained, tested = (
        np.fft.fft2(sample_patch(pixels.gray, box).features * np.outer(window, window)[..., None], axes=(0, 1))
        for pixels in (first, second)
    )
    peak = np.fft.fft2(np.exp(-((np.indices((24, 24)) - 12) ** 2).sum(axis=0) / 2))
    response = np.fft.ifft2(peak * (trained.conj() * tested).sum(axis=2) / ((abs(trained) ** 2).sum(axis=2) + 1)).real
    row, column = np.unravel_index(response.argmax(), response.shape)
    parabolas = (
        np.polyfit([-1, 0, 1], line, 2)
        for line in (response[row, column - 1 : column + 2], response[row - 1 : row + 2, column])
    )
    expected = [120 + 4 * (index - 12 - b / (2 * a)) for index, (a, b, _) in zip((column, row), parabolas, strict=True)]
    match = CorrelationFilter(first, box).locate(second, box, is_scale_known=True)
    assert match.box[:2] == pytest.approx(expected, abs=0.05)
    assert match.box[:2] == pytest.approx((109, 125), abs=1)


@pytest.mark.parametrize(("model", "tolerance"), [(CorrelationFilter, 4), (CamShift, 12)])
def test_model_follows_motion_and_growth_without_a_detector(scenery, head, model, tolerance):
    actor = Actor(head, lambda index: (70 + 4 * index, 100 + index, 50 * 1.007**index, 0))
    frames = [ArrayPixels(pixels) for pixels, _ in render_frames(scenery, [actor], 41)]
    box = RotatedBox(70, 100, 50, 50)
    appearance = model(frames[0], box)
    for pixels in frames:
        box, _, similarity = appearance.locate(pixels, box, is_scale_known=False)
        assert similarity > model.min_similarity
        appearance.learn(pixels, box, 0.08)
    assert box[:3] == pytest.approx((230, 140, 66), abs=tolerance)
    empty = ArrayPixels(np.full_like(scenery, 200))
    assert appearance.locate(empty, box, is_scale_known=False).part_similarity < model.min_similarity


@pytest.mark.parametrize("model", [CorrelationFilter, CamShift])
@given(st.floats(-500, 500), st.floats(-500, 500), st.floats(1, 900), st.floats(1, 900))
def test_any_box_gives_finite_values(model, x, y, width, height):
    pixels, box = ArrayPixels(NOISE), RotatedBox(x, y, width, height)
    match = model(pixels, box).locate(pixels, box, is_scale_known=False)
    assert np.isfinite([*match.box, *match[1:]]).all()


def test_cuts_are_found_but_not_pans_fades_or_noise(scenery):
    gray = scenery[..., 1]
    frames = [gray[:200, shift : shift + 240] for shift in range(0, 80, 8)]
    frames += [(frames[-1] * gain).astype(np.uint8) for gain in np.linspace(1, 0.3, 8)]
    frames += [gray[::-1][:200, :240], NOISE[:, :240] // 32, NOISE[:, 60:] // 32, gray]
    detector = CutDetector()
    assert [index for index, frame in enumerate(frames) if detector.update(frame, 1 / 30).is_cut] == [0, 18, 19, 21]
