"""The CamShift appearance model (Bradski 1998): mean shift on a color histogram's back-projection."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.skin.colors import compute_cells
from haarvest.tracking.appearance import Match, Pixels, Pose

_HISTOGRAM_SHAPE = (4, 32, 32)  # Y, Cr, Cb; the luma axis lets it work on gray video.
_BIN_COUNT = math.prod(_HISTOGRAM_SHAPE)
_SAMPLES_PER_SIDE = 20  # across the box
_SEARCH_EXTENT = 2.6  # times the box
_MAX_ITERATIONS = 10
_MAX_SCALE_STEP = 1.03


class _Samples(NamedTuple):
    """Histogram bins on a grid, and the grid's coordinates in the image."""

    bins: NDArray[np.int32]
    x: NDArray[np.floating]
    y: NDArray[np.floating]

    def select_window(self, pose: Pose) -> _Samples:
        columns, rows = abs(self.x - pose.x) <= pose.width / 2, abs(self.y - pose.y) <= pose.height / 2
        return _Samples(self.bins[rows][:, columns], self.x[columns], self.y[rows])

    def compute_histogram(self) -> NDArray[np.float64]:
        return np.bincount(self.bins.reshape(-1), minlength=_BIN_COUNT) / max(self.bins.size, 1)


def _sample_colors(pixels: Pixels, pose: Pose) -> _Samples:
    step = max(round(min(pose.width, pose.height) / _SAMPLES_PER_SIDE), 1)
    # Multiples of the step keep the grid fixed while the box moves.
    left, top, right, bottom = (max(int(edge // step), 0) * step for edge in pose.transform(scale=_SEARCH_EXTENT).xyxy)
    bins = compute_cells(pixels.rgb[top:bottom:step, left:right:step], _HISTOGRAM_SHAPE)
    return _Samples(bins, left + 0.5 + step * np.arange(bins.shape[1]), top + 0.5 + step * np.arange(bins.shape[0]))


class CamShift:
    """Follows an object by the colors that distinguish it from its surroundings."""

    min_similarity = 0.6

    def __init__(self, pixels: Pixels, pose: Pose) -> None:
        self._histogram = np.zeros(_BIN_COUNT)
        self._surroundings = np.zeros(_BIN_COUNT)
        # The mode is rarely the box's center: its offset (x, y) and the zeroth moment, relative to the box's size.
        self._mode = np.zeros(3)
        self.learn(pixels, pose, 1.0)

    def _shift_to_mode(self, samples: _Samples, pose: Pose) -> tuple[Pose, float]:
        """Return the window at the nearest mode of the back-projection, and the mean weight in and around it."""
        weights = self._histogram / np.maximum(self._histogram, self._surroundings * 4 + 1e-9)
        for _ in range(_MAX_ITERATIONS):
            window = samples.select_window(pose)
            projection = weights[window.bins]
            if not (mass := projection.sum()):
                break
            x, y = float(projection.sum(axis=0) @ window.x / mass), float(projection.sum(axis=1) @ window.y / mass)
            distance, pose = math.hypot(x - pose.x, y - pose.y), pose._replace(x=x, y=y)
            if distance < 0.005 * pose.width:
                break
        enlarged = weights[samples.select_window(pose.transform(scale=1.3)).bins]
        return pose, float(enlarged.sum()) / max(enlarged.size, 1)

    def locate(self, pixels: Pixels, pose: Pose, *, is_scale_known: bool) -> Match:
        """Return the nearest mode. Similarity is the Bhattacharyya coefficient of the histograms."""
        samples = _sample_colors(pixels, pose)
        x_offset, y_offset, expected_mass = self._mode.tolist()
        mode, mass = self._shift_to_mode(samples, pose.transform(x_offset * pose.width, y_offset * pose.height))
        scale = 1.0 if is_scale_known else (mass / max(expected_mass, 1e-9)) ** 0.1
        scale = min(max(scale, 1 / _MAX_SCALE_STEP), _MAX_SCALE_STEP)
        found = mode.transform(-x_offset * pose.width, -y_offset * pose.height, scale)
        similarity = float(np.sqrt(samples.select_window(found).compute_histogram() * self._histogram).sum())
        return Match(found, similarity, similarity)

    def learn(self, pixels: Pixels, pose: Pose, rate: float) -> None:
        """Move the histograms toward the object at `pose` by the fraction `rate`."""
        samples = _sample_colors(pixels, pose)
        self._histogram += rate * (samples.select_window(pose).compute_histogram() - self._histogram)
        self._surroundings += rate * (samples.compute_histogram() - self._surroundings)
        mode, mass = self._shift_to_mode(samples, pose)
        self._mode += rate * (((mode.x - pose.x) / pose.width, (mode.y - pose.y) / pose.height, mass) - self._mode)
