"""The step that prepares the scan of `job.source`: its levels, their scanners and sources, and memory for the hits."""

import math

import numpy as np

from haarvest.detection.runtime.common import create_search, get_model, get_status
from haarvest.detection.runtime.structs import GROUP_NATIVE_HITS, GROUP_OPENCV_HITS, JOB, RELAXED, SCANNER_KEY
from haarvest.flat import ERROR_WORKSPACE, MISSING_SCANNER
from haarvest.imaging.planes import Plane, allocate_planes, get_plane
from haarvest.imaging.resize import CHUNK_WIDTH, get_resize_scratch_size, resize_plane
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, allocate, get_address, get_array, get_struct, is_exhausted, view_struct
from haarvest.jit.simd import Pointer, get_pointer
from haarvest.scan.levels import fill_levels, restrict_levels, select_scales
from haarvest.scan.structs import HIT, LEVEL, MAX_HIT_COUNT, MIN_WINDOWS_PER_THREAD, SCANNER

_LEVEL_SIZE, _HIT_SIZE = LEVEL.itemsize, HIT.itemsize
_MIN_CUT_FRACTION = 0.1  # of a box's side, in the scan for truncated objects


@inline
def _find_scanner(job: Struct, level: Struct) -> int:
    """Return the address of the scanner for `level`, or set `job.missing_scanner` and return 0."""
    model, missing = get_model(job), job.missing_scanner
    for index in range(model.scanner_count):
        key = get_struct(job.model + model.scanner_keys, index, SCANNER_KEY)
        has_size = key.window_width == level.window_width and key.window_height == level.window_height
        if has_size and key.variant == job.variant and key.step == level.step:
            return int(get_address(get_struct(job.model + model.scanners, index, SCANNER)))
    missing.variant, missing.step = job.variant, level.step
    missing.window_width, missing.window_height = level.window_width, level.window_height
    return 0


@inline
def _halve_planes(arena: Struct, planes: Struct) -> None:
    """Point `planes` to a copy of half the size, rounded up."""
    source, plane_stride = get_plane(planes, 0), planes.plane_stride
    size = (source.width + 1) // 2, (source.height + 1) // 2
    allocate_planes(arena, planes, size[0], size[1], size[0] + CHUNK_WIDTH - 1 & -CHUNK_WIDTH, planes.count)
    top, scratch = arena.top, get_array(allocate(arena, get_resize_scratch_size(*size)), 0, np.int64)
    if not is_exhausted(arena):
        for index in range(planes.count):
            plane = Plane(get_pointer(source.pixels, index * plane_stride), source.width, source.height, source.stride)
            resize_plane(plane, size, (0, 0), get_plane(planes, index), scratch)
        arena.top = top


@inline
def _create_border_mask(job: Struct, level: Struct) -> None:
    """Select the windows whose boxes extend past `level` by at least `_MIN_CUT_FRACTION`."""
    model, width, height = get_model(job), level.width, level.height
    x, y = (
        math.ceil(model.box_width * (0.5 - _MIN_CUT_FRACTION)),
        math.ceil(model.box_height * (0.5 - _MIN_CUT_FRACTION)),
    )
    allocate_planes(job.arena, level.mask, width, height, width, 1)
    pixels = get_plane(level.mask, 0).pixels
    for row in range(0 if is_exhausted(job.arena) else height):
        for column in range(width):
            pixels[row * width + column] = (row < y) | (row >= height - y) | (column < x) | (column >= width - x)


@subroutine
def plan_scan(memory: Pointer, _thread_index: int) -> int:
    """Serve `request_scan`."""
    job = view_struct(memory, JOB)
    model, options, scan, arena, is_border = get_model(job), job.options, job.scan, job.arena, job.variant == RELAXED
    size, min_size = (job.source.width, job.source.height), (job.min_width, job.min_height)
    search = create_search(model, options, size, min_size, options.scales_window != 0 and not is_border)
    first_scale, count = select_scales(search)
    if count < 0:
        return count
    job.view_start = arena.top
    scan.levels, scan.level_count, scan.scratch_size = allocate(arena, count * _LEVEL_SIZE), count, 0
    if is_exhausted(arena):
        return ERROR_WORKSPACE
    fill_levels(search, first_scale, count, scan.levels)
    if options.part_count and not is_border:
        restrict_levels(scan.levels, count, options.part_index, options.part_count)

    job.octaves, octave, window_count = arena.top, 0, 0
    for index in range(count):
        level = get_struct(scan.levels, index, LEVEL)
        level.source = get_struct(scan.levels, index - 1, LEVEL).source if index else job.source
        level.mask = job.source_mask
        if level.column_count == 0 or level.end_row == level.first_row:
            continue
        level.scanner = _find_scanner(job, level)
        if not level.scanner:
            return MISSING_SCANNER
        while octave < level.octave:
            _halve_planes(arena, level.source)
            octave += 1
        if is_border:
            _create_border_mask(job, level)
        scanner = view_struct(level.scanner, SCANNER)
        job.parallel_steps |= 1 << scanner.kind
        scan.scratch_size = max(scan.scratch_size, scanner.scratch_size)
        window_count += level.column_count * (level.end_row - level.first_row)

    job.thread_count = 1 if is_border else min(options.thread_count, window_count // MIN_WINDOWS_PER_THREAD + 1)
    scan.scratch, scan.hits = allocate(arena, job.thread_count * scan.scratch_size), allocate(arena, 0)
    scan.hit_count, scan.hit_capacity = 0, min((arena.end - arena.top) // _HIT_SIZE, MAX_HIT_COUNT)
    job.next_step = GROUP_NATIVE_HITS if model.is_native else GROUP_OPENCV_HITS
    return get_status(job)
