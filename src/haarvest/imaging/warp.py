"""Affine crops. Coordinates are continuous: pixel (x, y) covers the square from (x, y) to (x + 1, y + 1)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.errors import ParameterError
from haarvest.jit import inline, kernel

_FRACTION_BITS = 16
_MAX_SUBSAMPLES = 8  # per axis of an output pixel
_MAX_COORDINATE = 1e9  # keeps fixed-point positions within 64 bits


def create_crop_matrices(
    centers: ArrayLike, scales: ArrayLike, angles: ArrayLike, size: tuple[int, int]
) -> NDArray[np.float64]:
    """Return the (N, 2, 3) matrices that map crop coordinates to image coordinates.

    Args:
        centers: (N, 2) image points (x, y) that become the crops' centers.
        scales: Image pixels per crop pixel: a scalar, (N,), or (N, 2) for x and y. A negative scale flips its axis.
        angles: A scalar or (N,). The region is rotated by this many degrees clockwise in the image.
        size: (width, height) of a crop.
    """
    centers, scales, radians = np.reshape(centers, (-1, 2)), np.asarray(scales), np.radians(angles)
    matrices = np.empty((len(centers), 2, 3))
    matrices[:, 0, 0] = matrices[:, 1, 1] = np.cos(radians)
    matrices[:, 1, 0] = np.sin(radians)
    matrices[:, 0, 1] = -matrices[:, 1, 0]
    matrices[:, :, :2] *= scales[:, None] if scales.ndim == 2 else scales.reshape(-1, 1, 1)
    matrices[:, :, 2] = centers - matrices[:, :, 0] * (size[0] / 2) - matrices[:, :, 1] * (size[1] / 2)
    return matrices


def warp_crops(gray: NDArray[np.uint8], matrices: ArrayLike, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return (N, height, width) crops of `gray`, one per matrix of `create_crop_matrices`.

    Interpolation is bilinear, and the image's border is replicated. A crop that reduces the image averages up to
    8 x 8 samples per pixel, against aliasing.
    """
    matrices = np.array(matrices, np.float64, order="C").reshape(-1, 2, 3)
    if gray.ndim != 2 or gray.size == 0 or gray.dtype != np.uint8:
        raise ParameterError(f"gray must be a non-empty 2-D uint8 array, not {gray.dtype} with shape {gray.shape}")
    if not (np.abs(matrices) < _MAX_COORDINATE).all():
        raise ParameterError(f"matrices must be finite and below {_MAX_COORDINATE:g} in magnitude")
    source = np.ascontiguousarray(gray).view()
    source.flags.writeable = False  # One array type, so that the kernel compiles once.
    crops = np.empty((len(matrices), size[1], size[0]), np.uint8)
    _warp_crops(source, matrices, crops)
    return crops


@inline
def _interpolate(gray: NDArray[np.uint8], x: int, y: int) -> int:
    """Return 2**16 times the gray value at the fixed-point index (x, y)."""
    last_x, last_y = gray.shape[1] - 1, gray.shape[0] - 1
    x, y = min(max(x, 0), last_x << _FRACTION_BITS), min(max(y, 0), last_y << _FRACTION_BITS)
    x0, y0 = x >> _FRACTION_BITS, y >> _FRACTION_BITS
    left, right, top, bottom = (
        np.uint64(x0),
        np.uint64(min(x0 + 1, last_x)),
        np.uint64(y0),
        np.uint64(min(y0 + 1, last_y)),
    )
    x_weight, y_weight = (x >> 8) & 255, (y >> 8) & 255
    upper = gray[top, left] * (256 - x_weight) + gray[top, right] * x_weight
    lower = gray[bottom, left] * (256 - x_weight) + gray[bottom, right] * x_weight
    return upper * (256 - y_weight) + lower * y_weight  # type: ignore[no-any-return]


@inline
def _convert_to_fixed_point(value: float) -> int:
    return math.floor(value * (1 << _FRACTION_BITS) + 0.5)


@kernel
def _warp_crops(gray: NDArray[np.uint8], matrices: NDArray[np.float64], crops: NDArray[np.uint8]) -> None:
    height, width = crops.shape[1:]
    sums = np.empty(width, np.int64)
    for index in range(len(matrices)):
        m = matrices[index]
        scale = math.sqrt(max(m[0, 0] ** 2 + m[1, 0] ** 2, m[0, 1] ** 2 + m[1, 1] ** 2))
        side = min(max(int(scale + 0.4), 1), _MAX_SUBSAMPLES)
        reciprocal = (1 << 24) // (side * side) + 1
        x_step, y_step = _convert_to_fixed_point(m[0, 0]), _convert_to_fixed_point(m[1, 0])
        for row in range(height):
            for column in range(width):
                sums[column] = 0
            for subsample in range(side * side):
                u, v = (subsample % side + 0.5) / side, row + (subsample // side + 0.5) / side
                x = _convert_to_fixed_point(m[0, 0] * u + m[0, 1] * v + m[0, 2] - 0.5)
                y = _convert_to_fixed_point(m[1, 0] * u + m[1, 1] * v + m[1, 2] - 0.5)
                for column in range(width):
                    sums[column] += _interpolate(gray, x + column * x_step, y + column * y_step)
            for column in range(width):
                crops[index, row, column] = (sums[column] * reciprocal + (1 << 39)) >> 40
