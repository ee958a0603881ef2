"""The sizes of the training objects, from which windows and the smallest searched size follow."""

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import Dataset
from haarvest.geometry.boxes import convert_to_xywh

_SIZE_MARGIN, _MIN_DETECTED_SIDE = 0.5, 16


def collect_object_sizes(dataset: Dataset) -> NDArray[np.float32]:
    """Return the (width, height) of every object in its image."""
    return convert_to_xywh(np.concatenate([image.xyxy for image in dataset]))[:, 2:]


def has_context(dataset: Dataset) -> bool:
    """Return whether most objects are marked in larger images, and are not crops."""
    return 2 * sum(image.is_crop for image in dataset) < dataset.object_count


def find_smallest_scale(scales: NDArray[np.float64]) -> float:
    """Return the minimum without the lowest 0.5%, since a stray tiny box must not make every scan slow."""
    return float(np.quantile(scales, 0.005, method="lower"))


def compute_size_margin(smallest_side: float) -> float:
    """Return the fraction of the smallest training object that a model should reach, given its shorter side."""
    return max(_SIZE_MARGIN, _MIN_DETECTED_SIDE / smallest_side)


def draw_random_boxes(
    image_size: tuple[int, int], sizes: NDArray[np.floating], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return boxes of the (N, 2) `sizes`, centered at random points of an image."""
    corners = rng.random(sizes.shape) * image_size - sizes / 2
    return np.hstack([corners, corners + sizes])
