"""Scene cut detection, from thumbnails of consecutive frames."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import kernel, make_read_only

_THUMBNAIL_SHAPE = (12, 16)
_SAMPLES_PER_SIDE = 4  # of a thumbnail pixel
_NOISE_VARIANCE = 8.0
_MIN_CHANGE = 0.3
_MOTION_FACTOR = 3.0
_TIME_LAPSE_INTERVAL = 0.25  # seconds
_MAX_TIME_LAPSE_CHANGE = 0.6


class Transition(NamedTuple):
    """The step from the previous frame to the current one.

    Attributes:
        interval: The seconds between them.
        is_cut: Whether the frame starts a scene. The first frame does, and so does a frame of a new size.
        is_resized: Whether the frame's size changed, so that earlier coordinates are invalid.
        is_time_lapse: Whether the source's frames are so far apart that an object may appear in only one.
    """

    interval: float
    is_cut: bool
    is_resized: bool
    is_time_lapse: bool


@kernel
def _update_thumbnail(gray: NDArray[np.uint8], thumbnail: NDArray[np.float64]) -> float:
    """Replace the zero-mean `thumbnail` by that of `gray`. Return the change: 0 if equal, about 1 if unrelated."""
    current = np.zeros(_THUMBNAIL_SHAPE)
    row_count, column_count = _THUMBNAIL_SHAPE[0] * _SAMPLES_PER_SIDE, _THUMBNAIL_SHAPE[1] * _SAMPLES_PER_SIDE
    mean = 0.0
    for row in range(row_count):
        line = gray[(2 * row + 1) * gray.shape[0] // (2 * row_count)]
        for column in range(_THUMBNAIL_SHAPE[1]):
            total = 0
            for sample in range(column * _SAMPLES_PER_SIDE, (column + 1) * _SAMPLES_PER_SIDE):
                total += line[(2 * sample + 1) * len(line) // (2 * column_count)]
            current[row // _SAMPLES_PER_SIDE, column] += total / _SAMPLES_PER_SIDE**2
            mean += total / (row_count * column_count)
    difference = energy = 0.0
    for row, column in np.ndindex(*_THUMBNAIL_SHAPE):
        old, new = float(thumbnail[row, column]), float(current[row, column] - mean)
        difference, energy = difference + (new - old) ** 2, energy + old**2 + new**2 + _NOISE_VARIANCE
        thumbnail[row, column] = new
    return difference / energy


class CutDetector:
    """A cut is a change far above the recent ones."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._thumbnail = np.zeros(_THUMBNAIL_SHAPE)
        self._typical_change = 0.0

    def update(self, gray: NDArray[np.uint8], interval: float, dropped_count: int = 0) -> Transition:
        """Return the transition to `gray`, which is `interval` seconds and `dropped_count` frames after the last."""
        is_time_lapse = interval / (dropped_count + 1) >= _TIME_LAPSE_INTERVAL
        change = _update_thumbnail(make_read_only(gray), self._thumbnail)
        if gray.shape != self._shape:
            self._shape = gray.shape
            return Transition(interval, is_cut=True, is_resized=True, is_time_lapse=is_time_lapse)
        threshold = _MIN_CHANGE + _MOTION_FACTOR * self._typical_change
        if is_time_lapse:  # In a slide show every frame is a cut, so the typical change is one too.
            threshold = min(threshold, _MAX_TIME_LAPSE_CHANGE)
        self._typical_change += 0.2 * (min(change, _MIN_CHANGE) - self._typical_change)
        return Transition(interval, is_cut=change > threshold, is_resized=False, is_time_lapse=is_time_lapse)
