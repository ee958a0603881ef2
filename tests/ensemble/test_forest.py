"""The voting kernel against a naive descent of each tree."""

import numpy as np
import pytest

from haarvest.ensemble import BaggingClassifier
from haarvest.ensemble.forest import LEFT_STEP


def find_leaf(tree, values):
    node, features = 0, tree.features
    while features[node] >= 0:
        value = float(values[features[node]])
        is_right = tree.is_missing_right[node] if np.isnan(value) else value >= tree.thresholds[node]
        node += int(tree.splits[node, LEFT_STEP]) + int(is_right)
    return node


@pytest.mark.parametrize("max_depth", [1, 2, None])
@pytest.mark.parametrize("row_count", [1, 7, 257])
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_votes_match_a_naive_descent(max_depth, row_count, missing_rate):
    rng = np.random.default_rng(row_count)
    samples = rng.normal(size=(300 + row_count, 4))
    samples[rng.random(samples.shape) < missing_rate] = np.nan
    model = BaggingClassifier(n_estimators=3, max_depth=max_depth, random_state=0)
    model.fit(samples[:300], rng.integers(3, size=300))
    expected = np.zeros((row_count, 3))
    for tree in model.estimators_:
        for row, values in enumerate(samples[300:]):
            expected[row, tree.score_columns[find_leaf(tree, values)]] += 1
    np.testing.assert_array_equal(model.predict_proba(samples[300:]), expected / 3)


def test_a_tree_of_one_leaf_votes_for_the_majority():
    model = BaggingClassifier(random_state=0).fit(np.zeros((20, 1)), [0] + [1] * 19)
    assert model.estimators_[0].features.tolist() == [-1]
    assert model.predict([[-1], [np.nan], [1]]).tolist() == [1, 1, 1]
