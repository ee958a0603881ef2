"""The rules that derive the settings of the native trainer from the data."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE, MAX_WINDOW_SIDE, MIN_WINDOW_SIDE
from haarvest.datasets.model import Dataset
from haarvest.errors import ParameterError
from haarvest.imaging.constants import HALO
from haarvest.training.data.loading import Geometry, Patches, TrainingData
from haarvest.training.data.sizes import collect_object_sizes, compute_size_margin, find_smallest_scale, has_context
from haarvest.training.data.symmetry import derive_flips, is_rot90_safe
from haarvest.training.native.clustering import count_shapes
from haarvest.training.options import Schedule, TrainingOptions, compute_defaults

_MIN_OBJECT_SIDE, _MAX_OBJECT_SIDE = 24, 32  # pixels, for the geometric mean of the width and the height
_CONTEXT_FRACTION = 0.2  # of that mean, added to the object's width and height
_PROPOSER_SIDE_RANGE, _PROPOSER_CONTEXT_FRACTION = (16, 24), 0.35  # Recall needs fewer cells than precision.
_PROPOSER_ENLARGEMENT, _PROPOSER_QUANTILE, _MIN_PROPOSER_SIZE = 1.2, 0.03, 8
_MAX_ASPECT_RATIO = 12
_MAX_CONTROLLED_DEVIATION = 16  # gray levels, between the objects' surroundings
_MIN_SCENE_WEAK_COUNT = 640  # A longer model averages over more random samples, which counters overfitting.
_SMALLEST_COUNT, _GAP_FACTOR, _MAX_ESTIMATED_MARGIN = 5, 1.5, 0.95

_ENLARGEMENT = Schedule(1.35, 1, 1, 1)  # Finer cells generalize better from few objects.


def is_proposer(dataset: Dataset, options: TrainingOptions) -> bool:
    """Return whether the cascade is trained for a verifier. On crops of one class, it is first tried alone."""
    return options.get("verifier", has_context(dataset) or len(dataset.labels) > 1)


def _derive_proposer_size(sizes: NDArray[np.float64]) -> float:
    """Return the geometric mean of the sides of the smallest box to search for."""
    sides = np.sqrt(sizes.prod(axis=1))
    smallest = find_smallest_scale(sides)
    size = smallest * compute_size_margin(smallest * math.sqrt(np.median(sizes.min(axis=1) / sizes.max(axis=1))))
    # A verifier corrects a box that is somewhat too large, and the scan's time grows with the inverse square.
    return max(min(size, float(np.quantile(sides, _PROPOSER_QUANTILE))), _MIN_PROPOSER_SIZE)


def derive_geometry(dataset: Dataset, options: TrainingOptions) -> Geometry:
    """Return the window and the object in it: the median shape, at the size of the smaller objects, with context."""
    sizes = collect_object_sizes(dataset).astype(np.float64)
    proposes = is_proposer(dataset, options)
    is_mixed, ratios = count_shapes(sizes) > 1, sizes[:, 0] / sizes[:, 1]
    aspect_ratio = np.exp(np.log(np.quantile(ratios, [0.1, 0.9])).mean()) if is_mixed else np.median(ratios)
    object_size = np.clip(aspect_ratio, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO) ** np.array([0.5, -0.5])
    small_side = min(np.quantile(np.sqrt(sizes.prod(axis=1)), 0.05), _MAX_OBJECT_SIDE)
    enlargement = 1 if is_mixed else _ENLARGEMENT.interpolate(len(sizes))
    side = max(enlargement * small_side, _MIN_OBJECT_SIDE)
    if proposes:
        side = np.clip(_PROPOSER_ENLARGEMENT * _derive_proposer_size(sizes), *_PROPOSER_SIDE_RANGE)
    object_size *= min(side, 0.9 * MAX_WINDOW_SIDE / object_size.max())
    object_size = np.array(options.get("object_size", object_size), np.float64)
    extent = object_size
    if is_mixed:  # The window must hold the boxes of all branches.
        shapes = sizes / Geometry((0, 0), tuple(object_size)).compute_scales(sizes)[:, None]
        extent = np.quantile(shapes, 0.9, axis=0).clip(object_size, 0.9 * MAX_WINDOW_SIDE)
    extent = extent + has_context(dataset) * (
        _PROPOSER_CONTEXT_FRACTION if proposes else _CONTEXT_FRACTION
    ) * math.sqrt(object_size.prod())
    width, height = options.get("window_size") or (CELL_SIZE * np.rint(extent / CELL_SIZE).astype(int)).tolist()
    if any(side % CELL_SIZE or not MIN_WINDOW_SIDE <= side <= MAX_WINDOW_SIDE for side in (width, height)):
        raise ParameterError(
            f"window_size={width, height} must have even sides from {MIN_WINDOW_SIDE} to {MAX_WINDOW_SIDE} "
            "with profile='native'"
        )
    if "window_size" in options and "object_size" not in options:
        object_size *= ((width, height) / extent).min()
    object_width, object_height = object_size.round(2).clip(1, (width, height)).tolist()
    return Geometry((width, height), (object_width, object_height), HALO, options.get("color", False))


def _has_constant_lighting(objects: Patches) -> bool:
    """Return whether absolute contrast is a reliable cue, as under a microscope."""
    return bool(objects.pixels.mean(axis=(-2, -1)).reshape(len(objects), -1)[:, 0].std() < _MAX_CONTROLLED_DEVIATION)


def _estimate_size_margin(scales: NDArray[np.float64]) -> float:
    """Return the size of the smallest future objects relative to the smallest known one, from the gaps above it."""
    gaps = np.diff(np.log(np.sort(scales)[:_SMALLEST_COUNT]))
    return min(math.exp(-_GAP_FACTOR * gaps.mean()), _MAX_ESTIMATED_MARGIN) if len(gaps) else 0.0


def derive_min_size(dataset: Dataset, geometry: Geometry, settings: TrainingOptions) -> tuple[float, float]:
    """Return the model's default for the smallest object."""
    smallest_scale = find_smallest_scale(geometry.compute_scales(collect_object_sizes(dataset)))
    scale = max(settings["size_margin"] * smallest_scale, 0.25)
    if not is_proposer(dataset, settings):  # A verifier has seen no smaller objects, so searching for them is no gain.
        scale = min(scale, 1)
    return round(geometry.object_size[0] * scale, 2), round(geometry.object_size[1] * scale, 2)


def derive_settings(
    dataset: Dataset, data: TrainingData, geometry: Geometry, options: TrainingOptions
) -> TrainingOptions:
    """Return the settings: the options that are given, and otherwise values that follow from the data."""
    proposes, is_in_context = is_proposer(dataset, options), has_context(dataset)
    values = compute_defaults("native", len(data.objects), proposes)
    if is_in_context and not proposes:
        values["weak_count"] = max(values["weak_count"], _MIN_SCENE_WEAK_COUNT)
    if not (is_in_context and _has_constant_lighting(data.objects)):  # Crops may have been normalized.
        values["mixed_fraction"] = 0.0
    scales = geometry.compute_scales(collect_object_sizes(dataset))
    values["size_margin"] = min(
        max(values["size_margin"], _estimate_size_margin(scales)),
        compute_size_margin(find_smallest_scale(scales) * min(geometry.object_size)),
    )
    values["branch_count"] = count_shapes(data.objects.sizes)
    if proposes:
        scale = _derive_proposer_size(collect_object_sizes(dataset).astype(np.float64)) / math.sqrt(
            math.prod(geometry.object_size)
        )
        values["size_margin"] = round(scale / find_smallest_scale(scales), 4)
    if options.get("verifier", True):
        values["rot90"] = options.get(
            "rot90", options.get("flip_vertical", True) and is_rot90_safe(data.objects, geometry)
        )
    if proposes:  # Around an object that is merely symmetric, such as a license plate, the scene is still upright.
        options = {"flip_vertical": values["rot90"], **options}
    values |= options | derive_flips(data.objects, geometry, options)
    return values | {"window_size": geometry.window_size, "object_size": geometry.object_size}
