"""The default trainer: a cascade, and then a verifier unless the cascade alone is as good on the held-out data."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import Dataset, LabelledImage, raise_fatal_problems
from haarvest.detection.options import resolve_options
from haarvest.errors import ParameterError
from haarvest.geometry.boxes import compute_iou, find_overlaps
from haarvest.parallel import map_in_threads, resolve_thread_count
from haarvest.progress import Monitor
from haarvest.training.data.cutouts import collect_images, measure_reduction
from haarvest.training.data.inputs import find_dataset_problems
from haarvest.training.data.loading import Geometry, load_training_data
from haarvest.training.data.split import MIN_DECISIVE_COUNT, split_training_data
from haarvest.training.estimate import compute_mean_average_precision, evaluate_classes
from haarvest.training.native.settings import is_proposer
from haarvest.training.native.trainer import NativeState, NativeTrainer
from haarvest.training.options import TrainingOptions
from haarvest.training.trainer import Status
from haarvest.training.verifier.design import ARCHITECTURES, PREFILTER_ARCHITECTURE, derive_update_count
from haarvest.training.verifier.prefilter import MAX_PREFILTER_CANDIDATE_COUNT, apply_prefilter
from haarvest.training.verifier.samples import MAX_CANDIDATE_COUNT, Samples, find_candidates
from haarvest.training.verifier.trainer import STEP_FRACTION, Regime, VerifierState, VerifierTrainer

_CASCADE_PROGRESS_FRACTION, _CASCADE_TIME_FRACTION = 0.12, 0.4  # of the run, and at most of a time limit
_SUFFICIENT_AVERAGE_PRECISION = 0.99  # No verifier could be measurably better.
_MIN_USEFUL_FRACTION = 0.1  # of the schedule; until then, a cascade of one class is better alone
_LOW_HIT_COUNT, _HIT_COUNT = 500, 1200  # background windows per scene that a cascade passes to its verifier
_SUFFICIENT_RECALL = 0.985  # The low count is used if it proposes this fraction of the held-out objects.
_MIN_PROPOSAL_IOU = 1 / 3
_HELD_OUT_FRACTION = 0.1
_PREFILTER_PROGRESS_FRACTION = 0.1  # of the run
_CLOSE_UP_FRACTION = 0.25  # times `border_cut`


class _Candidates(NamedTuple):
    """The cascade that will propose, its counterpart for the images in memory, and the candidates of that."""

    cascade: Cascade
    validated: Cascade
    samples: Samples


class PipelineState(NativeState, frozen=True, eq=False):
    """The cascade's state, and what follows it.

    Attributes:
        cascade_average_precision: The held-out average precision of the cascade alone, if it needs no verifier.
    """

    cascade_average_precision: float | None = None
    verifier: VerifierState | None = None
    prefilter: VerifierState | None = None

    @property
    def is_cascade_enough(self) -> bool:
        required = _SUFFICIENT_AVERAGE_PRECISION if self.verifier is None else self.verifier.average_precision
        return (
            self.cascade_average_precision is not None
            and required is not None
            and self.cascade_average_precision >= required
        )


def _measure_recall(cascade: Cascade, images: list[LabelledImage], thread_count: int) -> float:
    """Return the fraction of the objects that a candidate overlaps."""

    def count_proposed(image: LabelledImage) -> int:
        rows, _, iou = find_overlaps(image.xyxy, find_candidates(cascade, image), compute_iou)
        return len(np.unique(rows[iou >= _MIN_PROPOSAL_IOU]))

    images = [image for image in images if image.labels]
    return sum(map_in_threads(count_proposed, images, thread_count)) / Dataset(images).object_count


def _list_symmetries(settings: TrainingOptions) -> list[int]:
    """Return the rows of `SYMMETRIES` to train with."""
    flip, vertical = settings["flip"], settings["flip_vertical"]
    if settings["rot90"]:
        return list(range(8)) if flip else [0, 3, 5, 6]
    return [index for index, is_safe in enumerate((True, flip, vertical, flip and vertical)) if is_safe]


class PipelineTrainer:
    """The trainer of `profile="native"` unless `verifier=False`; see `Trainer`."""

    state_type = PipelineState

    def __init__(self, dataset: Dataset, options: TrainingOptions, thread_count: int, monitor: Monitor) -> None:
        self._dataset, self._thread_count, self._monitor = dataset, thread_count, monitor
        self._labels = dataset.labels
        if len(self._labels) > 1:  # Mirroring cannot confuse several classes; see `loss`.
            options = {"flip": True, **options}
        self._native = native = NativeTrainer(dataset, options, thread_count, monitor)
        update_count = derive_update_count(dataset.object_count, len(self._labels))
        self.settings: TrainingOptions = {"verifier_step_count": update_count, **native.settings}
        close_up_rate = _CLOSE_UP_FRACTION * self.settings["border_cut"]
        self._regime = Regime(self._labels, _list_symmetries(self.settings), thread_count, close_up_rate)
        self._candidates: _Candidates | None = None
        self._prefilter_trainer: VerifierTrainer | None = None
        self._verifier_trainer: VerifierTrainer | None = None

    def create_state(self) -> PipelineState:
        return PipelineState(*astuple(self._native.create_state()))

    def _choose_hit_count(self, state: PipelineState) -> int:
        images = self._native.held_out_images
        is_low_count_enough = Dataset(images).object_count >= MIN_DECISIVE_COUNT and (
            _measure_recall(self._native.build_models(state, _LOW_HIT_COUNT)[1], images, self._thread_count)
            >= _SUFFICIENT_RECALL
        )
        return _LOW_HIT_COUNT if is_low_count_enough else _HIT_COUNT

    def _collect_candidates(self, state: PipelineState, monitor: Monitor) -> _Candidates:
        """This and the trainers follow from the states of the finished parts, so a resumed run builds the same."""
        if self._candidates is None:
            native, thread_count = self._native, self._thread_count
            monitor.report("collecting candidates")
            hit_count = self.settings.get("hit_count") or self._choose_hit_count(state)
            cascade, validated = native.build_models(state, hit_count)
            training = collect_images(self._dataset, native.validation.training_parts[0], thread_count, monitor)
            limit = MAX_PREFILTER_CANDIDATE_COUNT if "prefilter_step_count" in self.settings else MAX_CANDIDATE_COUNT
            images = [*training, *native.held_out_images]
            samples = Samples(images, len(training), self._labels, validated, thread_count, monitor, limit)
            self._candidates = _Candidates(cascade, validated, samples)
        return self._candidates

    def _prepare_prefilter(self, state: PipelineState, monitor: Monitor) -> VerifierTrainer:
        if self._prefilter_trainer is None:
            _, cascade, samples = self._collect_candidates(state, monitor)
            design = self._regime, PREFILTER_ARCHITECTURE, self.settings["prefilter_step_count"]
            self._prefilter_trainer = VerifierTrainer(cascade, samples.hide_keypoints(), *design, validates=False)
        return self._prefilter_trainer

    def _prepare_verifier(self, state: PipelineState, monitor: Monitor) -> VerifierTrainer:
        if self._verifier_trainer is None:
            (_, cascade, samples), prefilter = self._collect_candidates(state, monitor), None
            if state.prefilter is not None:
                prefilter = self._prepare_prefilter(state, monitor).build_verifier(self._dataset, state.prefilter)
                pass_rate = self.settings.get("prefilter_pass_rate")
                prefilter, samples = apply_prefilter(prefilter, samples, pass_rate, self._thread_count, monitor)
            architecture = ARCHITECTURES[self.settings.get("verifier_size", "small")]
            architecture = architecture._replace(context=self.settings.get("verifier_context"))
            design = self._regime, architecture, self.settings["verifier_step_count"]
            self._verifier_trainer = VerifierTrainer(cascade, samples, *design, prefilter=prefilter)
        return self._verifier_trainer

    def _measure_cascade(self, state: PipelineState) -> float | None:
        images = self._native.held_out_images
        needs_verifier = (
            self.settings.get("verifier")
            or len(self._labels) > 1
            or any(image.keypoints is not None and np.isfinite(image.keypoints).any() for image in self._dataset)
        )
        if needs_verifier or sum(len(image.xyxy) for image in images) < MIN_DECISIVE_COUNT:
            return None
        return compute_mean_average_precision(
            evaluate_classes(self._native.build_models(state)[1], images, self._thread_count)
        )

    def run_step(self, state: PipelineState, rng: np.random.Generator, monitor: Monitor) -> PipelineState:
        if state.verifier is not None:
            trainer = self._prepare_verifier(state, monitor)
            return replace(state, verifier=trainer.run_step(state.verifier, rng, monitor))
        if state.prefilter is not None:
            if state.prefilter.fraction == 1:
                return replace(state, verifier=self._prepare_verifier(state, monitor).create_state(rng))
            trainer = self._prepare_prefilter(state, monitor)
            return replace(state, prefilter=trainer.run_step(state.prefilter, rng, monitor))
        remaining_seconds = monitor.remaining_time_limit
        is_past_time_budget = remaining_seconds is not None and monitor.elapsed_seconds >= _CASCADE_TIME_FRACTION * (
            monitor.elapsed_seconds + remaining_seconds
        )
        if not (
            self._native.is_complete(state)
            or (is_past_time_budget and is_proposer(self._dataset, self.settings) and any(map(len, state.chains)))
        ):
            return PipelineState(*astuple(self._native.run_step(state, rng, monitor)))
        state = replace(state, negatives=state.negatives[:0], cascade_average_precision=self._measure_cascade(state))
        if state.is_cascade_enough:
            return state
        if "prefilter_step_count" in self.settings:
            return replace(state, prefilter=self._prepare_prefilter(state, monitor).create_state(rng))
        return replace(state, verifier=self._prepare_verifier(state, monitor).create_state(rng))

    def get_status(self, state: PipelineState) -> Status:
        status, verifier = self._native.get_status(state), state.verifier
        fraction, next_fraction = (
            _CASCADE_PROGRESS_FRACTION * (value or 0) for value in (status.fraction, status.next_fraction)
        )
        reason = None if status.weak_count else status.stop_reason
        if (network := verifier or state.prefilter) is not None:
            middle = _CASCADE_PROGRESS_FRACTION + _PREFILTER_PROGRESS_FRACTION * (state.prefilter is not None)
            start, stop = (middle, 1) if verifier else (_CASCADE_PROGRESS_FRACTION, middle)
            fraction = start + (stop - start) * network.fraction
            next_fraction = min(fraction + (stop - start) * STEP_FRACTION, stop)
            if verifier is not None and verifier.fraction == 1 and verifier.is_validated:
                reason = f"training is complete; the verifier has had {verifier.update_count:,} updates"
            status = status._replace(false_positive_rate=None)  # The verifier rejects what the cascade passes.
        if state.is_cascade_enough:
            reason = f"{status.stop_reason or 'training is complete'}, and needs no verifier on the held-out data"
        can_classify = len(self._labels) == 1 or (verifier is not None and verifier.update_count > 0)
        return status._replace(
            fraction=fraction, next_fraction=next_fraction, stop_reason=reason, can_classify=can_classify
        )

    def build_cascade(self, state: PipelineState) -> Cascade:
        verifier = state.verifier
        if (
            verifier is None
            or state.is_cascade_enough
            or (len(self._labels) == 1 and verifier.fraction < _MIN_USEFUL_FRACTION)
        ):
            return self._native.build_cascade(state)
        cascade, trainer = self._collect_candidates(state, Monitor()).cascade, self._prepare_verifier(state, Monitor())
        self._monitor.update(message=verifier.estimate)
        return trainer.attach_verifier(cascade, self._dataset, verifier)


def train_verifier(
    cascade: Cascade,
    dataset: Dataset,
    *,
    flip: bool = False,
    step_count: int | None = None,
    seed: int = 0,
    thread_count: int | None = None,
    monitor: Monitor | None = None,
) -> Cascade:
    """Return `cascade` with a new verifier for the classes of `dataset`, which also predicts any keypoints.

    Args:
        cascade: A native model.
        dataset: The objects and backgrounds.
        flip: Also train on mirrored objects.
        step_count: The number of batches; by default it grows with the number of objects.
        seed: The same seed gives the same network.
        thread_count: By default, one per CPU.
        monitor: Receives the progress, and may interrupt.
    """
    if not cascade.is_native:
        raise ParameterError(f"cascade={cascade!r} is not a native model, so it cannot have a verifier")
    raise_fatal_problems(find_dataset_problems(dataset))
    monitor, rng, thread_count = monitor or Monitor(), np.random.default_rng(seed), resolve_thread_count(thread_count)
    data = load_training_data(
        dataset, Geometry(cascade.window_size, cascade.box_size), rng, thread_count, monitor, True
    )
    training, held_out = (
        collect_images(dataset, part, thread_count, monitor)
        for part in split_training_data(data, _HELD_OUT_FRACTION, rng, in_runs=True)
    )
    labels, step_count = dataset.labels, step_count or derive_update_count(dataset.object_count, len(dataset.labels))
    min_size = np.divide(resolve_options(cascade, {}).min_size, measure_reduction(dataset, data)).clip(1).tolist()
    proposer = cascade.replace(defaults=replace(cascade.defaults, min_size=tuple(min_size)))
    samples = Samples([*training, *held_out], len(training), labels, proposer.remove_verifier(), thread_count, monitor)
    regime = Regime(labels, [0, 1][: 1 + flip], thread_count)
    trainer = VerifierTrainer(proposer, samples, regime, ARCHITECTURES["small"], step_count)
    state = trainer.create_state(rng)
    while state.fraction < 1 or not state.is_validated:
        state = trainer.run_step(state, rng, monitor)
    return trainer.attach_verifier(cascade, dataset, state)
