"""`ClassicTrainer`: add trees until at most the fraction F of the background windows passes the cascade.

A step mines the false positives of the cascade so far, draws positives that it accepts, and trains a stage that keeps
the fraction d of those positives and at most f of those negatives.

A new stage starts from a sum of zero, and spends trees on learning again what the earlier stages knew. That saves
time only while many windows pass. Below `final_stage_rate`, each step therefore extends one final stage instead,
until it meets d and F or the model has `weak_count` trees. Its threshold is then set to meet F.
"""

import math

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.datasets.model import Dataset
from haarvest.progress import Monitor
from haarvest.training.classic.sampler import MIN_DEVIATION, Negatives, WindowSampler
from haarvest.training.classic.settings import derive_geometry, derive_settings
from haarvest.training.classic.stage import StageBooster, join_trees
from haarvest.training.data.loading import load_training_data
from haarvest.training.options import TrainingOptions
from haarvest.training.trainer import Status

_MIN_NEGATIVE_COUNT = 50
_MAX_STAGE_WEAK_COUNT = 400
_MAX_USEFUL_PASSING_RATE = 0.95
_INITIAL_FINAL_WEAK_COUNT = 64
_FINAL_GROWTH_FACTOR = 1.6
_MIN_MINED_QUANTILE = 0.05
_MIN_FINAL_DETECTION_RATE = 0.3  # An object has many windows, and only a few of them need to pass.
_MIN_THRESHOLD_STEP = 1e-3
_OPEN_THRESHOLD = -(2.0**16)  # below any sum
_BOOSTING_FRACTION = 0.85  # of the time; the last mining and the calibration take the rest
_TIME_EXPONENT = 2.5  # Late steps take longer: they add more trees, and their negatives are rare.
_NO_POSITIVES = f"no positive sample passes; OpenCV needs a standard deviation above {MIN_DEVIATION} gray levels"


class ClassicState(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """The stages so far.

    Attributes:
        negatives: The negative samples that the next step may reuse, in order of preference.
        final_step_count: The number of steps that have built the final stage.
        mining_threshold: The final stage's threshold during mining, low enough to find new negatives quickly.
        max_threshold: The highest threshold that leaves the final stage enough positives.
        false_positive_rate: Measured by the last mining, times the passing rate of the trees that were added since.
    """

    stage_trees: list[HaarTrees] = []
    thresholds: list[float] = []
    negatives: NDArray[np.uint8]
    final_step_count: int = 0
    mining_threshold: float | None = None
    max_threshold: float = math.inf
    false_positive_rate: float = 1.0
    recall: float | None = None
    stop_reason: str | None = None

    @property
    def weak_count(self) -> int:
        return sum(map(len, self.stage_trees))


class ClassicTrainer:
    """The trainer of `profile="opencv"`; see `Trainer`."""

    state_type = ClassicState

    def __init__(self, dataset: Dataset, options: TrainingOptions, thread_count: int, monitor: Monitor) -> None:
        rng, geometry = np.random.default_rng(options.get("seed", 0)), derive_geometry(dataset, options)
        data = load_training_data(dataset, geometry, rng, thread_count, monitor)
        self.settings = derive_settings(data.objects, geometry, options)
        self._sampler = WindowSampler(data, self.settings, rng, thread_count)
        self._thread_count = thread_count
        self._background_pixel_count = sum(scene.pixel_count for scene in data.scenes.values())

    def create_state(self) -> ClassicState:
        return ClassicState(negatives=np.empty((0, *self.settings["window_size"][::-1]), np.uint8))

    def build_cascade(self, state: ClassicState, last_threshold: float | None = None) -> Cascade:
        thresholds = state.thresholds if last_threshold is None else [*state.thresholds[:-1], last_threshold]
        stages = Stages.create_chain([len(trees) for trees in state.stage_trees], thresholds)
        return Cascade(
            window_size=self.settings["window_size"], classifiers=join_trees(state.stage_trees), stages=stages
        )

    def get_status(self, state: ClassicState) -> Status:
        settings, stage_count, reason = self.settings, len(state.stage_trees), state.stop_reason

        def estimate_fraction(step_count: int) -> float:
            rate = max(state.false_positive_rate * settings["stage_false_positive_rate"] ** step_count, 1e-30)
            by_rate = math.log(rate) / min(math.log(settings["false_positive_rate"]), -1e-9)
            by_stages = math.pow(max(by_rate, (stage_count + step_count) / settings["stage_count"]), _TIME_EXPONENT)
            by_trees = state.weak_count * _FINAL_GROWTH_FACTOR**step_count / settings["weak_count"]
            return min(max(by_stages, _BOOSTING_FRACTION * by_trees), 1.0)

        rate = state.false_positive_rate
        return Status(state.weak_count, estimate_fraction(0), state.recall, rate, reason, estimate_fraction(1))

    def run_step(self, state: ClassicState, rng: np.random.Generator, monitor: Monitor) -> ClassicState:
        monitor.report("mining")
        cascade = self.build_cascade(state, state.mining_threshold) if state.stage_trees else None
        negatives = self._sampler.mine_negatives(cascade, state.negatives, state.false_positive_rate, rng, monitor)
        rate = negatives.acceptance_ratio
        if state.final_step_count and negatives.mined_count:
            mined = negatives.windows[: negatives.mined_count]
            rate *= len(self._sampler.select_accepted(self.build_cascade(state), mined)) / len(mined)
        state = replace(state, false_positive_rate=rate)

        if (reason := self._find_stop_reason(state, negatives)) is not None:
            if state.final_step_count:
                state = self._calibrate_final_stage(state, negatives, rng, monitor)
            return replace(state, stop_reason=reason)

        monitor.report("sampling", 0.4)
        if self._is_final_stage_due(state):
            state = self._extend_final_stage(state, negatives, rng, monitor)
        else:
            state = self._add_stage(state, cascade, negatives.windows, rng, monitor)
        if state.stop_reason is not None:
            return state
        return replace(state, recall=self._sampler.measure_recall(self.build_cascade(state)))

    def _find_stop_reason(self, state: ClassicState, negatives: Negatives) -> str | None:
        settings, target = self.settings, self.settings["false_positive_rate"]
        if state.stage_trees and max(state.false_positive_rate, 1 / max(negatives.scanned_count, 1)) <= target:
            reason = f"the model has reached false_positive_rate={target:g}"
            if self._background_pixel_count * target < 1:
                reason += f", but on only {self._background_pixel_count:,} background pixels; more may improve it"
            return reason
        if state.weak_count >= settings["weak_count"]:
            return f"the model has weak_count={settings['weak_count']} weak classifiers"
        if len(state.stage_trees) >= settings["stage_count"] and not state.final_step_count:
            return f"the model has stage_count={settings['stage_count']} stages"
        min_count = min(_MIN_NEGATIVE_COUNT, math.ceil(settings["negative_count"] / 4)) if state.stage_trees else 1
        if negatives.mined_count < min_count:
            found = f"{negatives.mined_count} new negatives in {negatives.scanned_count:,} background windows"
            return f"mining found only {found}; more background images may improve the model"
        return None

    def _is_final_stage_due(self, state: ClassicState) -> bool:
        """A stage as large as a new final stage shows that separate stages have become too expensive."""
        if not state.stage_trees or self.settings["final_stage_rate"] == 0:
            return False
        is_large = len(state.stage_trees[-1]) >= _INITIAL_FINAL_WEAK_COUNT
        return state.final_step_count > 0 or is_large or state.false_positive_rate <= self.settings["final_stage_rate"]

    def _add_stage(
        self,
        state: ClassicState,
        cascade: Cascade | None,
        negatives: NDArray[np.uint8],
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> ClassicState:
        settings, positives = self.settings, self._sampler.draw_positives(cascade, rng)
        if len(positives) == 0:
            return replace(state, stop_reason=_NO_POSITIVES)
        booster = StageBooster(positives, negatives, settings, rng, self._thread_count, monitor)
        size_limit = _INITIAL_FINAL_WEAK_COUNT if settings["final_stage_rate"] else _MAX_STAGE_WEAK_COUNT
        max_weak_count = min(settings["weak_count"] - state.weak_count, size_limit)
        # A lower detection rate saves the most time in the stages that the most windows reach.
        early_rate = 1 - (1 - settings["first_detection_rate"]) * math.sqrt(state.false_positive_rate)
        detection_rate = (
            min(early_rate, settings["stage_detection_rate"]) if cascade else settings["first_detection_rate"]
        )
        threshold, passing_rate = 0.0, 1.0
        while passing_rate > settings["stage_false_positive_rate"] and len(booster.trees) < max_weak_count:
            monitor.report("boosting", 0.5 + 0.5 * (1 - passing_rate) / (1 - settings["stage_false_positive_rate"]))
            if not booster.add_tree(settings["depth"]):
                break
            threshold = booster.compute_threshold(detection_rate, settings["threshold_margin"])
            passing_rate = float(np.mean(booster.negative_scores >= threshold))
        leads_to_final_stage = settings["final_stage_rate"] > 0 and len(booster.trees) == size_limit
        if (
            passing_rate > max(_MAX_USEFUL_PASSING_RATE, settings["stage_false_positive_rate"])
            and not leads_to_final_stage
        ):
            rejected = f"rejects only {1 - passing_rate:.0%} of the negatives"
            limit = f" (weak_count={settings['weak_count']})" if max_weak_count < size_limit else ""
            return replace(state, stop_reason=f"a new stage of {len(booster.trees)} weak classifiers{limit} {rejected}")
        return ClassicState(
            stage_trees=[*state.stage_trees, join_trees(booster.trees)],
            thresholds=[*state.thresholds, threshold],
            negatives=rng.permutation(negatives[booster.negative_scores >= threshold]),
            false_positive_rate=state.false_positive_rate * max(passing_rate, 1 / len(negatives)),
        )

    def _extend_final_stage(
        self, state: ClassicState, negatives: Negatives, rng: np.random.Generator, monitor: Monitor
    ) -> ClassicState:
        settings, sampler, is_started = self.settings, self._sampler, state.final_step_count > 0
        # No test inside the stage rejects a window, so it trains on all the positives that reach it.
        cascade = self.build_cascade(state, _OPEN_THRESHOLD if is_started else None)
        positives = sampler.draw_positives(cascade, rng)
        if len(positives) == 0:
            return replace(state, stop_reason=_NO_POSITIVES)
        windows = np.concatenate([positives, negatives.windows])
        scores = sampler.compute_margins(cascade, windows) + _OPEN_THRESHOLD if is_started else np.zeros(len(windows))
        booster = StageBooster(positives, negatives.windows, settings, rng, self._thread_count, monitor, scores)

        stage_count = len(state.stage_trees) - is_started
        old_trees = state.stage_trees[stage_count:]
        size = round(_INITIAL_FINAL_WEAK_COUNT * _FINAL_GROWTH_FACTOR**state.final_step_count)
        added_count = min(size - sum(map(len, old_trees)), settings["weak_count"] - state.weak_count)
        while len(booster.trees) < added_count:
            monitor.report("boosting", 0.5 + 0.5 * len(booster.trees) / added_count)
            if not booster.add_tree(settings["final_depth"]):
                return replace(state, stop_reason="no feature separates the remaining samples")

        scores = booster.negative_scores
        mined_scores = scores[: negatives.mined_count]
        # The next mining should find its negatives within its pixel budget, and they should be as hard as possible.
        mining_ratio = max(
            settings["negative_count"] / settings["mining_pixel_count"], 10 * settings["false_positive_rate"]
        )
        max_threshold = booster.compute_threshold(_MIN_FINAL_DETECTION_RATE)
        mining_threshold = min(_find_threshold(mined_scores, mining_ratio / negatives.acceptance_ratio), max_threshold)
        threshold = booster.compute_threshold(settings["stage_detection_rate"], settings["threshold_margin"])
        threshold = max(threshold, mining_threshold)
        passing_rate = max(float(np.mean(mined_scores >= threshold)), 1 / len(mined_scores))
        return ClassicState(
            stage_trees=[*state.stage_trees[:stage_count], join_trees([*old_trees, *booster.trees])],
            thresholds=[*state.thresholds[:stage_count], threshold],
            negatives=negatives.windows[np.argsort(-scores, kind="stable")],
            final_step_count=state.final_step_count + 1,
            mining_threshold=mining_threshold,
            max_threshold=max_threshold,
            false_positive_rate=negatives.acceptance_ratio * passing_rate,
        )

    def _calibrate_final_stage(
        self, state: ClassicState, negatives: Negatives, rng: np.random.Generator, monitor: Monitor
    ) -> ClassicState:
        """Move the last threshold to where the fraction F passes, measured on negatives that were not trained on."""
        assert state.mining_threshold is not None
        target, threshold = self.settings["false_positive_rate"], state.mining_threshold
        rate = negatives.acceptance_ratio
        while rate > target and negatives.mined_count and threshold < state.max_threshold:
            mined = negatives.windows[: negatives.mined_count]
            scores = self._sampler.compute_margins(self.build_cascade(state, _OPEN_THRESHOLD), mined) + _OPEN_THRESHOLD
            fraction, previous = target / rate, threshold
            threshold = min(_find_threshold(scores, fraction), state.max_threshold)
            rate *= float(np.mean(scores >= threshold))
            if fraction >= _MIN_MINED_QUANTILE or threshold - previous < _MIN_THRESHOLD_STEP:
                break
            cascade = self.build_cascade(state, threshold)
            negatives = self._sampler.mine_negatives(cascade, mined[:0], rate, rng, monitor)
            rate = negatives.acceptance_ratio
        state = replace(state, thresholds=[*state.thresholds[:-1], threshold], false_positive_rate=rate)
        return replace(state, recall=self._sampler.measure_recall(self.build_cascade(state)))


def _find_threshold(scores: NDArray[np.float64], fraction: float) -> float:
    """Return the threshold that `fraction` of `scores` reach. A smaller fraction than the minimum is too uncertain."""
    return float(np.quantile(scores, 1 - min(max(fraction, _MIN_MINED_QUANTILE), 1)))
