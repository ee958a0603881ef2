"""`VerifierTrainer`: fit a verifier to a cascade's candidates, in steps that are pure functions of a state.

The held-out images join the training once a running average of the weights has been calibrated and scored on them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import INPUT_CHANNEL_COUNT, LOGIT_COLUMN, Verifier
from haarvest.datasets.model import Dataset
from haarvest.errors import DatasetError
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.sizes import collect_object_sizes
from haarvest.training.estimate import compute_mean_average_precision, describe_estimate, evaluate_classes
from haarvest.training.verifier.augmentation import augment_crops
from haarvest.training.verifier.batches import FIRST_ROT90_INDEX, Batch, BatchSampler
from haarvest.training.verifier.calibration import CALIBRATION_PRIOR, SIZE_WEIGHT_PRIOR, calibrate_verifier
from haarvest.training.verifier.design import Architecture, design_verifier, has_color
from haarvest.training.verifier.inputs import convert_to_inputs
from haarvest.training.verifier.loss import REGRESSION_SCALE, compute_loss, count_head_columns
from haarvest.training.verifier.network import Backpropagation, Network, pad_channel_count, quantize_layer
from haarvest.training.verifier.optimizer import OptimizerState, update_parameters
from haarvest.training.verifier.samples import Samples

# Each shard of a batch has its own normalization and thread, so the thread count does not change the result.
_SHARD_SIZE, _SHARD_COUNT = 32, 4
# Batches are drawn together, from the same priorities: at least this many, and one per that many samples.
_DRAWN_BATCH_COUNT, _SAMPLES_PER_DRAWN_BATCH = 10, 50_000
_MOMENT_BATCH_COUNT = 8
STEP_FRACTION = 0.05  # of the schedule
_WARMUP_FRACTION, _VALIDATION_FRACTION = 0.02, 0.7
_AVERAGED_FRACTION = 0.04  # of the schedule: the time constant of the running average
_TIME_LIMIT_FRACTION = 0.85  # of the remaining time, for the updates
_GRAY_RATE = 0.1  # of the crops, unless the model relies on color


class VerifierState(msgspec.Struct, frozen=True, eq=False):
    """What carries over between steps.

    Attributes:
        average: The running average of the parameters.
        losses: The network's last loss on each sample.
        fraction: The complete fraction of the learning rate schedule.
        is_validated: Whether the next four fields come from the held-out images, if there are any.
        average_precision: The mean average precision on them.
        estimate: The message that describes the figures.
    """

    optimizer: OptimizerState
    average: Floats
    losses: Floats
    update_count: int = 0
    fraction: float = 0.0
    is_validated: bool = False
    calibration: tuple[float, float, float] = CALIBRATION_PRIOR
    size_weight: float = SIZE_WEIGHT_PRIOR
    average_precision: float | None = None
    estimate: str | None = None


class Regime(NamedTuple):
    """What the networks of a run have in common.

    Attributes:
        symmetry_indices: The rows of `SYMMETRIES` that turn an object into another.
        close_up_rate: The fraction of the crops that are truncated on all sides.
    """

    labels: Sequence[str]
    symmetry_indices: list[int]
    thread_count: int
    close_up_rate: float = 0.0


class VerifierTrainer:
    """Trains a network on `samples`, whose candidates are those of `cascade`, for `update_count` batches.

    Without `validates`, it never sees the held-out images. `prefilter` becomes that of the verifier.
    """

    def __init__(
        self,
        cascade: Cascade,
        samples: Samples,
        regime: Regime,
        architecture: Architecture,
        update_count: int,
        *,
        validates: bool = True,
        prefilter: Verifier | None = None,
    ) -> None:
        self._cascade, self._samples, self._regime = cascade.remove_verifier(), samples, regime
        self._update_count, self._validates, self._thread_count = update_count, validates, regime.thread_count
        if not (samples.candidates.image_indices < samples.training_count).any():
            raise DatasetError("the verifier needs background, but ignored regions cover the images")
        symmetry_indices = regime.symmetry_indices
        if samples.keypoints.shape[1]:  # They define an upright pose.
            symmetry_indices = [index for index in symmetry_indices if index < 2]
        swaps_axes = max(symmetry_indices) >= FIRST_ROT90_INDEX
        verifier = design_verifier(samples, architecture, len(regime.labels), 1 in symmetry_indices, swaps_axes)
        self._verifier = verifier = replace(verifier, prefilter=prefilter)
        self._has_color, self._sampler = has_color(samples), BatchSampler(samples, verifier, symmetry_indices)
        self._network = Network(verifier.input_size, architecture.hidden_layers, count_head_columns(verifier))
        self._shards = [Backpropagation(self._network, _SHARD_SIZE) for _ in range(_SHARD_COUNT)]

    def create_state(self, rng: np.random.Generator) -> VerifierState:
        parameters = self._network.create_parameters(rng)
        if not self._has_color:  # These weights get no gradient, so they stay zero and color input is treated as gray.
            weights = self._network.split_parameters(parameters)[0].weights
            weights.reshape(-1, INPUT_CHANNEL_COUNT, weights.shape[1])[:, 1:] = 0
        optimizer = OptimizerState(parameters, np.zeros_like(parameters), np.zeros_like(parameters))
        return VerifierState(optimizer, parameters, np.ones(len(self._sampler), np.float32))

    def _run_batch(self, parameters: Floats, batch: Batch, rng: np.random.Generator, is_training: bool) -> list[Floats]:
        """Run each shard on its part of `batch`. With `is_training`, run backward too and return the losses."""
        gray_rate = 1.0 if not self._has_color else 0.0 if self._cascade.uses_color else _GRAY_RATE
        seeds, size = rng.integers(2**63, size=_SHARD_COUNT), self._verifier.input_size

        def run_shard(index: int) -> Floats:
            part, shard = batch.select_rows(slice(index * _SHARD_SIZE, (index + 1) * _SHARD_SIZE)), self._shards[index]
            crops = np.empty((_SHARD_SIZE, size, size, PIXEL_LANES), np.float32)
            self._samples.sample_crops(part.image_indices, part.centers, part.spans, crops)
            shard_rng = np.random.default_rng(seeds[index])
            augment_crops(crops, int(part.ious.argmin()), gray_rate, shard_rng, self._regime.close_up_rate)
            outputs = shard.run_forward(parameters, convert_to_inputs(crops, self._verifier.brightness_gain))
            _, losses, gradient = compute_loss(self._verifier, outputs, part)
            if is_training:
                shard.run_backward(parameters, gradient)
            return losses

        return map_in_threads(run_shard, range(_SHARD_COUNT), self._thread_count)

    def _draw_batches(self, state: VerifierState, count: int, rng: np.random.Generator) -> list[Batch]:
        size = _SHARD_SIZE * _SHARD_COUNT
        image_count = len(self._samples.images) if state.is_validated else self._samples.training_count
        batches = self._sampler.draw_batch(state.losses, count * size, image_count, rng)
        return [batches.select_rows(slice(start, start + size)) for start in range(0, count * size, size)]

    def run_step(self, state: VerifierState, rng: np.random.Generator, monitor: Monitor) -> VerifierState:
        """Return the next state. Under a time limit, the schedule follows the clock if that is faster."""
        if self._validates and state.fraction >= _VALIDATION_FRACTION and not state.is_validated:
            monitor.report("validating")
            return self._validate(state, rng)
        optimizer = OptimizerState(*map(np.copy, msgspec.structs.astuple(state.optimizer)))
        state = replace(state, optimizer=optimizer, average=state.average.copy(), losses=state.losses.copy())
        start, fraction, update_count = state.fraction, state.fraction, state.update_count
        increment = 1 / self._update_count
        batches: list[Batch] = []
        drawn_count = max(_DRAWN_BATCH_COUNT, len(self._sampler) // _SAMPLES_PER_DRAWN_BATCH)
        while round(fraction, 9) < min(round(start + STEP_FRACTION, 9), 1):
            monitor.raise_if_cancelled()
            monitor.report("training the verifier", (fraction - start) / STEP_FRACTION)
            start_time = monitor.elapsed_seconds
            batches = batches or self._draw_batches(state, drawn_count, rng)
            batch, update_count = batches.pop(), update_count + 1
            state.losses[batch.sample_indices] = np.concatenate(self._run_batch(optimizer.parameters, batch, rng, True))
            gradient = np.sum([shard.gradient for shard in self._shards], axis=0) / np.float32(len(batch.ious))
            rate_factor = min((fraction + increment) / _WARMUP_FRACTION, 1 - fraction)
            update_parameters(self._network, optimizer, gradient, update_count, rate_factor, self._thread_count)
            state.average[:] += min(increment / _AVERAGED_FRACTION, 1) * (optimizer.parameters - state.average)
            remaining_seconds = _TIME_LIMIT_FRACTION * (monitor.remaining_time_limit or math.inf)
            timed_increment = (1 - fraction) * (monitor.elapsed_seconds - start_time) / remaining_seconds
            increment = max(1 / self._update_count, min(timed_increment, STEP_FRACTION))
            fraction += increment
        return replace(state, fraction=min(round(fraction, 9), 1), update_count=update_count)

    def _validate(self, state: VerifierState, rng: np.random.Generator) -> VerifierState:
        if not (held_out := self._samples.images[self._samples.training_count :]):
            return replace(state, is_validated=True)
        cascade = self.attach_verifier(self._cascade, Dataset(self._samples.images), state)
        cascade = calibrate_verifier(cascade, held_out, self._thread_count)
        assert cascade.verifier is not None
        evaluations = evaluate_classes(cascade, held_out, self._thread_count)
        return replace(
            state,
            is_validated=True,
            calibration=cascade.verifier.calibration,
            size_weight=cascade.verifier.size_prior[1],
            average_precision=compute_mean_average_precision(evaluations),
            estimate=describe_estimate(evaluations),
        )

    def _export_layers(self, state: VerifierState) -> list[tuple[Floats, Floats]]:
        """Return the network of `state`, with the moments of its normalization measured on a few batches."""
        parameters, rng = state.optimizer.parameters if state.fraction == 1 else state.average, np.random.default_rng(0)
        batch_moments: list[list[Floats]] = []
        for batch in self._draw_batches(state, _MOMENT_BATCH_COUNT, rng):
            self._run_batch(parameters, batch, rng, False)
            batch_moments += ([layer.copy() for layer in shard.moments] for shard in self._shards)
        moments = [np.mean(layer, axis=0) for layer in zip(*batch_moments, strict=True)]
        *layers, (weights, biases) = self._network.export_layers(parameters, moments)
        scales = np.zeros(pad_channel_count(self._verifier.column_count), np.float32)
        scales[: self._verifier.column_count] = 1
        scales[LOGIT_COLUMN + 1 : self._verifier.quality_column] = REGRESSION_SCALE
        return [*layers, (weights[:, : len(scales)] * scales, biases[: len(scales)] * scales)]

    def build_verifier(self, dataset: Dataset, state: VerifierState) -> Verifier:
        """Return the verifier of `state`, for objects of the sizes in `dataset`."""
        size_prior = round(float(np.median(np.sqrt(collect_object_sizes(dataset).prod(axis=1)))), 1), state.size_weight
        shapes, arrays = self._network.layers, self._export_layers(state)
        layers = tuple(quantize_layer(shape, *pair) for shape, pair in zip(shapes, arrays, strict=True))
        return replace(self._verifier, layers=layers, calibration=state.calibration, size_prior=size_prior)

    def attach_verifier(self, cascade: Cascade, dataset: Dataset, state: VerifierState) -> Cascade:
        """Return `cascade` with the result of `build_verifier`."""
        return cascade.replace(verifier=self.build_verifier(dataset, state), labels=tuple(self._regime.labels))
