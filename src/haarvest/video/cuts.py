"""Scene cut detection, from thumbnails of consecutive frames."""

import numpy as np
from numpy.typing import NDArray

from haarvest.video.sampling import sample_region

_THUMBNAIL_SIZE = (16, 12)
_NOISE_VARIANCE = 8.0
_MIN_CHANGE = 0.3
_MOTION_FACTOR = 3.0


class CutDetector:
    """A cut is a change far above the recent ones. Change is 0 for equal thumbnails and 1 for unrelated ones."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._thumbnail = np.empty(0, np.float32)
        self._typical_change = 0.0

    def update(self, gray: NDArray[np.uint8]) -> bool:
        """Return whether `gray` starts a scene. The first frame does, and so does a frame of a new size."""
        height, width = gray.shape
        steps = width / _THUMBNAIL_SIZE[0], height / _THUMBNAIL_SIZE[1]
        current = sample_region(gray, (width / 2, height / 2), steps, _THUMBNAIL_SIZE).pixels.ravel().astype(np.float32)
        current -= current.sum() / current.size
        previous, self._thumbnail = self._thumbnail, current
        if gray.shape != self._shape:
            self._shape = gray.shape
            return True
        energy = float(current @ current + previous @ previous)
        change = (energy - 2 * float(current @ previous)) / (energy + _NOISE_VARIANCE * current.size)
        is_cut = change > _MIN_CHANGE + _MOTION_FACTOR * self._typical_change
        self._typical_change += 0.2 * (min(change, _MIN_CHANGE) - self._typical_change)
        return is_cut
