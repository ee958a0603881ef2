# ruff: noqa: N806
import numpy as np
import pytest

from haarvest.boosting import Booster, Criterion, StumpSearch, bin_by_quantiles, group_by_class, grow_tree
from tests.boosting.reference import compute_impurity, create_problem, find_least_impurity, route_samples


@pytest.mark.parametrize("criterion", Criterion)
@pytest.mark.parametrize("class_count", [2, 4])
def test_impurities_equal_the_definition(criterion, class_count):
    X, classes = create_problem(40, 11, class_count)
    X[:, 3], X[:, 4] = 1, X[:, 4].round()
    weights = np.random.default_rng(0).random(40) ** 8
    entries = group_by_class(classes, weights, class_count)
    impurities = StumpSearch(bin_by_quantiles(X.T)).compute_impurities(entries, criterion)
    assert impurities == pytest.approx([find_least_impurity(c, classes, weights, criterion.name) for c in X.T], 1e-6)


@pytest.mark.parametrize("max_depth", [1, 3, None])
def test_each_node_has_its_best_split(max_depth):
    X, classes = create_problem(90, 9, 3)
    weights = np.random.default_rng(0).random(90)
    entries = group_by_class(classes, weights, 3)
    tree, leaves = grow_tree(bin_by_quantiles(X.T), entries, max_depth=max_depth, seed=5)
    assert np.array_equal(leaves, route_samples(tree, X.T))
    pending = [(0, np.arange(90), 0)]
    for node, rows, depth in pending:
        assert tree.class_weights[node] == pytest.approx(np.bincount(classes[rows], weights[rows], 3))
        assert (tree.columns[node] < 0) == (depth == max_depth or len(set(classes[rows])) == 1)
        if tree.columns[node] >= 0:
            left, is_left = tree.left_children[node], X[rows, tree.columns[node]] < tree.thresholds[node]
            impurity = sum(compute_impurity(tree.class_weights[child], "GINI") for child in (left, left + 1))
            expected = min(find_least_impurity(column, classes[rows], weights[rows], "GINI") for column in X[rows].T)
            assert impurity / weights[rows].sum() == pytest.approx(expected)
            pending += [(left, rows[is_left], depth + 1), (left + 1, rows[~is_left], depth + 1)]
    assert len(pending) == len(tree.columns)


def assert_equal_fits(fit, expected):
    for array, expected_array in zip([*fit[0], fit[1]], [*expected[0], expected[1]], strict=True):
        np.testing.assert_array_equal(array, expected_array, strict=True)


@pytest.mark.parametrize("rule", ["gentle", "logit"])
@pytest.mark.parametrize("max_depth", [11, None])
def test_reordering_does_not_change_the_tree(monkeypatch, rule, max_depth):
    X, classes = create_problem(3000, 9)
    candidates, entries = bin_by_quantiles(X.T), Booster(classes, rule, weights=X[:, 0] ** 2).entries
    expected = grow_tree(candidates, entries, max_depth=max_depth, seed=5)
    monkeypatch.setattr("haarvest.boosting.trees._MAX_CACHED_BYTES", 100)
    assert_equal_fits(grow_tree(candidates, entries, max_depth=max_depth, seed=5), expected)


@pytest.mark.parametrize("class_count", [1, 2, 4])
def test_root_search_does_not_change_a_stump(class_count):
    X, classes = create_problem(90, 9, 4)
    candidates, entries = bin_by_quantiles(X.T), group_by_class(classes[:30] % class_count, X[:30, 0] ** 2, 4)
    assert_equal_fits(
        grow_tree(candidates, entries, root_search=StumpSearch(candidates)), grow_tree(candidates, entries)
    )


def test_threshold_is_in_the_middle_of_empty_bins():
    entries = group_by_class(np.array([0, 1]), np.ones(2), 2)._replace(samples=np.array([0, 9], np.uint32))
    assert grow_tree(bin_by_quantiles(np.arange(10.0)[None]), entries)[0].thresholds[0] == 4.5


def test_constant_columns_give_a_leaf():
    candidates, entries = bin_by_quantiles(np.ones((2, 4))), group_by_class(np.array([0, 1, 0, 1]), np.ones(4), 2)
    assert grow_tree(candidates, entries, root_search=StumpSearch(candidates))[0].columns.tolist() == [-1]


@pytest.mark.parametrize("rule", ["discrete", "real", "gentle", "logit"])
def test_incremental_and_threaded_searches_equal_the_plain_search(rule):
    X, classes = create_problem(25_000, 44)
    X[:, 0] += 3 * classes * (X[:, 1] > 0)  # Nearly pure leaves give extreme weight factors.
    candidates, booster = bin_by_quantiles(X.T, 32), Booster(classes, rule)
    searches = [StumpSearch(candidates, count, is_incremental=True) for count in (1, 2)]
    for _ in range(40):
        single, threaded = (search.compute_impurities(booster.entries, Criterion.GINI) for search in searches)
        assert np.array_equal(single, threaded)
        assert single == pytest.approx(
            StumpSearch(candidates).compute_impurities(booster.entries, Criterion.GINI), 2e-7
        )
        booster.add_tree(candidates)
