"""Training batches: jittered crops of objects and of the cascade's false positives, favoring the hard ones."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import (
    ANGLE_COLUMN,
    KEYPOINT_COLUMN,
    LOG_SIZE_COLUMNS,
    LOGIT_COLUMN,
    OFFSET_COLUMNS,
)
from haarvest.detection.verifier.inputs import convert_to_inputs
from haarvest.geometry.rotated import compute_axes, convert_to_rotated
from haarvest.imaging.crops import PIXEL_LANES, Floats, sample_crops
from haarvest.training.verifier.augmentation import augment_crops

# Standard deviations of (x, y, log scale, angle in radians), with shifts in units of the scale.
_OBJECT_JITTER = np.array([0.09, 0.09, 0.15, 0.22])
_BACKGROUND_JITTER = np.array([0.04, 0.04, 0.07, 0.09])
_STRETCH_JITTER = 0.05
_OBJECT_SHARE = 0.45
_DRAWN_BATCH_COUNT = 16  # batches whose samples are drawn together, from the same priorities
_PRIORITY_RANGES = {True: (0.08, 0.3), False: (0.004, 0.3)}  # The cap limits the harm of wrong labels.


@dataclasses.dataclass(frozen=True)
class Samples:
    """Regions of images, all objects or all background.

    Attributes:
        images: The image of each sample, from `prepare_pixels`. Samples may share one.
        frames: (N, 4).
        sizes: (N, 2) width and height of each object; `None` for background.
        keypoints: (N, K, 2), NaN where unmarked; `None` for background.
    """

    images: list[NDArray[np.uint8]]
    frames: Floats
    sizes: Floats | None = None
    keypoints: Floats | None = None

    @property
    def keypoint_count(self) -> int:
        return 0 if self.keypoints is None else self.keypoints.shape[1]


class Batch(NamedTuple):
    """Network inputs, the expected outputs (NaN where there is none), and the samples that they come from."""

    inputs: Floats
    targets: Floats
    object_indices: NDArray[np.intp]
    background_indices: NDArray[np.intp]


def convert_to_frames(xyxy: Floats, degrees: Floats | None = None) -> Floats:
    """Return rows of (center x, center y, scale, angle in radians)."""
    boxes = convert_to_rotated(xyxy, degrees)
    return np.column_stack([boxes[:, :2], np.sqrt(boxes[:, 2:4].prod(axis=1)), boxes[:, 4]])


def find_mirror_order(objects: Samples) -> NDArray[np.intp] | None:
    """Return each keypoint's counterpart in a mirrored object, or `None` if the mean shape is not symmetric."""
    assert objects.keypoints is not None
    points = np.ma.masked_invalid((objects.keypoints - objects.frames[:, None, :2]) / objects.frames[:, 2, None, None])
    shape = points.mean(axis=0).filled(0)
    if not len(shape):
        return np.arange(0)
    distances = np.linalg.norm(shape[:, None] * [-1, 1] - shape, axis=2)
    order: NDArray[np.intp] = distances.argmin(axis=1)
    return order if (order[order] == np.arange(len(order))).all() and distances.min(axis=1).max() < 0.1 else None


class BatchSampler:
    """Draws samples with probability proportional to the network's last error on them."""

    def __init__(
        self,
        objects: Samples,
        backgrounds: Samples,
        input_size: int,
        extent: tuple[float, float],
        batch_size: int,
        flip: bool,
        is_color: bool,
        rng: np.random.Generator,
    ) -> None:
        self._objects, self._backgrounds, self._rng, self._flip = objects, backgrounds, rng, flip
        self._input_size, self._extent = input_size, np.array(extent, np.float32)
        self._is_color = is_color
        self._object_count = round(batch_size * _OBJECT_SHARE)
        self._is_object = np.arange(batch_size) < self._object_count
        self._mirror_order = find_mirror_order(objects)
        self._object_errors = np.ones(len(objects.frames))
        self._background_errors = np.full(len(backgrounds.frames), 0.1)
        self._pending: list[tuple[NDArray[np.intp], NDArray[np.intp]]] = []

    def _draw_indices(self, errors: NDArray[np.float64], is_object: bool) -> NDArray[np.intp]:
        floor, cap = _PRIORITY_RANGES[is_object]
        cumulative = np.cumsum(floor + np.minimum(errors, cap))
        quantiles = self._rng.random((_DRAWN_BATCH_COUNT, np.count_nonzero(self._is_object == is_object)))
        indices: NDArray[np.intp] = np.searchsorted(cumulative, quantiles * cumulative[-1])
        return indices

    def draw_batch(self) -> Batch:
        """Return a batch whose objects come first."""
        rng, is_object, object_count = self._rng, self._is_object, self._object_count
        if not self._pending:
            draws = self._draw_indices(self._object_errors, True), self._draw_indices(self._background_errors, False)
            self._pending = list(zip(*draws, strict=True))
        object_indices, background_indices = self._pending.pop()
        frames = np.vstack([self._objects.frames[object_indices], self._backgrounds.frames[background_indices]])
        jitter = rng.standard_normal((len(frames), 4)).clip(-2.5, 2.5)
        jitter *= np.where(is_object[:, None], _OBJECT_JITTER, _BACKGROUND_JITTER)
        jitter[:object_count] *= rng.uniform(0.3, 1.3, (object_count, 1))  # The second pass sees little jitter.
        frames[:, :2] += jitter[:, :2] * frames[:, 2:3]
        frames[:, 2] *= np.exp(jitter[:, 2])
        frames[:, 3] += jitter[:, 3]
        axes = compute_axes(frames[:, 3], frames[:, 2:3])
        is_mirrored = (rng.random(len(frames)) < 0.5) & (self._flip | ~is_object)
        axes[:, 0] *= (np.where(is_mirrored, -1, 1) * rng.lognormal(0, _STRETCH_JITTER, len(frames)))[:, None]

        images = [self._objects.images[index] for index in object_indices]
        images += [self._backgrounds.images[index] for index in background_indices]
        crops = np.empty((len(frames), self._input_size, self._input_size, PIXEL_LANES), np.float32)
        centers, spans = frames[:, None, :2].copy(), (axes * self._extent[:, None])[:, None]
        for image, center, span, crop in zip(images, centers, spans, crops[:, None], strict=True):
            sample_crops(image, center, span, crop)
        augment_crops(crops, is_object, self._is_color, rng)
        inputs = convert_to_inputs(crops)

        object_targets = self._compute_targets(
            object_indices, frames[:object_count], axes[:object_count], is_mirrored[:object_count]
        )
        targets = np.pad(object_targets, ((0, len(background_indices)), (0, 0)), constant_values=np.nan)
        targets[:, LOGIT_COLUMN] = is_object
        return Batch(inputs, targets, object_indices, background_indices)

    def _compute_targets(
        self, indices: NDArray[np.intp], frames: Floats, axes: Floats, is_mirrored: NDArray[np.bool_]
    ) -> Floats:
        objects, inverse_axes = self._objects, np.linalg.inv(axes)
        assert objects.sizes is not None and objects.keypoints is not None
        keypoints = (objects.keypoints[indices] - frames[:, None, :2]) @ inverse_axes
        order = self._mirror_order
        keypoints[is_mirrored] = np.nan if order is None else keypoints[is_mirrored][:, order]
        targets = np.empty((len(indices), KEYPOINT_COLUMN + 2 * objects.keypoint_count), np.float32)
        targets[:, OFFSET_COLUMNS] = ((objects.frames[indices, :2] - frames[:, :2])[:, None] @ inverse_axes)[:, 0]
        targets[:, LOG_SIZE_COLUMNS] = np.log(objects.sizes[indices] / np.linalg.norm(axes, axis=2))
        targets[:, ANGLE_COLUMN] = (objects.frames[indices, 3] - frames[:, 3]) * np.where(is_mirrored, -1, 1)
        targets[:, KEYPOINT_COLUMN:] = keypoints.reshape(len(indices), -1)
        return targets

    def record_errors(self, batch: Batch, probabilities: Floats) -> None:
        """Update the priorities from the network's probability that each crop of `batch` is an object."""
        errors = np.abs(probabilities - self._is_object)
        for known, indices, new in (
            (self._object_errors, batch.object_indices, errors[: self._object_count]),
            (self._background_errors, batch.background_indices, errors[self._object_count :]),
        ):
            known[indices] = 0.3 * known[indices] + 0.7 * new
