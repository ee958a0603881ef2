# ruff: noqa: N806
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from haarvest.boosting import RULES
from haarvest.ensemble import AdaBoostClassifier, BaggingClassifier, FilterBoostingClassifier
from tests.boosting.reference import create_problem

MODELS = [
    *(AdaBoostClassifier(algorithm=rule, n_estimators=8, max_depth=2, random_state=0) for rule in RULES),
    BaggingClassifier(random_state=0),
    FilterBoostingClassifier(random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=[*RULES, "bagging", "filtering"])


@each_model
def test_scikit_learn_checks_pass(model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@each_model
def test_data_frame_in_grid_search_and_pickle(model):
    X, classes = create_problem(200, class_count=3)
    frame, labels = pd.DataFrame(X, columns=list("abcde")), np.array(["low", "medium", "high"])[classes]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__max_depth": [1, 3]}, cv=2).fit(frame, labels)
    assert search.best_estimator_[1].feature_names_in_.tolist() == list("abcde")
    assert search.score(frame, labels) > 0.6
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(frame), search.predict(frame))


@each_model
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [DecisionTreeClassifier(max_depth=3), LogisticRegression(), RidgeClassifier(), KNeighborsClassifier(9)],
    ids=["tree", "probabilities", "no-probabilities", "no-weights"],
)
def test_any_classifier_can_be_the_weak_learner(model, estimator, class_count):
    rng = np.random.default_rng(0)
    classes = np.arange(300) % class_count
    X = rng.normal(size=(300, 3)) + 2.2 * np.eye(3)[classes]
    fitted = clone(model).set_params(estimator=estimator).fit(X[:200], classes[:200] + 10)
    assert isinstance(fitted.estimators_[0], type(estimator))
    assert fitted.score(X[200:], classes[200:] + 10) > 0.75


@each_model
@pytest.mark.parametrize("missing_class", [0, 1])
def test_missing_values_go_to_the_better_side(model, missing_class):
    X = np.random.default_rng(0).choice([-2.0, -1.0, 1.0, 2.0, np.nan], (200, 2))
    classes = np.where(np.isnan(X[:, 1]), missing_class, X[:, 1] > 0)
    fitted = clone(model).set_params(max_depth=1).fit(X, classes)
    assert fitted.score(X, classes) == 1
    assert fitted.feature_importances_ == pytest.approx([0, 1])


def test_missingness_alone_can_separate_classes():
    X = np.array([[1, np.nan], [1, np.nan], [np.nan, np.nan], [np.nan, np.nan]])
    assert AdaBoostClassifier().fit(X, [0, 0, 1, 1]).predict([[1e300, 0], [np.nan, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize("boundary", [2, 8])
def test_unexpected_missing_value_follows_the_heavier_child(boundary):
    X = np.arange(10.0)[:, None]
    fitted = AdaBoostClassifier(n_estimators=1).fit(X, X[:, 0] >= boundary)
    assert fitted.predict([[np.nan]]) == [boundary == 2]


@pytest.mark.parametrize("model", [AdaBoostClassifier(n_estimators=30), BaggingClassifier(max_depth=5)])
def test_thread_count_does_not_change_the_result(model):
    X, classes = create_problem(40_000, 26)
    single, threaded = (clone(model).set_params(n_jobs=count, random_state=0).fit(X, classes) for count in (1, 2))
    assert np.array_equal(single.predict_proba(X), threaded.predict_proba(X))


@pytest.mark.parametrize(
    "parameters", [{"algorithm": "SAMME"}, {"max_depth": 0}, {"learning_rate": -1}, {"max_bins": 1}]
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        AdaBoostClassifier(**parameters).fit(*create_problem())
