# ruff: noqa: N803, N806
import numpy as np
import pytest
import sklearn.ensemble
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

from haarvest.boosting import RULES
from haarvest.ensemble import AdaBoostClassifier
from haarvest.ensemble.table_reader import read_table
from tests.boosting.reference import create_problem, fit_regression_stump, predict_stump, run_discrete_adaboost


@pytest.mark.parametrize(("sample_count", "decimals"), [(60, 1), (300, 9)])
def test_exact_discrete_boosting_equals_the_textbook(sample_count, decimals):
    X, classes = create_problem(2 * sample_count, 3)
    training = slice(sample_count)
    X[training] = X[training].round(decimals)
    model = AdaBoostClassifier(algorithm="discrete", n_estimators=25, max_bins=None).fit(X[training], classes[training])
    stumps, errors, alphas = zip(*run_discrete_adaboost(X[training], 2 * classes[training] - 1, 25), strict=True)
    for tree, (feature, threshold, _) in zip(model.estimators_, stumps, strict=True):
        if threshold > -np.inf:
            assert (tree.features[0], tree.thresholds[0]) == pytest.approx((feature, threshold))
    assert model.estimator_errors_ == pytest.approx(errors)
    assert model.estimator_weights_ == pytest.approx(alphas)
    scores = sum(alpha * predict_stump(X, *stump) for stump, alpha in zip(stumps, alphas, strict=True))
    assert model.decision_function(X) == pytest.approx(scores)
    assert model.predict_proba(X)[:, 1] == pytest.approx(1 / (1 + np.exp(-2 * scores)))
    assert model.compute_margins(X, classes) == pytest.approx((2 * classes - 1) * scores / sum(alphas))
    assert model.training_error_bound_ == pytest.approx(np.cumprod([2 * np.sqrt(e * (1 - e)) for e in errors]))


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier(max_depth=1)])
def test_samme_equals_scikit_learn(estimator):
    X, classes = create_problem(200, class_count=4)
    X, options = X.astype(np.float32), {"n_estimators": 20, "learning_rate": 0.8, "random_state": 0}
    model = AdaBoostClassifier(estimator, algorithm="discrete", **options).fit(X, classes)
    expected = sklearn.ensemble.AdaBoostClassifier(**options).fit(X, classes)
    assert model.estimator_weights_ == pytest.approx(expected.estimator_weights_)
    assert np.array_equal(model.predict(X), expected.predict(X))


def test_samme_r_equals_its_definition():
    X, classes = create_problem(90, class_count=3)
    weights, scores = np.full(90, 1 / 90), np.zeros((90, 3))
    model = AdaBoostClassifier(algorithm="real", n_estimators=5).fit(X, classes)
    for tree in model.estimators_:
        sides = (X[:, tree.features[0]] < tree.thresholds[0]).astype(int)
        logarithms = np.log(np.bincount(3 * sides + classes, weights, 6).reshape(2, 3) + 1 / 90)[sides]
        scores += 2 * (logarithms - logarithms.mean(axis=1, keepdims=True))
        weights *= np.exp(-2 / 3 * (np.where(np.eye(3)[classes], 1, -1 / 2) * logarithms).sum(axis=1))
        weights /= weights.sum()
    assert model.decision_function(X) == pytest.approx(scores)


def test_multinomial_logit_equals_its_definition():
    X, classes = create_problem(45, class_count=3)
    scores = np.zeros((45, 3))
    for _ in range(4):
        probabilities = softmax(scores, axis=1)
        weights = probabilities * (1 - probabilities)
        responses = np.clip((np.eye(3)[classes] - probabilities) / weights, -4, 4)
        fits = np.transpose([fit_regression_stump(X, *pair) for pair in zip(responses.T, weights.T, strict=True)])
        scores += 2 / 3 * (fits - fits.mean(axis=1, keepdims=True))
    model = AdaBoostClassifier(algorithm="logit", n_estimators=4).fit(X, classes)
    assert model.predict_proba(X) == pytest.approx(softmax(scores, axis=1))


def test_gentle_is_one_versus_rest():
    X, classes = create_problem(class_count=3)
    expected = [AdaBoostClassifier().fit(X, classes == index).decision_function(X) for index in range(3)]
    assert pytest.approx(np.array(expected)) == AdaBoostClassifier().fit(X, classes).decision_function(X).T


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("class_count", [2, 3])
def test_stages_equal_shorter_models(rule, class_count):
    X, classes = create_problem(300, class_count=class_count)
    long, short = (
        AdaBoostClassifier(algorithm=rule, n_estimators=count, max_depth=3, random_state=0).fit(X, classes)
        for count in (9, 4)
    )
    for name in ("decision_function", "predict", "predict_proba"):
        stages = list(getattr(long, f"staged_{name}")(X))
        assert len(stages) == 9
        assert np.array_equal(stages[3], getattr(short, name)(X))
    margins = long.compute_margins(X, classes, 4)
    assert margins == pytest.approx(short.compute_margins(X, classes))
    assert np.abs(margins).max() <= 1 + 1e-12
    assert (margins > 0).mean() == list(long.staged_score(X, classes))[3]
    assert long.feature_importances_[:3].sum() > 0.75


@pytest.mark.parametrize("class_count", [2, 4])
def test_training_error_is_within_its_bound(class_count):
    X, classes = create_problem(200, class_count=class_count)
    weights = np.random.default_rng(0).random(200)
    model = AdaBoostClassifier(algorithm="discrete", max_depth=4, learning_rate=0.5, random_state=0).fit(
        X, classes, weights
    )
    assert (1 - np.array(list(model.staged_score(X, classes, weights))) <= model.training_error_bound_).all()
    assert model.training_error_bound_[-1] < (0.01 if class_count == 2 else 0.6)
    assert not hasattr(AdaBoostClassifier().fit(X, classes), "training_error_bound_")


@pytest.mark.parametrize("X", [[[0], [0], [1], [1]], [[0], [1], [0], [1]]], ids=["perfect", "chance"])
def test_discrete_boosting_ends_without_progress(X):
    model = AdaBoostClassifier(algorithm="discrete").fit(X, [0, 0, 1, 1])
    assert model.n_estimators_ == 1
    assert np.isfinite(model.predict_proba(X)).all()


def test_early_stopping_keeps_the_best_round():
    model = AdaBoostClassifier(n_estimators=5000, early_stopping=True, n_iter_no_change=15, random_state=0)
    model.fit(*create_problem(1000))
    assert 1 < model.n_estimators_ == model.validation_scores_.argmax() + 1 == len(model.validation_scores_) - 15
    assert len(model.estimators_) == model.n_estimators_


def test_unknown_label_has_no_margin():
    X, classes = create_problem()
    with pytest.raises(ValueError, match="label 2"):
        AdaBoostClassifier().fit(X, classes).compute_margins(X, classes + 1)


def test_deep_trees_keep_improving_on_letter(data_directory):
    X, labels, _ = read_table(data_directory / "tables/letter-recognition.data", "1")
    model = AdaBoostClassifier(algorithm="discrete", n_estimators=100, max_depth=18, random_state=0)
    errors = 1 - np.array(list(model.fit(X[:16000], labels[:16000]).staged_score(X[16000:], labels[16000:])))
    assert model.compute_margins(X[:16000], labels[:16000], 15).min() > 0
    assert errors[-1] < min(0.035, errors[14] - 0.005)
