"""The labelled objects that a detector's `min_size` and `max_size` exclude from the search."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.detector import Detector
from haarvest.geometry.boxes import Boxes


class SizeExclusion(NamedTuple):
    """The objects beyond one size limit.

    Attributes:
        parameter: the option of `Detector`.
        limit: its value, as (width, height).
        object_count: the objects with a side beyond it.
        missed_count: those of them that no candidate matches.
        suggested_size: the value that includes the most of them; `None` if the limit is the model's window.
    """

    parameter: Literal["min_size", "max_size"]
    limit: tuple[float, float]
    object_count: int
    missed_count: int
    suggested_size: int | None

    def describe(self, option_name: str | None = None) -> str:
        """Return one sentence that calls the option `option_name`, by default `parameter`."""
        name, relation = option_name or self.parameter, "smaller" if self.parameter == "min_size" else "larger"
        advice = f"try {name}={self.suggested_size}"
        return (
            f"{self.object_count:,} object{' is' if self.object_count == 1 else 's are'} {relation} than {name} "
            f"({self.limit[0]:.4g}x{self.limit[1]:.4g} px), with {self.missed_count:,} missed; "
            f"{advice if self.suggested_size else 'an OpenCV model finds nothing below its window'}"
        )


def _get_window_size(detector: Detector) -> NDArray[np.int64]:
    """Return the size below which no `min_size` finds an object."""
    return np.array((1, 1) if detector.cascade.is_native else detector.cascade.window_size)


def check_size_limits(detector: Detector, xyxy: Boxes) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which objects of `xyxy` are too small for `detector`, and which are too large."""
    options = detector.options
    # A rotated object can have its sides exchanged.
    orient = np.asarray if options.rotations is None else np.sort
    sizes = orient((xyxy[:, 2:] - xyxy[:, :2]).round(2))
    min_size, max_size = np.maximum(options.min_size, _get_window_size(detector)), np.array(options.max_size)
    return np.any(sizes < orient(min_size), axis=1), np.any(sizes > orient(max_size), axis=1)


def find_size_exclusions(detector: Detector, xyxy: Boxes, is_missed: NDArray[np.bool_]) -> tuple[SizeExclusion, ...]:
    """Return an entry for each size limit of `detector` beyond which an object of `xyxy` is missed."""
    options, sizes, window_size = detector.options, (xyxy[:, 2:] - xyxy[:, :2]).round(2), _get_window_size(detector)
    min_size = np.maximum(options.min_size, window_size)
    is_small, is_large = check_size_limits(detector, xyxy)
    exclusions = []
    if missed_count := int((is_small & is_missed).sum()):
        suggested_size = (
            max(math.floor(sizes.min()), int(window_size.min())) if (min_size > window_size).any() else None
        )
        limit = tuple(min_size.tolist())
        exclusions.append(SizeExclusion("min_size", limit, int(is_small.sum()), missed_count, suggested_size))
    if missed_count := int((is_large & is_missed).sum()):
        limit, suggested_size = options.max_size, math.ceil(sizes.max())
        exclusions.append(SizeExclusion("max_size", limit, int(is_large.sum()), missed_count, suggested_size))
    return tuple(exclusions)
