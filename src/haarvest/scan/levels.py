"""The levels of a pyramid: which to scan, where their windows lie in the image, and the order of their hits."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE
from haarvest.flat import ERROR_LEVEL_COUNT, ERROR_LEVEL_SIZE
from haarvest.geometry.sorting import sort_indices
from haarvest.jit import inline, kernel, subroutine
from haarvest.jit.memory import Struct, get_address, get_array, get_struct
from haarvest.jit.simd import Pointer, get_pointer
from haarvest.scan.layout import compute_overhang
from haarvest.scan.structs import HIT, LEVEL, MAX_LEVEL_COUNT, MAX_LEVEL_PIXELS

type Size = tuple[float, float]

SORT_BYTES = 12
"""The scratch memory of `sort_hits` per hit."""
_STRIPE_WIDTH = 32
_WINDOW_BITS = 48

_compute_overhang = inline(compute_overhang)


class Search(NamedTuple):
    """The model's sizes and the options that determine a pyramid. Each pair is (width, height)."""

    is_native: bool
    window_size: tuple[int, int]
    box_size: Size
    size_bias: int
    image_size: tuple[int, int]
    scale_factor: float
    min_size: Size
    max_size: Size
    scales_window: bool


@inline
def _count_levels(size_ratio: float, scale_factor: float) -> int:
    """Return the number of powers of `scale_factor` from 1 to `size_ratio`, or `ERROR_LEVEL_COUNT`."""
    exponent = math.log(size_ratio) / math.log(scale_factor) + 1e-9
    return ERROR_LEVEL_COUNT if exponent >= MAX_LEVEL_COUNT else int(exponent) + 1 if exponent >= 0 else 0


@inline
def _find_octave(scale: float) -> int:
    """Choose the halvings that leave a reduction below 2, which bilinear interpolation does without aliasing."""
    return int(math.log2(max(scale, 1.0)))


@inline
def _round_product(length: int, scale: float) -> float:
    return float(np.rint(np.float32(length) * np.float32(scale)))


@inline
def _select_opencv_scales(search: Search) -> tuple[float, int]:
    """Return the first scale whose box has an allowed size, or else the nearest one, and the number of scales."""
    (width, height), (window_width, window_height) = search.image_size, search.window_size
    if _count_levels(min((width + 1) / window_width, (height + 1) / window_height), search.scale_factor) < 0:
        return 0.0, ERROR_LEVEL_COUNT
    scale, first_scale, count, min_distance = 1.0, 0.0, 0, math.inf
    while scale <= width and np.rint(window_width * scale) <= width and np.rint(window_height * scale) <= height:
        box_width, box_height = _round_product(window_width, scale), _round_product(window_height, scale)
        x_excess, y_excess = box_width - search.min_size[0], box_height - search.min_size[1]
        is_small_enough = box_width <= min(search.max_size[0], width) and box_height <= min(search.max_size[1], height)
        if x_excess >= 0 and y_excess >= 0 and is_small_enough:
            first_scale, count = first_scale if count else scale, count + 1
        elif count == 0 and x_excess * x_excess + y_excess * y_excess < min_distance:
            first_scale, min_distance = scale, x_excess * x_excess + y_excess * y_excess
        scale *= search.scale_factor
    return first_scale, max(count, int(first_scale > 0))


@inline
def _fill_opencv_level(search: Search, box_scale: float, level: Struct) -> None:
    """Follow `detectMultiScale`, which computes in float32."""
    box_scale = float(np.float32(box_scale))
    level.octave = _find_octave(box_scale) if search.scales_window else 0
    scale = float(1 << level.octave) if search.scales_window else box_scale
    level.window_width = int(np.rint(box_scale / scale * search.window_size[0]))
    level.window_height = int(np.rint(box_scale / scale * search.window_size[1]))
    level.width = int(np.rint(np.float32(search.image_size[0]) / np.float32(scale)))
    level.height = int(np.rint(np.float32(search.image_size[1]) / np.float32(scale)))
    level.x_scale = level.y_scale = scale
    shift = int(scale < 2 or search.scales_window)
    level.step, level.first_row = 1 << shift, 0
    level.column_count = max((level.width - level.window_width >> shift) + 1, 0)
    level.end_row = max((level.height - level.window_height >> shift) + 1, 0)


@inline
def _select_native_scales(search: Search) -> tuple[float, int]:
    """Return the scale whose box has exactly `min_size`, and the number of scales."""
    (width, height), (window_width, window_height) = search.image_size, search.window_size
    box_width, box_height = search.box_size
    last_scale = min(search.max_size[0] / box_width, search.max_size[1] / box_height)
    first_scale = min(max(search.min_size[0] / box_width, search.min_size[1] / box_height), last_scale)
    if width * height > MAX_LEVEL_PIXELS * (first_scale * first_scale):
        return first_scale, ERROR_LEVEL_SIZE
    x_scale = width / (window_width - 2 * _compute_overhang(window_width))
    y_scale = height / (window_height - 2 * _compute_overhang(window_height))
    return first_scale, _count_levels(min(last_scale, x_scale, y_scale) / first_scale, search.scale_factor)


@inline
def _plan_native_axis(search: Search, axis: int, box_scale: float, scale: float) -> Any:
    """Return the level's length, window, window count, scale, and the start and end of its first box."""
    window = int(np.rint(box_scale / scale * search.window_size[axis] / CELL_SIZE)) * CELL_SIZE
    length, overhang = max(int(np.rint(search.image_size[axis] / scale)), 1), _compute_overhang(window)
    center, radius = window / 2 - overhang, window / search.window_size[axis] * search.box_size[axis] / 2
    count = max((length + 2 * overhang - window) // CELL_SIZE + 1, 0)
    return length, window, count, search.image_size[axis] / length, center - radius, center + radius


@inline
def _fill_native_level(search: Search, first_scale: float, index: int, level: Struct) -> None:
    """A native model's windows overhang the image, and contain the reported box."""
    box_scale, base = first_scale * math.pow(search.scale_factor, float(index)), min(first_scale, 1.0)
    scale = base * (1 << _find_octave(box_scale / base)) if search.scales_window else box_scale
    x, y = _plan_native_axis(search, 0, box_scale, scale), _plan_native_axis(search, 1, box_scale, scale)
    level.width, level.window_width, level.column_count, level.x_scale, level.left, level.right = x
    level.height, level.window_height, level.end_row, level.y_scale, level.top, level.bottom = y
    level.step, level.first_row, level.octave = CELL_SIZE, 0, _find_octave(scale)
    level.initial_score = int(np.rint(search.size_bias * math.log2(box_scale)))


@inline
def select_scales(search: Search) -> tuple[float, int]:
    """Return the scale of the first level, and the number of levels or an error code."""
    return _select_native_scales(search) if search.is_native else _select_opencv_scales(search)


@subroutine
def fill_levels(search: Search, first_scale: float, count: int, levels: int) -> None:
    """Fill the `count` levels at the address `levels`, largest first, for a result of `select_scales`."""
    scale, first = first_scale, get_struct(levels, 0, LEVEL)
    for index in range(count):
        level = get_struct(levels, index, LEVEL)
        if search.is_native:
            _fill_native_level(search, first_scale, index, level)
            continue
        _fill_opencv_level(search, scale, level)
        scale *= search.scale_factor
        if not search.scales_window and level.step == 2:
            # OpenCV's division into stripes loses the last row when they fit exactly.
            stripe_count = max((first.width - first.window_width + _STRIPE_WIDTH) // _STRIPE_WIDTH, 1)
            span = level.height - level.window_height
            level.end_row -= span > 0 and span % (2 * stripe_count) == 0


@subroutine
def restrict_levels(levels: int, count: int, part_index: int, part_count: int) -> None:
    """Keep one of `part_count` runs of window rows with about equal numbers of windows."""
    total = 0
    for index in range(count):
        level = get_struct(levels, index, LEVEL)
        total += max(level.column_count, 1) * (level.end_row - level.first_row)
    start, end = part_index * total // part_count, (part_index + 1) * total // part_count
    for index in range(count):
        level = get_struct(levels, index, LEVEL)
        column_count, row_count = max(level.column_count, 1), level.end_row - level.first_row
        level.end_row = level.first_row + min(max(end, 0) // column_count, row_count)
        level.first_row += min(max(start, 0) // column_count, row_count)
        start, end = start - column_count * row_count, end - column_count * row_count


@inline
def compute_box(level: Struct, hit: Struct, is_native: bool) -> tuple[float, float, float, float]:
    """Return the unclipped (x0, y0, x1, y1) of a `HIT`. OpenCV's are integers, rounded from float32 products."""
    x, y, x_scale, y_scale = hit.column * level.step, hit.row * level.step, level.x_scale, level.y_scale
    if is_native:
        return (
            (x + level.left) * x_scale,
            (y + level.top) * y_scale,
            (x + level.right) * x_scale,
            (y + level.bottom) * y_scale,
        )
    left, top = _round_product(x, x_scale), _round_product(y, y_scale)
    return (
        left,
        top,
        left + _round_product(level.window_width, x_scale),
        top + _round_product(level.window_height, y_scale),
    )


@inline
def sort_hits(levels: int, hits: int, count: int, order: Pointer, scratch: int) -> None:
    """Write the int32 indices of `hits` by level, row and column. Those of one window stay in the order of stages."""
    keys = get_array(scratch, 0, np.int64)
    for index in range(count):
        hit = get_struct(hits, index, HIT)
        column_count = get_struct(levels, hit.level, LEVEL).column_count
        keys[index] = (np.int64(hit.level) << _WINDOW_BITS) + hit.row * column_count + hit.column
    sort_indices(keys, count, order, get_array(scratch, 8 * count, np.int32))


# The kernels for callers in Python. Their arrays of structs are viewed as bytes.


@kernel
def write_levels(search: Search, levels: NDArray[np.uint8], capacity: int) -> int:
    """Return the number of levels or an error code, and fill `levels` if there is room for them."""
    first_scale, count = select_scales(search)
    if count <= capacity:
        fill_levels(search, first_scale, count, get_address(levels))
    return count


@kernel
def write_part(levels: NDArray[np.uint8], count: int, part_index: int, part_count: int) -> None:
    """Call `restrict_levels`."""
    restrict_levels(get_address(levels), count, part_index, part_count)


@kernel
def write_boxes(
    levels: NDArray[np.uint8], hits: NDArray[np.uint8], is_native: bool, boxes: NDArray[np.float64]
) -> None:
    """Fill a row of `boxes` per hit."""
    for index in range(len(boxes)):
        hit, box = get_struct(hits, index, HIT), get_pointer(boxes, 4 * index)
        box[0], box[1], box[2], box[3] = compute_box(get_struct(levels, hit.level, LEVEL), hit, is_native)


@kernel
def write_order(
    levels: NDArray[np.uint8], hits: NDArray[np.uint8], order: NDArray[np.int32], scratch: NDArray[np.uint8]
) -> None:
    """Call `sort_hits`."""
    sort_hits(get_address(levels), get_address(hits), len(order), get_pointer(order, 0), get_address(scratch))
