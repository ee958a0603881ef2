"""YCrCb color space, divided into the cells of a table with axes (Y, Cr, Cb)."""

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel, make_read_only
from haarvest.jit.simd import get_pointer

type TableShape = tuple[int, int, int]

NEUTRAL_CHROMA = 128
_CHUNK_SIZE = 2048


@inline
def _compute_chroma(difference: int, gain: int) -> np.int32:
    chroma = np.int32((np.int32(difference * gain + 8192) >> 14) + NEUTRAL_CHROMA)
    return min(max(chroma, np.int32(0)), np.int32(255))


@inline
def _fill_cells(pixels: NDArray[np.uint8], shape: TableShape, cells: NDArray[np.int32]) -> None:
    """The conversion is JPEG's (full-range BT.601), in 14-bit fixed point. The casts keep vector lanes at 32 bits."""
    luma_count, cr_count, cb_count = np.int32(shape[0]), np.int32(shape[1]), np.int32(shape[2])
    for index in range(len(cells)):
        red, green, blue = pixels[np.uintp(3 * index)], pixels[np.uintp(3 * index + 1)], pixels[np.uintp(3 * index + 2)]
        luma = np.int32(4899 * red + 9617 * green + 1868 * blue + 8192) >> 14
        cr, cb = _compute_chroma(red - luma, 11682), _compute_chroma(blue - luma, 9241)
        row = (np.int32(luma * luma_count) >> 8) * cr_count + (np.int32(cr * cr_count) >> 8)
        cells[index] = row * cb_count + (np.int32(cb * cb_count) >> 8)


@kernel
def _compute_cells(pixels: NDArray[np.uint8], shape: TableShape, cells: NDArray[np.int32]) -> None:
    _fill_cells(pixels, shape, cells)


@kernel
def _look_up_pixels(pixels: NDArray[np.uint8], table: NDArray[np.uint8], values: NDArray[np.uint8]) -> None:
    cells, entries = np.empty(_CHUNK_SIZE, np.int32), get_pointer(table, 0)
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        _fill_cells(pixels[3 * start :], table.shape, cells[: len(chunk)])
        for index in range(len(chunk)):
            chunk[index] = entries[cells[index]]


def look_up_colors(rgb: NDArray[np.uint8], table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return, for each pixel of `rgb` (..., 3), the value of its cell in `table`."""
    values = np.empty(rgb.shape[:-1], np.uint8)
    _look_up_pixels(make_read_only(rgb).reshape(-1), make_read_only(table), values.reshape(-1))
    return values


def compute_cells(rgb: NDArray[np.uint8], shape: TableShape) -> NDArray[np.int32]:
    """Return, for each pixel of `rgb` (..., 3), the flat index of its cell in a table of `shape`."""
    cells = np.empty(rgb.shape[:-1], np.int32)
    _compute_cells(make_read_only(rgb).reshape(-1), shape, cells.reshape(-1))
    return cells


def convert_to_ycrcb(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return `rgb` (..., 3) as Y, Cr and Cb."""
    cells = compute_cells(rgb, (256, 256, 256))
    return np.stack([cells >> 16, cells >> 8, cells], axis=-1).astype(np.uint8)


def estimate_density(
    cells: NDArray[np.int32],
    shape: TableShape,
    bandwidths: tuple[float, float, float],
    weights: NDArray[np.floating] | None = None,
) -> NDArray[np.float32]:
    """Return the histogram of `cells`, smoothed by a Gaussian of `bandwidths` (in 8-bit levels), with a sum of 1."""
    flat_weights = None if weights is None else weights.reshape(-1)
    counts = np.bincount(cells.reshape(-1), flat_weights, np.prod(shape)).astype(np.float32).reshape(shape)
    for size, bandwidth in zip(shape, bandwidths, strict=True):
        distances = np.subtract.outer(np.arange(size), np.arange(size)) * (256 / size / bandwidth)
        # The cutoff avoids denormal numbers, which are slow.
        smoothing = np.where(abs(distances) < 4, np.exp(-0.5 * distances**2), 0)
        counts = np.tensordot(counts, (smoothing / smoothing.sum(axis=1, keepdims=True)).astype(np.float32), (0, 0))
    density: NDArray[np.float32] = counts / max(counts.sum(), np.float32(1e-12))
    return density
