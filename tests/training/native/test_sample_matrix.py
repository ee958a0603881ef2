"""The channels and the table arithmetic, in the trainer's layout and in the scan's."""

import numpy as np
import pytest

from haarvest.scan import reference
from haarvest.scan.hits import Hits
from haarvest.training.data.windows import scan_scene
from haarvest.training.native.candidates import propose_features
from haarvest.training.native.sample_matrix import REJECTED, SampleMatrix
from tests.scan.random_tables import create_random_cascade
from tests.training.badges import create_backgrounds

WINDOW_SIZES = [(8, 8), (32, 32), (40, 36), (50, 20), (72, 128)]


def create_samples(window_size, count, rng):
    """Noise from flat to saturating contrast."""
    noise = (
        rng.normal(0, 1, (count, window_size[1] + 2, window_size[0] + 2)) * np.geomspace(0.1, 999, count)[:, None, None]
    )
    return (128 + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("window_size", WINDOW_SIZES)
def test_bins_and_scores_match_reference(window_size, is_color):
    rng = np.random.default_rng(0)
    cascade, samples = create_random_cascade(window_size, rng, 6, is_color), create_samples(window_size, 171, rng)
    if is_color:
        samples = np.stack([samples, rng.permutation(samples), rng.permutation(samples)], axis=1)
    assert cascade.uses_color == is_color
    matrix = SampleMatrix(samples, thread_count=2)
    expected_bins = list(reference.compute_bins(cascade.classifiers, samples))
    assert np.array_equal(matrix.compute_bins(cascade.classifiers), expected_bins)
    *_, (scores, has_passed) = reference.run_cascade(cascade, samples)
    expected = np.where(has_passed, scores, REJECTED)
    assert np.array_equal(matrix.compute_scores(cascade.classifiers, cascade.stages), expected)


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("window_size", WINDOW_SIZES)
def test_scan_finds_exactly_the_windows_that_the_matrix_accepts(window_size, is_color):
    cascade = create_random_cascade(window_size, np.random.default_rng(0), 6, is_color)
    pixels = np.dstack([image.pixels for image in create_backgrounds(3, (300, 150))])
    hits = scan_scene(cascade, pixels, 1.0, 1.7)
    levels = hits.pyramid.levels
    windows = np.array([(i, x, y) for i, *_, columns, _, rows in levels for y, x in np.ndindex(rows, columns)])
    samples = hits._replace(hits=Hits.create(windows[:, 0], windows[:, 1:])).cut_samples(is_color)
    scores = SampleMatrix(samples).compute_scores(cascade.classifiers, cascade.stages)
    is_accepted = scores != REJECTED
    assert 0 < is_accepted.mean() < 1
    found = hits.hits
    assert np.array_equal(np.c_[found.levels, found.positions, found.scores], np.c_[windows, scores][is_accepted])


def test_fitted_ranges_spread_values_over_the_bins():
    rng = np.random.default_rng(2)
    matrix = SampleMatrix(rng.integers(0, 256, (160, 26, 26), np.uint8))
    bins = matrix.compute_bins(
        matrix.fit_ranges(propose_features((24, 24), np.empty((0, 2, 5), np.int32), 100, 0, False, rng))
    )
    assert np.median(bins.mean(axis=1)) == pytest.approx(7.5, abs=0.5)
    assert np.median(bins.std(axis=1)) == pytest.approx(16 / 4.5, abs=0.5)


@pytest.mark.parametrize("window_size", WINDOW_SIZES)
def test_candidates_are_valid_and_gray_ones_ignore_brightness(window_size):
    rng, parents = np.random.default_rng(3), np.empty((0, 2, 5), np.int32)
    for _ in range(10):
        features = propose_features(window_size, parents, 200, 0.2, False, rng)
        features.validate(window_size)
        weighted_areas = features.weights * features.rectangles[..., 3:].prod(axis=2)
        assert (weighted_areas * [1, -1] > 0).all() and abs(weighted_areas).max() * 255 < 2**15
        assert not weighted_areas[(features.rectangles[..., 0] == 0).all(axis=1)].sum(axis=1).any()
        parents = features.rectangles[-100:]
