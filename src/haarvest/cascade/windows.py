"""Haar feature values on a batch of windows, in the float32 arithmetic of the scan.

The integral images are stored with the window as the last index, so one feature is a few contiguous rows, and the
loop over windows is vectorized.
"""

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import kernel


@kernel
def _sum_rectangles(
    integrals: NDArray[np.int32],
    norms: NDArray[np.float32],
    corners: NDArray[np.intp],
    weights: NDArray[np.float32],
    values: NDArray[np.float32],
) -> None:
    for feature in range(len(corners)):
        row, rows = values[feature], corners[feature]
        a0, b0, c0, d0 = integrals[rows[0, 0]], integrals[rows[0, 1]], integrals[rows[0, 2]], integrals[rows[0, 3]]
        a1, b1, c1, d1 = integrals[rows[1, 0]], integrals[rows[1, 1]], integrals[rows[1, 2]], integrals[rows[1, 3]]
        weight0, weight1, weight2 = weights[feature, 0], weights[feature, 1], weights[feature, 2]
        for index in range(len(row)):
            sum0 = np.float32(np.int32(a0[index] - b0[index] - c0[index] + d0[index]))
            sum1 = np.float32(np.int32(a1[index] - b1[index] - c1[index] + d1[index]))
            row[index] = weight0 * sum0 + weight1 * sum1
        if weight2 != 0:
            a2, b2, c2, d2 = integrals[rows[2, 0]], integrals[rows[2, 1]], integrals[rows[2, 2]], integrals[rows[2, 3]]
            for index in range(len(row)):
                row[index] += weight2 * np.float32(np.int32(a2[index] - b2[index] - c2[index] + d2[index]))
        for index in range(len(row)):
            row[index] *= norms[index]


def _fill_upright_integrals(pixels: NDArray[np.uint8], integrals: NDArray[np.int32]) -> None:
    for x in range(pixels.shape[1]):
        np.add(integrals[1:, x], pixels[:, x], out=integrals[1:, x + 1])
    for y in range(1, len(pixels)):
        integrals[y + 1] += integrals[y]


def _fill_tilted_integrals(pixels: NDArray[np.uint8], integrals: NDArray[np.int32]) -> None:
    """`integrals[y, x]` sums the triangle above pixel (x - 1, y - 1): those of its two upper neighbors, joined."""
    integrals[1, 1:] = pixels[0]
    for y in range(2, len(integrals)):
        row, above = integrals[y], integrals[y - 1]
        row[0] = above[1]
        np.add(above[:-1], pixels[y - 1], out=row[1:])
        row[1:] += pixels[y - 2]
        row[1:-1] += above[2:]
        row[1:-1] -= integrals[y - 2, 1:-1]


def compute_norms(windows: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return 1 / (area * standard deviation) of each window without its outermost pixels, or 0 if that is flat."""
    inner = windows[:, 1:-1, 1:-1]
    squares = np.square(inner, dtype=np.uint16).sum(axis=(1, 2), dtype=np.int64)
    variances = inner.shape[1] * inner.shape[2] * squares - inner.sum(axis=(1, 2), dtype=np.int64) ** 2
    norms: NDArray[np.float32] = np.divide(
        1, np.sqrt(variances), out=np.zeros(len(windows)), where=variances > 0
    ).astype(np.float32)
    return norms


class WindowIntegrals:
    """The integral images of uint8 (M, H, W) windows; they take `4 (H + 1) (W + 1)` bytes each, twice if tilted."""

    def __init__(self, windows: NDArray[np.uint8], *, has_tilted: bool, normalize: bool = True) -> None:
        count, height, width = windows.shape
        pixels = np.ascontiguousarray(windows.transpose(1, 2, 0))
        planes = np.zeros((1 + has_tilted, height + 1, width + 1, count), np.int32)
        _fill_upright_integrals(pixels, planes[0])
        if has_tilted:
            _fill_tilted_integrals(pixels, planes[1])
        self._stride, self._plane_size = width + 1, (height + 1) * (width + 1)
        self._integrals = planes.reshape(len(planes) * self._plane_size, count)
        self._norms = compute_norms(windows) if normalize else np.ones(count, np.float32)

    def __len__(self) -> int:
        return len(self._norms)

    def evaluate(
        self, rectangles: NDArray[np.int32], weights: NDArray[np.float32], is_tilted: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Return the (N, M) values of N features, which must lie inside the window: the kernel checks no bounds."""
        x, y, width, height = np.moveaxis(rectangles.astype(np.intp), -1, 0)
        tilt = is_tilted[:, None]
        origin = tilt * self._plane_size + y * self._stride + x
        along, across = width * (1 + tilt * self._stride), height * (self._stride - tilt)
        corners = np.stack([origin, origin + along, origin + across, origin + along + across], axis=-1)
        values = np.empty((len(rectangles), len(self)), np.float32)
        _sum_rectangles(self._integrals, self._norms, corners, np.array(weights, np.float32), values)
        return values
