"""The scan's outer loop: threads take *bands* of levels from a shared counter, and cut each into tiles."""

from typing import Any, NamedTuple

import numpy as np

from haarvest.flat import get_offset
from haarvest.imaging.planes import Plane, get_plane
from haarvest.imaging.resize import resize_plane
from haarvest.jit import inline
from haarvest.jit.memory import Struct, add_atomically, get_array, get_struct, view_struct
from haarvest.jit.simd import LANE_COUNT, Pointer, get_pointer, load_vector, pack_bits
from haarvest.scan.interfaces import Workspace, load_evaluator, prepare_tile
from haarvest.scan.layout import Layout
from haarvest.scan.plan import END_STAGE, IS_REPORTED, SEGMENT_SIZE, SLOT
from haarvest.scan.structs import HIT, LEVEL, SCAN, SCANNER
from haarvest.scan.survivors import ALL_LANES, get_slot, list_positions, run_segment

_HIT_COUNT_OFFSET = get_offset(SCAN, "hit_count")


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
def _select_windows(layout: Layout, workspace: Workspace, level: Struct, tile: _Tile) -> _Tile:
    """Make groups of the windows whose centers are in the level's mask, and return `tile` trimmed to them."""
    groups, mask_columns, mask = workspace.groups, workspace.positions, get_plane(level.mask, 0)
    if not mask.width:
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
        mask_columns[column] = _locate_center(tile.left + column, layout, 0, level.width, mask.width)
    group_count, first_column, end_column, first_row, end_row = 0, tile.column_count, 0, tile.row_count, 0
    for row in range(tile.row_count):
        mask_row = _locate_center(tile.top + row, layout, 1, level.height, mask.height)
        values = get_pointer(mask.pixels, mask_row * mask.stride)
        for column in range(0, tile.column_count, LANE_COUNT):
            lane_count, bits = min(tile.column_count - column, LANE_COUNT), 0
            for lane in range(lane_count):
                bits |= int(values[mask_columns[column + lane]] != 0) << lane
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
    groups, kept_count = workspace.groups, 0
    for index in range(workspace.group_counts[0]):
        position = groups[2 * index]
        bits = groups[2 * index + 1] & pack_bits(load_vector(workspace.norms, position) != 0)
        groups[2 * kept_count], groups[2 * kept_count + 1] = position, bits
        kept_count += bits != 0
    workspace.group_counts[0] = kept_count
    skips = workspace.skip_positions
    for row in range(tile.row_count):
        skips[row] = (
            skips[row] + previous.left - tile.left if tile.top == previous.top and row < previous.row_count else -1
        )


@inline
def _write_hits(
    scan: Struct, workspace: Workspace, pitch: int, level_index: int, tile: _Tile, segment: Pointer
) -> None:
    """Append a hit per survivor of `segment`. If they do not fit, `scan.hit_count` exceeds the capacity."""
    groups, scores = get_slot(workspace, segment[SLOT])
    count = list_positions(groups, workspace.group_counts[segment[SLOT]], workspace.positions)
    if count == 0 or scan.hit_count > scan.hit_capacity:
        return
    first = add_atomically(get_array(scan, _HIT_COUNT_OFFSET, np.int32), count)
    row = 0
    for index in range(min(count, scan.hit_capacity - first)):
        hit, position = get_struct(scan.hits, first + index, HIT), workspace.positions[index]
        while position >= (row + 1) * pitch:
            row += 1
        hit.level, hit.row, hit.column = level_index, tile.top + row, tile.left + position - row * pitch
        hit.stage, hit.score = segment[END_STAGE] - 1, scores[position]


@inline
def _load_workspace(scanner: Struct, dtypes: Any, memory: int) -> Workspace:
    return Workspace(
        get_array(memory, scanner.pixels, np.uint8),
        get_array(memory, scanner.table, dtypes[0]),
        get_array(memory, scanner.packed_table, dtypes[0]),
        get_array(memory, scanner.norms, dtypes[1]),
        get_array(memory, scanner.scores, dtypes[2]),
        get_array(memory, scanner.groups, np.int64),
        get_array(memory, scanner.group_counts, np.int64),
        get_array(memory, scanner.positions, np.int64),
        get_array(memory, scanner.skip_positions, np.int64),
        get_array(memory, scanner.scratch, np.int64),
        scanner.pixel_pitch,
        scanner.pixel_plane_size,
        scanner.pixel_plane_count,
        scanner.position_count,
    )


@inline
def _scan_band(evaluator: Any, workspace: Workspace, scan: Struct, level_index: int, top: int, bottom: int) -> None:
    """Scan the window rows from `top` to `bottom`, tile by tile."""
    level = get_struct(scan.levels, level_index, LEVEL)
    scanner = view_struct(level.scanner, SCANNER)
    extent, border = (scanner.extent_width, scanner.extent_height), (scanner.border_x, scanner.border_y)
    layout = Layout(
        scanner.step, extent, border, scanner.tile_columns, scanner.tile_rows, scanner.pitch, scanner.plane_size
    )
    tile, left = _Tile(0, -1, 0, 0), 0
    while left < level.column_count:
        previous, column_count = tile, min(level.column_count - left, layout.tile_columns)
        tile = _select_windows(layout, workspace, level, _Tile(left, top, column_count, bottom - top))
        left += column_count
        if workspace.group_counts[0] == 0:
            continue
        corner = tile.left * layout.step - border[0], tile.top * layout.step - border[1]
        width, height = (
            (tile.column_count - 1) * layout.step + extent[0],
            (tile.row_count - 1) * layout.step + extent[1],
        )
        for index in range(workspace.pixel_plane_count):
            target = Plane(
                get_pointer(workspace.pixels, index * workspace.pixel_plane_size), width, height, workspace.pixel_pitch
            )
            resize_plane(get_plane(level.source, index), (level.width, level.height), corner, target, workspace.scratch)
        prepare_tile(evaluator, layout, workspace, tile.column_count, tile.row_count)
        _start_tile(workspace, tile, previous)
        for index in range(scanner.segment_count):
            segment = get_pointer(get_array(scanner, scanner.segments, np.int64), index * SEGMENT_SIZE)
            run_segment(evaluator, scanner, workspace, segment)
            if segment[IS_REPORTED]:
                _write_hits(scan, workspace, layout.pitch, level_index, tile, segment)


@inline
def scan_bands(kind_index: int, kind: Any, dtypes: Any, memory: Pointer, thread_index: int) -> int:
    """Scan the bands that this thread draws from the `SCAN` at `memory`, on the levels whose scanner is of `kind`."""
    scan = view_struct(memory, SCAN)
    band, first_band = add_atomically(scan, 1), 0
    for level_index in range(scan.level_count):
        level = get_struct(scan.levels, level_index, LEVEL)
        row_count, scanner = level.end_row - level.first_row, view_struct(level.scanner, SCANNER)
        if row_count * level.column_count == 0 or scanner.kind != kind_index:
            continue
        band_count = (row_count + scanner.tile_rows - 1) // scanner.tile_rows
        while band < first_band + band_count and scan.hit_count <= scan.hit_capacity:
            top = level.first_row + (band - first_band) * row_count // band_count
            bottom = level.first_row + (band - first_band + 1) * row_count // band_count
            workspace = _load_workspace(scanner, dtypes, scan.scratch + thread_index * scan.scratch_size)
            _scan_band(load_evaluator(kind, scanner, level), workspace, scan, level_index, top, bottom)
            band = add_atomically(scan, 1)
        first_band += band_count
    return 0
