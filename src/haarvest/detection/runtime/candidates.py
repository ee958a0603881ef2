"""The steps that turn a scan's hits into candidates with confidences, best first."""

import math

import numpy as np

from haarvest.cascade.verifier import GROUP_OVERLAP
from haarvest.detection.clusters import CLUSTER, DEFAULT_TOLERANCE
from haarvest.detection.grouping import find_clusters
from haarvest.detection.merging import GROUP, find_groups
from haarvest.detection.runtime.common import append_candidate, get_model, shift_candidates
from haarvest.detection.runtime.structs import CLUSTERS, JOB, PROPOSALS, RELAXED, STAGE, UPRIGHT
from haarvest.flat import ERROR_WORKSPACE
from haarvest.geometry.sorting import sort_indices
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import (
    Struct,
    align,
    allocate,
    allocate_array,
    copy_bytes,
    get_array,
    get_struct,
    is_exhausted,
    view_struct,
)
from haarvest.jit.simd import Pointer, count_trailing_zeros, get_pointer
from haarvest.scan.levels import SORT_BYTES, compute_box, sort_hits
from haarvest.scan.structs import HIT, LEVEL, SCANNER

_HIT_SIZE, _CLUSTER_WORDS = HIT.itemsize, CLUSTER.itemsize // 4
BOX_BYTES = 22
"""Of a native hit's float32 box, float32 margin and int16 class."""
_EVEN_ODDS_NEIGHBOR_COUNT = 4


@inline
def _sort_hits(job: Struct) -> Pointer:
    """Move the hits over the scan's memory, and return their order. The arena is exhausted if they did not fit."""
    scan, arena, count = job.scan, job.arena, job.scan.hit_count
    if count > scan.hit_capacity:
        arena.top = arena.end + 1
        return get_array(0, 0, np.int32)
    copy_bytes(job.octaves, scan.hits, count * _HIT_SIZE)
    scan.hits, arena.top = job.octaves, job.octaves + count * _HIT_SIZE
    order = allocate_array(arena, count, np.int32)
    top, scratch = arena.top, allocate(arena, count * SORT_BYTES)
    if not is_exhausted(arena):
        sort_hits(scan.levels, scan.hits, count, order, scratch)
        arena.top = top
    return order


@inline
def _finish_view(job: Struct) -> int:
    if is_exhausted(job.arena):
        return ERROR_WORKSPACE
    if job.options.has_region and not job.options.angle_count:
        shift_candidates(job, 0, np.float32(job.options.left), np.float32(job.options.top))
    job.arena.top, job.next_step = job.view_start, job.after_grouping
    return 0


@subroutine
def group_opencv_hits(memory: Pointer, _thread_index: int) -> int:
    """Find OpenCV's result: grouped, and only then clipped to the image."""
    job = view_struct(memory, JOB)
    scan, arena, order = job.scan, job.arena, _sort_hits(job)
    xyxy = allocate_array(arena, 4 * scan.hit_count, np.int64)
    scores, count = allocate_array(arena, scan.hit_count, np.float64), 0
    if is_exhausted(arena):
        return ERROR_WORKSPACE
    for index in range(scan.hit_count):
        hit, previous = get_struct(scan.hits, order[index], HIT), get_struct(scan.hits, order[max(index - 1, 0)], HIT)
        # A window counts once, for the first branch that accepts it.
        if index == 0 or hit.column != previous.column or hit.row != previous.row or hit.level != previous.level:
            box, row = compute_box(get_struct(scan.levels, hit.level, LEVEL), hit, False), get_pointer(xyxy, 4 * count)
            (row[0], row[1], row[2], row[3]), scores[count] = box, hit.score
            count += 1
            if job.options.output == PROPOSALS:
                append_candidate(job, box, -1.0, 0.0, 0)
    size, min_neighbors = (job.source.width, job.source.height), job.options.min_neighbors
    clusters, count = find_clusters(arena, xyxy, scores, count, min_neighbors, DEFAULT_TOLERANCE, size)
    if job.options.output == CLUSTERS:
        job.results, job.result_count, job.row_size = clusters, count, _CLUSTER_WORDS
    elif not is_exhausted(arena):  # The arrays of the hits are free.
        for index in range(count):
            xyxy[index] = 2**31 - get_struct(clusters, index, CLUSTER).count
        sort_indices(xyxy, count, order, get_array(scores, 0, np.int32))
        for index in range(count):
            cluster = get_struct(clusters, order[index], CLUSTER)
            box = float(cluster.left), float(cluster.top), float(cluster.right), float(cluster.bottom)
            append_candidate(job, box, cluster.count / (cluster.count + _EVEN_ODDS_NEIGHBOR_COUNT), 0.0, 0)
    return _finish_view(job)


@inline
def _view_boxes(memory: int, capacity: int) -> tuple[Pointer, Pointer, Pointer]:
    """Return the arrays of boxes, margins and classes in `capacity * BOX_BYTES` bytes."""
    return (
        get_array(memory, 0, np.float32),
        get_array(memory, 16 * capacity, np.float32),
        get_array(memory, 20 * capacity, np.int16),
    )


@inline
def _group_copy(job: Struct, order: Pointer, first_stage: int, degrees: float, is_last: bool) -> None:
    """Append the candidates of the copy of the cascade that starts at `first_stage` of the scanner."""
    model, scan, arena, stages = get_model(job), job.scan, job.arena, job.model + get_model(job).stages
    memory, count = allocate(arena, BOX_BYTES * scan.hit_count), 0
    xyxy, margins, class_ids = _view_boxes(memory, scan.hit_count)
    for index in range(0 if is_exhausted(arena) else scan.hit_count):
        hit = get_struct(scan.hits, order[index], HIT)
        if not first_stage <= hit.stage < first_stage + model.stage_count:
            continue
        level, stage = get_struct(scan.levels, hit.level, LEVEL), get_struct(stages, hit.stage - first_stage, STAGE)
        left, top, right, bottom = compute_box(level, hit, True)
        x_growth, y_growth = (right - left) / 2 * (stage.x_factor - 1), (bottom - top) / 2 * (stage.y_factor - 1)
        box, row = (left - x_growth, top - y_growth, right + x_growth, bottom + y_growth), get_pointer(xyxy, 4 * count)
        thresholds = get_array(level.scanner, view_struct(level.scanner, SCANNER).thresholds, np.float32)
        row[0], row[1], row[2], row[3] = box
        margins[count], class_ids[count], count = hit.score - thresholds[hit.stage], stage.class_id, count + 1
        if job.options.output == PROPOSALS:
            append_candidate(job, box, -1.0, degrees, 0)
    if is_last and not is_exhausted(arena):  # The hits are no longer needed.
        copy_bytes(align(scan.hits), memory, BOX_BYTES * scan.hit_count)
        arena.top = scan.hits
        xyxy, margins, class_ids = _view_boxes(allocate(arena, BOX_BYTES * scan.hit_count), scan.hit_count)
    is_verified = job.options.verify and job.variant != RELAXED
    limits = (model.candidate_iou, model.candidate_coverage) if is_verified else GROUP_OVERLAP
    groups, group_count = find_groups(arena, xyxy, margins, count, job.options.scale_factor, limits)
    for index in range(group_count):
        group = get_struct(groups, index, GROUP)
        if group.hit_count > job.options.min_neighbors:
            confidence = 1 / (1 + math.exp(-(model.slope * math.log(float(group.score)) + model.intercept)))
            box = float(group.left), float(group.top), float(group.right), float(group.bottom)
            append_candidate(job, box, confidence, degrees, class_ids[group.best_hit])


@subroutine
def group_native_hits(memory: Pointer, _thread_index: int) -> int:
    """Merge the hits of each copy of the cascade. A candidate has its copy's angle, and may extend past the image."""
    job = view_struct(memory, JOB)
    order, first_stage, turns = _sort_hits(job), 0, UPRIGHT if job.variant == RELAXED else job.variant
    top = job.arena.top
    while turns and not is_exhausted(job.arena):
        job.arena.top = top
        _group_copy(job, order, first_stage, 90.0 * count_trailing_zeros(turns), turns & turns - 1 == 0)
        first_stage, turns = first_stage + get_model(job).stage_count, turns & turns - 1
    return _finish_view(job)
