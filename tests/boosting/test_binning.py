import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from haarvest.boosting import bin_by_quantiles, bin_uniformly
from haarvest.errors import ParameterError

SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 300))


def assert_bins_match_edges(columns, values):
    for bins, edges, column in zip(*columns, values, strict=True):
        finite_edges = edges[: bins.max()]
        assert np.array_equal(bins, (column[:, None] >= finite_edges).sum(axis=1))
        assert (column[column < np.inf, None] < edges[bins.max() :]).all()


@given(arrays(np.float64, SHAPES, elements=st.floats(allow_nan=False)), st.sampled_from([2, 7, 256, None]))
def test_quantile_bins_count_the_edges_below_each_value(values, bin_count):
    columns = bin_by_quantiles(values, bin_count)
    assert_bins_match_edges(columns, values)
    for bins, column in zip(columns.bins, values, strict=True):
        distinct_count = len(np.unique(column))
        if bin_count is None or distinct_count <= bin_count:
            assert len(np.unique(bins)) == distinct_count
        else:
            assert bins.max() < bin_count


@given(arrays(np.float32, SHAPES, elements=st.floats(-(2.0**100), 2.0**100, width=32)), st.sampled_from([2, 33, 256]))
def test_uniform_bins_count_the_edges_below_each_value(values, bin_count):
    assert_bins_match_edges(bin_uniformly(values, bin_count), values)


def test_bins_have_equal_sizes():
    values = np.random.default_rng(0).permutation(6400)[None]
    assert np.ptp(np.bincount(bin_uniformly(values, 64).bins[0])) <= 1
    assert np.ptp(np.bincount(bin_by_quantiles(values**3.0, 64).bins[0])) <= 2


@pytest.mark.parametrize("frequent_value", [-np.inf, 0, 700, 5000])
def test_frequent_value_has_its_own_bin_and_leaves_most_bins_to_the_others(frequent_value):
    columns = bin_by_quantiles(np.concatenate([np.full(9000, frequent_value), np.arange(2000) + 0.5])[None])
    assert (columns.bins == columns.bins[0, 0]).sum() == 9000
    assert columns.bin_count > 200


def test_a_column_has_the_same_bins_in_any_batch():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(300, 250)) * np.geomspace(0.1, 300, 300)[:, None]).round()
    for bins, edges, column in zip(*bin_by_quantiles(values, 32), values, strict=True):
        expected = bin_by_quantiles(column[None], 32)
        assert np.array_equal(bins, expected.bins[0])
        assert np.array_equal(edges[edges < np.inf], expected.edges[expected.edges < np.inf])


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4,)])
def test_invalid_shape_is_rejected(shape):
    with pytest.raises(ParameterError, match="shape"):
        bin_by_quantiles(np.zeros(shape))


def test_invalid_bin_count_is_rejected():
    with pytest.raises(ParameterError, match="bin_count=257"):
        bin_uniformly(np.zeros((1, 4)), 257)
