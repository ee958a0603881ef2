# ruff: noqa: N806
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

from haarvest.ensemble import BaggingClassifier, decompose_bias_variance, select_uncertain_samples
from haarvest.errors import ParameterError
from tests.boosting.reference import create_problem

IDENTITY = SimpleNamespace(predict_proba=np.asarray)
PROBABILITIES = [[0.9, 0.1, 0, 0], [0.5, 0, 0.5, 0], [0.1, 0.4, 0.15, 0.35], [0.19, 0.19, 0.19, 0.43]]


@pytest.mark.parametrize(("strategy", "expected"), [("margin", [1, 2]), ("confidence", [2, 3]), ("entropy", [3, 2])])
def test_uncertain_samples_come_first(strategy, expected):
    assert select_uncertain_samples(IDENTITY, PROBABILITIES, 2, strategy=strategy).tolist() == expected


@pytest.mark.parametrize(("count", "expected"), [(3, [1, 5, 2]), (9, [1, 5, 2, 6, 3, 7, 0, 4])])
def test_equally_uncertain_samples_keep_their_order(count, expected):
    assert select_uncertain_samples(IDENTITY, PROBABILITIES * 2, count).tolist() == expected


@pytest.mark.parametrize("arguments", [{"count": 0}, {"strategy": "random"}])
def test_invalid_sampling_argument_is_named(arguments):
    with pytest.raises(ParameterError, match=next(iter(arguments))):
        select_uncertain_samples(IDENTITY, PROBABILITIES, **arguments)


def test_constant_classifier_has_only_bias():
    X = np.zeros((4, 1))
    assert decompose_bias_variance(DummyClassifier(), X, list("aaab"), X, list("abbb")) == (0.75, 0.75, 0, 0)


def test_bagging_lowers_variance():
    X, classes = create_problem(600)
    split = X[:300], classes[:300], X[300:], classes[300:]
    tree, stump, bagging = (
        decompose_bias_variance(model, *split, n_resamples=15, random_state=0)
        for model in (
            DecisionTreeClassifier(random_state=0),
            DecisionTreeClassifier(max_depth=1),
            BaggingClassifier(n_estimators=25, random_state=0),
        )
    )
    assert bagging.variance < 0.8 * tree.variance
    assert stump.bias > 1.5 * tree.bias
    assert 0 < tree.net_variance < tree.variance
