import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from haarvest.ensemble import BaggingClassifier, FilterBoostingClassifier
from tests.boosting.reference import create_problem

X, CLASSES = create_problem(1200, class_count=3)


def test_bagging_beats_one_tree_and_its_out_of_bag_score_predicts_that():
    model = BaggingClassifier(n_estimators=40, oob_score=True, random_state=0).fit(X[:600], CLASSES[:600])
    accuracy = model.score(X[600:], CLASSES[600:])
    tree = DecisionTreeClassifier(random_state=0).fit(X[:600], CLASSES[:600])
    assert accuracy > tree.score(X[600:], CLASSES[600:]) + 0.02
    assert model.oob_score_ == pytest.approx(accuracy, abs=0.05)


def test_bagging_is_a_majority_vote_of_bootstrap_samples():
    model = BaggingClassifier(KNeighborsClassifier(1), 3, oob_score=True, random_state=0).fit(X, CLASSES)
    votes = np.array([np.eye(3)[member.predict(X)] for member in model.estimators_])
    is_unseen = np.array([member.kneighbors(X)[0][:, 0] > 0 for member in model.estimators_])
    assert is_unseen.mean() == pytest.approx(np.exp(-1), abs=0.02)
    assert model.predict_proba(X) == pytest.approx(votes.mean(axis=0))
    with np.errstate(invalid="ignore"):
        expected = (votes * is_unseen[..., None]).sum(axis=0) / is_unseen.sum(axis=0)[:, None]
    assert model.oob_decision_function_ == pytest.approx(expected, nan_ok=True)
    assert model.oob_score_ == pytest.approx((expected.argmax(axis=1) == CLASSES)[is_unseen.any(axis=0)].mean())


@pytest.mark.parametrize(
    ("max_samples", "weight", "expected"),
    [(0.5, 1, 600), (30, 1, 30), (1.0, 2, 2400), (1.0, 1e-4, 1200), (1.0, 1e6, 1200)],
)
def test_bootstrap_size(max_samples, weight, expected):
    model = BaggingClassifier(KNeighborsClassifier(), 1, max_samples=max_samples, random_state=0)
    assert model.fit(X, CLASSES, np.full(len(X), weight)).estimators_[0].n_samples_fit_ == expected


def test_filtering_follows_schapire():
    classes = CLASSES == 1
    model = FilterBoostingClassifier(DecisionTreeClassifier(max_depth=3), random_state=0).fit(X, classes)
    first, second, third = (member.predict(X) for member in model.estimators_)
    assert len(model.subsets_[0]) == pytest.approx(400, abs=1)
    assert not np.intersect1d(*model.subsets_[:2]).size
    assert (first == classes)[model.subsets_[1]].mean() == 0.5
    assert np.array_equal(model.subsets_[2], np.flatnonzero(first != second))
    assert np.array_equal(model.predict(X), np.sum([first, second, third], axis=0) >= 2)
    assert model.score(X, classes) > (first == classes).mean()
