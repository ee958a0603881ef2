"""More exact keypoints for a trained verifier, whose network spends most of its capacity on detection.

The last two hidden layers get a *branch* of further channels, which is trained for the keypoints alone.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import KEYPOINT_COLUMN, Layer, Verifier
from haarvest.datasets.model import LabelledImage
from haarvest.errors import DatasetError, ParameterError
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.progress import Monitor
from haarvest.training.verifier.augmentation import augment_crops
from haarvest.training.verifier.batches import BatchSampler
from haarvest.training.verifier.inputs import convert_to_inputs
from haarvest.training.verifier.network import Backpropagation, LayerShape, Network, quantize_layer, run_layers
from haarvest.training.verifier.optimizer import OptimizerState, update_parameters
from haarvest.training.verifier.samples import Samples

_CHANNEL_COUNTS = (32, 64)
_SHARED_LAYERS = slice(-len(_CHANNEL_COUNTS) - 1)
_BATCH_SIZE, _EPOCH_COUNT, _WARMUP_STEP_COUNT, _MOMENT_BATCH_COUNT = 256, 8, 30, 20
_JITTER, _GRAY_RATE = 0.035, 0.1  # The last pass sees a box that is nearly right.
_OUTPUT_SCALE, _HUBER_LIMIT = 0.05, 0.01


def _compute_features(
    verifier: Verifier, samples: Samples, batch_count: int, rng: np.random.Generator
) -> tuple[NDArray[np.float16], Floats]:
    """Return the inputs of the branch for random crops of the objects that have keypoints, and those keypoints."""
    sampler = BatchSampler(samples, verifier, [0] if verifier.mirror_order is None else [0, 1])
    marked, size = np.flatnonzero(np.isfinite(samples.keypoints).any(axis=(1, 2))), verifier.input_size
    features, targets, crops = [], [], np.empty((_BATCH_SIZE, size, size, PIXEL_LANES), np.float32)
    for _ in range(batch_count):
        batch = sampler.create_batch(rng.choice(marked, _BATCH_SIZE), np.full(_BATCH_SIZE, _JITTER), rng)
        samples.sample_crops(batch.image_indices, batch.centers, batch.spans, crops)
        augment_crops(crops, 0, _GRAY_RATE, rng)
        sums = run_layers(verifier.layers[_SHARED_LAYERS], convert_to_inputs(crops, verifier.brightness_gain))
        side = round((len(sums) / _BATCH_SIZE) ** 0.5)
        features.append(sums.clip(0).astype(np.float16).reshape(_BATCH_SIZE, side, side, -1))
        targets.append(batch.targets[:, KEYPOINT_COLUMN:])
    return np.concatenate(features), np.concatenate(targets)


def _train_branch(
    shapes: list[LayerShape], features: NDArray[np.float16], targets: Floats, step_count: int, rng: np.random.Generator
) -> list[Layer]:
    width, means = targets.shape[1], np.ma.masked_invalid(targets).mean(axis=0).filled(0)
    network = Network(features.shape[1], shapes, width, features.shape[3])
    parameters, passes = network.create_parameters(rng), Backpropagation(network, _BATCH_SIZE)
    optimizer, moments = OptimizerState(parameters, np.zeros_like(parameters), np.zeros_like(parameters)), []
    for step in range(step_count + _MOMENT_BATCH_COUNT):
        rows = rng.integers(len(features), size=_BATCH_SIZE)
        outputs = passes.run_forward(parameters, features[rows].astype(np.float32))
        if step >= step_count:
            moments.append([layer.copy() for layer in passes.moments])
            continue
        gradient, errors = np.zeros_like(outputs), _OUTPUT_SCALE * outputs[:, :width] + means - targets[rows]
        gradient[:, :width] = (np.nan_to_num(errors) / _HUBER_LIMIT).clip(-1, 1) / _BATCH_SIZE
        passes.run_backward(parameters, gradient)
        rate_factor = min((step + 1) / _WARMUP_STEP_COUNT, 1 - step / step_count)
        update_parameters(network, optimizer, passes.gradient, step + 1, rate_factor, 1)
    mean_moments = [np.mean(layer, axis=0) for layer in zip(*moments, strict=True)]
    *layers, (weights, biases) = network.export_layers(parameters, mean_moments)
    layers.append((_OUTPUT_SCALE * weights[:, :width], (_OUTPUT_SCALE * biases[:width] + means).astype(np.float32)))
    return [quantize_layer(shape, *arrays) for shape, arrays in zip(network.layers, layers, strict=True)]


def _join_layers(layer: Layer, branch: Layer, shares_input: bool) -> Layer:
    """Return the layer with the output channels of both. Without `shares_input`, each has its own input channels."""
    before, after = (0, 0) if shares_input else (layer.weights.shape[2], branch.weights.shape[2])
    weights = (
        np.pad(layer.weights, ((0, 0), (0, 0), (0, after), (0, 0))),
        np.pad(branch.weights, ((0, 0), (0, 0), (before, 0), (0, 0))),
    )
    scales, biases = np.r_[layer.scales, branch.scales], np.r_[layer.biases, branch.biases]
    return Layer(np.concatenate(weights, axis=3), scales, biases, layer.stride)


def refine_keypoints(
    cascade: Cascade, images: Iterable[LabelledImage], *, step_count: int = 3000, seed: int = 0
) -> Cascade:
    """Return `cascade` with more exact keypoints. Its other outputs change only by rounding.

    Args:
        cascade: A model whose verifier predicts keypoints.
        images: A `Dataset` or labelled images with such keypoints. They are all held in memory.
        step_count: The number of batches. Memory grows with it, by about 0.4 MB per batch.
        seed: The same seed gives the same network.
    """
    verifier, rng = cascade.verifier, np.random.default_rng(seed)
    if verifier is None or not verifier.keypoint_count or len(verifier.layers[_SHARED_LAYERS]) == 0:
        raise ParameterError(f"cascade={cascade!r} has no trained verifier that predicts keypoints")
    if step_count < 1:
        raise ParameterError(f"step_count={step_count!r} must be at least 1")
    marked = [
        dataclasses.replace(image, pixels=image.read_pixels(), is_complete=False)  # Incomplete images are not scanned.
        for image in images
        if image.keypoints is not None
        and image.keypoints.shape[1] == verifier.keypoint_count
        and np.isfinite(image.keypoints).any()
    ]
    if not marked:
        raise DatasetError(f"no object in `images` has the model's {verifier.keypoint_count} keypoints")
    labels = sorted({label for image in marked for label in image.labels})
    samples = Samples(marked, len(marked), labels, cascade, 1, Monitor())
    features, targets = _compute_features(verifier, samples, -(-step_count // _EPOCH_COUNT), rng)

    shared = verifier.layers[_SHARED_LAYERS]
    own = verifier.layers[len(shared) :]
    shapes = [
        LayerShape(len(layer.weights), layer.stride, count) for layer, count in zip(own, _CHANNEL_COUNTS, strict=False)
    ]
    branch = _train_branch(shapes, features, targets, step_count, rng)
    *hidden, head = (_join_layers(*pair, index == 0) for index, pair in enumerate(zip(own, branch, strict=True)))
    columns = np.arange(len(own[-1].biases))
    columns[KEYPOINT_COLUMN : verifier.quality_column] = len(columns) + np.arange(targets.shape[1])
    head = Layer(head.weights[..., columns], head.scales[columns], head.biases[columns], head.stride)
    return cascade.replace(verifier=replace(verifier, layers=(*shared, *hidden, head)))
