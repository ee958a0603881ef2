"""Boosting by filtering (Schapire, 1990)."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from haarvest.ensemble.base import EnsembleClassifier, draw_seed

_FIRST_FRACTION = 1 / 3


class FilterBoostingClassifier(EnsembleClassifier):
    """The vote of three classifiers, each fitted to samples that the previous ones filtered.

    The first is fitted to a random third of each class. The second is fitted to a subset of the other samples
    that the first gets half right, and the third to the samples on which those two disagree. The third decides
    where they disagree. If a filter passes no sample, the first classifier decides alone.

    The parameters are those of `BaggingClassifier`. `subsets_` holds the row indices of each training set.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        max_depth: int | None = 3,
        max_bins: int | None = 256,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.max_depth, self.max_bins = estimator, max_depth, max_bins
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X: Any, y: Any) -> Self:
        data, rng = self._validate_training_set(X, y), self._create_rng()
        learner, members = self._create_learner(data), []
        self.subsets_: list[NDArray[np.intp]] = []

        def fit_subset(samples: NDArray[np.intp]) -> NDArray[np.intp]:
            self.subsets_.append(np.sort(samples))
            members.append(self._fit_voter(learner, data, np.bincount(samples, minlength=len(data.X)), draw_seed(rng)))
            return np.asarray(self._sum_votes(members[-1], data.X, self.n_classes_).argmax(axis=1))

        shuffled = rng.permutation(len(data.X))
        groups = [shuffled[data.classes[shuffled] == index] for index in range(self.n_classes_)]
        first = fit_subset(np.concatenate([group[: int(np.ceil(len(group) * _FIRST_FRACTION))] for group in groups]))
        remaining = shuffled[~np.isin(shuffled, self.subsets_[0])]
        is_correct = (first == data.classes)[remaining]
        if half_size := min(is_correct.sum(), (~is_correct).sum()):
            second = fit_subset(np.concatenate([remaining[is_correct][:half_size], remaining[~is_correct][:half_size]]))
            if (first != second).any():
                fit_subset(np.flatnonzero(first != second))
        self._members = learner.join_members(members)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        X = self._validate_samples(X)
        first, *others = (
            self._sum_votes(self._members.select_members(index, index + 1), X, self.n_classes_).argmax(axis=1)
            for index in range(len(self.subsets_))
        )
        return np.asarray(self.classes_[np.where(first == others[0], first, others[1]) if len(others) == 2 else first])
