import numpy as np
import pytest

from haarvest.boosting import compute_logistic_weights, compute_z_scores, fit_table, sample_by_weight


def compute_histograms(bins, weights, positive_count):
    return [np.bincount(bins[part], weights[part], 16) for part in (slice(positive_count), slice(positive_count, None))]


@pytest.mark.parametrize(("column_count", "sample_count"), [(1, 5), (17, 301), (333, 4000)])
def test_z_scores_equal_the_definition(column_count, sample_count):
    rng = np.random.default_rng(0)
    bins, weights = rng.integers(0, 16, (column_count, sample_count), np.uint8), rng.random(sample_count)
    expected = [2 * np.sqrt(np.multiply(*compute_histograms(row, weights, sample_count // 3))).sum() for row in bins]
    z_scores = compute_z_scores(bins, weights, sample_count // 3)
    assert z_scores == pytest.approx(expected)
    assert np.array_equal(z_scores, compute_z_scores(bins, weights, sample_count // 3, 2))


def test_table_equals_the_definition():
    rng = np.random.default_rng(0)
    bins, weights = rng.integers(0, 12, 203, np.uint8), rng.dirichlet(np.ones(203))
    positive, negative = (
        np.convolve(np.pad(histogram, 1, "edge"), [0.25, 0.5, 0.25], "valid") + 0.01
        for histogram in compute_histograms(bins, weights, 70)
    )
    assert fit_table(bins, weights, 70, smoothing=0.01) == pytest.approx(0.5 * np.log(positive / negative), abs=1e-6)


@pytest.mark.parametrize(("gap", "shift"), [(0, 0), (3, 25), (30, -10), (-6, 3), (2, 200)])
def test_logistic_weights_balance_the_classes(gap, shift):
    rng = np.random.default_rng(0)
    signs, is_active = np.repeat([1, -1], [100, 900]), rng.random(1000) < 0.8
    scores = rng.normal(shift + gap * signs / 2)
    weights, intercept = compute_logistic_weights(scores, 100, is_active)
    expected = is_active / (1 + np.exp(2 * signs * (scores - intercept)))
    assert expected[:100].sum() == pytest.approx(expected[100:].sum(), rel=0.03)
    for part in (slice(100), slice(100, None)):
        assert weights[part] == pytest.approx(expected[part] / expected[part].sum() / 2, rel=1e-3, abs=1e-6)


def test_sample_counts_are_within_one_of_their_expectations():
    rng = np.random.default_rng(0)
    weights = rng.random(50) * (rng.random(50) < 0.5)
    counts = np.bincount(sample_by_weight(weights, 400, rng), minlength=50)
    assert np.abs(counts - 400 * weights / weights.sum()).max() < 1
    assert not counts[weights == 0].any()
