"""The windows of a tile that have not been rejected yet, and how stages run on them.

A *group* is a row of (position, mask): `LANE_COUNT` adjacent windows, of which those in the bit mask survive. Groups
are sorted and do not overlap. After each stage the survivors are covered again with as few groups as possible. When
most lanes are empty, they are *packed* instead: the table entries of `LANE_COUNT` unrelated windows, a *batch*, are
transposed into a small table in which they are adjacent. No stage ever gathers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline
from haarvest.jit.simd import (
    BLOCK_BYTES,
    LANE_COUNT,
    Pointer,
    broadcast,
    count_set_bits,
    count_trailing_zeros,
    get_pointer,
    load_vector,
    store_vector,
    transpose_blocks,
)
from haarvest.scan.layout import Layout, allocate_aligned
from haarvest.scan.plan import END_STAGE, FIRST_STAGE, SLOT, SOURCE_SLOT, Program, Schedule, evaluate_stage

ALL_LANES = (1 << LANE_COUNT) - 1
_EVEN_LANES = ALL_LANES // 3


class Workspace(NamedTuple):
    """The memory of one thread. `norms` and each slot of `scores` are indexed by position, and end with one batch."""

    pixels: NDArray[np.uint8]
    table: NDArray[Any]
    packed_table: NDArray[Any]
    norms: NDArray[Any]
    scores: NDArray[Any]
    groups: NDArray[np.int64]
    group_counts: NDArray[np.int64]
    positions: NDArray[np.int64]
    skip_positions: NDArray[np.int64]
    scratch: NDArray[np.int64]
    """For the evaluator: 8 rows of `pixels.shape[2]` values."""


def create_workspace(layout: Layout, program: Program, schedule: Schedule) -> Workspace:
    """Allocate the memory for scanning tiles of `layout`."""
    table_dtype, norm_dtype, score_dtype = map(np.dtype, program.dtypes)
    slot_count = int(schedule.segments[:, SLOT].max()) + 1
    position_count = layout.tile_rows * layout.pitch + 2 * LANE_COUNT
    pixel_rows, pixel_pitch = layout.plane_size // layout.pitch * layout.step, (layout.pitch + LANE_COUNT) * layout.step
    pixels = allocate_aligned(program.image_plane_count * pixel_rows * pixel_pitch, np.dtype(np.uint8))
    packed_size = len(schedule.block_offsets) * BLOCK_BYTES // table_dtype.itemsize * LANE_COUNT
    return Workspace(
        pixels=pixels.reshape(-1, pixel_rows, pixel_pitch),
        table=allocate_aligned(program.plane_count * layout.plane_size, table_dtype),
        packed_table=allocate_aligned(packed_size, table_dtype),
        norms=allocate_aligned(position_count, norm_dtype),
        scores=allocate_aligned(slot_count * position_count, score_dtype).reshape(slot_count, -1),
        groups=np.zeros((slot_count, 2 * position_count), np.int64),
        group_counts=np.zeros(slot_count, np.int64),
        positions=np.zeros(position_count, np.int64),
        skip_positions=np.zeros(layout.tile_rows, np.int64),
        scratch=allocate_aligned(8 * pixel_pitch, np.dtype(np.int64)),
    )


@inline
def _regroup(groups: Pointer, group_count: int) -> tuple[int, int]:
    """Cover the survivors greedily, in place and without branches. Return the numbers of groups and of windows."""
    last_index, last_position, last_mask, window_count = 0, -LANE_COUNT, 0, 0
    for index in range(group_count):
        position, mask = groups[2 * index], groups[2 * index + 1]
        window_count += count_set_bits(mask)
        gap = position - last_position
        gap = (gap | (LANE_COUNT - gap) >> 40) & 63  # LLVM compiles `min`, or a shift by 63, to a branch.
        last_mask |= mask << gap & ALL_LANES
        mask &= ~(ALL_LANES >> gap)
        groups[2 * last_index], groups[2 * last_index + 1] = last_position, last_mask
        shift = count_trailing_zeros(mask) & 63
        starts_group = -int(mask != 0)
        last_index -= starts_group & -int(last_mask != 0)
        last_position += (position + shift - last_position) & starts_group
        last_mask = last_mask & ~starts_group | mask >> shift
    groups[2 * last_index], groups[2 * last_index + 1] = last_position, last_mask
    return last_index + (last_mask != 0), window_count


@inline
def list_positions(groups: Pointer, group_count: int, positions: Pointer) -> int:
    """Write the position of each survivor, and return their number."""
    count = 0
    for index in range(group_count):
        mask = groups[2 * index + 1]
        while mask:
            positions[count] = groups[2 * index] + count_trailing_zeros(mask)
            count += 1
            mask &= mask - 1
    return count


@inline
def _find_skipped(rejected: int, is_first_skipped: int) -> int:
    """Return the lanes that follow a rejected lane which is not skipped itself; the next group's is the top bit."""
    rejected &= ~is_first_skipped
    even_starts = rejected & ~(rejected << 1) & _EVEN_LANES
    even_runs = rejected & ~(rejected + even_starts)
    return (even_runs & _EVEN_LANES | rejected & ~even_runs & ~_EVEN_LANES) << 1 | is_first_skipped


@inline
def get_slot(workspace: Workspace, slot: int) -> tuple[Pointer, Pointer]:
    """Return the groups and the scores of `slot`."""
    groups, scores = workspace.groups, workspace.scores
    return get_pointer(groups, slot * groups.shape[1]), get_pointer(scores, slot * scores.shape[1])


@inline
def _run_adjacent(evaluator: Any, pitch: int, schedule: Schedule, workspace: Workspace, slot: int, stage: int) -> None:
    """Run one stage on each group, in place."""
    groups, scores = get_slot(workspace, slot)
    program, skips, row = get_pointer(schedule.programs, 0), stage == 0 and schedule.skips_after_rejection, 0
    kept_count = 0
    for index in range(workspace.group_counts[slot]):
        position, mask = groups[2 * index], groups[2 * index + 1]
        table, norms = get_pointer(workspace.table, position), get_pointer(workspace.norms, position)
        passed = evaluate_stage(evaluator, stage, program, table, norms, get_pointer(scores, position), mask)
        if skips:
            while position >= (row + 1) * pitch:
                row += 1
            skip_position = get_pointer(workspace.skip_positions, row)
            skipped = _find_skipped(mask & ~passed, int(skip_position[0] == position))
            skip_position[0] = (position + LANE_COUNT + 1) * (skipped >> LANE_COUNT) - 1
            passed &= ~skipped
        groups[2 * kept_count], groups[2 * kept_count + 1] = position, passed
        kept_count += passed != 0
    workspace.group_counts[slot] = kept_count


@inline
def _run_packed(evaluator: Any, schedule: Schedule, workspace: Workspace, slot: int, stages: tuple[int, int]) -> None:
    """Run the range `stages` on batches of the survivors, and leave a group per window that passes."""
    groups, scores = get_slot(workspace, slot)
    norms, positions = get_pointer(workspace.norms, 0), get_pointer(workspace.positions, 0)
    batch_start = len(workspace.norms) - LANE_COUNT
    batch_norms, batch_scores = get_pointer(norms, batch_start), get_pointer(scores, batch_start)
    program, table = get_pointer(schedule.programs, schedule.programs.size // 2), get_pointer(workspace.packed_table, 0)
    packed_block_size = LANE_COUNT * BLOCK_BYTES // workspace.table.itemsize
    window_count, group_count = list_positions(groups, workspace.group_counts[slot], positions), 0
    store_vector(positions, window_count, broadcast(positions[window_count - 1]))
    for first in range(0, window_count, LANE_COUNT):
        starts = get_pointer(positions, first)
        for lane in range(LANE_COUNT):
            batch_norms[lane], batch_scores[lane] = norms[starts[lane]], scores[starts[lane]]
        for block in range(schedule.block_counts[stages[1]]):
            source = get_pointer(workspace.table, get_pointer(schedule.block_offsets, block)[0])
            transpose_blocks(source, starts, get_pointer(table, block * packed_block_size))
        stage, mask = stages[0], (1 << min(window_count - first, LANE_COUNT)) - 1
        while stage < stages[1] and mask:
            mask = evaluate_stage(evaluator, stage, program, table, batch_norms, batch_scores, mask)
            stage += 1
        while mask:
            lane = count_trailing_zeros(mask)
            scores[starts[lane]] = batch_scores[lane]
            groups[2 * group_count], groups[2 * group_count + 1] = starts[lane], 1
            group_count += 1
            mask &= mask - 1
    workspace.group_counts[slot] = group_count


@inline
def run_segment(evaluator: Any, pitch: int, schedule: Schedule, workspace: Workspace, segment: Pointer) -> None:
    """Run a segment's stages on the survivors in its source slot. Those that pass are left in its own slot."""
    stage, slot = segment[FIRST_STAGE], segment[SLOT]
    groups, scores = get_slot(workspace, slot)
    source_groups, source_scores = get_slot(workspace, segment[SOURCE_SLOT])
    group_count, window_count = workspace.group_counts[segment[SOURCE_SLOT]], 0
    for index in range(group_count):
        position, mask = source_groups[2 * index], source_groups[2 * index + 1]
        window_count += count_set_bits(mask)
        if slot != segment[SOURCE_SLOT]:
            groups[2 * index], groups[2 * index + 1] = position, mask
            store_vector(scores, position, load_vector(source_scores, position))
    workspace.group_counts[slot] = group_count

    while stage < segment[END_STAGE] and window_count:
        batch_count = (window_count + LANE_COUNT - 1) // LANE_COUNT
        if workspace.group_counts[slot] < schedule.pack_ratios[stage] * batch_count:
            _run_adjacent(evaluator, pitch, schedule, workspace, slot, stage)
            stage += 1
        else:
            end = segment[END_STAGE] if batch_count == 1 else schedule.pack_ends[stage]
            _run_packed(evaluator, schedule, workspace, slot, (stage, end))
            stage = end
        workspace.group_counts[slot], window_count = _regroup(groups, workspace.group_counts[slot])
