"""The scan's outer loop: threads take *bands* of levels from a shared counter, and cut each into tiles."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.experimental import structref
from numpy.typing import NDArray

from haarvest.imaging.resize import resize_region
from haarvest.jit import inline, kernel
from haarvest.jit.simd import LANE_COUNT, Pointer, get_pointer, increment_atomically, load_vector, pack_bits
from haarvest.scan.hits import HIT_COLUMN, HIT_LEVEL, HIT_ROW, HIT_SCORE, HIT_SIZE, HIT_STAGE
from haarvest.scan.layout import Layout
from haarvest.scan.plan import END_STAGE, IS_REPORTED, SLOT, Schedule, prepare_tile
from haarvest.scan.survivors import ALL_LANES, Workspace, get_slot, list_positions, run_segment

LEVEL_INDEX, LEVEL_WIDTH, LEVEL_HEIGHT, COLUMN_COUNT, FIRST_ROW, END_ROW = range(6)
"""The columns of a level: its index for the caller, its size in pixels, and the windows to scan."""


@structref.register
class _ScanStateType(types.StructRef):  # type: ignore[misc]
    pass


class ScanState(structref.StructRefProxy):  # type: ignore[misc]
    """One thread's arguments that never change, in native form. Converting their arrays per call would take 10 µs."""


structref.define_proxy(ScanState, _ScanStateType, ["evaluator", "layout", "schedule", "workspace"])


@kernel
def create_scan_state(evaluator: Any, layout: Layout, schedule: Schedule, workspace: Workspace) -> ScanState:
    """Bundle the arguments, and keep their arrays alive."""
    return ScanState(evaluator, layout, schedule, workspace)


class _Tile(NamedTuple):
    """A rectangle of windows."""

    left: int
    top: int
    column_count: int
    row_count: int


@inline
def _locate_center(index: int, layout: Layout, axis: int, level_length: int, mask_length: int) -> int:
    center = index * layout.step - layout.border[axis] + layout.extent[axis] // 2
    return min(max(int((center + 0.5) * (mask_length / level_length)), 0), mask_length - 1)


@inline
def _select_windows(
    layout: Layout, workspace: Workspace, level: Pointer, mask: NDArray[np.bool_], tile: _Tile
) -> _Tile:
    """Make groups of the windows whose centers are in `mask`, and return `tile` trimmed to them."""
    groups, mask_columns = get_pointer(workspace.groups, 0), get_pointer(workspace.positions, 0)
    if not mask.size:
        group_count = 0
        for row in range(tile.row_count):
            column = 0
            while column < tile.column_count:
                groups[2 * group_count], groups[2 * group_count + 1] = row * layout.pitch + column, ALL_LANES
                column, group_count = column + LANE_COUNT, group_count + 1
            groups[2 * group_count - 1] >>= column - tile.column_count
        workspace.group_counts[0] = group_count
        return tile
    for column in range(tile.column_count):
        mask_columns[column] = _locate_center(tile.left + column, layout, 0, level[LEVEL_WIDTH], mask.shape[1])
    group_count, first_column, end_column, first_row, end_row = 0, tile.column_count, 0, tile.row_count, 0
    for row in range(tile.row_count):
        mask_row = _locate_center(tile.top + row, layout, 1, level[LEVEL_HEIGHT], mask.shape[0])
        values = get_pointer(mask, mask_row * mask.shape[1])
        for column in range(0, tile.column_count, LANE_COUNT):
            lane_count, bits = min(tile.column_count - column, LANE_COUNT), 0
            for lane in range(lane_count):
                bits |= int(values[mask_columns[column + lane]]) << lane
            if bits:
                groups[2 * group_count], groups[2 * group_count + 1] = row * layout.pitch + column, bits
                group_count += 1
                first_column, end_column = min(first_column, column), max(end_column, column + lane_count)
                first_row, end_row = min(first_row, row), row + 1
    for index in range(group_count):
        groups[2 * index] -= first_row * layout.pitch + first_column
    workspace.group_counts[0] = group_count
    return _Tile(tile.left + first_column, tile.top + first_row, end_column - first_column, end_row - first_row)


@inline
def _start_tile(workspace: Workspace, tile: _Tile, previous: _Tile) -> None:
    """Reject the windows whose norm is 0, and carry the skips over from the `previous` tile of the band."""
    groups, kept_count = get_pointer(workspace.groups, 0), 0
    for index in range(workspace.group_counts[0]):
        position = groups[2 * index]
        bits = groups[2 * index + 1] & pack_bits(load_vector(workspace.norms, position) != 0)
        groups[2 * kept_count], groups[2 * kept_count + 1] = position, bits
        kept_count += bits != 0
    workspace.group_counts[0] = kept_count
    skips = get_pointer(workspace.skip_positions, 0)
    for row in range(len(workspace.skip_positions)):
        skips[row] = skips[row] + previous.left - tile.left if tile.top == previous.top else -1


@inline
def _write_hits(workspace: Workspace, pitch: int, level: Pointer, tile: _Tile, segment: Pointer, hit: Pointer) -> int:
    """Write a row per survivor of `segment`, and return their number."""
    groups, scores = get_slot(workspace, segment[SLOT])
    positions = get_pointer(workspace.positions, 0)
    count = list_positions(groups, workspace.group_counts[segment[SLOT]], positions)
    for index in range(count):
        row, column = divmod(positions[index], pitch)
        hit[HIT_LEVEL], hit[HIT_ROW], hit[HIT_COLUMN] = level[LEVEL_INDEX], tile.top + row, tile.left + column
        hit[HIT_STAGE], hit[HIT_SCORE] = segment[END_STAGE] - 1, scores[positions[index]]
        hit = get_pointer(hit, HIT_SIZE)
    return count


@kernel
def scan_bands(
    state: ScanState,
    image: NDArray[np.uint8],
    levels: NDArray[np.int64],
    mask: NDArray[np.bool_],
    counter: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Scan the bands whose numbers this thread draws from `counter`, and return their hits."""
    evaluator, layout, schedule, workspace = state.evaluator, state.layout, state.schedule, state.workspace
    hits, hit_count = np.empty((16, HIT_SIZE)), 0
    band, first_band = increment_atomically(counter, 0), 0
    for level_index in range(len(levels)):
        level = get_pointer(levels, level_index * levels.shape[1])
        row_count = level[END_ROW] - level[FIRST_ROW]
        band_count = (row_count + layout.tile_rows - 1) // layout.tile_rows
        while band < first_band + band_count:
            top = level[FIRST_ROW] + (band - first_band) * row_count // band_count
            bottom = level[FIRST_ROW] + (band - first_band + 1) * row_count // band_count
            tile = _Tile(0, -1, 0, 0)
            for left in range(0, level[COLUMN_COUNT], layout.tile_columns):
                previous, column_count = tile, min(level[COLUMN_COUNT] - left, layout.tile_columns)
                tile = _select_windows(layout, workspace, level, mask, _Tile(left, top, column_count, bottom - top))
                if workspace.group_counts[0] == 0:
                    continue
                region = (
                    tile.left * layout.step - layout.border[0],
                    tile.top * layout.step - layout.border[1],
                    (tile.column_count - 1) * layout.step + layout.extent[0],
                    (tile.row_count - 1) * layout.step + layout.extent[1],
                )
                for plane in range(len(workspace.pixels)):
                    size = level[LEVEL_WIDTH], level[LEVEL_HEIGHT]
                    resize_region(image[plane], size, region, workspace.pixels[plane])
                prepare_tile(evaluator, layout, workspace, tile.column_count, tile.row_count)
                _start_tile(workspace, tile, previous)
                for segment_index in range(len(schedule.segments)):
                    segment = get_pointer(schedule.segments, segment_index * schedule.segments.shape[1])
                    run_segment(evaluator, layout.pitch, schedule, workspace, segment)
                    if segment[IS_REPORTED]:
                        capacity = hit_count + LANE_COUNT * workspace.group_counts[segment[SLOT]]
                        if capacity > len(hits):
                            previous_hits, hits = hits, np.empty((2 * capacity, HIT_SIZE))
                            for index in range(HIT_SIZE * hit_count):
                                get_pointer(hits, index)[0] = previous_hits.flat[index]
                        first_hit = get_pointer(hits, HIT_SIZE * hit_count)
                        hit_count += _write_hits(workspace, layout.pitch, level, tile, segment, first_hit)
            band = increment_atomically(counter, 0)
        first_band += band_count
    return hits[:hit_count]
