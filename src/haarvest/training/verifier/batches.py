"""Training batches: perturbed boxes of objects and of the cascade's candidates, and the outputs expected for them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import ANGLE_COLUMN, KEYPOINT_COLUMN, LOG_SIZE_COLUMNS, OFFSET_COLUMNS, Verifier
from haarvest.geometry.rotated import ANGLE, CENTER, SIZE, compute_axes, convert_to_rotated, convert_to_unrotated
from haarvest.imaging.crops import Floats
from haarvest.training.verifier.design import find_mirror_order
from haarvest.training.verifier.inputs import compute_units
from haarvest.training.verifier.samples import Boxes, Samples

# Standard deviations of a box's center, in its size, and of the logarithms of its sides and its scale.
_MAX_OBJECT_JITTER, _CANDIDATE_JITTER = 0.22, 0.07
_MAX_PREFILTERED_JITTER = 0.17  # A prefilter has corrected the box.
_ANGLE_JITTER, _PREDICTED_ANGLE_JITTER = 0.05, 0.2  # radians
_STRETCH_JITTER = 0.06
_CLASS_BALANCE = 0.5  # An object is drawn in proportion to its class's count to minus this power.
_OBJECT_PRIORITIES, _CANDIDATE_PRIORITIES = (0.2, 0.6), (0.02, 0.5)  # The cap limits the harm of wrong labels.

# The matrices that permute and mirror a crop's axes. The first two keep it upright; the last four swap the axes.
SYMMETRIES = np.array(
    [[[x, 0], [0, y]] for y in (1, -1) for x in (1, -1)] + [[[0, x], [y, 0]] for y in (1, -1) for x in (1, -1)],
    np.float32,
)
FIRST_ROT90_INDEX = 4


class Batch(NamedTuple):
    """Where to crop, and what the network should say. Indexing selects rows.

    Attributes:
        sample_indices: Indices into the objects, followed by the candidates.
        image_indices, centers, spans: The arguments of `Samples.sample_crops`.
        ious: The IoU of each box with its best object.
        targets: The columns of the network before the quality logit, for that object; NaN where none is known.
        class_ids: That object's class.
        symmetry_indices: The row of `SYMMETRIES` that was applied.
    """

    sample_indices: NDArray[np.intp]
    image_indices: NDArray[np.intp]
    centers: Floats
    spans: Floats
    ious: Floats
    targets: Floats
    class_ids: NDArray[np.intp]
    symmetry_indices: NDArray[np.intp]

    def select_rows(self, rows: slice) -> Batch:
        return Batch(*(array[rows] for array in self))  # type: ignore[arg-type]


class BatchSampler:
    """Draws objects and candidates in turn, each with a probability that grows with the network's last loss on it.

    Args:
        samples: The training data.
        verifier: How a box becomes a crop.
        symmetry_indices: The rows of `SYMMETRIES` that may be applied.
    """

    def __init__(self, samples: Samples, verifier: Verifier, symmetry_indices: list[int]) -> None:
        self._samples, self._verifier, self._symmetry_indices = samples, verifier, symmetry_indices
        self._boxes = convert_to_rotated(np.vstack([samples.objects.xyxy, samples.candidates.xyxy]))
        self._image_indices = np.concatenate([samples.objects.image_indices, samples.candidates.image_indices])
        self._object_count, self._mirror_order = len(samples.class_ids), find_mirror_order(samples)
        self._class_weights = np.bincount(samples.class_ids)[samples.class_ids] ** -_CLASS_BALANCE

    def __len__(self) -> int:
        return len(self._boxes)

    def _draw_indices(self, losses: Floats, count: int, image_count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        is_available, split = self._image_indices < image_count, self._object_count
        weights = (
            losses[:split].clip(*_OBJECT_PRIORITIES) * self._class_weights,
            losses[split:].clip(*_CANDIDATE_PRIORITIES),
        )
        indices = np.empty(count, np.intp)
        for kind, start in enumerate((0, split)):
            cumulative = np.cumsum(weights[kind] * is_available[start:][: len(weights[kind])], dtype=np.float64)
            indices[kind::2] = start + cumulative.searchsorted(rng.random(count // 2) * cumulative[-1])
        return indices

    def draw_batch(self, losses: Floats, count: int, image_count: int, rng: np.random.Generator) -> Batch:
        """Return an even `count` of boxes from the first `image_count` images, given each sample's last loss."""
        indices = self._draw_indices(losses, count, image_count, rng)
        max_jitter = _MAX_OBJECT_JITTER if self._verifier.prefilter is None else _MAX_PREFILTERED_JITTER
        amounts = np.where(indices < self._object_count, rng.random(count) * max_jitter, _CANDIDATE_JITTER)
        return self.create_batch(indices, amounts, rng)

    def create_batch(self, indices: NDArray[np.intp], amounts: NDArray[np.float64], rng: np.random.Generator) -> Batch:
        """Return the samples at `indices`, each perturbed with its standard deviation in `amounts`."""
        samples, verifier, count = self._samples, self._verifier, len(indices)
        boxes, image_indices = self._boxes[indices], self._image_indices[indices]
        noise = rng.standard_normal((count, 5)) * amounts[:, None]
        boxes[:, CENTER] += noise[:, :2] * boxes[:, SIZE]
        boxes[:, SIZE] *= np.exp(noise[:, 2:4] + noise[:, 4:])
        boxes[:, ANGLE] = rng.normal(0, _PREDICTED_ANGLE_JITTER if verifier.predicts_angle else _ANGLE_JITTER, count)
        matches, ious = samples.match_boxes(Boxes(convert_to_unrotated(boxes), image_indices))

        symmetry_indices = rng.choice(self._symmetry_indices, count)
        symmetries = SYMMETRIES[symmetry_indices]
        # A random factor on the units changes the apparent aspect ratio of the image.
        stretches = rng.lognormal(0, _STRETCH_JITTER * (1 - verifier.stretch), (count, 1)) ** [1, -1]
        units = (compute_units(boxes[:, SIZE], verifier.stretch) * stretches).astype(np.float32)
        axes = symmetries @ compute_axes(boxes[:, ANGLE], units)
        inverse_axes, is_mirrored = np.linalg.inv(axes), np.linalg.det(symmetries) < 0

        centers = boxes[:, CENTER].copy()
        targets = np.full((count, verifier.quality_column), np.nan, np.float32)
        targets[:, OFFSET_COLUMNS] = ((self._boxes[matches, CENTER] - centers)[:, None] @ inverse_axes)[:, 0]
        targets[:, LOG_SIZE_COLUMNS] = (abs(symmetries) @ np.log(samples.sizes[matches] / units)[..., None])[..., 0]
        if verifier.predicts_angle:
            targets[:, ANGLE_COLUMN] = np.where(is_mirrored, 1, -1) * boxes[:, ANGLE]
            keypoints = (samples.keypoints[matches] - centers[:, None]) @ inverse_axes
            order = self._mirror_order
            keypoints[is_mirrored] = np.nan if order is None else keypoints[is_mirrored][:, order]
            targets[:, KEYPOINT_COLUMN:] = keypoints.reshape(count, -1)
        spans = axes * np.array(verifier.extent, np.float32)[:, None]
        return Batch(
            indices, image_indices, centers, spans, ious, targets, samples.class_ids[matches], symmetry_indices
        )
