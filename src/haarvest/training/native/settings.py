"""The rules that derive the settings of the native trainer from the data."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE, MAX_WINDOW_SIDE, MIN_WINDOW_SIDE
from haarvest.datasets.model import Dataset
from haarvest.errors import ParameterError
from haarvest.imaging.channels import HALO
from haarvest.training.data.loading import Geometry, Patches, TrainingData
from haarvest.training.data.sizes import collect_object_sizes, compute_size_margin, find_smallest_scale, has_context
from haarvest.training.data.symmetry import derive_flips
from haarvest.training.native.clustering import count_shapes
from haarvest.training.options import Schedule, TrainingOptions, compute_defaults

_MIN_OBJECT_SIDE, _MAX_OBJECT_SIDE = 24, 32  # pixels, for the geometric mean of the width and the height
_CONTEXT_FRACTION = 0.2  # of that mean, added to the object's width and height
_MAX_ASPECT_RATIO = 12
_MAX_CONTROLLED_DEVIATION = 16  # gray levels, between the objects' surroundings
_MIN_SCENE_WEAK_COUNT = 640  # A longer model averages over more random samples, which counters overfitting.
_SMALLEST_COUNT, _GAP_FACTOR, _MAX_ESTIMATED_MARGIN = 5, 1.5, 0.95

_ENLARGEMENT = Schedule(1.35, 1, 1, 1)  # Finer cells generalize better from few objects.


def derive_geometry(dataset: Dataset, options: TrainingOptions) -> Geometry:
    """Return the window and the object in it: the median shape, at the size of the smaller objects, with context."""
    sizes = collect_object_sizes(dataset).astype(np.float64)
    is_mixed, ratios = count_shapes(sizes) > 1, sizes[:, 0] / sizes[:, 1]
    aspect_ratio = np.exp(np.log(np.quantile(ratios, [0.1, 0.9])).mean()) if is_mixed else np.median(ratios)
    object_size = np.clip(aspect_ratio, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO) ** np.array([0.5, -0.5])
    small_side = min(np.quantile(np.sqrt(sizes.prod(axis=1)), 0.05), _MAX_OBJECT_SIDE)
    enlargement = 1 if is_mixed else _ENLARGEMENT.interpolate(len(sizes))
    object_size *= min(max(enlargement * small_side, _MIN_OBJECT_SIDE), 0.9 * MAX_WINDOW_SIDE / object_size.max())
    object_size = np.array(options.get("object_size", object_size), np.float64)
    extent = object_size
    if is_mixed:  # The window must hold the boxes of all branches.
        shapes = sizes / Geometry((0, 0), tuple(object_size)).compute_scales(sizes)[:, None]
        extent = np.quantile(shapes, 0.9, axis=0).clip(object_size, 0.9 * MAX_WINDOW_SIDE)
    extent = extent + has_context(dataset) * _CONTEXT_FRACTION * math.sqrt(object_size.prod())
    width, height = options.get("window_size") or (CELL_SIZE * np.rint(extent / CELL_SIZE).astype(int)).tolist()
    if any(side % CELL_SIZE or not MIN_WINDOW_SIDE <= side <= MAX_WINDOW_SIDE for side in (width, height)):
        raise ParameterError(
            f"window_size={width, height} must have even sides from {MIN_WINDOW_SIDE} to {MAX_WINDOW_SIDE} "
            "with profile='native'"
        )
    if "window_size" in options and "object_size" not in options:
        object_size *= ((width, height) / extent).min()
    object_width, object_height = object_size.round(2).clip(1, (width, height)).tolist()
    return Geometry((width, height), (object_width, object_height), HALO)


def _has_constant_lighting(objects: Patches) -> bool:
    """Return whether absolute contrast is a reliable cue, as under a microscope."""
    return bool(objects.pixels.mean(axis=(1, 2)).std() < _MAX_CONTROLLED_DEVIATION)


def _estimate_size_margin(scales: NDArray[np.float64]) -> float:
    """Return the size of the smallest future objects relative to the smallest known one, from the gaps above it."""
    gaps = np.diff(np.log(np.sort(scales)[:_SMALLEST_COUNT]))
    return min(math.exp(-_GAP_FACTOR * gaps.mean()), _MAX_ESTIMATED_MARGIN) if len(gaps) else 0.0


def derive_min_size(dataset: Dataset, geometry: Geometry, size_margin: float) -> tuple[float, float]:
    """Return the model's default for the smallest object."""
    smallest_scale = find_smallest_scale(geometry.compute_scales(collect_object_sizes(dataset)))
    scale = min(max(size_margin * smallest_scale, 0.25), 1)
    return round(geometry.object_size[0] * scale, 2), round(geometry.object_size[1] * scale, 2)


def derive_settings(
    dataset: Dataset, data: TrainingData, geometry: Geometry, options: TrainingOptions
) -> TrainingOptions:
    """Return the settings: the options that are given, and otherwise values that follow from the data."""
    values = compute_defaults("native", len(data.objects))
    if is_in_context := has_context(dataset):
        values["weak_count"] = max(values["weak_count"], _MIN_SCENE_WEAK_COUNT)
    if not (is_in_context and _has_constant_lighting(data.objects)):  # Crops may have been normalized.
        values["mixed_fraction"] = 0.0
    scales = geometry.compute_scales(collect_object_sizes(dataset))
    values["size_margin"] = min(
        max(values["size_margin"], _estimate_size_margin(scales)),
        compute_size_margin(find_smallest_scale(scales) * min(geometry.object_size)),
    )
    values["branch_count"] = count_shapes(data.objects.sizes)
    values |= options | derive_flips(data.objects, geometry, options)
    return values | {"window_size": geometry.window_size, "object_size": geometry.object_size}
