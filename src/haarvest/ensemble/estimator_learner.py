"""Any scikit-learn classifier as the weak learner."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from haarvest.boosting.splitting import WeightedSamples
from haarvest.ensemble.votes import VoteRule, Votes


class FittedEstimator(NamedTuple):
    """`class_table[predicted class]` gives a sample's class weights; if it is `None`, `predict_proba` does.

    `labels` are the sorted labels of all classes, of which `estimator` may have seen only some.
    """

    estimator: Any
    labels: NDArray[Any]
    class_table: NDArray[np.float64] | None

    def compute_class_weights(self, X: NDArray[Any]) -> NDArray[np.float64]:
        if self.class_table is not None:
            return self.class_table[np.searchsorted(self.labels, np.asarray(self.estimator.predict(X)))]
        class_weights = np.zeros((len(X), len(self.labels)))
        class_weights[:, np.searchsorted(self.labels, self.estimator.classes_)] = self.estimator.predict_proba(X)
        return class_weights


class Committee(NamedTuple):
    """The counterpart of `Forest` for fitted estimators."""

    members: list[tuple[FittedEstimator, VoteRule]]

    def select_members(self, start: int, stop: int) -> Committee:
        return Committee(self.members[start:stop])

    def list_members(self) -> list[Any]:
        return [fitted.estimator for fitted, _ in self.members]

    def add_votes(self, X: NDArray[Any], scores: NDArray[np.float64], thread_count: int) -> None:
        rows = np.arange(len(X))[:, None]
        for fitted, vote_rule in self.members:
            votes = vote_rule(fitted.compute_class_weights(X))
            scores[rows, votes.score_columns[:, None] + np.arange(votes.values.shape[1])] += votes.values

    def compute_importances(self, feature_count: int) -> NDArray[Any]:
        estimators = [estimator for estimator in self.list_members() if not isinstance(estimator, DummyClassifier)]
        return sum((estimator.feature_importances_ for estimator in estimators), np.zeros(feature_count))


class EstimatorFit(NamedTuple):
    """Each sample is a leaf of its own."""

    leaves: NDArray[np.uint32]
    class_weights: NDArray[np.float64]
    fitted: FittedEstimator

    def create_member(self, vote_rule: VoteRule, votes: Votes | None = None) -> Committee:
        return Committee([(self.fitted, vote_rule)])


def _select_parameters(estimator: Any, name: str) -> dict[str, Any]:
    """Return the parameters called `name`, of `estimator` and of the estimators nested in it."""
    return {path: value for path, value in estimator.get_params().items() if path.rpartition("__")[2] == name}


class EstimatorLearner:
    """Fits clones of `estimator`. One that takes no sample weights is fitted to a weighted resample.

    With `is_confidence_rated`, the class weights are the estimator's probabilities or, if it has none, the
    training weights of the classes among the samples with the same prediction.

    A clone is fitted to the caller's `labels[classes]`, which parameters such as `class_weight` refer to. A
    one-versus-rest problem has the labels 0 and 1 instead, so there `class_weight` multiplies the sample weights.
    """

    def __init__(
        self,
        X: NDArray[Any],
        classes: NDArray[np.intp],
        labels: NDArray[Any],
        estimator: Any,
        *,
        is_confidence_rated: bool,
        sample_count: int,
    ) -> None:
        self._X, self._labels = X, labels
        self._is_confidence_rated, self._sample_count = is_confidence_rated, sample_count
        weight_tables = {
            name: compute_class_weight(value, classes=labels, y=labels)
            for name, value in _select_parameters(estimator, "class_weight").items()
            if isinstance(value, dict)
        }
        # scikit-learn rejects an incomplete dictionary that names a class which a resample lacks.
        completed = {name: dict(zip(labels.tolist(), table, strict=True)) for name, table in weight_tables.items()}
        self._estimator = clone(estimator).set_params(**completed)
        self._one_versus_rest_estimator = clone(estimator).set_params(**dict.fromkeys(weight_tables))
        self._one_versus_rest_factors = np.prod([np.ones(len(labels)), *weight_tables.values()], axis=0)[classes]

    def fit_estimator(
        self, samples: NDArray[Any], y: NDArray[Any], seed: int, *, is_one_versus_rest: bool = False, **parameters: Any
    ) -> Any:
        if (y == y[0]).all():  # Many classifiers reject a single class.
            return DummyClassifier().fit(self._X[samples], y)
        estimator = clone(self._one_versus_rest_estimator if is_one_versus_rest else self._estimator)
        estimator.set_params(**dict.fromkeys(_select_parameters(estimator, "random_state"), seed))
        return estimator.fit(self._X[samples], y, **parameters)

    def fit(self, entries: WeightedSamples, seed: int, problem: int) -> EstimatorFit:
        """Like `TreeLearner.fit`. The clones share no work, so `problem` has no effect."""
        class_count, weights = len(entries.class_bounds) - 1, entries.weights / entries.weights.sum()
        classes = np.repeat(np.arange(class_count), np.diff(entries.class_bounds))
        labels = self._labels
        if is_one_versus_rest := class_count < len(labels):
            labels, weights = np.arange(class_count), weights * self._one_versus_rest_factors[entries.samples]
        fit_estimator = functools.partial(self.fit_estimator, seed=seed, is_one_versus_rest=is_one_versus_rest)
        if has_fit_parameter(self._estimator, "sample_weight"):
            # A mean weight of 1 keeps the meaning of the estimator's regularization parameters.
            estimator = fit_estimator(entries.samples, labels[classes], sample_weight=weights * self._sample_count)
        else:
            drawn = np.random.default_rng(seed).choice(len(weights), len(self._X), p=weights / weights.sum())
            estimator = fit_estimator(entries.samples[drawn], labels[classes[drawn]])
        class_table = None if self._is_confidence_rated else np.eye(class_count)
        if self._is_confidence_rated and not hasattr(estimator, "predict_proba"):
            class_table = np.zeros((class_count, class_count))
            predicted = np.searchsorted(labels, estimator.predict(self._X))
            np.add.at(class_table, (predicted[entries.samples], classes), weights)
        fitted = FittedEstimator(estimator, labels, class_table)
        return EstimatorFit(np.arange(len(self._X), dtype=np.uint32), fitted.compute_class_weights(self._X), fitted)

    @staticmethod
    def join_members(members: Sequence[Any]) -> Committee:
        return Committee([member for committee in members for member in committee.members])
