# ruff: noqa: N806
import numpy as np
import pytest

from haarvest.boosting import Booster, bin_by_quantiles, fit_stump
from haarvest.errors import ParameterError
from tests.boosting.reference import create_problem, find_stump


@pytest.mark.parametrize("seed", range(8))
def test_exact_search_equals_brute_force_and_the_histogram_search(seed):
    X, classes = create_problem(40, seed=seed)
    X, signs = X.round(seed % 3), 2 * classes - 1
    weights = np.random.default_rng(seed).dirichlet(np.ones(40)) if seed % 2 else np.full(40, 1 / 40)
    expected, error = find_stump(X, signs, weights)
    stump = fit_stump(X, signs, 7 * weights)
    assert stump == pytest.approx((*expected, error))
    assert weights[stump.predict(X) != signs].sum() == pytest.approx(error)
    weak = Booster(signs, "discrete", weights=weights).add_tree(bin_by_quantiles(X.T))
    assert (weak.tree.columns[0], weak.tree.thresholds[0], weak.error) == pytest.approx((*expected[:2], error))


def test_tie_between_batches_goes_to_the_first_feature():
    X, classes = create_problem(40, 3000)
    X[:, 1234] = X[:, 2999] = classes
    assert fit_stump(X, classes) == pytest.approx((1234, 0.5, -1, 0))


def test_single_feature_and_constant_feature():
    assert fit_stump([1, 2, 3, 4], [True, True, False, False]) == (0, 2.5, 1, 0)
    assert fit_stump([5, 5, 5], [1, 1, 0]).predict([5, 9]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "shape"),
        (([], []), "shape"),
        (([1, np.nan], [0, 1]), "finite"),
        (([1, 2], [1, 2]), "labels"),
        (([1, 2], [0, 1], [1, -1]), "weights"),
        (([1, 2], [0, 1], [1]), "weights"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ParameterError, match=message):
        fit_stump(*arguments)
