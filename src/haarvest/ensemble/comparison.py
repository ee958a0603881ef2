"""Cross-validation of one tree, bagging and the boosting rules, and the experiments that explain their errors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn.base import clone

from haarvest.boosting.rules import RULES
from haarvest.ensemble.adaboost import AdaBoostClassifier
from haarvest.ensemble.bagging import BaggingClassifier
from haarvest.ensemble.bias_variance import BiasVariance, decompose_bias_variance
from haarvest.parallel import map_in_threads

NOISE_RATES = (0.0, 0.1, 0.2, 0.3)
MAX_EXPERIMENT_SIZE = 3000
RESAMPLE_COUNT = 10
_EXPERIMENT_FOLD_COUNT = 3


class ErrorEstimate(NamedTuple):
    """The fraction of wrong out-of-fold predictions, and its 95% Wilson interval."""

    error: float
    low: float
    high: float


class BoostingCurves(NamedTuple):
    """Errors after each round, and the sorted training margins after some round counts."""

    training_errors: NDArray[np.float64]
    test_errors: NDArray[np.float64]
    margins: dict[int, NDArray[np.float64]]


class Diagnostics(NamedTuple):
    """`noise_errors` are the test errors at each of `NOISE_RATES`. Only boosting has `curves`."""

    bias_variance: BiasVariance
    noise_errors: list[float]
    curves: BoostingCurves | None


def create_models(round_count: int, max_depth: int, seed: int) -> dict[str, Any]:
    """Return the classifiers to compare, by name. A single round of boosting is one tree."""
    models = {
        "One tree": AdaBoostClassifier(algorithm="discrete", n_estimators=1, max_depth=None),
        "Bagging": BaggingClassifier(n_estimators=round_count),
    }
    for rule in RULES:
        name = "LogitBoost" if rule == "logit" else f"{rule.title()} AdaBoost"
        models[name] = AdaBoostClassifier(algorithm=rule, n_estimators=round_count, max_depth=max_depth)
    return {name: model.set_params(random_state=seed) for name, model in models.items()}


def _assign_folds(classes: NDArray[np.intp], fold_count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return stratified fold indices. Unlike scikit-learn's splitter, this allows any class size, and leave-one-out."""
    folds = np.empty(len(classes), np.intp)
    folds[np.lexsort((rng.random(len(classes)), classes))] = np.arange(len(classes)) % fold_count
    return folds


class Comparison:
    """Measures classifiers on the same folds of `X` and `labels`. Two classes must have at least two samples each."""

    def __init__(self, X: Any, labels: Any, fold_count: int, seed: int, thread_count: int) -> None:
        self._X, self._classes = np.ascontiguousarray(X, np.float64), np.unique(labels, return_inverse=True)[1]
        self._seed, self._thread_count = seed, thread_count
        self.fold_count = min(fold_count, len(self._classes))
        rng = np.random.default_rng(seed)
        self._folds = _assign_folds(self._classes, self.fold_count, rng)
        # The repeated experiments use a stratified subset.
        fraction = MAX_EXPERIMENT_SIZE / len(self._classes)
        groups = [rng.permutation(np.flatnonzero(self._classes == index)) for index in np.unique(self._classes)]
        self.subset = np.concatenate([group[: max(round(fraction * len(group)), 2)] for group in groups])

    def _count_errors(
        self, model: Any, samples: NDArray[np.intp], folds: NDArray[np.intp], training_classes: NDArray[np.intp]
    ) -> int:
        def count_fold(fold: int) -> int:
            training, test = samples[folds != fold], samples[folds == fold]
            fitted = clone(model).fit(self._X[training], training_classes[folds != fold])
            return int((fitted.predict(self._X[test]) != self._classes[test]).sum())

        return sum(map_in_threads(count_fold, np.unique(folds), self._thread_count))

    def estimate_error(self, model: Any) -> ErrorEstimate:
        count = len(self._classes)
        result = binomtest(self._count_errors(model, np.arange(count), self._folds, self._classes), count)
        return ErrorEstimate(float(result.statistic), *map(float, result.proportion_ci(method="wilson")))

    def diagnose(self, model: Any) -> Diagnostics:
        rng, classes = np.random.default_rng(self._seed), self._classes[self.subset]
        folds = _assign_folds(classes, _EXPERIMENT_FOLD_COUNT, rng)
        class_count = classes.max() + 1
        wrong_classes = (classes + rng.integers(1, class_count, len(classes))) % class_count
        draws = rng.random(len(classes))
        # One sample of each class in each fold keeps its label, so that no training set loses a class.
        draws[np.unique(classes * _EXPERIMENT_FOLD_COUNT + folds, return_index=True)[1]] = 1
        noise_errors = [
            self._count_errors(model, self.subset, folds, np.where(draws < rate, wrong_classes, classes)) / len(classes)
            for rate in NOISE_RATES
        ]
        training, test = self.subset[folds > 0], self.subset[folds == 0]
        split = self._X[training], self._classes[training], self._X[test], self._classes[test]
        bias_variance = decompose_bias_variance(model, *split, n_resamples=RESAMPLE_COUNT, random_state=self._seed)
        is_boosting = isinstance(model, AdaBoostClassifier) and model.max_depth is not None
        return Diagnostics(bias_variance, noise_errors, self._trace_rounds(model, folds) if is_boosting else None)

    def _trace_rounds(self, model: Any, folds: NDArray[np.intp]) -> BoostingCurves:
        round_count = model.n_estimators
        wrong_counts, totals = np.zeros((2, round_count)), np.zeros((2, 1))
        margins: dict[int, list[NDArray[np.float64]]] = {max(round_count // divisor, 1): [] for divisor in (20, 5, 1)}
        for fold in np.unique(folds):
            parts = [
                (self._X[part], self._classes[part])
                for part in (self.subset[folds != fold], self.subset[folds == fold])
            ]
            fitted = clone(model).fit(*parts[0])
            for index, (X, classes) in enumerate(parts):
                counts = [(predicted != classes).sum() for predicted in fitted.staged_predict(X)]
                wrong_counts[index] += np.pad(counts, (0, round_count - len(counts)), "edge")
                totals[index] += len(classes)
            for count, values in margins.items():
                values.append(fitted.compute_margins(*parts[0], count))
        training_errors, test_errors = wrong_counts / totals
        ordered = {count: np.sort(np.concatenate(values)) for count, values in margins.items()}
        return BoostingCurves(training_errors, test_errors, ordered)
