"""Merging of a native model's hits: overlapping hits form a group, whose score is the sum of their margins."""

import math

import numpy as np

from haarvest.cascade.tables import SCORE_SCALE
from haarvest.flat import define_struct
from haarvest.geometry.sorting import rank_scores
from haarvest.geometry.suppression import SUPPRESSION_BYTES, OverlapLimits, fill_suppressors
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import (
    Struct,
    allocate,
    allocate_array,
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
"""Merged hits. The box is the mean of the members' boxes, weighted by their squared margins."""
_GROUP_SIZE = GROUP.itemsize
_WEIGHT, _SQUARED_WEIGHT, _MEMBER_COUNT, _BEST_HIT, _SUM_COUNT = range(4, 9)
MERGING_BYTES, GROUP_BYTES = 32 + SUPPRESSION_BYTES, _GROUP_SIZE + 8 * _SUM_COUNT + 8
"""The memory of `find_groups` per hit, and per group."""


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
    """Group hits greedily, from the highest margin down. A hit beyond the `limits` of a better one starts no group.

    Return the address and the number of the `GROUP` structs, best first; none if `arena` is exhausted.
    """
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
