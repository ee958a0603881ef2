"""Default settings as functions of the number of objects."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from haarvest.training.options import TrainingOptions

OBJECT_COUNTS = (20, 500, 20_000, 100_000)
_COUNT_MULTIPLE = 32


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


def select_given_options(options: TrainingOptions, settings_type: type[msgspec.Struct]) -> dict[str, Any]:
    """Return the options that are set and that are fields of `settings_type`."""
    given = msgspec.structs.asdict(options).items()
    return {name: value for name, value in given if value is not None and name in settings_type.__struct_fields__}
