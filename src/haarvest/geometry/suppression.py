"""Greedy non-maximum suppression, in a time that grows with the number of boxes and not of pairs.

Each box is indexed by the top left corner of its bounds, in a grid whose side `2**octave` is at least theirs.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.geometry.rotated import ANGLE, RotatedBoxes, convert_to_unrotated
from haarvest.jit import inline, kernel

type Floats = NDArray[np.float32]

_GRID_BITS = 26


type OverlapLimits = tuple[float, float]
"""A box is suppressed above the first limit in IoU with a better one, or the second in coverage of the smaller box."""


@inline
def _get_grid_index(coordinate: float, octave: int) -> int:
    return min(max(math.floor(coordinate) >> octave, 0), (1 << _GRID_BITS) - 1)


@inline
def _pack_key(octave: int, row: int, column: int) -> int:
    return (((octave << _GRID_BITS) | row) << _GRID_BITS) | column


@inline
def _find_first(keys: NDArray[np.int64], key_order: NDArray[np.intp], key: int) -> int:
    low: Any = np.intp(0)
    high = len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[key_order[middle]] < key else (low, middle)
    return int(low)


@kernel
def _compute_keys(xyxy: Floats, is_rotated: bool) -> tuple[Floats, NDArray[np.int64]]:
    """Return bounds that contain each box, at any angle if `is_rotated`, and their grid cells."""
    bounds, keys = np.empty((len(xyxy), 4), np.float32), np.empty(len(xyxy), np.int64)
    for i in range(len(xyxy)):
        width, height = xyxy[i, 2] - xyxy[i, 0], xyxy[i, 3] - xyxy[i, 1]
        for axis in range(2):
            margin = (width if axis else height) / 2 * is_rotated
            bounds[i, axis], bounds[i, axis + 2] = xyxy[i, axis] - margin, xyxy[i, axis + 2] + margin
        side, octave = max(bounds[i, 2] - bounds[i, 0], bounds[i, 3] - bounds[i, 1]), 0
        while (1 << octave) < side and octave < 31:
            octave += 1
        keys[i] = _pack_key(octave, _get_grid_index(bounds[i, 1], octave), _get_grid_index(bounds[i, 0], octave))
    return bounds, keys


@kernel
def _fill_suppressors(
    xyxy: Floats,
    angles: Floats,
    bounds: Floats,
    keys: NDArray[np.int64],
    key_order: NDArray[np.intp],
    limits: tuple[float, float],
    suppressors: NDArray[np.intp],
    ious: NDArray[np.float64],
) -> None:
    for i in range(len(xyxy)):
        if suppressors[i] >= 0:
            continue
        suppressors[i], ious[i] = i, 1
        x0, y0, x1, y1 = xyxy[i, 0], xyxy[i, 1], xyxy[i, 2], xyxy[i, 3]
        area, angle = (x1 - x0) * (y1 - y0), angles[i] if len(angles) else 0.0
        cosine, sine = math.cos(angle), math.sin(angle)
        for octave in range(keys[key_order[0]] >> 2 * _GRID_BITS, (keys[key_order[-1]] >> 2 * _GRID_BITS) + 1):
            first_column = max(_get_grid_index(bounds[i, 0], octave) - 1, 0)
            first_row = max(_get_grid_index(bounds[i, 1], octave) - 1, 0)
            for row in range(first_row, _get_grid_index(bounds[i, 3], octave) + 1):
                last_key = _pack_key(octave, row, _get_grid_index(bounds[i, 2], octave))
                for position in range(_find_first(keys, key_order, _pack_key(octave, row, first_column)), len(keys)):
                    j = key_order[position]
                    if keys[j] > last_key:
                        break
                    if suppressors[j] >= 0:
                        continue
                    left, top, right, bottom = xyxy[j, 0], xyxy[j, 1], xyxy[j, 2], xyxy[j, 3]
                    other_area = (right - left) * (bottom - top)
                    if angle:  # Move the other center into this box's unrotated coordinates.
                        dx, dy = (left + right - x0 - x1) / 2, (top + bottom - y0 - y1) / 2
                        dx, dy = np.float32(cosine * dx + sine * dy - dx), np.float32(cosine * dy - sine * dx - dy)
                        left, top, right, bottom = left + dx, top + dy, right + dx, bottom + dy
                    overlap = max(min(x1, right) - max(x0, left), 0) * max(min(y1, bottom) - max(y0, top), 0)
                    union = area + other_area - overlap
                    if overlap > min(limits[0] * union, limits[1] * min(area, other_area)):
                        suppressors[j], ious[j] = i, overlap / union


def find_suppressors(
    xyxy: Floats, limits: OverlapLimits, angles: Floats | None = None
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the index of the box that suppresses each box, or its own index, and the IoU of the two.

    `xyxy` is finite and C-contiguous, best first. With `angles` in radians, two boxes are compared at the angle of
    the better one.
    """
    bounds, keys = _compute_keys(xyxy, angles is not None)
    suppressors, ious = np.full(len(xyxy), -1), np.empty(len(xyxy))
    angles = np.empty(0, np.float32) if angles is None else angles
    _fill_suppressors(
        xyxy, angles, bounds, keys, keys.argsort(kind="stable"), (float(limits[0]), float(limits[1])), suppressors, ious
    )
    return suppressors, ious


def select_distinct_boxes(boxes: RotatedBoxes, scores: Floats, limits: OverlapLimits) -> NDArray[np.intp]:
    """Return the indices of the boxes that no better box suppresses, best first."""
    order = np.argsort(-scores, kind="stable")
    suppressors, _ = find_suppressors(convert_to_unrotated(boxes[order]), limits, boxes[order, ANGLE])
    return order.compress(suppressors == np.arange(len(order)))
