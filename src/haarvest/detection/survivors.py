"""The windows of a tile that have not been rejected yet, and how stages run on them.

A *group* is a row of (position, mask): `LANE_COUNT` adjacent windows, of which those in the bit mask survive. Groups
are sorted and do not overlap. After each stage the survivors are covered again with as few groups as possible. When
most lanes are empty, they are *packed* instead: the table entries of `LANE_COUNT` unrelated windows, a *batch*, are
transposed into a small table in which they are adjacent. No stage ever gathers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.layout import Layout, allocate_aligned
from haarvest.detection.plan import Program, Schedule, evaluate_stage
from haarvest.jit import inline
from haarvest.simd import (
    BLOCK_BYTES,
    LANE_COUNT,
    Pointer,
    count_set_bits,
    count_trailing_zeros,
    get_pointer,
    transpose_blocks,
)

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
    """For the evaluator: 8 rows of `pixels.shape[1]` values."""


def create_workspace(layout: Layout, program: Program, schedule: Schedule) -> Workspace:
    """Allocate the memory for scanning tiles of `layout`."""
    table_dtype, norm_dtype, score_dtype = map(np.dtype, program.dtypes)
    slot_count = schedule.segments[:, 3].max() + 1
    position_count = layout.tile_rows * layout.pitch + 2 * LANE_COUNT
    pixel_shape = (layout.plane_size // layout.pitch * layout.step, (layout.pitch + LANE_COUNT) * layout.step)
    packed_size = len(schedule.block_offsets) * BLOCK_BYTES // table_dtype.itemsize * LANE_COUNT
    return Workspace(
        pixels=allocate_aligned(pixel_shape[0] * pixel_shape[1], np.dtype(np.uint8)).reshape(pixel_shape),
        table=allocate_aligned(program.plane_count * layout.plane_size, table_dtype),
        packed_table=allocate_aligned(packed_size, table_dtype),
        norms=allocate_aligned(position_count, norm_dtype),
        scores=allocate_aligned(slot_count * position_count, score_dtype).reshape(slot_count, -1),
        groups=np.zeros((slot_count, 2 * position_count), np.int64),
        group_counts=np.zeros(slot_count, np.int64),
        positions=np.zeros(position_count, np.int64),
        skip_positions=np.zeros(layout.tile_rows, np.int64),
        scratch=allocate_aligned(8 * pixel_shape[1], np.dtype(np.int64)),
    )


@inline
def regroup(groups: Pointer, group_count: int) -> tuple[int, int]:
    """Cover the survivors greedily, in place and without branches. Return the numbers of groups and of windows."""
    last_index, last_position, last_mask, window_count = 0, -LANE_COUNT, 0, 0
    for index in range(group_count):
        position, mask = groups[2 * index], groups[2 * index + 1]
        window_count += count_set_bits(mask)
        gap = min(position - last_position, LANE_COUNT)
        last_mask |= mask << gap & ALL_LANES
        mask &= ~(ALL_LANES >> gap)
        groups[2 * last_index], groups[2 * last_index + 1] = last_position, last_mask
        shift = count_trailing_zeros(mask) & 63
        starts_group = -np.int64(mask != 0)
        last_index -= starts_group & -np.int64(last_mask != 0)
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
def run_segment(evaluator: Any, layout: Layout, schedule: Schedule, workspace: Workspace, segment: int) -> None:
    """Run a segment's stages on the groups in its slot."""
    stage, end, slot = schedule.segments[segment, 0], schedule.segments[segment, 1], schedule.segments[segment, 3]
    groups = get_pointer(workspace.groups, slot * workspace.groups.shape[1])
    scores = get_pointer(workspace.scores, slot * workspace.scores.shape[1])
    table, packed_table = get_pointer(workspace.table, 0), get_pointer(workspace.packed_table, 0)
    norms, positions = get_pointer(workspace.norms, 0), get_pointer(workspace.positions, 0)
    batch_position = len(workspace.norms) - LANE_COUNT
    group_count = workspace.group_counts[slot]
    batch_count = 0
    for index in range(group_count):
        batch_count += count_set_bits(groups[2 * index + 1])
    batch_count = (batch_count + LANE_COUNT - 1) // LANE_COUNT

    while stage < end and group_count:
        if group_count < schedule.pack_ratios[stage] * batch_count:
            program = get_pointer(schedule.programs, 0)
            skips = stage == 0 and schedule.skips_after_rejection
            row = 0
            for index in range(group_count):
                position, mask = groups[2 * index], groups[2 * index + 1]
                passed = evaluate_stage(
                    evaluator,
                    stage,
                    program,
                    get_pointer(table, position),
                    get_pointer(norms, position),
                    get_pointer(scores, position),
                    mask,
                )
                if skips:
                    while position >= (row + 1) * layout.pitch:
                        row += 1
                    skip_position = get_pointer(workspace.skip_positions, row)
                    skipped = _find_skipped(mask & ~passed, np.int64(skip_position[0] == position))
                    skip_position[0] = position + LANE_COUNT if skipped >> LANE_COUNT else -1
                    passed &= ~skipped
                groups[2 * index + 1] = passed
            stage += 1
        else:
            program = get_pointer(schedule.programs, schedule.programs.size // 2)
            batch_end = end if batch_count == 1 else schedule.pack_ends[stage]
            window_count = list_positions(groups, group_count, positions)
            for lane in range(LANE_COUNT):
                positions[window_count + lane] = positions[window_count - 1]
            group_count = 0
            for batch in range(batch_count):
                starts = get_pointer(positions, batch * LANE_COUNT)
                for lane in range(LANE_COUNT):
                    norms[batch_position + lane] = norms[starts[lane]]
                    scores[batch_position + lane] = scores[starts[lane]]
                for block in range(schedule.block_counts[batch_end]):
                    source = get_pointer(table, get_pointer(schedule.block_offsets, block)[0])
                    target = get_pointer(packed_table, block * LANE_COUNT * (BLOCK_BYTES // workspace.table.itemsize))
                    transpose_blocks(source, starts, target)
                mask = (1 << min(window_count - batch * LANE_COUNT, LANE_COUNT)) - 1
                batch_stage = stage
                while batch_stage < batch_end and mask:
                    mask = evaluate_stage(
                        evaluator,
                        batch_stage,
                        program,
                        packed_table,
                        get_pointer(norms, batch_position),
                        get_pointer(scores, batch_position),
                        mask,
                    )
                    batch_stage += 1
                while mask:
                    lane = count_trailing_zeros(mask)
                    scores[starts[lane]] = scores[batch_position + lane]
                    groups[2 * group_count], groups[2 * group_count + 1] = starts[lane], 1
                    group_count += 1
                    mask &= mask - 1
            stage = batch_end
        group_count, window_count = regroup(groups, group_count)
        batch_count = (window_count + LANE_COUNT - 1) // LANE_COUNT
    workspace.group_counts[slot] = group_count
