"""Gradient orientation features of the patch around a box, and the similarity of two sets of them.

The features are a grid of cells with eight float32 channels, one vector per cell. The box covers the central
`OBJECT_SIZE` cells of each side, whatever its size and shape.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.patches import sample_region
from haarvest.jit import inline, kernel
from haarvest.jit.simd import Vector, load_lanes, maximum, store_vector, sum_lanes

GRID_SIZE = 24
OBJECT_SIZE = 12
CHANNEL_COUNT = 8
# A cell is 2x2 pixels of the patch, whose margin feeds the gradient and the pooling.
_PATCH_SIZE = 2 * GRID_SIZE + 4
_COSINES = np.cos(np.arange(CHANNEL_COUNT) * np.pi / 4).astype(np.float32)
_SINES = np.sin(np.arange(CHANNEL_COUNT) * np.pi / 4).astype(np.float32)


class Patch(NamedTuple):
    """`features` (row, column, channel) centered on the image point (x, y), and the cell size in image pixels."""

    features: NDArray[np.float32]
    x: float
    y: float
    cell_width: float
    cell_height: float


@inline
def load_cell(cells: NDArray[np.float32], index: int) -> Vector:
    """Return the channels of the cell at the flat `index`."""
    return load_lanes(cells, CHANNEL_COUNT * index, CHANNEL_COUNT)


@inline
def store_cell(cells: NDArray[np.float32], index: int, channels: Vector) -> None:
    store_vector(cells, CHANNEL_COUNT * index, channels)


@inline
def _pool_cells(cells: NDArray[np.float32], first: int, stride: int) -> Vector:
    """Return the sum of four cells, from index `first` on, with weights 1, 3, 3, 1."""
    outer = load_cell(cells, first) + load_cell(cells, first + 3 * stride)
    return outer + (load_cell(cells, first + stride) + load_cell(cells, first + 2 * stride)) * 3


@kernel
def _compute_features(patch: NDArray[np.uint8], features: NDArray[np.float32]) -> None:
    side = _PATCH_SIZE - 2
    energy = np.empty((side, side, CHANNEL_COUNT), np.float32)
    cosines, sines = load_cell(_COSINES, 0), load_cell(_SINES, 0)
    energy_sum = cosines * 0
    for y in range(side):
        for x in range(side):
            dx = np.float32(np.int32(patch[y + 1, x + 2]) - np.int32(patch[y + 1, x]))
            dy = np.float32(np.int32(patch[y + 2, x + 1]) - np.int32(patch[y, x + 1]))
            # A gradient is the sum of its two nearest directions; these are the coefficients.
            across = cosines * dy - sines * dx
            coefficients = maximum(cosines * dx + sines * dy - maximum(across, across * -1), 0)
            store_cell(energy, y * side + x, coefficients)
            energy_sum += coefficients

    # Each cell is divided by its own energy. The floor keeps noise in flat cells small; pooling multiplies by 64.
    floor = 32 * (sum_lanes(energy_sum) / (side * side) + 1)
    pooled = np.empty((side, CHANNEL_COUNT), np.float32)
    for row in range(GRID_SIZE):
        for x in range(side):
            store_cell(pooled, x, _pool_cells(energy, 2 * row * side + x, side))
        for column in range(GRID_SIZE):
            cell = _pool_cells(pooled, 2 * column, 1)
            store_cell(features, row * GRID_SIZE + column, cell / (sum_lanes(cell) + floor))


def sample_patch(gray: NDArray[np.uint8], box: RotatedBox) -> Patch:
    """Return the features around `box`, ignoring its angle."""
    steps = box.width / (2 * OBJECT_SIZE), box.height / (2 * OBJECT_SIZE)
    sample = sample_region(gray, (box.x, box.y), steps, (_PATCH_SIZE, _PATCH_SIZE))
    features = np.empty((GRID_SIZE, GRID_SIZE, CHANNEL_COUNT), np.float32)
    _compute_features(sample.pixels, features)
    return Patch(features, sample.x, sample.y, 2 * sample.x_step, 2 * sample.y_step)


@inline
def _interpolate_cell(features: NDArray[np.float32], x: float, y: float) -> Vector:
    x, y = min(max(x, 0.0), GRID_SIZE - 1.001), min(max(y, 0.0), GRID_SIZE - 1.001)
    index, x_weight, y_weight = int(y) * GRID_SIZE + int(x), x - int(x), y - int(y)
    upper = load_cell(features, index) * (1 - x_weight) + load_cell(features, index + 1) * x_weight
    index += GRID_SIZE
    lower = load_cell(features, index) * (1 - x_weight) + load_cell(features, index + 1) * x_weight
    return upper * (1 - y_weight) + lower * y_weight


@kernel
def match_template(
    template: NDArray[np.float32], features: NDArray[np.float32], x_offset: float, y_offset: float, rate: float
) -> tuple[float, float]:
    """Compare `template` with the box at an offset (in cells) from the center of `features`.

    Returns the normalized correlation of the whole box and of its best half (left, right, top or bottom), with each
    quadrant's channel means removed. Then `template` moves toward the box by the fraction `rate`.
    """
    half, margin = OBJECT_SIZE // 2, (GRID_SIZE - OBJECT_SIZE) // 2
    moments = np.empty((4, 3))
    for quadrant in range(4):
        old_sum = new_sum = old_squares = new_squares = products = load_cell(_COSINES, 0) * 0
        for row in range(quadrant // 2 * half, quadrant // 2 * half + half):
            for column in range(quadrant % 2 * half, quadrant % 2 * half + half):
                old = load_cell(template, row * OBJECT_SIZE + column)
                new = _interpolate_cell(features, margin + column + x_offset, margin + row + y_offset)
                old_sum, new_sum, products = old_sum + old, new_sum + new, products + old * new
                old_squares, new_squares = old_squares + old * old, new_squares + new * new
                store_cell(template, row * OBJECT_SIZE + column, old + (new - old) * rate)
        moments[quadrant, 0] = sum_lanes(products - old_sum * new_sum / (half * half))
        moments[quadrant, 1] = sum_lanes(old_squares - old_sum * old_sum / (half * half))
        moments[quadrant, 2] = sum_lanes(new_squares - new_sum * new_sum / (half * half))
    best = -1.0
    for first, second in ((0, 1), (2, 3), (0, 2), (1, 3)):
        one, two = moments[first], moments[second]
        best = max(best, (one[0] + two[0]) / math.sqrt((one[1] + two[1]) * (one[2] + two[2]) + 1e-3))
    covariance = old_variance = new_variance = 0.0
    for sums in moments:
        covariance, old_variance, new_variance = covariance + sums[0], old_variance + sums[1], new_variance + sums[2]
    return covariance / math.sqrt(old_variance * new_variance + 1e-3), best
