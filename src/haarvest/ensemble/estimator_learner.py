"""Any scikit-learn classifier as the weak learner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils.validation import has_fit_parameter

from haarvest.boosting.splitting import WeightedSamples
from haarvest.ensemble.votes import VoteRule, Votes


class FittedEstimator(NamedTuple):
    """`class_table[predicted class]` gives a sample's class weights; if it is `None`, `predict_proba` does."""

    estimator: Any
    class_count: int
    class_table: NDArray[np.float64] | None

    def compute_class_weights(self, X: NDArray[Any]) -> NDArray[np.float64]:
        if self.class_table is not None:
            return self.class_table[np.asarray(self.estimator.predict(X), np.intp)]
        class_weights = np.zeros((len(X), self.class_count))
        class_weights[:, self.estimator.classes_] = self.estimator.predict_proba(X)
        return class_weights


class Committee(NamedTuple):
    """The counterpart of `Forest` for fitted estimators."""

    members: list[tuple[FittedEstimator, VoteRule]]

    def select(self, start: int, stop: int) -> Committee:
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


class EstimatorLearner:
    """Fits clones of `estimator`. One that takes no sample weights is fitted to a weighted resample.

    With `is_confidence_rated`, the class weights are the estimator's probabilities or, if it has none, the
    training weights of the classes among the samples with the same prediction.
    """

    def __init__(self, X: NDArray[Any], estimator: Any, *, is_confidence_rated: bool, sample_count: int) -> None:
        self._X, self._estimator = X, estimator
        self._is_confidence_rated, self._sample_count = is_confidence_rated, sample_count

    def fit_estimator(self, samples: NDArray[Any], classes: NDArray[np.intp], seed: int, **parameters: Any) -> Any:
        if classes.min() == classes.max():  # Many classifiers refuse a single class.
            return DummyClassifier().fit(self._X[samples], classes)
        estimator = clone(self._estimator)
        names = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
        return estimator.set_params(**dict.fromkeys(names, seed)).fit(self._X[samples], classes, **parameters)

    def fit(self, entries: WeightedSamples, seed: int, problem: int) -> EstimatorFit:
        """Like `TreeLearner.fit`. The clones share no work, so `problem` has no effect."""
        class_count, shares = len(entries.class_bounds) - 1, entries.weights / entries.weights.sum()
        classes = np.repeat(np.arange(class_count), np.diff(entries.class_bounds))
        if has_fit_parameter(self._estimator, "sample_weight"):
            # A mean weight of 1 keeps the meaning of the estimator's regularization parameters.
            estimator = self.fit_estimator(entries.samples, classes, seed, sample_weight=shares * self._sample_count)
        else:
            drawn = np.random.default_rng(seed).choice(len(shares), len(self._X), p=shares)
            estimator = self.fit_estimator(entries.samples[drawn], classes[drawn], seed)
        class_table = None if self._is_confidence_rated else np.eye(class_count)
        if self._is_confidence_rated and not hasattr(estimator, "predict_proba"):
            class_table = np.zeros((class_count, class_count))
            np.add.at(class_table, (estimator.predict(self._X)[entries.samples], classes), shares)
        fitted = FittedEstimator(estimator, class_count, class_table)
        return EstimatorFit(np.arange(len(self._X), dtype=np.uint32), fitted.compute_class_weights(self._X), fitted)

    @staticmethod
    def join_members(members: Sequence[Any]) -> Committee:
        return Committee([member for committee in members for member in committee.members])
