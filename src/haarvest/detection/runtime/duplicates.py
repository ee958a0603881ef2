"""Suppression among detection rows from several searches."""

import math

import numpy as np

from haarvest.flat import CONFIDENCE, DEGREES
from haarvest.geometry.sorting import rank_scores
from haarvest.geometry.suppression import SUPPRESSION_BYTES, OverlapLimits, fill_suppressors
from haarvest.jit import subroutine
from haarvest.jit.memory import Struct, allocate, allocate_array, copy_bytes, is_exhausted
from haarvest.jit.simd import Pointer, get_pointer, load_lanes, pack_bits, store_vector


@subroutine
def suppress_duplicates(job: Struct, rows: Pointer, count: int, limits: OverlapLimits, keeps_classes: bool) -> None:
    """Make the distinct `rows` the results of `job`, best first, unless that exhausts the arena.

    With `keeps_classes`, a row stays if it has the very box of a better one, as an object's other classes do.
    """
    arena, size = job.arena, job.row_size
    job.results, job.result_count = allocate(arena, 4 * size * count), 0
    order, suppressors = allocate_array(arena, count, np.int32), allocate_array(arena, count, np.int32)
    xyxy, angles = allocate_array(arena, 4 * count, np.float32), allocate_array(arena, count, np.float32)
    ious, scratch = allocate_array(arena, count, np.float64), allocate(arena, SUPPRESSION_BYTES * count)
    if is_exhausted(arena):
        return
    rank_scores(get_pointer(rows, CONFIDENCE), size, count, order, scratch)
    for rank in range(count):
        store_vector(xyxy, 4 * rank, load_lanes(rows, order[rank] * size, 4))
        angles[rank] = math.radians(float(rows[order[rank] * size + DEGREES]))
    limits = limits[0], limits[1] if limits[1] < 1 else 2.0  # The coverage of a nested box may round to more than 1.
    fill_suppressors(xyxy, angles, True, count, limits, suppressors, ious, scratch)
    for rank in range(count):
        has_same_box = pack_bits(load_lanes(xyxy, 4 * rank, 4) != load_lanes(xyxy, 4 * suppressors[rank], 4)) == 0
        if suppressors[rank] == rank or (keeps_classes and has_same_box):
            copy_bytes(job.results + 4 * size * job.result_count, get_pointer(rows, order[rank] * size), 4 * size)
            job.result_count += 1
