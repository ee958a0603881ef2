"""`NativeMethod`: alternate between mining negatives and boosting, and calibrate the result."""


import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade, Defaults
from haarvest.cascade.tables import SCORE_SCALE
from haarvest.datasets.model import Dataset
from haarvest.detection.merging import REFERENCE_SCALE_FACTOR
from haarvest.training.data import (
    collect_object_sizes,
    load_training_data,
    split_training_data,
)
from haarvest.training.method import Status
from haarvest.training.mining import MiningPolicy, mine_negatives
from haarvest.training.mosaics import create_scenes
from haarvest.training.native.calibration import collect_groups, fit_calibration
from haarvest.training.native.chain import Chain, join_chains
from haarvest.training.native.growth import MIN_NEGATIVE_COUNT, SoftBooster
from haarvest.training.native.settings import derive_geometry, derive_settings
from haarvest.training.options import TrainingOptions
from haarvest.training.progress import Monitor
from haarvest.training.samples import Augmentation, sample_positives

_MINING_POINTS = (8, 16, 32, 64, 128, 256, 384, 512, 768)  # weak classifier counts; then every 512
_EARLY_WEAK_COUNT = 64  # Up to here, a quarter of the samples is enough.
_MAX_KEPT_FRACTION = 2 / 3  # of the negatives, from the previous step
_REJECTED_COPY_COUNT = 30


class NativeState(msgspec.Struct, frozen=True, eq=False):
    chain: Chain
    negatives: NDArray[np.uint8]
    step_index: int = 0
    is_exhausted: bool = False
    false_positive_rate: float | None = None


class NativeMethod:
    state_type = NativeState

    def __init__(self, dataset: Dataset, options: TrainingOptions, thread_count: int, monitor: Monitor) -> None:
        rng = np.random.default_rng(options.seed)
        self._thread_count = thread_count
        self._geometry = geometry = derive_geometry(dataset, options)
        data = load_training_data(dataset, geometry, rng, thread_count, monitor)
        self.settings = settings = derive_settings(dataset, data, geometry, options)
        training, validation = split_training_data(data, 0.1, rng)
        if len(data.objects) < 300:
            training = data
        self._scenes = create_scenes(training, geometry, rng)
        self._validation_scenes = create_scenes(validation, geometry, rng)
        self._objects, self._rejected = training.objects, training.rejected
        flips = settings.flip, settings.flip_vertical
        for axis in np.flatnonzero(flips):
            self._objects, self._rejected = self._objects.add_mirrored(axis), self._rejected.add_mirrored(axis)
        scale = max(1, 1 / np.median(geometry.compute_scales(collect_object_sizes(dataset))))
        self._policy = MiningPolicy(settings.mining_pixel_count, 30, scale, flips, SCORE_SCALE)
        points = [*_MINING_POINTS, *range(1024, settings.weak_count, 512)]
        self._points = [point for point in points if point < settings.weak_count] + [settings.weak_count]

    def create_state(self) -> NativeState:
        return NativeState(Chain.create_empty(), np.empty((0, *self._geometry.sample_size[::-1]), np.uint8))

    def run_step(self, state: NativeState, rng: np.random.Generator, monitor: Monitor) -> NativeState:
        settings, geometry, thread_count = self.settings, self._geometry, self._thread_count
        weak_count = self._points[state.step_index]
        divisor = 4 if weak_count <= _EARLY_WEAK_COUNT else 1
        positive_count, negative_count = -(-settings.positive_count // divisor), -(-settings.negative_count // divisor)
        kept = state.negatives[: int(_MAX_KEPT_FRACTION * negative_count)]
        monitor.report("mining")
        cascade = join_chains(state.chain, [], geometry) if len(state.chain) else None
        mined = mine_negatives(
            cascade, self._scenes, geometry, self._policy, negative_count - len(kept), rng, thread_count, monitor
        )
        negatives = np.concatenate([kept, mined.samples])
        rate = mined.accepted_count / max(mined.scanned_count, 1)
        if len(negatives) < MIN_NEGATIVE_COUNT:
            return msgspec.structs.replace(state, is_exhausted=True, false_positive_rate=rate)
        augmentation = Augmentation(*(getattr(settings, name) for name in Augmentation._fields))
        positives = sample_positives(self._objects, geometry, augmentation, positive_count, rng, thread_count)
        booster = SoftBooster(
            state.chain, np.concatenate([positives, negatives]), len(positives), settings, rng, thread_count
        )
        booster.extend_chain(weak_count, monitor.check)
        kept = negatives[rng.permutation(np.flatnonzero(booster.is_active[len(positives) :]))]
        return NativeState(booster.chain, kept, state.step_index + 1, False, rate)

    def get_status(self, state: NativeState) -> Status:
        reason = "out of negatives" if state.is_exhausted else "done" if state.step_index == len(self._points) else None
        return Status(len(state.chain), state.step_index / len(self._points), None, state.false_positive_rate, reason)

    def build_cascade(self, state: NativeState) -> Cascade:
        cascade = join_chains(state.chain, [], self._geometry)
        groups = collect_groups(cascade, self._validation_scenes, self._geometry.object_size, 1.0, self._thread_count)
        return cascade.replace(
            classifiers=msgspec.structs.replace(cascade.classifiers, calibration=fit_calibration(*groups)),
            defaults=Defaults(min_size=self.settings.min_size, scale_factor=REFERENCE_SCALE_FACTOR, min_confidence=0.5),
        )
