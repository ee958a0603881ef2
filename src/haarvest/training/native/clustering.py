"""Clusters of similar objects, one for each branch of a tree of stages."""

import numpy as np
from numpy.typing import NDArray

from haarvest.training.data.loading import Geometry, Patches
from haarvest.training.data.symmetry import describe_appearance

_CHUNK_SIZE = 2048
_MAX_FITTED_COUNT = 4096
_RESTART_COUNT = 4
_ITERATION_COUNT = 20
_MAX_SHAPE_COUNT = 4
_FITTED_FRACTION = 0.92
_MAX_ASPECT_ERROR = 1.55  # At this factor, the IoU of two boxes of equal area is 0.67.


def _partition_shapes(sizes: NDArray[np.floating], cluster_count: int) -> list[NDArray[np.intp]]:
    """Return the rows of each cluster, by k-means on the logarithm of the aspect ratio."""
    values = np.log(sizes[:, 0] / sizes[:, 1])
    low, high = np.quantile(values, [0.02, 0.98])
    means = np.linspace(low, high, 2 * cluster_count + 1)[1::2]
    for _ in range(_ITERATION_COUNT):
        clusters = np.searchsorted((means[1:] + means[:-1]) / 2, values)
        parts = [np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters)]
        means = np.array([values[rows].mean() for rows in parts])
    return parts


def count_shapes(sizes: NDArray[np.floating]) -> int:
    """Return how many aspect ratios it takes for nearly every (width, height) to be close to one of them."""
    values = np.log(sizes[:, 0] / sizes[:, 1])
    for count in range(1, _MAX_SHAPE_COUNT):
        errors = [abs(values[rows] - np.median(values[rows])) for rows in _partition_shapes(sizes, count)]
        if np.quantile(np.concatenate(errors), _FITTED_FRACTION, method="lower") < np.log(_MAX_ASPECT_ERROR):
            return count
    return _MAX_SHAPE_COUNT


def _compute_costs(vectors: NDArray[np.float32], means: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each squared distance from a vector to a mean, minus the vector's squared length."""
    costs: NDArray[np.float32] = np.square(means).sum(axis=1) - 2 * np.einsum("ij,kj->ik", vectors, means)
    return costs


def _fit_means(vectors: NDArray[np.float32], cluster_count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Run k-means from a random partition, which keeps outliers from becoming clusters."""
    clusters = rng.permutation(len(vectors)) % cluster_count
    for _ in range(_ITERATION_COUNT):
        means = np.array([vectors[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)])
        clusters = _compute_costs(vectors, means).argmin(axis=1)
    return means


def cluster_objects(
    objects: Patches, geometry: Geometry, cluster_count: int, rng: np.random.Generator
) -> list[Patches]:
    """Partition `objects` into at most `cluster_count` non-empty clusters.

    The criterion is the aspect ratio if one box cannot fit all objects, and otherwise the appearance.
    """
    if count_shapes(objects.sizes) > 1:
        return [objects[rows] for rows in _partition_shapes(objects.sizes, cluster_count)]
    chunks = [objects[start : start + _CHUNK_SIZE] for start in range(0, len(objects), _CHUNK_SIZE)]
    vectors = np.concatenate([describe_appearance(chunk, geometry) for chunk in chunks])
    fitted = vectors[rng.permutation(len(vectors))[:_MAX_FITTED_COUNT]]
    solutions = [_fit_means(fitted, cluster_count, rng) for _ in range(_RESTART_COUNT)]
    means = min(solutions, key=lambda means: float(_compute_costs(fitted, means).min(axis=1).sum()))
    clusters = _compute_costs(vectors, means).argmin(axis=1)
    return [objects[clusters == cluster] for cluster in np.unique(clusters)]
