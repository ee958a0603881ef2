"""Merging of a native model's hits: overlapping hits form a group, whose score is the sum of their margins."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import SCORE_SCALE, ChannelTables
from haarvest.jit import inline, kernel

REFERENCE_SCALE_FACTOR = 1.2
_MEMBER_IOU = 0.5  # A hit above this IoU with the group's best hit is a member.
_SUPPRESSION_IOU = 0.3  # A hit above this IoU, or this coverage of the smaller box, starts no group of its own.
_SUPPRESSION_COVERAGE = 0.6
_GRID_BITS = 26


class Groups(NamedTuple):
    """Merged hits, best first.

    Attributes:
        xyxy: (N, 4) means of the members' boxes, weighted by their squared margins.
        scores: (N,) sums of the members' margins, in units of the boosted sum.
        hit_counts: (N,) numbers of members.
    """

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    hit_counts: NDArray[np.int32]


def merge_hits(xyxy: NDArray[Any], margins: NDArray[Any], scale_factor: float = REFERENCE_SCALE_FACTOR) -> Groups:
    """Group hits greedily, from the highest margin down.

    Args:
        xyxy: (N, 4) finite boxes.
        margins: (N,) integer scores minus the threshold of the last stage; none is negative.
        scale_factor: Of the scan. Scores are normalized by it, since a finer pyramid gives an object more hits.
    """
    order = np.argsort(-margins.astype(np.int32), kind="stable")
    boxes, weights = xyxy[order].astype(np.float32, copy=False), margins[order].astype(np.float32) + 1
    keys, groups = _compute_keys(boxes), np.zeros((len(boxes), 6), np.float32)
    groups = groups[: _fill_groups(boxes, weights, keys, np.argsort(keys, kind="stable"), groups)]
    groups = groups[np.argsort(-groups[:, 4], kind="stable")]
    density = math.log(min(scale_factor, 1.5)) / math.log(REFERENCE_SCALE_FACTOR)
    return Groups(groups[:, :4], groups[:, 4] * (density / SCORE_SCALE), groups[:, 5].astype(np.int32))


def apply_branch_sizes(cascade: Cascade, xyxy: NDArray[Any], stages: NDArray[Any]) -> NDArray[Any]:
    """Return the boxes of hits, resized about their centers for the leaf `stages` that accepted them."""
    classifiers = cascade.classifiers
    if not (isinstance(classifiers, ChannelTables) and classifiers.branch_sizes):
        return xyxy
    leaves = np.flatnonzero(cascade.stages.is_leaf)
    factors = np.divide(classifiers.branch_sizes, classifiers.object_size)
    growth = (xyxy[:, 2:] - xyxy[:, :2]) / 2 * (factors.take(leaves.searchsorted(stages), axis=0, mode="wrap") - 1)
    resized: NDArray[Any] = xyxy + np.hstack([-growth, growth])
    return resized


def compute_confidence(scores: NDArray[np.float32], calibration: tuple[float, float]) -> NDArray[np.float32]:
    """Return `sigmoid(slope * ln(scores) + intercept)` for `calibration = (slope, intercept)`."""
    slope, intercept = calibration
    confidence: NDArray[np.float32] = np.exp(-np.logaddexp(0, -slope * np.log(scores) - intercept))
    return confidence


@inline
def _get_grid_index(coordinate: float, octave: int) -> int:
    return min(max(math.floor(coordinate) >> octave, 0), (1 << _GRID_BITS) - 1)


@inline
def _pack_key(octave: int, row: int, column: int) -> int:
    return (((octave << _GRID_BITS) | row) << _GRID_BITS) | column


@kernel
def _compute_keys(boxes: NDArray[np.float32]) -> NDArray[np.int64]:
    """Index each box by its top left corner, in a grid whose side `2**octave` is at least the box's."""
    keys = np.empty(len(boxes), np.int64)
    for i in range(len(boxes)):
        side, octave = max(boxes[i, 2] - boxes[i, 0], boxes[i, 3] - boxes[i, 1]), 0
        while (1 << octave) < side and octave < 31:
            octave += 1
        keys[i] = _pack_key(octave, _get_grid_index(boxes[i, 1], octave), _get_grid_index(boxes[i, 0], octave))
    return keys


@inline
def _find_first(keys: NDArray[np.int64], key_order: NDArray[np.intp], key: int) -> int:
    low: Any = np.intp(0)
    high = len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[key_order[middle]] < key else (low, middle)
    return int(low)


@kernel
def _fill_groups(
    boxes: NDArray[np.float32],
    weights: NDArray[np.float32],
    keys: NDArray[np.int64],
    key_order: NDArray[np.intp],
    groups: NDArray[np.float32],
) -> int:
    """Write rows of (xyxy, score, hit count) and return their number. Each group visits only nearby grid cells."""
    is_used, sums, group_count = np.zeros(len(boxes), np.bool_), np.empty(5), 0
    for i in range(len(boxes)):
        if is_used[i]:
            continue
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        for k in range(5):
            sums[k] = 0.0
        for octave in range(keys[key_order[0]] >> 2 * _GRID_BITS, (keys[key_order[-1]] >> 2 * _GRID_BITS) + 1):
            for row in range(max(_get_grid_index(y0, octave) - 1, 0), _get_grid_index(y1, octave) + 1):
                first_key = _pack_key(octave, row, max(_get_grid_index(x0, octave) - 1, 0))
                last_key = _pack_key(octave, row, _get_grid_index(x1, octave))
                for position in range(_find_first(keys, key_order, first_key), len(keys)):
                    j = key_order[position]
                    if keys[j] > last_key:
                        break
                    if is_used[j]:
                        continue
                    width = min(x1, boxes[j, 2]) - max(x0, boxes[j, 0])
                    overlap = max(width, 0) * max(min(y1, boxes[j, 3]) - max(y0, boxes[j, 1]), 0)
                    other_area = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                    union = area + other_area - overlap
                    is_used[j] = overlap > min(_SUPPRESSION_IOU * union, _SUPPRESSION_COVERAGE * min(area, other_area))
                    if j == i or overlap > _MEMBER_IOU * union:
                        squared = np.float64(weights[j]) * weights[j]
                        for k in range(4):
                            sums[k] += squared * boxes[j, k]
                        sums[4] += squared
                        groups[group_count, 4] += weights[j]
                        groups[group_count, 5] += 1
        for k in range(4):
            groups[group_count, k] = sums[k] / sums[4]
        group_count += 1
    return group_count
