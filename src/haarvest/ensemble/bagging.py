"""Bootstrap aggregation (Breiman, 1996)."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from haarvest.ensemble.base import EnsembleClassifier, TrainingSet, draw_seed
from haarvest.parallel import map_in_threads


class _Bootstrap:
    """Draws rows by weight, in an order given by their contents, so that the order of the input is irrelevant."""

    def __init__(self, data: TrainingSet, draw_count: int) -> None:
        projection = np.random.default_rng(0).random(data.X.shape[1]) / data.X.shape[1]
        values = np.nan_to_num(data.X, nan=-1) if np.isnan(data.X.min()) else data.X
        self._order = np.lexsort((np.einsum("ij,j->i", values, projection), data.classes))
        self._cumulative_weights, self._draw_count = data.weights[self._order].cumsum(), draw_count

    def draw_counts(self, seed: int) -> NDArray[np.intp]:
        points = np.sort(np.random.default_rng(seed).random(self._draw_count)) * self._cumulative_weights[-1]
        return np.bincount(self._order[np.searchsorted(self._cumulative_weights, points)], minlength=len(self._order))


class BaggingClassifier(EnsembleClassifier):
    """A majority vote of classifiers, each fitted to an independent bootstrap sample.

    Parameters
    ----------
    estimator : scikit-learn classifier, optional
        The base classifier. By default, a built-in tree.
    n_estimators : int
        The number of bootstrap samples.
    max_samples : int or float
        The size of a bootstrap sample, or its ratio to the size of the training set.
    oob_score : bool
        Whether to predict each training sample with the classifiers that did not see it.
    max_depth, max_bins : int or None
        The built-in trees' depth limit, and the number of bins per feature. `None` means no limit.
    n_jobs : int or None
        The number of threads; `None` is 1 and -1 is all CPUs. It never changes the result.
    random_state : int, RandomState or None
        Seeds the bootstrap samples and the base classifiers.

    Attributes
    ----------
    oob_decision_function_ : array of shape (samples, classes)
        The out-of-bag vote fractions; NaN for a sample of zero weight or one that every classifier saw.
    oob_score_ : float
        The weighted accuracy on the other samples.
    """

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float = 1.0,
        oob_score: bool = False,
        max_depth: int | None = None,
        max_bins: int | None = 256,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.n_estimators = estimator, n_estimators
        self.max_samples, self.oob_score = max_samples, oob_score
        self.max_depth, self.max_bins = max_depth, max_bins
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifiers. A sample is drawn with a probability proportional to its weight."""
        data, rng = self._validate_training_set(X, y, sample_weight), self._create_rng()
        scale = 1 if isinstance(self.max_samples, Integral) else data.count_observations()
        learner, bootstrap = self._create_learner(data), _Bootstrap(data, max(round(self.max_samples * scale), 1))
        seeds = [draw_seed(rng) for _ in range(self.n_estimators)]
        members = map_in_threads(
            lambda seed: self._fit_voter(learner, data, bootstrap.draw_counts(seed), seed), seeds, self._thread_count
        )
        self._members = learner.join_members(members)
        if self.oob_score:
            votes = np.zeros((len(data.X), self.n_classes_))
            for member, seed in zip(members, seeds, strict=True):
                if len(unseen := np.flatnonzero(bootstrap.draw_counts(seed) == 0)):
                    votes[unseen] += self._sum_votes(member, data.X[unseen], self.n_classes_)
            self._set_oob_score(data, votes)
        return self

    def _set_oob_score(self, data: TrainingSet, votes: NDArray[np.float64]) -> None:
        totals = votes.sum(axis=1)
        weights = data.weights * (totals > 0)
        self.oob_decision_function_ = np.full((data.row_count, self.n_classes_), np.nan)
        with np.errstate(invalid="ignore"):
            self.oob_decision_function_[data.rows] = votes / totals[:, None]
            self.oob_score_ = float(weights @ (votes.argmax(axis=1) == data.classes) / weights.sum())

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's fraction of the votes."""
        X = self._validate_samples(X)
        votes = self._sum_votes(self._members, X, self.n_classes_)
        votes /= votes[0].sum()
        return votes

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the most votes, or the first of those that tie."""
        X = self._validate_samples(X)
        indices = self._sum_votes(self._members, X, self.n_classes_).argmax(axis=1)
        return np.asarray(self.classes_[indices])
