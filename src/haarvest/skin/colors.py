"""YCrCb color space, divided into the cells of a table with axes (Y, Cr, Cb)."""

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import kernel, make_read_only

type TableShape = tuple[int, int, int]

NEUTRAL_CHROMA = 128


@kernel
def _compute_cells(pixels: NDArray[np.uint8], shape: TableShape, cells: NDArray[np.int32]) -> None:
    """The conversion is JPEG's (full-range BT.601), in 14-bit fixed point."""
    for index in range(len(cells)):
        red, green, blue = pixels[3 * index], pixels[3 * index + 1], pixels[3 * index + 2]
        luma = (4899 * red + 9617 * green + 1868 * blue + 8192) >> 14
        cr = min(max((((red - luma) * 11682 + 8192) >> 14) + NEUTRAL_CHROMA, 0), 255)
        cb = min(max((((blue - luma) * 9241 + 8192) >> 14) + NEUTRAL_CHROMA, 0), 255)
        cells[index] = ((luma * shape[0] >> 8) * shape[1] + (cr * shape[1] >> 8)) * shape[2] + (cb * shape[2] >> 8)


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
