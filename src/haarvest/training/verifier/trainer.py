"""`VerifierTrainer`: fit a verifier to a cascade's candidates, in steps that are pure functions of a state.

The held-out images join the training once a running average of the weights has been calibrated and scored on them.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import INPUT_CHANNEL_COUNT, LOGIT_COLUMN, Verifier
from haarvest.datasets.model import LabelledImage
from haarvest.detection.detector import Detector
from haarvest.detection.verifier.inputs import convert_to_inputs
from haarvest.errors import DatasetError
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.estimate import compute_mean_precision, describe_estimate, evaluate_classes
from haarvest.training.options import Schedule
from haarvest.training.verifier.augmentation import augment_crops
from haarvest.training.verifier.batches import FIRST_ROT90_INDEX, Batch, BatchSampler
from haarvest.training.verifier.calibration import CALIBRATION_PRIOR, SIZE_WEIGHT_PRIOR, calibrate_verifier
from haarvest.training.verifier.loss import REGRESSION_SCALE, compute_loss, count_head_columns
from haarvest.training.verifier.network import Backpropagation, LayerShape, Network, pad_channel_count, quantize_layer
from haarvest.training.verifier.optimizer import OptimizerState, update_parameters
from haarvest.training.verifier.samples import Samples

_INPUT_SIZE = 40
_HIDDEN_LAYERS = [LayerShape(*row) for row in ((4, 2, 16), (3, 2, 32), (3, 1, 48), (3, 1, 64), (3, 1, 64), (3, 1, 128))]
_CONTEXT, _CLASSIFIER_CONTEXT = 1.0, 0.6  # Context tells objects from background, but classes differ in detail.
_STRETCH, _BRIGHTNESS_GAIN = 0.5, 2.0
_CANDIDATE_OVERLAP = (0.4, 1.0)
# Each shard of a batch has its own normalization and thread, so the thread count does not change the result.
_SHARD_SIZE, _SHARD_COUNT = 32, 4
_DRAWN_BATCH_COUNT = 10  # batches that are drawn together, from the same priorities
_MOMENT_BATCH_COUNT = 8
STEP_FRACTION = 0.05  # of the schedule
_WARMUP_FRACTION, _VALIDATION_FRACTION = 0.02, 0.7
_AVERAGED_FRACTION = 0.04  # of the schedule: the time constant of the running average
_TIME_LIMIT_FRACTION = 0.85  # of the remaining time, for the updates
_GRAY_RATE = 0.1  # of the crops, unless the model relies on color
_UPDATE_COUNTS = Schedule(600, 2400, 2800, 24_000, object_counts=(20, 300, 6000, 100_000))
_CLASS_EXPONENT, _MAX_CLASS_FACTOR = 0.2, 1.8


def derive_update_count(object_count: int, class_count: int) -> int:
    """Return the default of `verifier_step_count`. Fine differences between classes take longer to learn."""
    return round(_UPDATE_COUNTS.interpolate(object_count) * min(class_count**_CLASS_EXPONENT, _MAX_CLASS_FACTOR))


class VerifierState(msgspec.Struct, frozen=True, eq=False):
    """What carries over between steps.

    Attributes:
        average: The running average of the parameters.
        losses: The network's last loss on each sample.
        fraction: The complete fraction of the learning rate schedule.
        is_validated: Whether the next four fields come from the held-out images, if there are any.
        mean_precision: The mean average precision on them.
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
    mean_precision: float | None = None
    estimate: str | None = None


class VerifierTrainer:
    """Trains a verifier for the classes `labels` on the candidates of `cascade`.

    Args:
        training, held_out: Images in memory.
        symmetry_indices: The rows of `SYMMETRIES` that turn an object into another.
        update_count: The number of batches.
    """

    def __init__(
        self,
        cascade: Cascade,
        labels: Sequence[str],
        training: Sequence[LabelledImage],
        held_out: Sequence[LabelledImage],
        symmetry_indices: list[int],
        update_count: int,
        thread_count: int,
        monitor: Monitor,
    ) -> None:
        self._cascade, self._labels, self._held_out = cascade.remove_verifier(), tuple(labels), held_out
        self._update_count, self._thread_count = update_count, thread_count
        # Until it has a network, a verifier only determines how hits are grouped.
        verifier = Verifier(_INPUT_SIZE, (1, 1), (), class_count=len(labels), candidate_overlap=_CANDIDATE_OVERLAP)
        untrained = Network(_INPUT_SIZE, _HIDDEN_LAYERS, verifier.column_count)
        proposer = self._attach(verifier, untrained, untrained.create_parameters(np.random.default_rng(0)), None)
        self._samples = samples = Samples(
            [*training, *held_out], len(training), labels, Detector(proposer, threads=1), thread_count, monitor
        )
        if not (samples.candidates.image_indices < len(training)).any():
            raise DatasetError("the verifier needs background, but ignored regions cover the images")
        self._has_color = samples.has_color()
        # Context that only the backgrounds have would predict the label in training, and nothing afterwards.
        has_context = 2 * sum(image.is_crop for image in samples.images) < len(samples.sizes)
        context = has_context * (_CONTEXT if len(labels) == 1 else _CLASSIFIER_CONTEXT)
        aspect_ratio = (
            float(np.median(samples.sizes[:, 0] / samples.sizes[:, 1]))
            if max(symmetry_indices) < FIRST_ROT90_INDEX
            else 1.0
        )
        width, height = (aspect_ratio ** (sign * (1 - _STRETCH) / 2) + context for sign in (1, -1))
        if samples.keypoints.shape[1]:  # They define an upright pose.
            symmetry_indices = [index for index in symmetry_indices if index < 2]
        order = samples.find_mirror_order() if len(labels) == 1 and 1 in symmetry_indices else None
        self._verifier = replace(
            verifier,
            extent=(round(width, 3), round(height, 3)),
            keypoint_count=samples.keypoints.shape[1],
            mirror_order=None if order is None else tuple(order.tolist()),
            size_prior=(round(float(np.median(np.sqrt(samples.sizes.prod(axis=1)))), 1), 0.0),
            stretch=_STRETCH,
            brightness_gain=_BRIGHTNESS_GAIN,
            duplicate_overlap=samples.derive_overlap_limits(),
        )
        self._sampler = BatchSampler(samples, self._verifier, symmetry_indices)
        self._network = Network(_INPUT_SIZE, _HIDDEN_LAYERS, count_head_columns(self._verifier))
        self._shards = [Backpropagation(self._network, _SHARD_SIZE) for _ in range(_SHARD_COUNT)]

    def create_state(self, rng: np.random.Generator) -> VerifierState:
        parameters = self._network.create_parameters(rng)
        if not self._has_color:  # These weights get no gradient, so they stay zero and color input is treated as gray.
            weights = self._network.split_parameters(parameters)[0].weights
            weights.reshape(-1, INPUT_CHANNEL_COUNT, weights.shape[1])[:, 1:] = 0
        optimizer = OptimizerState(parameters, np.zeros_like(parameters), np.zeros_like(parameters))
        return VerifierState(optimizer, parameters, np.ones(len(self._sampler), np.float32))

    def _run_batch(self, parameters: Floats, batch: Batch, rng: np.random.Generator, learns: bool) -> list[Floats]:
        """Run each shard on its part of `batch`. If it `learns`, also run backward, and return the decision losses."""
        gray_rate = 1.0 if not self._has_color else 0.0 if self._cascade.uses_color else _GRAY_RATE
        seeds = rng.integers(2**63, size=_SHARD_COUNT)

        def run_shard(index: int) -> Floats:
            part, shard = batch.select_rows(slice(index * _SHARD_SIZE, (index + 1) * _SHARD_SIZE)), self._shards[index]
            crops = np.empty((_SHARD_SIZE, _INPUT_SIZE, _INPUT_SIZE, PIXEL_LANES), np.float32)
            self._samples.sample_crops(part.image_indices, part.centers, part.spans, crops)
            augment_crops(crops, int(part.ious.argmin()), gray_rate, np.random.default_rng(seeds[index]))
            outputs = shard.run_forward(parameters, convert_to_inputs(crops, _BRIGHTNESS_GAIN))
            _, losses, gradient = compute_loss(self._verifier, outputs, part)
            if learns:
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
        if state.fraction >= _VALIDATION_FRACTION and not state.is_validated:
            monitor.report("validating")
            return self._validate(state, rng)
        optimizer = OptimizerState(*map(np.copy, msgspec.structs.astuple(state.optimizer)))
        state = replace(state, optimizer=optimizer, average=state.average.copy(), losses=state.losses.copy())
        start, fraction, update_count = state.fraction, state.fraction, state.update_count
        increment = 1 / self._update_count
        batches: list[Batch] = []
        while round(fraction, 9) < min(round(start + STEP_FRACTION, 9), 1):
            monitor.raise_if_cancelled()
            monitor.report("training the verifier", (fraction - start) / STEP_FRACTION)
            start_time = monitor.elapsed_seconds
            batches = batches or self._draw_batches(state, _DRAWN_BATCH_COUNT, rng)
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
        if not self._held_out:
            return replace(state, is_validated=True)
        cascade = calibrate_verifier(self.attach_verifier(self._cascade, state), self._held_out, self._thread_count)
        assert cascade.verifier is not None
        evaluations = evaluate_classes(cascade, self._held_out, self._thread_count)
        return replace(
            state,
            is_validated=True,
            calibration=cascade.verifier.calibration,
            size_weight=cascade.verifier.size_prior[1],
            mean_precision=compute_mean_precision(evaluations),
            estimate=describe_estimate(evaluations),
        )

    def _attach(
        self, verifier: Verifier, network: Network, parameters: Floats, moments: list[Floats] | None
    ) -> Cascade:
        moments = moments or [np.ones((2, layer.channel_count), np.float32) for layer in _HIDDEN_LAYERS]
        *hidden, (weights, biases) = network.export_layers(parameters, moments)
        scales = np.zeros(pad_channel_count(verifier.column_count), np.float32)
        scales[: verifier.column_count] = 1
        scales[LOGIT_COLUMN + 1 : verifier.quality_column] = REGRESSION_SCALE
        head = weights[:, : len(scales)] * scales, biases[: len(scales)] * scales
        layers = tuple(
            quantize_layer(shape, *arrays) for shape, arrays in zip(network.layers, [*hidden, head], strict=True)
        )
        return self._cascade.replace(verifier=replace(verifier, layers=layers), labels=self._labels)

    def attach_verifier(self, cascade: Cascade, state: VerifierState) -> Cascade:
        """Return `cascade` with the network of `state`, whose normalization is measured on a few batches."""
        parameters, rng = state.optimizer.parameters if state.fraction == 1 else state.average, np.random.default_rng(0)
        batch_moments: list[list[Floats]] = []
        for batch in self._draw_batches(state, _MOMENT_BATCH_COUNT, rng):
            self._run_batch(parameters, batch, rng, False)
            batch_moments += ([layer.copy() for layer in shard.moments] for shard in self._shards)
        moments = [np.mean(layer, axis=0) for layer in zip(*batch_moments, strict=True)]
        verifier = replace(
            self._verifier, calibration=state.calibration, size_prior=(self._verifier.size_prior[0], state.size_weight)
        )
        return cascade.replace(
            verifier=self._attach(verifier, self._network, parameters, moments).verifier, labels=self._labels
        )
