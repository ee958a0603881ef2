# ruff: noqa: N806
import ast
from pathlib import Path

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import haarvest
from haarvest.boosting import RULES
from haarvest.ensemble import AdaBoostClassifier, BaggingClassifier, FilterBoostingClassifier

WEIGHTED_MODELS = [
    *(AdaBoostClassifier(algorithm=rule, n_estimators=1, random_state=0) for rule in RULES),
    BaggingClassifier(n_estimators=3, random_state=0),
]
each_label_set = pytest.mark.parametrize("labels", [[1, 2], [1, 2, 3], ["cat", "dog"], ["cat", "dog", "fox"]], ids=str)


def create_samples(labels, separation=1):
    classes = np.arange(180) % len(labels)
    return np.random.default_rng(0).normal(size=(180, 3)) + separation * np.eye(3)[classes], np.array(labels)[classes]


@each_label_set
@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
@pytest.mark.parametrize("has_zero_weights", [False, True])
def test_discrete_boosting_equals_scikit_learn(labels, has_zero_weights):
    X, y = create_samples(labels)
    weights = (y != labels[-1]) * 1.0 if has_zero_weights else None
    tree = DecisionTreeClassifier(max_depth=1, class_weight={labels[0]: 2})
    actual = AdaBoostClassifier(tree, algorithm="discrete", n_estimators=5).fit(X, y, weights)
    expected = sklearn.ensemble.AdaBoostClassifier(tree, n_estimators=5).fit(X, y, weights)
    assert actual.classes_.tolist() == expected.classes_.tolist() == labels
    assert actual.predict(X).tolist() == expected.predict(X).tolist()
    assert actual.estimators_[0].predict(X).tolist() == expected.estimators_[0].predict(X).tolist()


@each_label_set
@pytest.mark.parametrize("model", [*WEIGHTED_MODELS, FilterBoostingClassifier(random_state=0)], ids=repr)
@pytest.mark.parametrize("is_nested", [False, True])
def test_class_weight_favors_the_named_class(model, labels, is_nested):
    X, y = create_samples(labels, separation=1.5)
    for label in labels:
        estimator = LogisticRegression(class_weight={label: 20})
        fitted = clone(model).set_params(estimator=make_pipeline(estimator) if is_nested else estimator).fit(X, y)
        assert (fitted.predict(X)[y == label] == label).mean() > 0.95


def test_estimator_at_chance_is_rejected():
    tree = DecisionTreeClassifier(max_depth=1, class_weight={2: 100})
    with pytest.raises(ValueError, match="no better than chance"):
        AdaBoostClassifier(tree, algorithm="discrete").fit(np.zeros((4, 1)), [1, 1, 2, 2])


def test_class_weight_with_an_unknown_label_is_rejected():
    with pytest.raises(ValueError, match="class_weight"):
        BaggingClassifier(LogisticRegression(class_weight={0: 100})).fit(*create_samples([1, 2]))


@each_label_set
@pytest.mark.parametrize("model", WEIGHTED_MODELS, ids=repr)
@pytest.mark.parametrize("estimator", [None, LogisticRegression(class_weight={})], ids=["built-in", "estimator"])
@pytest.mark.parametrize("class_index", [0, -1])
def test_class_of_zero_weight_is_kept_and_never_predicted(model, estimator, labels, class_index):
    X, y = create_samples(labels, separation=5)
    is_kept = y != labels[class_index]
    fitted = clone(model).set_params(estimator=estimator).fit(X, y, is_kept * 1.0)
    assert fitted.classes_.tolist() == labels
    assert fitted.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert fitted.predict_proba(X).shape == (len(X), len(labels))
    assert labels[class_index] not in fitted.predict(X)
    assert fitted.score(X[is_kept], y[is_kept]) > 0.95


def test_no_private_scikit_learn_name_is_imported():
    names = []
    for path in Path(haarvest.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [prefix + alias.name for alias in node.names]
    imported = [name for name in names if name.startswith("sklearn.")]
    assert imported
    assert [name for name in imported if "._" in name] == []
