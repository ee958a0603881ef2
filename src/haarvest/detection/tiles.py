"""The scan's outer loop: threads take *bands* of levels from a shared counter, and cut each into tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.layout import Layout
from haarvest.detection.plan import Schedule, prepare_tile
from haarvest.detection.survivors import Workspace, list_positions, run_segment
from haarvest.imaging.resize import resize_region
from haarvest.jit import inline, kernel
from haarvest.simd import LANE_COUNT, Pointer, get_pointer, increment_atomically, load_vector, pack_bits, store_vector

LEVEL_INDEX, LEVEL_WIDTH, LEVEL_HEIGHT, COLUMN_COUNT, FIRST_ROW, END_ROW = range(6)
"""The columns of a level: its index for the caller, its size in pixels, and the windows to scan."""


@inline
def _locate_center(index: int, layout: Layout, axis: int, level_length: int, mask_length: int) -> int:
    center = index * layout.step - layout.border[axis] + layout.extent[axis] // 2
    return min(max(int((center + 0.5) * (mask_length / level_length)), 0), mask_length - 1)


@inline
def _select_windows(
    layout: Layout,
    level: Pointer,
    mask: NDArray[np.bool_],
    tile: tuple[int, int, int, int],
    groups: Pointer,
    mask_columns: Pointer,
) -> tuple[int, tuple[int, int, int, int]]:
    """Make groups of the windows whose centers are in `mask`. Return their number, and `tile` trimmed to them."""
    left, top, column_count, row_count = tile
    if mask.size:
        for column in range(column_count):
            mask_columns[column] = _locate_center(left + column, layout, 0, level[LEVEL_WIDTH], mask.shape[1])
    group_count, first_column, end_column, first_row, end_row = 0, column_count, 0, row_count, 0
    for row in range(row_count):
        mask_row = _locate_center(top + row, layout, 1, level[LEVEL_HEIGHT], mask.shape[0]) if mask.size else 0
        column = 0
        while column < column_count:
            lane_count = min(column_count - column, LANE_COUNT)
            bits = (1 << lane_count) - 1
            if mask.size:
                values, bits = get_pointer(mask, mask_row * mask.shape[1]), 0
                for lane in range(lane_count):
                    bits |= np.int64(values[mask_columns[column + lane]]) << lane
            if bits:
                groups[2 * group_count], groups[2 * group_count + 1] = row * layout.pitch + column, bits
                group_count += 1
                first_column, end_column = min(first_column, column), max(end_column, column + lane_count)
                first_row, end_row = min(first_row, row), row + 1
            column += LANE_COUNT
    return group_count, (left + first_column, top + first_row, end_column - first_column, end_row - first_row)


@kernel
def scan_bands(
    evaluator: Any,
    layout: Layout,
    schedule: Schedule,
    workspace: Workspace,
    image: NDArray[np.uint8],
    levels: NDArray[np.int64],
    mask: NDArray[np.bool_],
    counter: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Scan bands until `counter` passes the last one. Return rows of (level index, row, column, stage, score)."""
    hits, hit_count = np.empty((256, 5)), 0
    groups, positions = get_pointer(workspace.groups, 0), get_pointer(workspace.positions, 0)
    level_index, first_band = 0, 0
    while level_index < len(levels):
        band = increment_atomically(counter, 0)
        level, band_count, level_rows = get_pointer(levels, 0), 1, 0
        while level_index < len(levels):
            level = get_pointer(levels, level_index * levels.shape[1])
            level_rows = level[END_ROW] - level[FIRST_ROW]
            band_count = (level_rows + layout.tile_rows - 1) // layout.tile_rows
            if band < first_band + band_count:
                break
            level_index, first_band = level_index + 1, first_band + band_count
        if level_index == len(levels):
            break
        band_top = level[FIRST_ROW] + (band - first_band) * level_rows // band_count
        band_rows = level[FIRST_ROW] + (band - first_band + 1) * level_rows // band_count - band_top

        previous_left, previous_top = -1, -1
        for tile_left in range(0, level[COLUMN_COUNT], layout.tile_columns):
            tile = (tile_left, band_top, min(level[COLUMN_COUNT] - tile_left, layout.tile_columns), band_rows)
            group_count, tile = _select_windows(layout, level, mask, tile, groups, positions)
            if group_count == 0:
                continue
            left, top, column_count, row_count = tile
            region = (
                left * layout.step - layout.border[0],
                top * layout.step - layout.border[1],
                (column_count - 1) * layout.step + layout.extent[0],
                (row_count - 1) * layout.step + layout.extent[1],
            )
            resize_region(image, (level[LEVEL_WIDTH], level[LEVEL_HEIGHT]), region, workspace.pixels)
            prepare_tile(evaluator, layout, workspace, column_count, row_count)

            shift, kept_count = (top - band_top) * layout.pitch + left - tile_left, 0
            for index in range(group_count):
                position = groups[2 * index] - shift
                bits = groups[2 * index + 1] & pack_bits(load_vector(workspace.norms, position) != 0)
                groups[2 * kept_count], groups[2 * kept_count + 1] = position, bits
                kept_count += bits != 0
            workspace.group_counts[0] = kept_count
            for row in range(layout.tile_rows):  # A skip carries over from the previous tile.
                is_adjacent = previous_left >= 0 and top == previous_top
                workspace.skip_positions[row] = (
                    workspace.skip_positions[row] + previous_left - left if is_adjacent else -1
                )
            previous_left, previous_top = left, top

            for segment in range(len(schedule.segments)):
                source, slot = schedule.segments[segment, 2], schedule.segments[segment, 3]
                slot_groups = get_pointer(workspace.groups, slot * workspace.groups.shape[1])
                scores = get_pointer(workspace.scores, slot * workspace.scores.shape[1])
                if slot != source:
                    source_groups = get_pointer(workspace.groups, source * workspace.groups.shape[1])
                    source_scores = get_pointer(workspace.scores, source * workspace.scores.shape[1])
                    workspace.group_counts[slot] = workspace.group_counts[source]
                    for index in range(workspace.group_counts[slot]):
                        position = source_groups[2 * index]
                        slot_groups[2 * index], slot_groups[2 * index + 1] = position, source_groups[2 * index + 1]
                        store_vector(scores, position, load_vector(source_scores, position))
                run_segment(evaluator, layout, schedule, workspace, segment)
                if not schedule.segments[segment, 4]:
                    continue
                window_count = list_positions(slot_groups, workspace.group_counts[slot], positions)
                if hit_count + window_count > len(hits):
                    previous_hits, hits = hits, np.empty((2 * (hit_count + window_count), 5))
                    for index in range(5 * hit_count):
                        get_pointer(hits, index)[0] = previous_hits.flat[index]
                for index in range(window_count):
                    hit, row = get_pointer(hits, 5 * hit_count), positions[index] // layout.pitch
                    hit[0], hit[1], hit[2] = level[LEVEL_INDEX], top + row, left + positions[index] - row * layout.pitch
                    hit[3], hit[4] = schedule.segments[segment, 1] - 1, scores[positions[index]]
                    hit_count += 1
    return hits[:hit_count]
