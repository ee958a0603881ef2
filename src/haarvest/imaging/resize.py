"""Bilinear resize in fixed point, bit for bit OpenCV's `INTER_LINEAR_EXACT`.

A target pixel mixes two adjacent source columns and two adjacent rows with weights in 1/256, and is rounded once.
Four target pixels come from one 16-byte block of each source row, by a byte shuffle. At a reduction above about
4.6 they do not fit a block, and the source pixels are first copied to a compact row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError, ParameterError
from haarvest.jit import inline, kernel, make_read_only
from haarvest.simd import (
    BLOCK_BYTES,
    cast_pointer,
    convert,
    get_pointer,
    load_blocks,
    load_lanes,
    multiply_pairs,
    reinterpret,
    shuffle_bytes,
    store_vector,
)

CHUNK_WIDTH = 16
"""Target pixels per iteration. Target rows must be padded to a multiple of this."""
_SCRATCH_PER_COLUMN = 6


@inline
def _locate_source(index: int, ratio: float, source_length: int, target_length: int) -> tuple[int, int]:
    """Return the first source index for target `index`, and the weight of the next one."""
    position = ratio * (min(max(index, 0), target_length - 1) + 0.5) - 0.5
    position = min(max(position, 0.0), source_length - 1.0)
    first = int(position)
    return first, int(np.rint(256 * (position - first)))


@kernel
def resize_region(
    image: NDArray[np.uint8], size: tuple[int, int], region: tuple[int, int, int, int], target: NDArray[np.uint8]
) -> None:
    """Resize `image` to `size` (width, height), and write `region` (x, y, width, height) of the result to `target`.

    Where the region extends past the resized image, its border pixels repeat.
    """
    source_height, source_width = image.shape
    left, top, width, height = region
    width = (width + CHUNK_WIDTH - 1) & -CHUNK_WIDTH
    scratch = np.empty(_SCRATCH_PER_COLUMN * width + BLOCK_BYTES, np.int32)
    columns, weights, selectors = get_pointer(scratch, 0), get_pointer(scratch, width), get_pointer(scratch, 2 * width)
    starts = get_pointer(scratch, 3 * width)
    compact_rows: Any = cast_pointer(get_pointer(scratch, 4 * width), np.uint8)

    ratio = 1 / (size[0] / source_width)
    for x in range(width):
        columns[x], weight = _locate_source(left + x, ratio, source_width, size[0])
        weights[x] = weight << 16 | 256 - weight
    needs_compaction = source_width < BLOCK_BYTES
    for x in range(0, width, 4):
        needs_compaction |= columns[x + 3] + 1 - columns[x] >= BLOCK_BYTES
    for x in range(width):
        start = 2 * (x & -4) if needs_compaction else min(columns[x & -4], source_width - BLOCK_BYTES)
        first = 2 * (x & 3) if needs_compaction else columns[x] - start
        starts[x >> 2], selectors[x] = start, 0x80018000 + 0x10001 * first

    ratio = 1 / (size[1] / source_height)
    for y in range(height):
        row, weight = _locate_source(top + y, ratio, source_height, size[1])
        upper = get_pointer(image, row * source_width)
        lower = get_pointer(image, min(row + 1, source_height - 1) * source_width)
        if needs_compaction:
            compact_upper, compact_lower = compact_rows, get_pointer(compact_rows, 2 * width)
            for x in range(width):
                first, second = columns[x], min(columns[x] + 1, source_width - 1)
                compact_upper[2 * x], compact_upper[2 * x + 1] = upper[first], upper[second]
                compact_lower[2 * x], compact_lower[2 * x + 1] = lower[first], lower[second]
            upper, lower = compact_upper, compact_lower
        target_row = get_pointer(target, y * target.shape[1])
        for chunk in range(width // CHUNK_WIDTH):
            x = chunk * CHUNK_WIDTH
            selector = reinterpret(load_lanes(selectors, x, CHUNK_WIDTH), np.uint8)
            pairs = reinterpret(shuffle_bytes(load_blocks(upper, starts, 4 * chunk, 4), selector), np.int16)
            mixed = pairs * (256 - weight) ^ 0x8000  # The offset makes the unsigned sum fit a signed multiplication.
            mixed += reinterpret(shuffle_bytes(load_blocks(lower, starts, 4 * chunk, 4), selector), np.int16) * weight
            total = multiply_pairs(mixed, reinterpret(load_lanes(weights, x, CHUNK_WIDTH), np.int16))
            store_vector(target_row, x, convert((total + 257 * 0x8000) >> 16, np.uint8))
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as uses.


def resize_image(image: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the uint8 (H, W) `image` resized to `size` (width, height). It does not filter before reducing."""
    if image.dtype != np.uint8 or image.ndim != 2 or image.size == 0:
        raise ImageError(f"image must be a non-empty uint8 (H, W) array, not {image.dtype} of shape {image.shape}")
    width, height = int(size[0]), int(size[1])
    if width < 1 or height < 1:
        raise ParameterError(f"size={size} must be at least 1x1")
    target = np.empty((height, (width + CHUNK_WIDTH - 1) & -CHUNK_WIDTH), np.uint8)
    resize_region(make_read_only(image), (width, height), (0, 0, width, height), target)
    return np.ascontiguousarray(target[:, :width])
