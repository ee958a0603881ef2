"""`ClassicMethod`: add stages until at most the fraction F of the background windows passes them all.

Each step mines the false positives of the cascade so far with the real scan, draws positives that the cascade accepts,
and trains one stage to separate them.
"""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.cascade.windows import compute_norms
from haarvest.datasets.model import Dataset
from haarvest.detection.windows import classify_windows
from haarvest.training.classic.settings import derive_geometry, derive_settings
from haarvest.training.classic.stage import StageTarget, join_trees, train_stage
from haarvest.training.data import Patches, load_training_data
from haarvest.training.method import Status
from haarvest.training.mining import MiningPolicy, mine_negatives
from haarvest.training.mosaics import create_scenes
from haarvest.training.options import TrainingOptions
from haarvest.training.progress import Monitor
from haarvest.training.samples import Augmentation, sample_positives

_MIN_DEVIATION = 10  # OpenCV rejects a window with less contrast.
_MIN_NEGATIVE_COUNT = 50
_MAX_PASS_COUNT = 30
_MAX_STAGE_WEAK_COUNT = 400
_MAX_USEFUL_PASSING_RATE = 0.95
_MIN_SURVIVAL_RATE = 0.25  # At most the inverse of this times `positive_count` samples are drawn.
_REJECTED_COPY_COUNT = 30
_TIME_EXPONENT = 2.5  # Late stages take longer: they are larger, and their negatives are rare.


class ClassicState(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """The stages so far.

    Attributes:
        negatives: The negative samples of the last stage that passed it.
        survival_rate: The fraction of the positive samples that passed the stages before the last one.
        false_positive_rate: Measured by the last mining, times the passing rate of a stage that was added since.
    """

    stage_trees: list[HaarTrees] = []
    thresholds: list[float] = []
    negatives: NDArray[np.uint8]
    survival_rate: float = 1.0
    false_positive_rate: float = 1.0
    recall: float | None = None
    stop_reason: str | None = None

    @property
    def weak_count(self) -> int:
        return sum(map(len, self.stage_trees))


class ClassicMethod:
    """The training method of `profile="opencv"`; see `Method`."""

    state_type = ClassicState

    def __init__(self, dataset: Dataset, options: TrainingOptions, thread_count: int, monitor: Monitor) -> None:
        rng = np.random.default_rng(options.seed)
        self._thread_count = thread_count
        self._geometry = geometry = derive_geometry(dataset, options)
        data = load_training_data(dataset, geometry, rng, thread_count, monitor)
        self.settings = settings = derive_settings(data.objects, geometry, options)
        self._augmentation = Augmentation(settings.jitter, settings.rotation, settings.lighting)
        is_held_out = rng.permutation(len(data.objects)) < int(settings.validation_fraction * len(data.objects))
        held_out, data = data.objects[is_held_out], data._replace(objects=data.objects[~is_held_out])
        self._validation_windows = sample_positives(held_out, geometry, Augmentation(), len(held_out), rng)
        self._scenes = create_scenes(data, geometry, rng)
        self._objects, self._rejected = data.objects, data.rejected
        flips = settings.flip, settings.flip_vertical
        for axis in np.flatnonzero(flips):
            self._objects, self._rejected = self._objects.add_mirrored(axis), self._rejected.add_mirrored(axis)
        # Scanning more windows than this would find enough negatives even at the rate F.
        pixel_count = min(settings.mining_pixel_count, 2 * settings.negative_count / settings.false_positive_rate)
        self._policy = MiningPolicy(pixel_count, _MAX_PASS_COUNT, flips=flips)

    def create_state(self) -> ClassicState:
        return ClassicState(negatives=np.empty((0, *self.settings.window_size[::-1]), np.uint8))

    def build_cascade(self, state: ClassicState) -> Cascade:
        stages = Stages.create_chain([len(trees) for trees in state.stage_trees], state.thresholds)
        return Cascade(window_size=self.settings.window_size, classifiers=join_trees(state.stage_trees), stages=stages)

    def get_status(self, state: ClassicState) -> Status:
        settings, stage_count = self.settings, len(state.stage_trees)
        reason = state.stop_reason
        if reason is None and stage_count >= settings.stage_count:
            reason = f"the model has stage_count={settings.stage_count} stages"
        elif reason is None and state.weak_count >= settings.weak_count:
            reason = f"the model has weak_count={settings.weak_count} weak classifiers"

        def estimate_fraction(extra_stage_count: int) -> float:
            rate = max(state.false_positive_rate * settings.stage_false_positive_rate**extra_stage_count, 1e-30)
            by_rate = math.log(rate) / min(math.log(settings.false_positive_rate), -1e-9)
            by_count = (stage_count + extra_stage_count) / settings.stage_count
            return min(max(max(by_rate, by_count) ** _TIME_EXPONENT, state.weak_count / settings.weak_count), 1.0)  # type: ignore[no-any-return]

        rate = state.false_positive_rate
        return Status(state.weak_count, estimate_fraction(0), state.recall, rate, reason, estimate_fraction(1))

    def _select_accepted(self, cascade: Cascade | None, windows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if cascade is not None:
            return windows[classify_windows(cascade, windows, self._thread_count).margins >= 0]
        norms = compute_norms(windows) * (windows.shape[1] - 2) * (windows.shape[2] - 2)
        return windows[(norms > 0) & (norms < 1 / _MIN_DEVIATION)]

    def _draw_accepted(
        self, cascade: Cascade | None, patches: Patches, count: int, rng: np.random.Generator
    ) -> NDArray[np.uint8]:
        windows = sample_positives(patches, self._geometry, self._augmentation, count, rng, self._thread_count)
        return self._select_accepted(cascade, windows)

    def run_step(self, state: ClassicState, rng: np.random.Generator, monitor: Monitor) -> ClassicState:
        settings = self.settings
        cascade = self.build_cascade(state) if state.stage_trees else None

        monitor.report("mining")
        count = settings.negative_count - min(len(state.negatives), settings.negative_count // 2)
        mined = mine_negatives(
            cascade, self._scenes, self._geometry, self._policy, count, rng, self._thread_count, monitor
        )
        rate = mined.accepted_count / max(mined.scanned_count, 1)
        state = msgspec.structs.replace(state, false_positive_rate=rate)
        if cascade is not None and rate <= settings.false_positive_rate:
            return _stop(
                state, f"{rate:.2g} of the background windows pass; the target is {settings.false_positive_rate:g}"
            )
        fresh = mined.samples if cascade is not None else self._select_accepted(None, mined.samples)
        negatives = _remove_duplicates(np.concatenate([fresh, state.negatives]))[: settings.negative_count]
        if (
            len(negatives) < (_MIN_NEGATIVE_COUNT if cascade is not None else 1)
            and len(negatives) < settings.negative_count
        ):
            return _stop(
                state,
                f"only {len(negatives)} distinct negatives were found in {mined.scanned_count:,} background windows; "
                "more or larger background images would allow more stages",
            )
        if len(self._rejected):
            copy_count = min(_REJECTED_COPY_COUNT * len(self._rejected), settings.negative_count)
            negatives = np.concatenate([negatives, self._draw_accepted(cascade, self._rejected, copy_count, rng)])

        monitor.report("sampling", 0.4)
        count = round(settings.positive_count / max(state.survival_rate, _MIN_SURVIVAL_RATE))
        positives = self._draw_accepted(cascade, self._objects, count, rng)
        if len(positives) == 0:
            return _stop(state, f"no positive sample passes; OpenCV needs a standard deviation above {_MIN_DEVIATION}")

        max_weak_count = min(settings.weak_count - state.weak_count, _MAX_STAGE_WEAK_COUNT)
        target = self.select_target(state, max_weak_count)
        stage = train_stage(positives, negatives, target, settings, rng, self._thread_count, monitor)
        passing_rate = float(stage.is_false_positive.mean())
        if passing_rate > max(_MAX_USEFUL_PASSING_RATE, settings.stage_false_positive_rate):
            return _stop(state, f"a new stage rejects only {1 - passing_rate:.0%} of its negatives")
        state = ClassicState(
            stage_trees=[*state.stage_trees, join_trees(stage.trees)],
            thresholds=[*state.thresholds, stage.threshold],
            negatives=rng.permutation(negatives[stage.is_false_positive]),
            survival_rate=len(positives) / count,
            false_positive_rate=rate * max(passing_rate, 1 / len(negatives)),
        )
        return msgspec.structs.replace(state, recall=self._measure_recall(self.build_cascade(state)))

    def select_target(self, state: ClassicState, max_weak_count: int) -> StageTarget:
        settings = self.settings
        return StageTarget(
            settings.stage_detection_rate, settings.stage_false_positive_rate, settings.depth, max_weak_count
        )

    def _measure_recall(self, cascade: Cascade) -> float | None:
        windows = self._validation_windows
        return len(self._select_accepted(cascade, windows)) / len(windows) if len(windows) else None


def _stop(state: ClassicState, reason: str) -> ClassicState:
    return msgspec.structs.replace(state, stop_reason=reason)


def _remove_duplicates(windows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    first_rows = {window.tobytes(): row for row, window in reversed(list(enumerate(windows)))}
    return windows[sorted(first_rows.values())]
