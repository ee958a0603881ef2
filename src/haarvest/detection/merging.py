"""Merging of a native model's hits: overlapping hits form a group, whose score is the sum of their margins."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import SCORE_SCALE
from haarvest.cascade.verifier import GROUP_OVERLAP
from haarvest.geometry.suppression import OverlapLimits, find_suppressors
from haarvest.jit import kernel

REFERENCE_SCALE_FACTOR = 1.2
_MEMBER_IOU = 0.5  # A hit above this IoU with the group's best hit is a member.


class Groups(NamedTuple):
    """Merged hits, best first.

    Attributes:
        xyxy: (N, 4) means of the members' boxes, weighted by their squared margins.
        scores: (N,) sums of the members' margins, in units of the boosted sum.
        hit_counts: (N,) numbers of members.
        best_hits: (N,) indices of each group's best hit.
    """

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    hit_counts: NDArray[np.int32]
    best_hits: NDArray[np.intp]


def merge_hits(
    xyxy: NDArray[Any],
    margins: NDArray[Any],
    scale_factor: float = REFERENCE_SCALE_FACTOR,
    limits: OverlapLimits = GROUP_OVERLAP,
) -> Groups:
    """Group hits greedily, from the highest margin down.

    Args:
        xyxy: (N, 4) finite boxes.
        margins: (N,) integer scores minus the threshold of the last stage; none is negative.
        scale_factor: Of the scan. Scores are normalized by it, since a finer pyramid gives an object more hits.
        limits: A hit that overlaps a better one beyond these starts no group of its own.
    """
    order = np.argsort(-margins.astype(np.int32), kind="stable")
    boxes, weights = xyxy[order].astype(np.float32, copy=False), margins[order].astype(np.float32) + 1
    suppressors, ious = find_suppressors(boxes, limits)
    groups = _sum_members(boxes, weights, suppressors, ious).astype(np.float32)
    ranks = np.argsort(-groups[:, 4], kind="stable")
    groups, best_hits = groups[ranks], order[suppressors == np.arange(len(order))][ranks]
    density = math.log(min(scale_factor, 1.5)) / math.log(REFERENCE_SCALE_FACTOR)
    return Groups(groups[:, :4], groups[:, 4] * (density / SCORE_SCALE), groups[:, 5].astype(np.int32), best_hits)


def compute_sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    probabilities: NDArray[Any] = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def compute_confidence(scores: NDArray[np.float32], calibration: tuple[float, float]) -> NDArray[np.float32]:
    """Return `sigmoid(slope * ln(scores) + intercept)` for `calibration = (slope, intercept)`."""
    slope, intercept = calibration
    return compute_sigmoid(slope * np.log(scores) + intercept)


@kernel
def _sum_members(
    boxes: NDArray[np.float32], weights: NDArray[np.float32], suppressors: NDArray[np.intp], ious: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return a row of (mean xyxy, sum of weights, member count) per group."""
    sums, rows, group_count = np.zeros((len(boxes), 7)), np.empty(len(boxes), np.intp), 0
    for i in range(len(boxes)):
        if suppressors[i] == i:
            rows[i], group_count = group_count, group_count + 1
        if ious[i] > _MEMBER_IOU:
            row, squared = sums[rows[suppressors[i]]], np.float64(weights[i]) * weights[i]
            row[4], row[5], row[6] = row[4] + weights[i], row[5] + 1, row[6] + squared
            for k in range(4):
                row[k] += squared * boxes[i, k]
    for group in range(group_count):
        for k in range(4):
            sums[group, k] /= sums[group, 6]
    return sums[:group_count]
