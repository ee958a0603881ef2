"""The CamShift appearance model (Bradski 1998): mean shift on a color histogram's back-projection."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.geometry.rotated import RotatedBox
from haarvest.skin.colors import compute_cells
from haarvest.tracking.appearance import Match, Pixels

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

    def select_window(self, box: RotatedBox) -> _Samples:
        columns, rows = abs(self.x - box.x) <= box.width / 2, abs(self.y - box.y) <= box.height / 2
        return _Samples(self.bins[rows][:, columns], self.x[columns], self.y[rows])

    def compute_histogram(self) -> NDArray[np.float64]:
        return np.bincount(self.bins.reshape(-1), minlength=_BIN_COUNT) / max(self.bins.size, 1)


def _sample_colors(pixels: Pixels, box: RotatedBox) -> _Samples:
    step = max(round(min(box.width, box.height) / _SAMPLES_PER_SIDE), 1)
    # Multiples of the step keep the grid fixed while the box moves.
    left, top, right, bottom = (max(int(edge // step), 0) * step for edge in box.transform(scale=_SEARCH_EXTENT).xyxy)
    bins = compute_cells(pixels.rgb[top:bottom:step, left:right:step], _HISTOGRAM_SHAPE)
    return _Samples(bins, left + 0.5 + step * np.arange(bins.shape[1]), top + 0.5 + step * np.arange(bins.shape[0]))


class CamShift:
    """Follows an object by the colors that distinguish it from its surroundings."""

    min_similarity = 0.6

    def __init__(self, pixels: Pixels, box: RotatedBox) -> None:
        self._histogram = np.zeros(_BIN_COUNT)
        self._surroundings = np.zeros(_BIN_COUNT)
        # The mode is rarely the box's center: its offset (x, y) and the zeroth moment, relative to the box's size.
        self._mode = np.zeros(3)
        self.learn(pixels, box, 1.0)

    def _shift_to_mode(self, samples: _Samples, box: RotatedBox) -> tuple[RotatedBox, float]:
        """Return the window at the nearest mode of the back-projection, and the mean weight in and around it."""
        weights = self._histogram / np.maximum(self._histogram, self._surroundings * 4 + 1e-9)
        for _ in range(_MAX_ITERATIONS):
            window = samples.select_window(box)
            projection = weights[window.bins]
            if not (mass := projection.sum()):
                break
            x, y = float(projection.sum(axis=0) @ window.x / mass), float(projection.sum(axis=1) @ window.y / mass)
            distance, box = math.hypot(x - box.x, y - box.y), box._replace(x=x, y=y)
            if distance < 0.005 * box.width:
                break
        enlarged = weights[samples.select_window(box.transform(scale=1.3)).bins]
        return box, float(enlarged.sum()) / max(enlarged.size, 1)

    def locate(self, pixels: Pixels, box: RotatedBox, *, is_scale_known: bool) -> Match:
        """Return the nearest mode. Similarity is the Bhattacharyya coefficient of the histograms."""
        samples = _sample_colors(pixels, box)
        x_offset, y_offset, expected_mass = self._mode.tolist()
        mode, mass = self._shift_to_mode(samples, box.transform(x_offset * box.width, y_offset * box.height))
        scale = 1.0 if is_scale_known else (mass / max(expected_mass, 1e-9)) ** 0.1
        scale = min(max(scale, 1 / _MAX_SCALE_STEP), _MAX_SCALE_STEP)
        found = mode.transform(-x_offset * box.width, -y_offset * box.height, scale)
        similarity = float(np.sqrt(samples.select_window(found).compute_histogram() * self._histogram).sum())
        return Match(found, similarity, similarity)

    def learn(self, pixels: Pixels, box: RotatedBox, rate: float) -> None:
        """Move the histograms toward the object at `box` by the fraction `rate`."""
        samples = _sample_colors(pixels, box)
        self._histogram += rate * (samples.select_window(box).compute_histogram() - self._histogram)
        self._surroundings += rate * (samples.compute_histogram() - self._surroundings)
        mode, mass = self._shift_to_mode(samples, box)
        self._mode += rate * (((mode.x - box.x) / box.width, (mode.y - box.y) / box.height, mass) - self._mode)
