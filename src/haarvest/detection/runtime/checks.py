"""The checks of the arguments that the entries receive from C."""

import math

import numpy as np

from haarvest.detection.options import MAX_ANGLE_COUNT
from haarvest.detection.runtime.structs import CLUSTERS, MAX_PART_COUNT, MAX_THREAD_COUNT
from haarvest.flat import ERROR_IMAGE, ERROR_MODEL, ERROR_OPTIONS
from haarvest.jit import inline
from haarvest.jit.memory import Struct, get_array
from haarvest.jit.simd import LANE_COUNT

_MAX_SIDE, _MAX_PIXEL_COUNT, _MAX_MIN_SIZE = 2**30, 2**32, 2**31


@inline
def _has_valid_size(image: Struct) -> bool:
    is_in_range = 0 <= image.width <= _MAX_SIDE and 0 <= image.height <= _MAX_SIDE
    return bool(
        is_in_range
        and image.width * image.height <= _MAX_PIXEL_COUNT
        and 1 <= image.channel_count <= 4
        and image.channel_count != 2
    )


@inline
def has_valid_pixels(image: Struct) -> bool:
    """Return whether an `IMAGE` of a valid size is empty, or has an address and rows that do not overlap."""
    return bool(
        image.width * image.height == 0 or (image.pixels != 0 and image.row_stride >= image.width * image.channel_count)
    )


@inline
def _has_valid_search(model: Struct, options: Struct) -> bool:
    lower = 1.0 if model.is_native else -math.inf  # OpenCV accepts any sizes.
    return bool(
        (lower <= options.min_width)
        & (options.min_width < _MAX_MIN_SIZE)
        & (lower <= options.max_width)
        & (lower <= options.min_height)
        & (options.min_height < _MAX_MIN_SIZE)
        & (lower <= options.max_height)
        & (options.scale_factor > 1)
        & (options.scale_factor < math.inf)
        & (options.min_confidence >= 0)
        & (options.min_confidence <= 1)
        & (options.thread_count >= 1)
        & (options.thread_count <= MAX_THREAD_COUNT)
    )


@inline
def _has_valid_extras(model: Struct, options: Struct, image: Struct) -> bool:
    if not 0 <= options.angle_count <= MAX_ANGLE_COUNT or (options.angle_count and not options.angles):
        return False
    for index in range(options.angle_count):
        if not abs(get_array(options.angles, 0, np.float64)[index]) <= 360:
            return False
    mask = options.mask
    if mask.width and not (
        _has_valid_size(mask) and has_valid_pixels(mask) and mask.height and mask.channel_count == 1
    ):
        return False
    if options.has_region and not (
        0 <= options.left <= options.right <= image.width and 0 <= options.top <= options.bottom <= image.height
    ):
        return False
    if options.part_count and not 0 <= options.part_index < options.part_count < MAX_PART_COUNT:
        return False
    return bool(0 <= options.output < CLUSTERS + (model.is_native + options.angle_count == 0))


@inline
def check_arguments(model: Struct, image: Struct, options: Struct) -> int:
    """Return an error code or 0. The pixels of `image` are not checked."""
    if model.lane_count != LANE_COUNT:
        return ERROR_MODEL
    if not _has_valid_size(image):
        return ERROR_IMAGE
    return 0 if _has_valid_search(model, options) and _has_valid_extras(model, options, image) else ERROR_OPTIONS
