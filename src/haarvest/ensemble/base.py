"""The base class of the ensemble classifiers: validation, the choice of weak learner, and scoring."""

from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from haarvest.boosting.splitting import Criterion, group_by_class
from haarvest.ensemble.estimator_learner import Committee, EstimatorLearner, FittedEstimator
from haarvest.ensemble.forest import Forest
from haarvest.ensemble.parameters import check_parameters, check_sample_weight
from haarvest.ensemble.tree_learner import TreeLearner
from haarvest.ensemble.votes import cast_majority_votes
from haarvest.errors import ParameterError

_MAX_MEAN_REPEAT_COUNT = 4
_ARRAY_OPTIONS = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}

type Learner = TreeLearner | EstimatorLearner


class TrainingSet(NamedTuple):
    """The rows of positive weight. `rows` are their indices among the caller's `row_count` rows."""

    X: NDArray[Any]
    classes: NDArray[np.intp]
    weights: NDArray[np.float64]
    rows: NDArray[np.intp]
    row_count: int

    def select_rows(self, indices: NDArray[np.intp]) -> TrainingSet:
        return TrainingSet(
            self.X[indices], self.classes[indices], self.weights[indices], self.rows[indices], self.row_count
        )

    def count_observations(self) -> int:
        """Small integer weights stand for repeated rows. Other weights only say how important each row is."""
        total = self.weights.sum()
        is_repeated = total <= _MAX_MEAN_REPEAT_COUNT * len(self.X) and (self.weights == self.weights.round()).all()
        return int(total) if is_repeated else len(self.X)


class EnsembleClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    estimator: Any
    max_depth: int | None
    max_bins: int | None
    n_jobs: int | None
    random_state: Any
    _members: Forest | Committee

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.estimator is None or get_tags(self.estimator).input_tags.allow_nan
        return tags

    @property
    def estimators_(self) -> list[Any]:
        """The fitted clones of `estimator`, or one `Forest` per built-in tree."""
        check_is_fitted(self)
        return self._members.list_members()

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's fraction of the total decrease in Gini impurity, or the estimators' mean importance."""
        check_is_fitted(self)
        importances = self._members.compute_importances(self.n_features_in_)
        return np.asarray(importances / (importances.sum() or 1), np.float64)

    @property
    def _thread_count(self) -> int:
        return int(effective_n_jobs(self.n_jobs))

    def _validate_training_set(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        check_parameters(self.get_params(deep=False))
        X, y = validate_data(self, X, y, **_ARRAY_OPTIONS)
        check_classification_targets(y)
        weights = check_sample_weight(sample_weight, len(X))
        rows = np.flatnonzero(weights)
        self.classes_, classes = np.unique(y, return_inverse=True)
        self.n_classes_ = len(self.classes_)
        if self.n_classes_ < 2:
            raise ParameterError(f"y has only one class, {self.classes_[0]}; expected at least 2")
        return TrainingSet(X if len(rows) == len(X) else X[rows], classes[rows], weights[rows], rows, len(X))

    def _validate_samples(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        samples: NDArray[Any] = validate_data(self, X, reset=False, order="C", **_ARRAY_OPTIONS)
        return samples

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _create_learner(
        self,
        data: TrainingSet,
        criterion: Criterion = Criterion.GINI,
        *,
        is_confidence_rated: bool = False,
        thread_count: int = 1,
    ) -> Learner:
        if self.estimator is None:
            return TreeLearner(data.X, self.max_bins, self.max_depth, criterion, thread_count)
        return EstimatorLearner(
            data.X,
            data.classes,
            self.classes_,
            self.estimator,
            is_confidence_rated=is_confidence_rated,
            sample_count=data.count_observations(),
        )

    def _fit_voter(self, learner: Learner, data: TrainingSet, counts: NDArray[Any], seed: int) -> Forest | Committee:
        """Fit a classifier with one vote to `counts[sample]` copies of each sample."""
        samples = np.flatnonzero(counts)
        if isinstance(learner, EstimatorLearner):
            samples = np.repeat(samples, counts[samples])
            estimator = learner.fit_estimator(samples, self.classes_[data.classes[samples]], seed)
            fitted = FittedEstimator(estimator, self.classes_, np.eye(self.n_classes_))
            return Committee([(fitted, cast_majority_votes)])
        entries = group_by_class(data.classes[samples], counts[samples] / counts.sum(), self.n_classes_)
        entries = entries._replace(samples=samples[entries.samples].astype(np.uint32))
        return learner.fit(entries, seed).create_member(cast_majority_votes)

    def _sum_votes(self, members: Forest | Committee, X: NDArray[Any], column_count: int) -> NDArray[np.float64]:
        scores = np.zeros((len(X), column_count))
        members.add_votes(X, scores, self._thread_count)
        return scores


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**31))
