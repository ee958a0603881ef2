"""Integral images: plain, squared, and tilted by 45 degrees.

`I(X, Y)` sums the pixels with `x < X` and `y < Y`. `T(X, Y)` sums those with `y < Y` and `|x - X + 1| <= Y - y - 1`.
The row functions work in the dtype of their target and wrap: a rectangle's sum is exact if it fits that dtype.
They take pointers, and read and write whole vectors.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError, ParameterError
from haarvest.jit import inline, kernel
from haarvest.jit.simd import (
    LANE_COUNT,
    Pointer,
    accumulate_lanes,
    broadcast_last,
    broadcast_like,
    cast_pointer,
    convert,
    get_pointer,
    load_vector,
    store_vector,
)


@inline
def integrate_row(values: Pointer, count: int, above: Pointer, target: Pointer) -> None:
    """Set `target[x] = above[x] + sum(values[:x])` for `x < count`."""
    carry = broadcast_like(load_vector(target, 0), 0)
    x = 0
    while x < count:
        vector = convert(load_vector(values, x), target)
        sums = accumulate_lanes(vector)
        store_vector(target, x, load_vector(above, x) + carry + sums - vector)
        carry += broadcast_last(sums)
        x += LANE_COUNT


@inline
def integrate_row_pairs(pixels: Pointer, count: int, above: Pointer, target: Pointer, odd_offset: int) -> None:
    """Like `integrate_row` for `count` byte pairs, with column 2k at index k and 2k + 1 at `odd_offset + k`."""
    carry = broadcast_like(load_vector(target, 0), 0)
    x = 0
    while x < count:
        pairs = load_vector(cast_pointer(pixels, np.uint16), x)
        even, odd = convert(pairs & 255, target), convert(pairs >> 8, target)
        sums = accumulate_lanes(even + odd)
        before_odd = carry + sums - odd
        store_vector(target, x, load_vector(above, x) + before_odd - even)
        store_vector(target, odd_offset + x, load_vector(above, odd_offset + x) + before_odd)
        carry += broadcast_last(sums)
        x += LANE_COUNT


@inline
def integrate_tilted_row(plain: Pointer, tilted: Pointer, count: int, offsets: tuple[int, ...]) -> None:
    """Fill `count` entries of a row of T from the two rows above it and from I.

    `offsets` are those of (X, Y), (X - 1, Y), (X - 1, Y - 1), (X + 1, Y - 1), (X, Y - 2) and (X - 1, Y - 2).
    """
    center, left, upper_left, upper_right, top, top_left = offsets
    x = 0
    while x < count:
        pixels = load_vector(plain, x + center) - load_vector(plain, x + left)
        pixels -= load_vector(plain, x + top) - load_vector(plain, x + top_left)
        neighbors = load_vector(tilted, x + upper_left) + load_vector(tilted, x + upper_right)
        store_vector(tilted, x + center, pixels + neighbors - load_vector(tilted, x + top))
        x += LANE_COUNT


@kernel
def _integrate_image(
    values: NDArray[np.uint16], width: int, plain: NDArray[np.int64], tilted: NDArray[np.int64]
) -> None:
    """Row Y is at index Y + 1 of `plain` and `tilted`; `tilted` may be empty."""
    pitch = plain.shape[1]
    for y in range(len(values)):
        row = (y + 2) * pitch
        above = row - pitch
        integrate_row(get_pointer(values, y * pitch), width + 1, get_pointer(plain, above), get_pointer(plain, row))
        if tilted.size:
            tilted[y + 1, width + 1] = tilted[y, width]
            offsets = (row + 1, row, above, above + 2, above - pitch + 1, above - pitch)
            integrate_tilted_row(get_pointer(plain, 0), get_pointer(tilted, 0), width, offsets)
            tilted[y + 2, 0] = tilted[y + 1, 1]


def compute_integral_image(
    image: NDArray[np.uint8], kind: Literal["plain", "squared", "tilted"] = "plain"
) -> NDArray[np.int64]:
    """Return the exact (H + 1, W + 1) integral of a uint8 (H, W) image, indexed [Y, X].

    >>> integral = compute_integral_image(np.ones((4, 6), np.uint8))
    >>> int(integral[3, 5] - integral[1, 5] - integral[3, 2] + integral[1, 2])  # image[1:3, 2:5].sum()
    6
    """
    if kind not in ("plain", "squared", "tilted"):
        raise ParameterError(f"kind={kind!r} must be 'plain', 'squared' or 'tilted'")
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 2:
        raise ImageError(f"image must be a uint8 (H, W) array, not {image.dtype} of shape {image.shape}")
    height, width = image.shape
    values = np.zeros((height, width + LANE_COUNT + 2), np.uint16)
    values[:, :width] = image
    if kind == "squared":
        values *= values
    plain = np.zeros((height + 2, values.shape[1]), np.int64)
    tilted = np.zeros(plain.shape if kind == "tilted" else (0, 0), np.int64)
    _integrate_image(values, width, plain, tilted)
    return (tilted if kind == "tilted" else plain)[1:, : width + 1]
