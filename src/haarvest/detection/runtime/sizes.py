"""The entry `get_workspace_size`: an upper bound on the memory of each step, for a given density of hits."""

import math

from haarvest.detection.grouping import CLUSTERING_BYTES
from haarvest.detection.merging import GROUP_BYTES, MERGING_BYTES
from haarvest.detection.runtime.candidates import BOX_BYTES
from haarvest.detection.runtime.checks import check_arguments
from haarvest.detection.runtime.common import CANDIDATE_BYTES, create_search
from haarvest.detection.runtime.rotations import MASK_CELL_SIZE, MIN_SEGMENT_LENGTH, SEGMENT_ASPECT_RATIO
from haarvest.detection.runtime.structs import JOB, MODEL, OPTIONS
from haarvest.detection.verifier.stage import get_scratch_size, get_state_size
from haarvest.flat import ALIGNMENT, ERROR_ARGUMENT, IMAGE
from haarvest.imaging.resize import CHUNK_WIDTH, get_resize_scratch_size
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, get_address, get_struct, view_struct
from haarvest.jit.simd import Pointer
from haarvest.scan.levels import select_scales
from haarvest.scan.structs import HIT, LEVEL, SCANNER

_FIXED_SIZE = JOB.itemsize + 64 * ALIGNMENT  # Each allocation is aligned.
_LEVEL_SIZE, _HIT_SIZE = LEVEL.itemsize, HIT.itemsize
# Grouping has a sorted hit and a copy of its box. A native model's last copy of the cascade releases the sorted hits.
_SORTED_HIT_BYTES, _NATIVE_HIT_BYTES, _OPENCV_HIT_BYTES = (
    _HIT_SIZE + 4,
    BOX_BYTES + MERGING_BYTES,
    40 + CLUSTERING_BYTES,
)
_WINDOWS_PER_HIT, _HITS_PER_CANDIDATE = 8, 4
_OPENCV_SPARSITY = 4  # An OpenCV cascade has this many times fewer hits, since no verifier follows it.
_MIN_HIT_COUNT = 256
_SUPPRESSION_BYTES = 52  # per row of `suppress_duplicates`, besides its copy
_BORDER_MASK_AREA = 36  # in boxes, on the first level of the border scan


@inline
def _get_scan_scratch_size(model: Struct) -> int:
    size = 0
    for index in range(model.scanner_count):
        size = max(size, get_struct(get_address(model) + model.scanners, index, SCANNER).scratch_size)
    return size


@inline
def _get_octaves_size(width: int, height: int, plane_count: int) -> int:
    size = get_resize_scratch_size((width + 1) // 2, (height + 1) // 2)
    while width > 1 or height > 1:
        width, height = (width + 1) // 2, (height + 1) // 2
        size += plane_count * (width + CHUNK_WIDTH) * height
    return size


@subroutine
def get_workspace_size(flat_model: Pointer, largest_image: Pointer, search_options: Pointer) -> int:
    """Return the bytes that `detect` needs for images up to the size of an `IMAGE`, or a negative status.

    It assumes at most one hit in 8 windows and in `model.pixels_per_hit` pixels, and a candidate per four hits.
    """
    if not (get_address(flat_model) and get_address(largest_image) and get_address(search_options)):
        return ERROR_ARGUMENT
    model, image, options = (
        view_struct(flat_model, MODEL),
        view_struct(largest_image, IMAGE),
        view_struct(search_options, OPTIONS),
    )
    status = check_arguments(model, image, options)
    if status < 0:
        return status
    width, height, plane_count = image.width + 0, image.height + 0, model.plane_count
    area, is_copied = width * height, image.channel_count > 1 or plane_count > 1
    size = _FIXED_SIZE + area * (plane_count * is_copied + (options.has_region and options.mask.width > 0))
    if options.angle_count:  # A canvas, its mask, their turned copies, and the masks that it is made from
        breadth = min(width, height)
        length = min(max(width, height), 2 * max(SEGMENT_ASPECT_RATIO * breadth, MIN_SEGMENT_LENGTH) + 4 * breadth)
        side = int((length + breadth) * math.sqrt(0.5)) + MASK_CELL_SIZE + 1
        mask_area = max((width + 2) * (height + 2), (options.mask.width + 2) * (options.mask.height + 2))
        size += 2 * plane_count * max(side * side, area) + side * side // 4 + 3 * mask_area + 16 * side
        width, height, area = max(width, height, 2 * side), max(breadth, side), max(side * side, area)

    min_size = options.min_width, options.min_height
    first_scale, level_count = select_scales(create_search(model, options, (width, height), min_size, False))
    if level_count < 0:
        return level_count
    # The levels' areas are a geometric series. Each window is 2 x 2 pixels, but OpenCV's from a scale of 2 on are one.
    level_sum = min(1 / (1 - 1 / (options.scale_factor * options.scale_factor)), level_count)
    first_scale = first_scale if model.is_native else 1.0
    window_count = area / (4 * first_scale * first_scale) * level_sum * (1 if model.is_native else 1.75)
    window_count *= 2 if options.scales_window else 1
    view_hit_count = min(int(window_count / _WINDOWS_PER_HIT), area // model.pixels_per_hit) + _MIN_HIT_COUNT
    view_hit_count //= 1 if model.is_native else _OPENCV_SPARSITY
    hit_count = view_hit_count * min(max(options.angle_count, 1), 4)
    candidate_count = view_hit_count * max(options.angle_count, 1) // _HITS_PER_CANDIDATE

    scanning = _get_octaves_size(width, height, plane_count) + options.thread_count * _get_scan_scratch_size(model)
    scan_output = hit_count * _HIT_SIZE
    grouping = hit_count * (_NATIVE_HIT_BYTES if model.is_native else _OPENCV_HIT_BYTES)
    grouping += hit_count * _SORTED_HIT_BYTES if options.angle_count or not model.is_native else 0
    grouping += model.is_native * view_hit_count // _HITS_PER_CANDIDATE * GROUP_BYTES
    row_size = CANDIDATE_BYTES + 8 * model.keypoint_count
    finishing = candidate_count * (2 * row_size + _SUPPRESSION_BYTES)
    if options.verify and model.verifier:
        section = get_address(model) + model.verifier
        passes = max(options.thread_count * (get_scratch_size(section) + ALIGNMENT), candidate_count * row_size)
        finishing = max(finishing, get_state_size(section, candidate_count) + passes)
        if not model.class_count:
            mask_size = int(model.box_width * model.box_height * _BORDER_MASK_AREA * level_sum)
            scan_output = max(scan_output, mask_size + _MIN_HIT_COUNT * _HIT_SIZE)
    candidates = candidate_count * CANDIDATE_BYTES
    scanning += scan_output + candidates * (options.angle_count > 0)
    return int(size + level_count * _LEVEL_SIZE + max(scanning, candidates + max(grouping, finishing)))
