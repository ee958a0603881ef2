"""Bilinear resize in fixed point, bit for bit OpenCV's `INTER_LINEAR_EXACT`.

A target pixel mixes two adjacent source columns and two adjacent rows with weights in 1/256, and is rounded once.
Eight target pixels come from one 16-byte block of each source row, by a byte shuffle, or four at a reduction above 2.
Above about 4.6 they do not fit a block, and the source pixels are first copied to a compact row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError, ParameterError
from haarvest.imaging.planes import Plane, view_plane
from haarvest.jit import inline, kernel, make_read_only, subroutine
from haarvest.jit.memory import copy_bytes
from haarvest.jit.simd import (
    BLOCK_BYTES,
    Pointer,
    Vector,
    cast_pointer,
    concatenate,
    convert,
    get_pointer,
    keep_alive,
    load_blocks,
    load_lanes,
    multiply_pairs,
    reinterpret,
    shuffle_bytes,
    split_halves,
    store_vector,
)

CHUNK_WIDTH = 16
"""Target pixels per iteration. Target rows must be padded to a multiple of this."""


@inline
def _locate_sources(
    first: int, count: int, source_length: int, target_length: int, indices: Pointer, weights: Pointer
) -> None:
    """For `count` target indices from `first` on, write the first source index and the weight of the next one."""
    ratio = 1 / (target_length / source_length)
    for offset in range(count):  # This vectorizes, since its conversions are from and to int32.
        position = ratio * (min(max(float(first) + np.int32(offset), 0.0), target_length - 1.0) + 0.5) - 0.5
        position = min(max(position, 0.0), source_length - 1.0)
        indices[offset], weights[offset] = np.int32(position), np.int32(np.rint(256 * (position - np.int32(position))))


@inline
def _fits_block(columns: Pointer, width: int, pixel_count: int) -> bool:
    """Return whether each run of `pixel_count` target pixels reads within one block."""
    span, x = 0, 0
    while x < width:
        span, x = max(span, columns[x + pixel_count - 1] + 2 - columns[x]), x + pixel_count
    return span <= BLOCK_BYTES


@inline
def _load_pairs(row: Pointer, starts: Pointer, selector: Vector, pixels_per_block: int) -> Vector:
    """Return the two source pixels of each target pixel of a chunk, as int16 lanes."""
    if pixels_per_block == 4:
        return reinterpret(shuffle_bytes(load_blocks(row, starts, 0, 4), selector), np.int16)
    first_selector, second_selector = split_halves(selector)
    first = shuffle_bytes(load_lanes(row, starts[0], BLOCK_BYTES), first_selector)
    second = shuffle_bytes(load_lanes(row, starts[2], BLOCK_BYTES), second_selector)
    return reinterpret(concatenate(first, second), np.int16)


@inline
def _compact_row(row: Pointer, row_length: int, columns: Pointer, width: int, pairs: Pointer) -> Pointer:
    """Copy the two source pixels of each target pixel to the uint16 `pairs`, and return these as bytes."""
    for x in range(width):
        pairs[x] = cast_pointer(get_pointer(row, columns[x]), np.uint16)[0] if row_length > 1 else row[0]
    return cast_pointer(pairs, np.uint8)


@subroutine
def resize_plane(source: Plane, size: tuple[int, int], corner: tuple[int, int], target: Plane, memory: Pointer) -> None:
    """Resize `source` to `size` (width, height), and fill `target` with the region of the result at `corner` (x, y).

    Where the region extends past the resized image, its border pixels repeat. `memory` has
    `get_resize_scratch_size` bytes.
    """
    image, source_width, source_height, stride = source
    (left, top), width, height = corner, target.width, target.height
    is_inside = min(left, top, size[0] - left - width, size[1] - top - height) >= 0
    if is_inside and size[0] == source_width and size[1] == source_height:
        for y in range(height):
            copy_bytes(
                get_pointer(target.pixels, y * target.stride), get_pointer(image, (top + y) * stride + left), width
            )
        return

    width = (width + CHUNK_WIDTH - 1) & -CHUNK_WIDTH
    scratch = cast_pointer(memory, np.int32)
    columns, weights, selectors = get_pointer(scratch, 0), get_pointer(scratch, width), get_pointer(scratch, 2 * width)
    compact_rows: Any = cast_pointer(get_pointer(scratch, 3 * width), np.uint16)
    starts, rows = get_pointer(scratch, 4 * width), get_pointer(scratch, 5 * width)
    row_weights = get_pointer(rows, height)
    _locate_sources(left, width, source_width, size[0], columns, weights)
    _locate_sources(top, height, source_height, size[1], rows, row_weights)
    for x in range(width):
        is_last = columns[x] > max(source_width - 2, 0)  # The last column is the second of its pair.
        weight = weights[x] + 256 * is_last
        columns[x], weights[x] = columns[x] - is_last, weight << 16 | 256 - weight
    needs_compaction = source_width < BLOCK_BYTES or not _fits_block(columns, width, 4)
    pixels_per_block = 8 if needs_compaction or _fits_block(columns, width, 8) else 4
    for x in range(0, width, 4):
        block = x & -pixels_per_block
        starts[x >> 2] = 2 * block if needs_compaction else min(columns[block], source_width - BLOCK_BYTES)
        for pixel in range(x, x + 4):
            first = (2 * pixel if needs_compaction else columns[pixel]) - starts[x >> 2]
            selectors[pixel] = 0x80018000 + 0x10001 * first

    for y in range(height):
        upper, weight = get_pointer(image, rows[y] * stride), row_weights[y]
        lower = get_pointer(image, min(rows[y] + 1, source_height - 1) * stride)
        if needs_compaction:
            upper = _compact_row(upper, source_width, columns, width, compact_rows)
            lower = _compact_row(lower, source_width, columns, width, get_pointer(compact_rows, width))
        target_row, x = get_pointer(target.pixels, y * target.stride), 0
        while x < width:
            selector = reinterpret(load_lanes(selectors, x, CHUNK_WIDTH), np.uint8)
            chunk_starts = get_pointer(starts, x >> 2)
            # The offset makes the unsigned sum fit a signed multiplication.
            mixed = _load_pairs(upper, chunk_starts, selector, pixels_per_block) * (256 - weight) ^ 0x8000
            mixed += _load_pairs(lower, chunk_starts, selector, pixels_per_block) * weight
            total = multiply_pairs(mixed, reinterpret(load_lanes(weights, x, CHUNK_WIDTH), np.int16))
            store_vector(target_row, x, convert((total + 257 * 0x8000) >> 16, np.uint8))
            x += CHUNK_WIDTH


@inline
def get_resize_scratch_size(width: int, height: int) -> int:
    """Return the bytes that `resize_plane` needs for a target of this size."""
    return 4 * (5 * (width + CHUNK_WIDTH) + 2 * height)


@kernel
def resize_region(
    image: NDArray[np.uint8], size: tuple[int, int], region: tuple[int, int, int, int], target: NDArray[np.uint8]
) -> None:
    """Resize `image` to `size` (width, height), and write `region` (x, y, width, height) of the result to `target`."""
    left, top, width, height = region
    scratch = np.empty(get_resize_scratch_size(width, height) // 8 + 1, np.int64)
    plane = Plane(get_pointer(target, 0), width, height, target.shape[1])
    resize_plane(view_plane(image), size, (left, top), plane, get_pointer(scratch, 0))
    keep_alive(scratch)


def resize_image(image: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the uint8 (H, W) `image` resized to `size` (width, height). It does not filter before reducing."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 2 or image.size == 0:
        raise ImageError(f"image must be a non-empty uint8 (H, W) array, not {image.dtype} of shape {image.shape}")
    width, height = int(size[0]), int(size[1])
    if width < 1 or height < 1:
        raise ParameterError(f"size={size} must be at least 1x1")
    target = np.empty((height, (width + CHUNK_WIDTH - 1) & -CHUNK_WIDTH), np.uint8)
    resize_region(make_read_only(image), (width, height), (0, 0, width, height), target)
    return np.ascontiguousarray(target[:, :width])


@kernel
def _fill_regions(
    planes: NDArray[np.uint8], rows: NDArray[np.int64], extent: tuple[int, int], regions: NDArray[np.uint8]
) -> None:
    for i in range(len(rows)):
        for plane in range(len(planes)):
            resize_region(planes[plane], (rows[i, 0], rows[i, 1]), (rows[i, 2], rows[i, 3], *extent), regions[i, plane])


def resize_regions(
    image: NDArray[np.uint8], sizes: NDArray[np.int64], corners: NDArray[np.int64], extent: tuple[int, int]
) -> NDArray[np.uint8]:
    """For each (width, height) of `sizes`, return the `extent` pixels from a corner (x, y) of `image` at that size.

    `image` is (H, W), or (P, H, W) planes.
    """
    planes, (width, height) = make_read_only(image).reshape(-1, *image.shape[-2:]), extent
    regions = np.empty((len(sizes), len(planes), height, -(-width // CHUNK_WIDTH) * CHUNK_WIDTH), np.uint8)
    _fill_regions(planes, np.hstack([sizes, corners]), extent, regions)
    return regions[..., :width].reshape(len(sizes), *image.shape[:-2], height, width)


def halve_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return an (H, W) image or (P, H, W) planes at half the size, rounded up."""
    if planes.ndim == 3:
        return np.stack([halve_planes(plane) for plane in planes])
    return resize_image(planes, ((planes.shape[1] + 1) // 2, (planes.shape[0] + 1) // 2))
