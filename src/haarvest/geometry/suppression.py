"""Greedy non-maximum suppression, in a time that grows with the number of boxes and not of pairs.

Each box is indexed by the top left corner of its bounds, in a grid whose side `2**octave` is at least theirs.
"""

import math
from typing import Any

import numpy as np

from haarvest.geometry.rotated import ANGLE
from haarvest.geometry.sorting import rank_scores, sort_indices
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import get_address, get_array
from haarvest.jit.simd import Pointer, get_pointer

type OverlapLimits = tuple[float, float]
"""A box is suppressed above the first limit in IoU with a better one, or the second in coverage of the smaller box."""

SUPPRESSION_BYTES, SELECTION_BYTES = 16, 48
"""The scratch memory per box of `fill_suppressors` and of `select_distinct_rows`."""
_GRID_BITS = 26
_MAX_COORDINATE = 2.0**60


@inline
def _get_grid_index(coordinate: float, octave: int) -> int:
    bounded = min(coordinate, _MAX_COORDINATE) if coordinate > 0 else 0.0
    return min(int(bounded) >> octave, (1 << _GRID_BITS) - 1)


@inline
def _pack_key(octave: int, row: int, column: int) -> int:
    return (((octave << _GRID_BITS) | row) << _GRID_BITS) | column


@inline
def _find_first(keys: Pointer, key_order: Pointer, start: int, end: int, key: int) -> int:
    """Return the first position from `start` to `end` whose key is at least `key`."""
    length = end - start
    while length > 0:
        half = length >> 1
        start += (length - half) & -int(keys[key_order[start + half]] < key)
        length = half
    return start


@inline
def _compute_bounds(box: Pointer, is_rotated: bool) -> tuple[float, float, float, float]:
    """Return bounds that contain `box`, at any angle if `is_rotated`."""
    x_margin, y_margin = (box[3] - box[1]) / 2 * is_rotated, (box[2] - box[0]) / 2 * is_rotated
    return box[0] - x_margin, box[1] - y_margin, box[2] + x_margin, box[3] + y_margin


@subroutine
def fill_suppressors(
    xyxy: Pointer,
    angles: Pointer,
    is_rotated: bool,
    count: int,
    limits: OverlapLimits,
    suppressors: Pointer,
    ious: Pointer,
    scratch: int,
) -> None:
    """Write the int32 index of the box that suppresses each box, or its own index, and the float64 IoU of the two.

    `xyxy` is float32, best first. If `is_rotated`, two boxes are compared at the angle of the better one, in radians.
    """
    keys, key_order = get_array(scratch, 0, np.int64), get_array(scratch, 8 * count, np.int32)
    for i in range(count):
        bounds, octave = _compute_bounds(get_pointer(xyxy, 4 * i), is_rotated), 0
        side = max(bounds[2] - bounds[0], bounds[3] - bounds[1])
        while (1 << octave) < side and octave < 31:
            octave += 1
        keys[i] = _pack_key(octave, _get_grid_index(bounds[1], octave), _get_grid_index(bounds[0], octave))
        suppressors[i] = -1
    sort_indices(keys, count, key_order, get_pointer(key_order, count))
    for i in range(count):
        if suppressors[i] >= 0:
            continue
        suppressors[i], ious[i] = i, 1
        box = get_pointer(xyxy, 4 * i)
        x0, y0, x1, y1, bounds = box[0], box[1], box[2], box[3], _compute_bounds(box, is_rotated)
        area, angle = (x1 - x0) * (y1 - y0), angles[i] if is_rotated else 0.0
        cosine, sine = (math.cos(angle), math.sin(angle)) if angle else (1.0, 0.0)
        position = 0
        while position < count:  # Each iteration visits one row of one grid, or skips to the next that is occupied.
            key = keys[key_order[position]]
            octave, row = key >> 2 * _GRID_BITS, key >> _GRID_BITS & (1 << _GRID_BITS) - 1
            row = max(row, _get_grid_index(bounds[1], octave) - 1)
            if row > _get_grid_index(bounds[3], octave):
                position = _find_first(keys, key_order, position, count, _pack_key(octave + 1, 0, 0))
                continue
            first_key = _pack_key(octave, row, max(_get_grid_index(bounds[0], octave) - 1, 0))
            last_key = _pack_key(octave, row, _get_grid_index(bounds[2], octave))
            if key > last_key:
                first_key += 1 << _GRID_BITS
            position = _find_first(keys, key_order, position, count, first_key)
            while position < count and keys[key_order[position]] <= last_key:
                j = key_order[position]
                position += 1
                if suppressors[j] >= 0:
                    continue
                other = get_pointer(xyxy, 4 * j)
                left, top, right, bottom = other[0], other[1], other[2], other[3]
                other_area = (right - left) * (bottom - top)
                if angle:  # Move the other center into this box's unrotated coordinates.
                    dx, dy = (left + right - x0 - x1) / 2, (top + bottom - y0 - y1) / 2
                    dx, dy = np.float32(cosine * dx + sine * dy - dx), np.float32(cosine * dy - sine * dx - dy)
                    left, top, right, bottom = left + dx, top + dy, right + dx, bottom + dy
                overlap = max(min(x1, right) - max(x0, left), 0) * max(min(y1, bottom) - max(y0, top), 0)
                union = area + other_area - overlap
                if overlap > min(limits[0] * union, limits[1] * min(area, other_area)):
                    suppressors[j], ious[j] = i, overlap / union


@subroutine
def select_distinct_rows(
    rows: Pointer, row_size: int, scores: Pointer, count: int, limits: OverlapLimits, kept: Pointer, scratch: Any
) -> int:
    """Fill the `count` int32 `kept` with the indices of the unsuppressed boxes, best first. Return their number."""
    start = get_address(scratch)
    rank_scores(scores, 1, count, kept, start)
    ious, xyxy = get_array(start, 16 * count, np.float64), get_array(start, 24 * count, np.float32)
    angles, suppressors = get_array(start, 40 * count, np.float32), get_array(start, 44 * count, np.int32)
    for rank in range(count):
        row = get_pointer(rows, kept[rank] * row_size)
        for axis in range(2):
            radius = row[axis + 2] * np.float32(0.5)
            xyxy[4 * rank + axis], xyxy[4 * rank + axis + 2] = row[axis] - radius, row[axis] + radius
        angles[rank] = row[ANGLE]
    fill_suppressors(xyxy, angles, True, count, (float(limits[0]), float(limits[1])), suppressors, ious, start)
    kept_count = 0
    for rank in range(count):
        kept[kept_count] = kept[rank]
        kept_count += suppressors[rank] == rank
    return kept_count
