"""AdaBoost (Freund and Schapire, 1997) and its variants (Friedman, Hastie and Tibshirani, 2000)."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from haarvest.boosting.rules import Rule, select_criterion
from haarvest.ensemble.base import EnsembleClassifier, TrainingSet, draw_seed
from haarvest.ensemble.rounds import Round, generate_rounds
from haarvest.errors import ParameterError

_SCORE_DECIMALS = 10  # So that rounding errors do not decide between classes whose scores are equal.


class AdaBoostClassifier(EnsembleClassifier):
    """A weighted vote of weak classifiers, each fitted to samples weighted by the errors of the previous ones.

    Parameters
    ----------
    estimator : scikit-learn classifier, optional
        The weak learner. By default, a built-in tree.
    algorithm : {"discrete", "real", "gentle", "logit"}
        The boosting rule. For more than two classes these are SAMME, SAMME.R, one-versus-rest and multinomial
        LogitBoost; the last two fit one weak classifier per class in each round.
    n_estimators : int
        The number of rounds. Discrete boosting ends at a weak classifier that is perfect or no better than chance.
    max_depth, max_bins : int or None
        The built-in trees' depth limit, and the number of bins per feature. `max_bins=None` is the exact search.
    learning_rate : float
        The factor on each weak classifier's outputs.
    early_stopping : bool
        Whether to hold out `validation_fraction` of the samples, stop after `n_iter_no_change` rounds without a
        new best accuracy on them, and keep the rounds up to the best.
    n_jobs : int or None
        The number of threads; `None` is 1 and -1 is all CPUs. It never changes the result.
    random_state : int, RandomState or None
        Seeds the validation split, `estimator`, and the choice between equally good splits below a tree's root.

    Attributes
    ----------
    n_estimators_ : int
        The number of rounds kept.
    estimator_errors_ : array of shape (rounds,)
        The weighted error of each round's weak classifier, or the mean over its classes.
    estimator_weights_ : array of shape (rounds,)
        Each round's largest contribution to a margin; for the Discrete rule, alpha.
    validation_scores_ : array
        With early stopping, the validation accuracy after each round that was run; otherwise empty.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        algorithm: Rule = "gentle",
        n_estimators: int = 50,
        max_depth: int | None = 1,
        learning_rate: float = 1.0,
        max_bins: int | None = 256,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 50,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.algorithm, self.n_estimators = estimator, algorithm, n_estimators
        self.max_depth, self.learning_rate, self.max_bins = max_depth, learning_rate, max_bins
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.n_iter_no_change, self.n_jobs, self.random_state = n_iter_no_change, n_jobs, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, rng = self._validate_training_set(X, y, sample_weight), self._create_rng()
        self._rule, self.validation_scores_ = self.algorithm, np.empty(0)
        self._column_count = 1 if self.n_classes_ == 2 else self.n_classes_
        if self.early_stopping:
            parts = train_test_split(
                np.arange(len(data.X)),
                test_size=self.validation_fraction,
                stratify=data.classes,
                random_state=draw_seed(rng),
            )
            data, validation = map(data.select_rows, parts)
        criterion = select_criterion(self.algorithm, self.max_depth, self.n_classes_)
        learner = self._create_learner(
            data, criterion, is_confidence_rated=self.algorithm != "discrete", thread_count=self._thread_count
        )
        generated = itertools.islice(
            generate_rounds(data, learner, self.algorithm, self.n_classes_, self.learning_rate, rng), self.n_estimators
        )
        rounds = self._keep_best_rounds(generated, validation) if self.early_stopping else list(generated)
        self._members = learner.join_members([member for round_ in rounds for member in round_.members])
        self._members_per_round, self.n_estimators_ = len(rounds[0].members), len(rounds)
        self.estimator_errors_ = np.array([round_.error for round_ in rounds])
        self.estimator_weights_ = np.array([round_.weight for round_ in rounds])
        return self

    def _keep_best_rounds(self, generated: Iterable[Round], validation: TrainingSet) -> list[Round]:
        rounds, accuracies, best = [], [], 0
        scores = np.zeros((len(validation.X), self._column_count))
        for index, round_ in enumerate(generated):
            for member in round_.members:
                member.add_votes(validation.X, scores, self._thread_count)
            rounds.append(round_)
            accuracies.append(np.average(_choose_classes(scores) == validation.classes, weights=validation.weights))
            if accuracies[index] > accuracies[best]:
                best = index
            elif index - best >= self.n_iter_no_change:
                break
        self.validation_scores_ = np.array(accuracies)
        return rounds[: best + 1]

    @property
    def training_error_bound_(self) -> NDArray[np.float64]:
        """For the Discrete rule, the bound on the weighted training error after each round.

        It is the product of the weights' normalizers: Π 2√(ε(1 - ε)) for two classes at a learning rate of 1.
        """
        check_is_fitted(self)
        if self._rule != "discrete":
            raise AttributeError(f"training_error_bound_ requires algorithm='discrete', not {self._rule!r}")
        errors, exponents = self.estimator_errors_, self.estimator_weights_ / (1 if self.n_classes_ == 2 else 2)
        return np.cumprod((1 - errors) * np.exp(-exponents) + errors * np.exp(exponents))

    def _compute_scores(self, X: Any) -> NDArray[np.float64]:
        X = self._validate_samples(X)
        return self._sum_votes(self._members, X, self._column_count).round(_SCORE_DECIMALS)

    def _generate_scores(self, X: Any) -> Iterator[NDArray[np.float64]]:
        X = self._validate_samples(X)
        scores, step = np.zeros((len(X), self._column_count)), self._members_per_round
        for start in range(0, self.n_estimators_ * step, step):
            self._members.select_members(start, start + step).add_votes(X, scores, self._thread_count)
            yield scores.round(_SCORE_DECIMALS)

    def _convert_to_probabilities(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.n_classes_ == 2:
            return np.asarray(expit(np.hstack([-2 * scores, 2 * scores])))
        if self._rule == "gentle":
            logits = log_expit(2 * scores)
        else:
            logits = scores * {"discrete": 1, "real": 1 / (self.n_classes_ - 1), "logit": 2}[self._rule]
        return np.asarray(softmax(logits, axis=1))

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return F, the sum of the outputs: one value per sample for two classes, and one per class for more."""
        return _squeeze_scores(self._compute_scores(X))

    def predict(self, X: Any) -> NDArray[Any]:
        indices = _choose_classes(self._compute_scores(X))
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities at which F minimizes the rule's loss: 1 / (1 + exp(-2F)) for two classes."""
        return self._convert_to_probabilities(self._compute_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `decision_function(X)` after each round."""
        return map(_squeeze_scores, self._generate_scores(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield `predict(X)` after each round."""
        return (self.classes_[_choose_classes(scores)] for scores in self._generate_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `predict_proba(X)` after each round."""
        return map(self._convert_to_probabilities, self._generate_scores(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy after each round."""
        return (accuracy_score(y, predicted, sample_weight=sample_weight) for predicted in self.staged_predict(X))

    def compute_margins(self, X: Any, y: Any, round_count: int | None = None) -> NDArray[np.float64]:
        """Return each sample's margin after `round_count` rounds (by default all), positive where it is correct.

        The margin is yF, or the true class's score less the best other one, over the sum of `estimator_weights_`.
        """
        X, labels = self._validate_samples(X), column_or_1d(y)
        check_consistent_length(X, labels)
        if round_count is not None and round_count < 1:
            raise ParameterError(f"round_count={round_count!r} must be a positive integer or None")
        is_true = labels[:, None] == self.classes_
        if len(unknown := labels[~is_true.any(axis=1)]):
            raise ParameterError(f"y contains the label {unknown[0]}, which was not seen in fit")
        weights = self.estimator_weights_[:round_count]
        scores = self._sum_votes(
            self._members.select_members(0, len(weights) * self._members_per_round), X, self._column_count
        )
        if self.n_classes_ == 2:
            margins = np.where(is_true[:, 1], scores[:, 0], -scores[:, 0])
        else:
            margins = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        return np.asarray(margins / (weights.sum() or 1))


def _choose_classes(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.asarray(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1), np.intp)


def _squeeze_scores(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return scores[:, 0] if scores.shape[1] == 1 else scores
