"""The shape of a verifier, and the properties that follow from its training data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import Verifier
from haarvest.datasets.model import Dataset
from haarvest.geometry.boxes import compute_area, compute_intersection, find_overlaps
from haarvest.imaging.grayscale import is_gray
from haarvest.training.data.sizes import has_context
from haarvest.training.options import Schedule
from haarvest.training.verifier.network import LayerShape
from haarvest.training.verifier.samples import CANDIDATE_OVERLAP, Samples


class Architecture(NamedTuple):
    """The side of a network's input, its hidden layers as rows of `LayerShape`, and its context if that is fixed."""

    input_size: int
    rows: tuple[tuple[int, int, int], ...]
    context: float | None = None

    @property
    def hidden_layers(self) -> list[LayerShape]:
        return [LayerShape(*row) for row in self.rows]


ARCHITECTURES = {
    "small": Architecture(40, ((4, 2, 16), (3, 2, 32), (3, 1, 48), (3, 1, 64), (3, 1, 64), (3, 1, 128))),
    "large": Architecture(48, ((4, 2, 16), (3, 2, 32), (3, 1, 48), (3, 1, 64), (3, 2, 96), (3, 1, 160))),
}
PREFILTER_ARCHITECTURE = Architecture(20, ((4, 2, 16), (3, 2, 32), (2, 1, 32), (3, 1, 64)), context=0.6)
_CONTEXT, _CLASSIFIER_CONTEXT = 1.0, 0.6  # Context tells objects from background, but classes differ in detail.
_STRETCH, _BRIGHTNESS_GAIN = 0.5, 2.0
_UPDATE_COUNTS = Schedule(800, 2800, 3200, 24_000, object_counts=(20, 300, 6000, 100_000))
_CLASS_EXPONENT, _MAX_CLASS_FACTOR = 0.2, 1.8
_MIN_COLOR_FRACTION = 1 / 3
_MAX_MIRROR_ERROR = 0.1  # of the mean keypoints, in box sizes
_IOU_RANGE, _IOU_MARGIN = (0.4, 0.7), 0.1
_MAX_COVERAGE, _MAX_NESTED_FRACTION = 0.8, 0.01


def derive_update_count(object_count: int, class_count: int) -> int:
    """Return the default of `verifier_step_count`. Fine differences between classes take longer to learn."""
    return round(_UPDATE_COUNTS.interpolate(object_count) * min(class_count**_CLASS_EXPONENT, _MAX_CLASS_FACTOR))


def has_color(samples: Samples) -> bool:
    """Color that only the objects or only the backgrounds have would predict the label in training alone."""
    positives = [image for image in samples.images if image.labels]
    scenes = [image for image in positives if image.is_complete]  # These show their backgrounds in the same colors.
    kinds = positives, scenes or [image for image in samples.images if image.is_complete]
    fractions = (
        np.mean([not is_gray(image.read_pixels()) for image in kind[:: len(kind) // 100 + 1]]) for kind in kinds
    )
    return all(fraction >= _MIN_COLOR_FRACTION for fraction in fractions)


def find_mirror_order(samples: Samples) -> NDArray[np.intp] | None:
    """Return each keypoint's counterpart in a mirrored object, or `None` if the mean shape is not symmetric."""
    centers = samples.objects.xyxy[:, :2] + samples.sizes / 2
    shape = np.ma.masked_invalid((samples.keypoints - centers[:, None]) / samples.sizes[:, None]).mean(axis=0).filled(0)
    if not len(shape):
        return np.arange(0)
    distances = np.linalg.norm(shape[:, None] * [-1, 1] - shape, axis=2)
    order: NDArray[np.intp] = distances.argmin(axis=1)
    is_symmetric = (order[order] == np.arange(len(order))).all() and distances.min(axis=1).max() < _MAX_MIRROR_ERROR
    return order if is_symmetric else None


def derive_overlap_limits(samples: Samples) -> tuple[float, float]:
    """Return the (IoU, coverage) above which two boxes are duplicates: more than nearly all objects overlap."""
    ious, coverages = np.zeros((2, len(samples.sizes)))
    for start, image in zip(samples.object_starts, samples.images, strict=False):
        if len(image.xyxy) > 1:
            rows, columns, overlaps = find_overlaps(image.xyxy, image.xyxy, compute_intersection)
            areas, overlaps = compute_area(image.xyxy), overlaps * (rows != columns)
            np.maximum.at(ious, start + rows, overlaps / (areas[rows] + areas[columns] - overlaps))
            np.maximum.at(coverages, start + rows, overlaps / areas[rows])
    iou = np.clip(np.quantile(ious, 1 - _MAX_NESTED_FRACTION) + _IOU_MARGIN, *_IOU_RANGE)
    return round(float(iou), 2), 1.0 if np.mean(coverages > _MAX_COVERAGE) > _MAX_NESTED_FRACTION else _MAX_COVERAGE


def design_verifier(
    samples: Samples, architecture: Architecture, class_count: int, is_mirrored: bool, swaps_axes: bool
) -> Verifier:
    """Return a verifier without layers, for a training that may mirror the crops and swap their axes."""
    # Context that only the backgrounds have would predict the label in training, and nothing afterwards.
    context = _CONTEXT if class_count == 1 else _CLASSIFIER_CONTEXT
    context = has_context(Dataset(samples.images)) * (context if architecture.context is None else architecture.context)
    aspect_ratio = 1.0 if swaps_axes else float(np.median(samples.sizes[:, 0] / samples.sizes[:, 1]))
    width, height = (round(aspect_ratio ** (sign * (1 - _STRETCH) / 2) + context, 3) for sign in (1, -1))
    order = find_mirror_order(samples) if is_mirrored and class_count == 1 else None  # A class may be chiral.
    return Verifier(
        architecture.input_size,
        (width, height),
        layers=(),
        keypoint_count=samples.keypoints.shape[1],
        mirror_order=None if order is None else tuple(order.tolist()),
        class_count=class_count,
        stretch=_STRETCH,
        brightness_gain=_BRIGHTNESS_GAIN,
        candidate_overlap=CANDIDATE_OVERLAP,
        duplicate_overlap=derive_overlap_limits(samples),
    )
