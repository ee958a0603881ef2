"""Default settings that both methods derive from the objects."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.training.data.augmentation import is_flip_safe
from haarvest.training.data.loading import Geometry, Patches
from haarvest.training.options import TrainingOptions

OBJECT_COUNTS = (20, 500, 20_000, 100_000)
_COUNT_MULTIPLE = 32
_SIZE_MARGIN, _MIN_DETECTED_SIDE = 0.5, 16


def interpolate_schedule(
    schedule: Mapping[str, tuple[float, ...]], object_count: int, counts: tuple[int, ...] = OBJECT_COUNTS
) -> dict[str, Any]:
    """Return each setting, given at the object `counts`, interpolated over the logarithm of `object_count`."""
    values: dict[str, Any] = {}
    for name, points in schedule.items():
        value = float(np.interp(math.log(object_count), np.log(counts), points))
        is_count = min(points) > _COUNT_MULTIPLE
        values[name] = _COUNT_MULTIPLE * round(value / _COUNT_MULTIPLE) if is_count else round(value, 4)
    return values


def find_smallest_scale(scales: NDArray[np.float64]) -> float:
    """Return the minimum without the lowest 0.5%, since a stray tiny box must not make every scan slow."""
    return float(np.quantile(scales, 0.005, method="lower"))


def compute_size_margin(smallest_side: float) -> float:
    """Return the fraction of the smallest training object that a model should reach, given its shorter side."""
    return max(_SIZE_MARGIN, _MIN_DETECTED_SIDE / smallest_side)


def derive_flips(objects: Patches, geometry: Geometry, options: TrainingOptions) -> dict[str, bool]:
    """Return `flip` and `flip_vertical`, except for those that `options` sets."""
    axes = {"flip": 0, "flip_vertical": 1}
    return {
        name: is_flip_safe(objects, geometry, axis) for name, axis in axes.items() if getattr(options, name) is None
    }


def select_given_options(options: TrainingOptions, settings_type: type[msgspec.Struct]) -> dict[str, Any]:
    """Return the options that are set and that are fields of `settings_type`."""
    given = msgspec.structs.asdict(options).items()
    return {name: value for name, value in given if value is not None and name in settings_type.__struct_fields__}
