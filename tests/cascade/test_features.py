import doctest
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import haarvest.cascade.features
from haarvest.cascade.features import (
    FEATURE_TYPES,
    FeatureSpace,
    convert_to_rectangles,
    count_features,
    enumerate_features,
    evaluate_features,
)
from haarvest.errors import ParameterError

sides = st.integers(1, 11)


def create_mask(x, y, width, height, is_tilted, shape):
    """Return the pixels of a rectangle from its geometric definition, not from an integral image."""
    rows, columns = np.indices(shape)
    if not is_tilted:
        return (columns >= x) & (columns < x + width) & (rows >= y) & (rows < y + height)
    along, across = (rows - y) + (columns - x + 1), (rows - y) - (columns - x + 1)
    return (along >= 0) & (along < 2 * width) & (across >= 0) & (across < 2 * height)


def enumerate_naively(window_width, window_height):
    ranges = range(window_height + 1), range(window_width + 1)
    for index, feature_type in enumerate(FEATURE_TYPES):
        columns, rows = feature_type.grid
        for height, width, y, x in itertools.product(*ranges, *ranges):
            corners = [(x, y), (x + width, y + height)]
            if feature_type.is_tilted:
                corners = [(x + width, y + width), (x - height, y + height), (x + width - height, y + width + height)]
            is_inside = all(0 <= cx <= window_width and cy <= window_height for cx, cy in corners)
            if is_inside and width and height and width % columns == 0 and height % rows == 0:
                yield [x, y, width, height, index]


def test_docstring_examples():
    result = doctest.testmod(haarvest.cascade.features)
    assert result.attempted == 3
    assert result.failed == 0


def test_published_counts():
    assert count_features((24, 24)) == 162_336
    assert count_features((24, 24), "all") - count_features((24, 24), "lienhart") == 144**2  # The checkerboards.


@given(st.integers(1, 100), st.integers(1, 100))
def test_upright_count_equals_closed_form(width, height):
    expected = 0
    for columns, rows in (feature_type.grid for feature_type in FEATURE_TYPES if not feature_type.is_tilted):
        x, y = width // columns, height // rows
        expected += x * y * (width + 1 - columns * (x + 1) / 2) * (height + 1 - rows * (y + 1) / 2)
    assert count_features((width, height), "upright") == expected


@pytest.mark.parametrize("window_size", [(1, 1), (2, 7), (9, 4), (8, 8)])
def test_enumeration_equals_brute_force(window_size):
    assert enumerate_features(window_size, "all").tolist() == list(enumerate_naively(*window_size))


@given(sides, sides, st.integers(0, 100))
def test_values_equal_pixel_sums(width, height, seed):
    rng = np.random.default_rng(seed)
    windows = rng.integers(0, 256, (19, height, width), np.uint8)
    features = rng.permutation(enumerate_features((width, height), "all"))[:60]
    expected = np.zeros((len(features), len(windows)))
    for index, (rectangles, weights, is_tilted) in enumerate(zip(*convert_to_rectangles(features), strict=True)):
        masks = np.array([create_mask(*rectangle, is_tilted, (height, width)) for rectangle in rectangles])
        assert not (masks[1:] & ~masks[0]).any()
        expected[index] = (windows * np.tensordot(weights, masks, 1)).sum(axis=(1, 2))
    np.testing.assert_array_equal(evaluate_features(features, windows, normalize=False), expected)


def test_flat_window_gives_zero():
    features, window = enumerate_features((12, 9), "all"), np.full((9, 12), 255, np.uint8)
    assert not evaluate_features(features, window, normalize=False).any()
    assert not evaluate_features(features, window).any()


def test_normalization_divides_by_area_and_deviation():
    window = np.random.default_rng(0).integers(0, 256, (10, 8), np.uint8)
    features, inner = enumerate_features((8, 10), "all"), window[1:-1, 1:-1]
    expected = evaluate_features(features, window, normalize=False) / (inner.size * inner.std())
    np.testing.assert_allclose(evaluate_features(features, window), expected, rtol=1e-6)


def test_mutations_are_features_of_the_window():
    features = enumerate_features((9, 7), "all")
    mutations = FeatureSpace((9, 7), "all").mutate_features(features, np.random.default_rng(0))
    assert len(mutations) > len(features) / 4
    assert set(map(tuple, mutations.tolist())) <= set(map(tuple, features.tolist()))


@pytest.mark.parametrize(
    "feature",
    [[7, 0, 2, 1, 0], [0, -1, 2, 1, 0], [0, 0, 3, 1, 0], [0, 0, 0, 1, 0], [0, 0, 2, 1, 15], [0, 0, 2, 1, -1],
     [0, 0, 2, 1, 8], [2**32, 0, 2, 1, 0]],
)  # fmt: skip
def test_invalid_feature_is_refused(feature):
    with pytest.raises(ParameterError, match=r"features\[1\]=.* is not a feature of a 8x8 window"):
        evaluate_features([[0, 0, 2, 1, 0], feature], np.zeros((8, 8), np.uint8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: count_features((0, 5)), "window_size"),
        (lambda: count_features(24), "window_size"),
        (lambda: count_features((24, 24), "lbp"), "feature_set='lbp' must be one of viola-jones"),
        (lambda: enumerate_features((256, 256)), "the limit is"),
        (lambda: evaluate_features([[0, 0, 2, 1, 0]], np.zeros((8, 8))), "windows is float64"),
        (lambda: evaluate_features([0, 0, 2, 1, 0], np.zeros((8, 8), np.uint8)), "features is int64"),
    ],
)
def test_invalid_argument_is_refused(call, message):
    with pytest.raises(ParameterError, match=message):
        call()
