"""Boosting rounds for any number of classes and any weak learner."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from haarvest.boosting.booster import Booster
from haarvest.boosting.rules import Rule
from haarvest.ensemble.base import Learner, TrainingSet, draw_seed
from haarvest.ensemble.estimator_learner import Committee, EstimatorLearner
from haarvest.ensemble.forest import Forest
from haarvest.ensemble.votes import cast_boosting_votes
from haarvest.errors import ParameterError

_CHANCE_TOLERANCE = 1e-9


class Round(NamedTuple):
    """One weak classifier, or one per class. `weight` is the most that they add to the gap between two classes."""

    members: list[Forest | Committee]
    error: float
    weight: float


def _create_boosters(data: TrainingSet, rule: Rule, class_count: int, learning_rate: float) -> list[Booster]:
    create = functools.partial(Booster, rule=rule, weights=data.weights, smoothing=1 / data.count_observations())
    if class_count == 2 or rule in ("discrete", "real"):
        return [create(data.classes, class_count=class_count, learning_rate=learning_rate)]
    if rule == "logit":
        learning_rate *= (class_count - 1) / class_count
    return [create(data.classes == index, learning_rate=learning_rate) for index in range(class_count)]


def _couple_logit_boosters(boosters: list[Booster]) -> None:
    """Weight each class's problem by the multinomial probabilities, which depend on all the classes' scores."""
    logits = 2 * np.array([booster.scores for booster in boosters])
    logits -= logits.max(axis=0)
    exponentials = np.exp(logits)
    complements = np.maximum(exponentials.sum(axis=0) - exponentials, np.finfo(np.float64).eps)
    for booster, log_odds in zip(boosters, logits - np.log(complements), strict=True):
        booster.set_logit_weights(log_odds / 2)


def generate_rounds(
    data: TrainingSet, learner: Learner, rule: Rule, class_count: int, learning_rate: float, rng: np.random.Generator
) -> Iterator[Round]:
    """Yield rounds without end, unless a Discrete weak classifier is perfect or no better than chance."""
    boosters, is_first = _create_boosters(data, rule, class_count, learning_rate), True
    is_coupled = rule == "logit" and class_count > 2
    while True:
        if is_coupled:
            _couple_logit_boosters(boosters)
        members: list[Forest | Committee] = []
        error, weight, seed = 0.0, 0.0, draw_seed(rng)
        for score_column, booster in enumerate(boosters):
            fit = learner.fit(booster.entries, seed, score_column)
            output_rule = booster.fit_output_rule(fit.leaves, fit.class_weights)
            vote_rule = functools.partial(cast_boosting_votes, output_rule, score_column)
            votes = vote_rule(fit.class_weights)
            outputs = votes.values[:, 0] if booster.class_count == 2 else output_rule.compute_outputs(fit.class_weights)
            if is_coupled:  # The next round sets the weights.
                booster.scores += outputs.take(fit.leaves)
            else:
                booster.add_outputs(fit.leaves, outputs)
            members.append(fit.create_member(vote_rule, votes))
            error += output_rule.error / len(boosters)
            weight = max(weight, float((np.abs(outputs) if outputs.ndim == 1 else np.ptp(outputs, axis=1)).max()))
        is_at_chance = rule == "discrete" and error > 1 - 1 / class_count - _CHANCE_TOLERANCE
        if is_first and is_at_chance and isinstance(learner, EstimatorLearner):
            raise ParameterError(
                f"estimator has a weighted error of {error:.3f} in the first round, which is no better than chance "
                f"({1 - 1 / class_count:.3f}), so algorithm='discrete' cannot boost it"
            )
        if is_first or not is_at_chance:
            yield Round(members, error, weight if len(boosters) == 1 else 2 * weight)
        if is_at_chance or (rule == "discrete" and error == 0):
            return
        is_first = False
