"""The windows of a tile that have not been rejected yet, and how stages run on them.

A *group* is a row of (position, mask): `LANE_COUNT` adjacent windows, of which those in the bit mask survive. Groups
are sorted and do not overlap. Whenever a third of the survivors have been rejected, the rest are covered again with as
few groups as possible. When most lanes are empty, they are *packed* instead: the table entries of `LANE_COUNT`
unrelated windows, a *batch*, are transposed into a small table in which they are adjacent. No stage ever gathers.
"""

from typing import Any

import numpy as np

from haarvest.jit import inline
from haarvest.jit.memory import Struct, get_array
from haarvest.jit.simd import (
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
from haarvest.scan.interfaces import Workspace, evaluate_stage
from haarvest.scan.plan import END_STAGE, FIRST_STAGE, PACKED_BLOCK_BYTES, SLOT, SOURCE_SLOT

ALL_LANES = (1 << LANE_COUNT) - 1
_EVEN_LANES = ALL_LANES // 3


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
    start = slot * workspace.position_count
    return get_pointer(workspace.groups, 2 * start), get_pointer(workspace.scores, start)


@inline
def _run_adjacent(evaluator: Any, scanner: Struct, workspace: Workspace, slot: int, stage: int) -> int:
    """Run one stage on each group, in place. Return the number of windows that pass."""
    groups, scores = get_slot(workspace, slot)
    program, pitch = get_array(scanner, scanner.program, np.int32), scanner.pitch
    skips, row, kept_count, window_count = stage == 0 and scanner.skips_after_rejection != 0, 0, 0, 0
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
        kept_count, window_count = kept_count + (passed != 0), window_count + count_set_bits(passed)
    workspace.group_counts[slot] = kept_count
    return window_count


@inline
def _run_packed(evaluator: Any, scanner: Struct, workspace: Workspace, slot: int, stages: tuple[int, int]) -> None:
    """Run the range `stages` on batches of the survivors, and leave a group per window that passes."""
    groups, scores = get_slot(workspace, slot)
    norms, positions = workspace.norms, workspace.positions
    batch_start = workspace.position_count - LANE_COUNT
    batch_norms, batch_scores = get_pointer(norms, batch_start), get_pointer(scores, batch_start)
    program, table = get_array(scanner, scanner.packed_program, np.int32), workspace.packed_table
    block_offsets = get_array(scanner, scanner.block_offsets, np.int32)
    block_counts = get_array(scanner, scanner.block_counts, np.int32)
    window_count, group_count = list_positions(groups, workspace.group_counts[slot], positions), 0
    store_vector(positions, window_count, broadcast(positions[window_count - 1]))
    for first in range(0, window_count, LANE_COUNT):
        starts = get_pointer(positions, first)
        for lane in range(LANE_COUNT):
            batch_norms[lane], batch_scores[lane] = norms[starts[lane]], scores[starts[lane]]
        stage, mask, block = stages[0], (1 << min(window_count - first, LANE_COUNT)) - 1, 0
        while stage < stages[1] and mask:
            while block < block_counts[stage + 1]:
                target = get_array(table, block * LANE_COUNT * PACKED_BLOCK_BYTES, table)
                transpose_blocks(get_pointer(workspace.table, block_offsets[block]), starts, target)
                block += 1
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
def run_segment(evaluator: Any, scanner: Struct, workspace: Workspace, segment: Pointer) -> None:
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

    pack_ratios = get_array(scanner, scanner.pack_ratios, np.float32)
    pack_ends = get_array(scanner, scanner.pack_ends, np.int32)
    regrouped_count = window_count
    while stage < segment[END_STAGE] and window_count:
        batch_count = (window_count + LANE_COUNT - 1) // LANE_COUNT
        if workspace.group_counts[slot] < pack_ratios[stage] * np.float32(batch_count):
            window_count = _run_adjacent(evaluator, scanner, workspace, slot, stage)
            stage += 1
            if 3 * window_count > 2 * regrouped_count:  # Few groups would merge.
                continue
        else:
            end = segment[END_STAGE] if batch_count == 1 else pack_ends[stage]
            _run_packed(evaluator, scanner, workspace, slot, (stage, end))
            stage = end
        workspace.group_counts[slot], window_count = _regroup(groups, workspace.group_counts[slot])
        regrouped_count = window_count
