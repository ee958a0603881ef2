"""Merging of a native model's hits: overlapping hits form a group, whose score is the sum of their margins."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import SCORE_SCALE
from haarvest.cascade.verifier import GROUP_OVERLAP
from haarvest.flat import ALIGNMENT, define_struct
from haarvest.geometry.sorting import rank_scores
from haarvest.geometry.suppression import SUPPRESSION_BYTES, OverlapLimits, fill_suppressors
from haarvest.jit import inline, kernel, subroutine
from haarvest.jit.memory import (
    Struct,
    allocate,
    allocate_array,
    create_arena,
    get_address,
    get_array,
    get_struct,
    is_exhausted,
)
from haarvest.jit.simd import Pointer, convert, get_pointer, load_lanes, store_vector

REFERENCE_SCALE_FACTOR = 1.2
_MEMBER_IOU = 0.5  # A hit above this IoU with the group's best hit is a member.

GROUP = define_struct(
    left=np.float32, top=np.float32, right=np.float32, bottom=np.float32,
    score=np.float32, hit_count=np.int32, best_hit=np.int32,
)  # fmt: skip
"""One row of `Groups`."""
_GROUP_SIZE = GROUP.itemsize
_WEIGHT, _SQUARED_WEIGHT, _MEMBER_COUNT, _BEST_HIT, _SUM_COUNT = range(4, 9)
MERGING_BYTES, GROUP_BYTES = 32 + SUPPRESSION_BYTES, _GROUP_SIZE + 8 * _SUM_COUNT + 8
"""The memory of `find_groups` per hit, and per group."""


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


@inline
def _add_member(sums: Pointer, box: Pointer, margin: np.float32) -> None:
    weight = np.float64(margin + np.float32(1))
    store_vector(sums, 0, load_lanes(sums, 0, 4) + convert(load_lanes(box, 0, 4), np.float64) * (weight * weight))
    sums[_WEIGHT] += weight
    sums[_SQUARED_WEIGHT] += weight * weight
    sums[_MEMBER_COUNT] += 1


@subroutine
def find_groups(
    arena: Struct, xyxy: Pointer, margins: Pointer, count: int, scale_factor: float, limits: OverlapLimits
) -> tuple[int, int]:
    """Return the address and the number of the `GROUP` structs of `merge_hits`; none if `arena` is exhausted."""
    order, boxes = allocate_array(arena, count, np.int32), allocate_array(arena, 4 * count, np.float32)
    suppressors, ious = allocate_array(arena, count, np.int32), allocate_array(arena, count, np.float64)
    scratch = allocate(arena, count * SUPPRESSION_BYTES)
    if is_exhausted(arena):
        return 0, 0
    rank_scores(margins, 1, count, order, scratch)
    for rank in range(count):
        store_vector(boxes, 4 * rank, load_lanes(xyxy, 4 * order[rank], 4))
    fill_suppressors(boxes, boxes, False, count, limits, suppressors, ious, scratch)
    group_indices, group_count = get_array(scratch, 0, np.int32), 0
    for rank in range(count):
        group_indices[rank] = group_count
        group_count += suppressors[rank] == rank

    groups, all_sums = (
        allocate(arena, group_count * _GROUP_SIZE),
        allocate_array(arena, group_count * _SUM_COUNT, np.float64),
    )
    scores, ranks = allocate_array(arena, group_count, np.float32), allocate_array(arena, group_count, np.int32)
    if is_exhausted(arena):
        return 0, 0
    for index in range(group_count * _SUM_COUNT):
        all_sums[index] = 0
    for rank in range(count):
        group_index = group_indices[suppressors[rank]]
        sums = get_pointer(all_sums, group_index * _SUM_COUNT)
        if ious[rank] > _MEMBER_IOU:
            _add_member(sums, get_pointer(boxes, 4 * rank), margins[order[rank]])
        sums[_BEST_HIT], scores[group_index] = order[suppressors[rank]], sums[_WEIGHT]
    rank_scores(scores, 1, group_count, ranks, scratch)
    density = math.log(min(scale_factor, 1.5)) / math.log(REFERENCE_SCALE_FACTOR)
    for rank in range(group_count):
        group, sums = get_struct(groups, rank, GROUP), get_pointer(all_sums, ranks[rank] * _SUM_COUNT)
        store_vector(
            get_array(group, 0, np.float32), 0, convert(load_lanes(sums, 0, 4) / sums[_SQUARED_WEIGHT], np.float32)
        )
        group.score = scores[ranks[rank]] * np.float32(density / SCORE_SCALE)
        group.hit_count, group.best_hit = sums[_MEMBER_COUNT], sums[_BEST_HIT]
    return groups, group_count


@kernel
def _merge_hits(
    xyxy: NDArray[np.float32],
    margins: NDArray[np.float32],
    scale_factor: float,
    limits: OverlapLimits,
    memory: NDArray[np.uint8],
) -> tuple[int, int]:
    arena, boxes = create_arena(memory), get_pointer(xyxy, 0)
    address, count = find_groups(arena, boxes, get_pointer(margins, 0), len(xyxy), scale_factor, limits)
    return address - get_address(memory), count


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
    memory = np.empty(len(xyxy) * (MERGING_BYTES + GROUP_BYTES) + 16 * ALIGNMENT, np.uint8)
    arrays = np.array(xyxy, np.float32, order="C"), np.array(margins, np.float32)
    offset, count = _merge_hits(*arrays, float(scale_factor), (float(limits[0]), float(limits[1])), memory)
    groups = np.frombuffer(memory, GROUP, count, offset).copy()
    boxes = np.column_stack([groups[name] for name in ("left", "top", "right", "bottom")])
    return Groups(boxes, groups["score"], groups["hit_count"], groups["best_hit"].astype(np.intp))


def compute_sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    probabilities: NDArray[Any] = np.exp(-np.logaddexp(0, -logits))
    return probabilities
