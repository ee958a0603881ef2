"""The correlation filter appearance model (Bolme et al. 2010; Danelljan et al. 2014).

The filter is the ridge regression from every cyclic shift of a patch's features to a Gaussian peak at the object.
It is solved per frequency: for feature spectra X and peak spectrum Y, channel c is
`Y conj(X_c) / (sum |X|^2 + lambda)`, with the numerator and the denominator averaged over time.
"""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.geometry.rotated import RotatedBox
from haarvest.jit import inline, kernel
from haarvest.jit.simd import sum_lanes
from haarvest.tracking.appearance import Match, Pixels
from haarvest.tracking.gradient_features import (
    CHANNEL_COUNT,
    GRID_SIZE,
    OBJECT_SIZE,
    Patch,
    load_cell,
    match_template,
    sample_patch,
    store_cell,
)

_PEAK_DEVIATION = 1.0  # cells
_REGULARIZATION = 1.0
_SCALE_STEP = 1.04
_MAX_REUSED_OFFSET = 2.0  # cells; a patch that is further from the object is sampled again for learning
_ROW_COUNT = GRID_SIZE // 2 + 1  # Real input has a symmetric spectrum.


def _build_transforms() -> list[NDArray[np.float32]]:
    """Return the 2-D DFT and its inverse as four real matrices, whose products are faster than an FFT at this size.

    A spectrum has the axes (y frequency, real or imaginary part, x frequency). The forward transform includes a
    cosine window. The inverse includes the Gaussian peak, and moves a shift of zero to the center of the grid.
    """
    cells, frequencies = np.arange(GRID_SIZE), np.fft.fftfreq(GRID_SIZE)
    basis = np.exp(-2j * np.pi * np.outer(frequencies, cells))
    forward = basis * np.sin(np.pi * (cells + 0.5) / GRID_SIZE) ** 2
    peak = np.exp(-2 * (np.pi * _PEAK_DEVIATION * frequencies) ** 2)
    inverse = np.roll(basis.conj().T * peak, GRID_SIZE // 2, axis=0)
    y_inverse = inverse[:, :_ROW_COUNT] * np.r_[1, np.full(_ROW_COUNT - 2, 2), 1]
    matrices: list[NDArray[Any]] = [
        np.stack([forward.real, forward.imag], axis=1)[:_ROW_COUNT].reshape(-1, GRID_SIZE),
        np.block([[forward.real, -forward.imag], [forward.imag, forward.real]]),
        np.block([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]]).T,
        np.stack([y_inverse.real, -y_inverse.imag], axis=2).reshape(GRID_SIZE, -1),
    ]
    return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]


_Y_FORWARD, _X_FORWARD, _X_INVERSE, _Y_INVERSE = _build_transforms()


def compute_spectrum(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the windowed DFT of each channel of `features`."""
    return _X_FORWARD @ (_Y_FORWARD @ features.reshape(GRID_SIZE, -1)).reshape(_ROW_COUNT, -1, CHANNEL_COUNT)


@kernel
def _apply_filter(
    numerator: NDArray[np.float32], denominator: NDArray[np.float32], spectrum: NDArray[np.float32]
) -> NDArray[np.float32]:
    product = np.empty((_ROW_COUNT, 2 * GRID_SIZE), np.float32)
    for row in range(_ROW_COUNT):
        for column in range(GRID_SIZE):
            real, imaginary = 2 * row * GRID_SIZE + column, (2 * row + 1) * GRID_SIZE + column
            a, b = load_cell(numerator, real), load_cell(numerator, imaginary)
            c, d = load_cell(spectrum, real), load_cell(spectrum, imaginary)
            scale = 1 / (denominator[row, column] + _REGULARIZATION)
            product[row, column] = sum_lanes(a * c + b * d) * scale
            product[row, GRID_SIZE + column] = sum_lanes(a * d - b * c) * scale
    return product


@kernel
def _update_filter(
    numerator: NDArray[np.float32],
    denominator: NDArray[np.float32],
    spectrum: NDArray[np.float32],
    offset: tuple[float, float],
    rate: float,
) -> None:
    """Average in `spectrum`, whose object lies `offset` cells from the center: a shift is a change of phase."""
    x_angle, y_angle = 2 * math.pi * offset[0] / GRID_SIZE, 2 * math.pi * offset[1] / GRID_SIZE
    y_step = complex(math.cos(y_angle), math.sin(y_angle))
    for column in range(GRID_SIZE):
        angle = x_angle * (column if column < GRID_SIZE // 2 else column - GRID_SIZE)
        phase = complex(rate * math.cos(angle), rate * math.sin(angle))
        for row in range(_ROW_COUNT):
            real, imaginary = 2 * row * GRID_SIZE + column, (2 * row + 1) * GRID_SIZE + column
            a, b = load_cell(spectrum, real), load_cell(spectrum, imaginary)
            for index, value in ((real, a * phase.real - b * phase.imag), (imaginary, a * phase.imag + b * phase.real)):
                store_cell(numerator, index, load_cell(numerator, index) * (1 - rate) + value)
            denominator[row, column] += rate * (sum_lanes(a * a + b * b) - denominator[row, column])
            phase *= y_step


@inline
def _interpolate_peak(before: float, peak: float, after: float) -> float:
    """Return the offset of the vertex of the parabola through three equally spaced values."""
    return (after - before) / max(4 * peak - 2 * before - 2 * after, 1e-12)


@kernel
def _find_peak(response: NDArray[np.float32]) -> tuple[float, float]:
    """Return the offset (x, y) of the highest response from the center."""
    row = column = GRID_SIZE // 2
    for y in range(1, GRID_SIZE - 1):
        for x in range(1, GRID_SIZE - 1):
            if response[y, x] > response[row, column]:
                row, column = y, x
    peak = response[row, column]
    x_fraction = _interpolate_peak(response[row, column - 1], peak, response[row, column + 1])
    y_fraction = _interpolate_peak(response[row - 1, column], peak, response[row + 1, column])
    center = GRID_SIZE // 2
    return column - center + min(max(x_fraction, -0.5), 0.5), row - center + min(max(y_fraction, -0.5), 0.5)


class CorrelationFilter:
    """Follows an object by the orientations of its luma gradients; a template of them scores each match."""

    min_similarity = 0.45

    def __init__(self, pixels: Pixels, box: RotatedBox) -> None:
        self._numerator = np.zeros((_ROW_COUNT, 2 * GRID_SIZE, CHANNEL_COUNT), np.float32)
        self._denominator = np.zeros((_ROW_COUNT, GRID_SIZE), np.float32)
        self._template = np.zeros((OBJECT_SIZE, OBJECT_SIZE, CHANNEL_COUNT), np.float32)
        self._trial_scale = _SCALE_STEP
        self._last_sample: tuple[weakref.ref[Pixels], Patch, NDArray[np.float32]] | None = None
        self.learn(pixels, box, 1.0)

    def locate(self, pixels: Pixels, box: RotatedBox, *, is_scale_known: bool) -> Match:
        """Return the best match within about two thirds of the box's size from `box`."""
        match, patch, spectrum = self._correlate(pixels, box)
        if not is_scale_known:
            # One other scale per frame: the same direction again after a success, else the opposite one.
            scaled = self._correlate(pixels, match.box.transform(scale=self._trial_scale))
            if scaled[0].part_similarity > match.part_similarity + 0.002:
                match, patch, spectrum = scaled
            else:
                self._trial_scale = 1 / self._trial_scale
        self._last_sample = weakref.ref(pixels), patch, spectrum
        return match

    def _correlate(self, pixels: Pixels, box: RotatedBox) -> tuple[Match, Patch, NDArray[np.float32]]:
        patch = sample_patch(pixels.gray, box)
        spectrum = compute_spectrum(patch.features)
        product = _apply_filter(self._numerator, self._denominator, spectrum)
        x_offset, y_offset = _find_peak(_Y_INVERSE @ (product @ _X_INVERSE).reshape(-1, GRID_SIZE))
        x, y = patch.x + x_offset * patch.cell_width, patch.y + y_offset * patch.cell_height
        similarities = match_template(self._template, patch.features, x_offset, y_offset, 0.0)
        return Match(RotatedBox(x, y, *box[2:]), *similarities), patch, spectrum

    def learn(self, pixels: Pixels, box: RotatedBox, rate: float) -> None:
        """Move the filter and the template toward the object at `box` by the fraction `rate`."""
        sample, self._last_sample = self._last_sample, None
        if sample is not None and sample[0]() is pixels and _is_reusable(sample[1], box):
            _, patch, spectrum = sample
        else:
            patch = sample_patch(pixels.gray, box)
            spectrum = compute_spectrum(patch.features)
        offset = _compute_offset(patch, box)
        _update_filter(self._numerator, self._denominator, spectrum, offset, rate)
        match_template(self._template, patch.features, *offset, rate)


def _compute_offset(patch: Patch, box: RotatedBox) -> tuple[float, float]:
    return (box.x - patch.x) / patch.cell_width, (box.y - patch.y) / patch.cell_height


def _is_reusable(patch: Patch, box: RotatedBox) -> bool:
    has_same_scale = abs(box.height / (OBJECT_SIZE * patch.cell_height) - 1) < 0.05
    return has_same_scale and math.hypot(*_compute_offset(patch, box)) <= _MAX_REUSED_OFFSET
