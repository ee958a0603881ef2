"""The settings of the native method, and the rules that derive them from the data."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE, MAX_WINDOW_SIDE, MIN_WINDOW_SIDE
from haarvest.datasets.model import Dataset
from haarvest.errors import ParameterError
from haarvest.imaging.channels import HALO
from haarvest.training.data.loading import Geometry, Patches, TrainingData, collect_object_sizes, has_context
from haarvest.training.native.clustering import count_shapes
from haarvest.training.options import TrainingOptions
from haarvest.training.schedule import (
    compute_size_margin,
    derive_flips,
    find_smallest_scale,
    interpolate_schedule,
    select_given_options,
)

_MIN_OBJECT_SIDE, _MAX_OBJECT_SIDE = 24, 32  # pixels, for the geometric mean of the width and the height
_CONTEXT_FRACTION = 0.2  # of that mean, added to the object's width and height
_MAX_ASPECT_RATIO = 12
_MAX_CONTROLLED_DEVIATION = 16  # gray levels, between the objects' surroundings
_MIN_SCENE_WEAK_COUNT = 640  # A longer model averages over more random samples, which counters overfitting.
_SMALLEST_COUNT, _GAP_FACTOR, _MAX_ESTIMATED_MARGIN = 5, 1.5, 0.95

# Each setting at 20, 500, 20,000 and 100,000 objects.
_ENLARGEMENTS = (1.35, 1, 1, 1)  # Finer cells generalize better from few objects.
_SCHEDULE: dict[str, tuple[float, ...]] = {
    "weak_count": (256, 384, 2048, 3072),
    "positive_count": (2000, 6000, 48_000, 100_000),
    "negative_count": (4000, 8000, 40_000, 80_000),
    "candidate_count": (600, 900, 1200, 1800),
    "mining_pixel_count": (8e6, 16e6, 250e6, 1e9),
    "subsample_size": (2048, 2048, 4096, 8192),
    "learning_rate": (0.5, 0.6, 0.6, 0.6),
    "miss_rate": (0, 0.002, 0.018, 0.018),
    "threshold_margin": (4, 2, 0, 0),
    "jitter": (1.3, 1, 0.7, 0.7),
    "rotation": (4, 3, 4, 4),
    "lighting": (0, 0, 0, 0),
}
# These counter overfitting, or the cost of the low thresholds that it requires, so they fade out earlier.
_REGULARIZATION_COUNTS = (20, 500, 2500)
_REGULARIZATION_SCHEDULE = {
    "smoothing": (0.02, 0.005, 0.001),
    "weight_exponent": (0.25, 0.4, 1),
    "size_margin": (0.75, 0.85, 1),
    "mixing": (0.35, 0.4, 0),
    "mixed_fraction": (0.15, 0.15, 0),
    "min_coverage": (0.1, 0.1, 1),
    "pruning_loss": (0.01, 0.01, 0),
}


class NativeSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Every setting in effect. `TrainingOptions` describes those that a user can set.

    Attributes:
        min_size: The model's default for the smallest object.
        finalist_count: The best candidates of a search, which are ranked again on all samples.
        search_interval: The most rounds between two searches.
        temperature: Of the mining after the early steps, in units of the boosted sum; see `MiningPolicy`.
        hit_rate: The fraction of the background windows that the finished model accepts, at most.
    """

    window_size: tuple[int, int]
    object_size: tuple[float, float]
    min_size: tuple[float, float]
    flip: bool
    flip_vertical: bool
    weak_count: int
    positive_count: int
    negative_count: int
    candidate_count: int
    mining_pixel_count: int
    subsample_size: int
    learning_rate: float
    smoothing: float
    miss_rate: float
    threshold_margin: float
    jitter: float
    rotation: float
    lighting: float
    finalist_count: int = 64
    search_interval: int = 4
    temperature: float = 2.0
    weight_exponent: float
    mixing: float
    size_margin: float
    mixed_fraction: float
    min_coverage: float
    pruning_loss: float
    hit_rate: float = 5e-4
    min_contrast: float = 1.0
    border_cut: float = 0.0
    branch_count: int
    shared_weak_count: int = 32


def derive_geometry(dataset: Dataset, options: TrainingOptions) -> Geometry:
    """Return the window and the object in it: the median shape, at the size of the smaller objects, with context."""
    sizes = collect_object_sizes(dataset).astype(np.float64)
    is_mixed, ratios = count_shapes(sizes) > 1, sizes[:, 0] / sizes[:, 1]
    aspect_ratio = np.exp(np.log(np.quantile(ratios, [0.1, 0.9])).mean()) if is_mixed else np.median(ratios)
    object_size = np.clip(aspect_ratio, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO) ** np.array([0.5, -0.5])
    small_side = min(np.quantile(np.sqrt(sizes.prod(axis=1)), 0.05), _MAX_OBJECT_SIDE)
    enlargement = 1 if is_mixed else interpolate_schedule({"factor": _ENLARGEMENTS}, len(sizes))["factor"]
    object_size *= min(max(enlargement * small_side, _MIN_OBJECT_SIDE), 0.9 * MAX_WINDOW_SIDE / object_size.max())
    if options.object_size is not None:
        object_size = np.array(options.object_size, np.float64)
    extent = object_size
    if is_mixed:  # The window must hold the boxes of all branches.
        shapes = sizes / Geometry((0, 0), tuple(object_size)).compute_scales(sizes)[:, None]
        extent = np.quantile(shapes, 0.9, axis=0).clip(object_size, 0.9 * MAX_WINDOW_SIDE)
    extent = extent + has_context(dataset) * _CONTEXT_FRACTION * math.sqrt(object_size.prod())
    width, height = options.window_size or (CELL_SIZE * np.rint(extent / CELL_SIZE).astype(int)).tolist()
    if any(side % CELL_SIZE or not MIN_WINDOW_SIDE <= side <= MAX_WINDOW_SIDE for side in (width, height)):
        raise ParameterError(
            f"window_size={width, height} must have even sides from {MIN_WINDOW_SIDE} to {MAX_WINDOW_SIDE} "
            "with profile='native'"
        )
    if options.window_size is not None and options.object_size is None:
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


def derive_settings(
    dataset: Dataset, data: TrainingData, geometry: Geometry, options: TrainingOptions
) -> NativeSettings:
    """Return the settings: the options that are given, and otherwise values that follow from the data."""
    values = interpolate_schedule(_SCHEDULE, len(data.objects))
    values |= interpolate_schedule(_REGULARIZATION_SCHEDULE, len(data.objects), _REGULARIZATION_COUNTS)
    if is_in_context := has_context(dataset):
        values["weak_count"] = max(values["weak_count"], _MIN_SCENE_WEAK_COUNT)
    if not (is_in_context and _has_constant_lighting(data.objects)):  # Crops may have been normalized.
        values["mixed_fraction"] = 0.0
    scales = geometry.compute_scales(collect_object_sizes(dataset))
    smallest_scale = find_smallest_scale(scales)
    values["size_margin"] = min(
        max(values["size_margin"], _estimate_size_margin(scales)),
        compute_size_margin(smallest_scale * min(geometry.object_size)),
    )
    values["branch_count"] = count_shapes(data.objects.sizes)
    values |= derive_flips(data.objects, geometry, options)
    values |= select_given_options(options, NativeSettings)
    scale = min(max(values["size_margin"] * smallest_scale, 0.25), 1)
    min_size = round(geometry.object_size[0] * scale, 2), round(geometry.object_size[1] * scale, 2)
    values |= {"window_size": geometry.window_size, "object_size": geometry.object_size, "min_size": min_size}
    return NativeSettings(**values)
