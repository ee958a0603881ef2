import numpy as np
import pytest

from haarvest.boosting import RULES, Booster, bin_by_quantiles
from haarvest.errors import ParameterError
from tests.boosting.reference import create_problem, fit_regression_stump, route_samples

X, CLASSES = create_problem(60)
SIGNS = 2 * CLASSES - 1


@pytest.mark.parametrize("rule", ["gentle", "logit"])
def test_regression_rules_equal_their_definitions(rule):
    booster, scores = Booster(SIGNS, rule, learning_rate=0.7), np.zeros(len(X))
    for _ in range(8):
        if rule == "gentle":
            weights, targets = np.exp(-SIGNS * scores), SIGNS
        else:
            probabilities = 1 / (1 + np.exp(-2 * scores))
            weights = probabilities * (1 - probabilities)
            targets = np.clip((CLASSES - probabilities) / weights, -4, 4) / 2
        assert booster.weights == pytest.approx(weights / weights.sum())
        scores += 0.7 * fit_regression_stump(X, targets, weights)
        booster.add_tree(X.T)
        assert booster.scores == pytest.approx(scores)


def test_real_rule_equals_its_definition():
    booster = Booster(SIGNS, "real", smoothing=0.01)
    for _ in range(8):
        weights = np.exp(-SIGNS * booster.scores) / np.exp(-SIGNS * booster.scores).sum()
        tree, outputs, error = booster.add_tree(X.T, max_depth=2)
        leaves = route_samples(tree, X.T)
        for leaf in set(leaves):
            negative, positive = (weights[(leaves == leaf) & (sign == SIGNS)].sum() for sign in (-1, 1))
            assert outputs[leaf] == pytest.approx(0.5 * np.log((positive + 0.01) / (negative + 0.01)))
        assert error == pytest.approx(weights[np.sign(outputs[leaves]) != SIGNS].sum())


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("max_depth", [1, 5])
def test_separable_data_stays_finite(rule, max_depth):
    booster, candidates = Booster(X[:, 0] > 0, rule), bin_by_quantiles(X.T)
    for _ in range(400):
        assert np.isfinite(booster.add_tree(candidates, max_depth=max_depth).outputs).all()
    assert np.array_equal(booster.scores > 0, X[:, 0] > 0)
    assert booster.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("rule", RULES)
def test_subsample_estimates_later_weights(rule):
    values, classes = create_problem(4000)
    booster = Booster(classes, rule)
    booster.add_tree(values.T)
    subsample = booster.draw_subsample(2000, np.random.default_rng(0))
    booster.add_tree(values.T)
    assert booster.select_entries(subsample).weights.sum() == pytest.approx(1, abs=0.02)
    impurities = booster.compute_impurities(bin_by_quantiles(values[subsample.samples].T), subsample)
    assert impurities.argmin() == booster.add_tree(values.T).tree.columns[0]


def test_invalid_arguments_are_rejected():
    with pytest.raises(ParameterError, match="rule='soft'"):
        Booster(SIGNS, "soft")
    with pytest.raises(ParameterError, match="class_count=2"):
        Booster(np.arange(3))
    with pytest.raises(ParameterError, match="index 1, but outputs has 1 rows"):
        Booster(SIGNS).add_outputs(CLASSES, np.ones(1))
    with pytest.raises(ParameterError, match="5 samples, expected 60"):
        Booster(SIGNS).add_tree(X)
