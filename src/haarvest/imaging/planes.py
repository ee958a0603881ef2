"""Planes, the gray images that a cascade scans, and their conversion from pixels with interleaved channels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel, subroutine
from haarvest.jit.memory import Struct, allocate, copy_bytes, get_array
from haarvest.jit.simd import (
    Pointer,
    allocate_vectors,
    convert,
    get_pointer,
    load_blocks,
    load_lanes,
    multiply_pairs,
    reinterpret,
    shuffle_bytes,
    store_vector,
)

RED_WEIGHT, GREEN_WEIGHT, BLUE_WEIGHT = 9798, 19235, 3735
_SHIFT = 15
_CHUNK = 16  # Pixels per iteration: four 16-byte blocks of four pixels.


class Plane(NamedTuple):
    """A uint8 image whose rows are `stride` bytes apart."""

    pixels: Pointer
    width: int
    height: int
    stride: int


@inline
def view_plane(array: NDArray[np.uint8]) -> Plane:
    """Return a C-contiguous (H, W) array as a plane."""
    return Plane(get_pointer(array, 0), array.shape[1], array.shape[0], array.shape[1])


@inline
def get_plane(planes: Struct, index: int) -> Plane:
    """Return one plane of `PLANES`."""
    pixels = get_array(planes.pixels, index * planes.plane_stride, np.uint8)
    return Plane(pixels, planes.width, planes.height, planes.row_stride)


@inline
def allocate_planes(arena: Struct, planes: Struct, width: int, height: int, row_stride: int, count: int) -> None:
    """Point `PLANES` to new memory of an `ARENA`."""
    planes.width, planes.height, planes.count = width, height, count
    planes.row_stride, planes.plane_stride = row_stride, row_stride * height
    planes.pixels = allocate(arena, count * row_stride * height)


@inline
def _convert_to_gray(source: Plane, channel_count: int, is_bgr: bool, target: Pointer) -> None:
    first_weight, last_weight = (BLUE_WEIGHT, RED_WEIGHT) if is_bgr else (RED_WEIGHT, BLUE_WEIGHT)
    starts, selectors = allocate_vectors(np.int32, 1), allocate_vectors(np.uint32, 1)
    weights = allocate_vectors(np.int32, 2)
    for pixel in range(_CHUNK):
        starts[pixel // 4] = pixel // 4 * 4 * channel_count
        selectors[pixel] = 0x80018000 + 0x10001 * (pixel % 4 * channel_count)  # Channels 0 and 1 as 16-bit values.
        weights[pixel], weights[_CHUNK + pixel] = first_weight | GREEN_WEIGHT << 16, last_weight
    first_selectors = reinterpret(load_lanes(selectors, 0, _CHUNK), np.uint8)
    last_selectors = reinterpret(load_lanes(selectors, 0, _CHUNK) + 2, np.uint8)
    first_weights = reinterpret(load_lanes(weights, 0, _CHUNK), np.int16)
    last_weights = reinterpret(load_lanes(weights, _CHUNK, _CHUNK), np.int16)
    is_contiguous = source.stride == source.width * channel_count
    row_count, pixel_count = (1, source.width * source.height) if is_contiguous else (source.height, source.width)
    for y in range(row_count):
        row, gray, index = get_pointer(source.pixels, y * source.stride), get_pointer(target, y * pixel_count), 0
        while index + _CHUNK + 2 <= pixel_count:  # The last block extends past its four pixels.
            blocks = load_blocks(get_pointer(row, index * channel_count), starts, 0, 4)
            total = multiply_pairs(reinterpret(shuffle_bytes(blocks, first_selectors), np.int16), first_weights)
            total += multiply_pairs(reinterpret(shuffle_bytes(blocks, last_selectors), np.int16), last_weights)
            store_vector(gray, index, convert((total + (1 << _SHIFT - 1)) >> _SHIFT, np.uint8))
            index += _CHUNK
        for remaining in range(index, pixel_count):
            channels = get_pointer(row, remaining * channel_count)
            value = channels[0] * first_weight + channels[1] * GREEN_WEIGHT + channels[2] * last_weight
            gray[remaining] = (value + (1 << _SHIFT - 1)) >> _SHIFT


@subroutine
def fill_planes(source: Plane, channel_count: int, is_bgr: bool, plane_count: int, target: Pointer) -> None:
    """Write the contiguous planes of `convert_to_planes`. Each pixel of `source` has `channel_count` bytes."""
    width, size = source.width, source.width * source.height
    if channel_count == 1:
        for y in range(source.height):
            copy_bytes(get_pointer(target, y * width), get_pointer(source.pixels, y * source.stride), width)
        for index in range(size, plane_count * size):
            target[index] = 128
        return
    _convert_to_gray(source, channel_count, is_bgr, target)
    for plane in range(1, plane_count):
        for y in range(source.height):
            row = get_pointer(source.pixels, y * source.stride + (0 if (plane == 2) == is_bgr else 2))
            gray, chroma = get_pointer(target, y * width), get_pointer(target, plane * size + y * width)
            for x in range(width):
                chroma[x] = (row[channel_count * x] + 256 - gray[x]) >> 1


@kernel
def convert_pixels(pixels: NDArray[np.uint8], is_bgr: bool, planes: NDArray[np.uint8]) -> None:
    """Fill the (P, H, W) `planes` from the (H, W, C) `pixels`."""
    height, width, channel_count = pixels.shape
    source = Plane(get_pointer(pixels, 0), width, height, width * channel_count)
    fill_planes(source, channel_count, is_bgr, len(planes), get_pointer(planes, 0))
