"""Affine crops. Coordinates are continuous: pixel (x, y) covers the square from (x, y) to (x + 1, y + 1)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.errors import ParameterError
from haarvest.imaging.planes import Plane, view_plane
from haarvest.jit import inline, kernel, make_read_only, subroutine
from haarvest.jit.simd import Pointer, cast_pointer, get_pointer, keep_alive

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


def warp_crops(
    image: NDArray[np.uint8], matrices: ArrayLike, size: tuple[int, int], image_indices: ArrayLike | None = None
) -> NDArray[np.uint8]:
    """Return (N, height, width) crops of `image`, one per matrix of `create_crop_matrices`.

    `image` is an image or, with `image_indices`, a stack of images from which these select one per crop. An image may
    be a (P, H, W) stack of planes, and the crops then have these too. Interpolation is
    bilinear, and the image's border is replicated. A crop that reduces the image by a factor of 2 or more averages
    up to 8 x 8 samples per pixel, against aliasing.
    """
    matrices = np.array(matrices, np.float64, order="C").reshape(-1, 2, 3)
    if image.ndim < 2 or 0 in image.shape[-2:] or image.dtype != np.uint8:
        raise ParameterError(f"image must be a non-empty uint8 image, not {image.dtype} with shape {image.shape}")
    if not (np.abs(matrices) < _MAX_COORDINATE).all():
        raise ParameterError(f"matrices must be finite and below {_MAX_COORDINATE:g} in magnitude")
    images = image[None] if image_indices is None else image
    indices = np.full(len(matrices), 0 if image_indices is None else image_indices, np.intp)
    if ((indices < 0) | (indices >= len(images))).any():
        raise ParameterError(f"image_indices must be from 0 to {len(images) - 1}")
    plane_count = math.prod(images.shape[1:-2])
    crops = np.empty((len(matrices) * plane_count, size[1], size[0]), np.uint8)
    planes = make_read_only(images).reshape(-1, *images.shape[-2:])
    indices = (indices[:, None] * plane_count + np.arange(plane_count)).ravel()
    _warp_crops(planes, indices, matrices.repeat(plane_count, axis=0), crops)
    return crops.reshape(len(matrices), *images.shape[1:-2], size[1], size[0])


@inline
def _convert_to_fixed_point(value: float) -> int:
    return math.floor(value * (1 << _FRACTION_BITS) + 0.5)


@inline
def _gather_neighbors(gray: Plane, x: int, y: int) -> int:
    """Return the 2 x 2 pixels from index (x, y) on, clamped to the image, as the bytes of an integer."""
    last_x, last_y = gray.width - 1, gray.height - 1
    left, right = min(max(x, 0), last_x), min(max(x + 1, 0), last_x)
    top = get_pointer(gray.pixels, min(max(y, 0), last_y) * gray.stride)
    bottom = get_pointer(gray.pixels, min(max(y + 1, 0), last_y) * gray.stride)
    upper, lower = top[left] + 256 * top[right], bottom[left] + 256 * bottom[right]
    return upper + 65536 * lower  # type: ignore[no-any-return]


@subroutine
def _add_line(
    gray: Plane, start: tuple[int, int], step: tuple[int, int], count: int, neighbors: Pointer, sums: Pointer
) -> None:
    """Add 2**16 times the gray values along a line of fixed-point indices to `sums`. Only the gather is scalar."""
    (x, y), (pixels, width, height, stride) = start, gray
    for column in range(count):
        left, top = x >> _FRACTION_BITS, y >> _FRACTION_BITS
        if np.uintp(left) < np.uintp(width - 1) and np.uintp(top) < np.uintp(height - 1):
            upper = cast_pointer(get_pointer(pixels, top * stride + left), np.uint16)[0]
            lower = cast_pointer(get_pointer(pixels, top * stride + left + stride), np.uint16)[0]
            neighbors[column] = upper + 65536 * lower
        else:
            neighbors[column] = _gather_neighbors(gray, left, top)
        x, y = x + step[0], y + step[1]
    x, y = start
    for column in range(count):
        x_weight, y_weight = np.uint32(x) >> 8 & 255, np.uint32(y) >> 8 & 255
        left_pair, right_pair = neighbors[column] & 0xFF00FF, neighbors[column] >> 8 & 0xFF00FF
        pair = np.uint32(left_pair * (256 - x_weight) + right_pair * x_weight)
        sums[column] += (pair & 65535) * (256 - y_weight) + (pair >> 16) * y_weight
        x, y = x + step[0], y + step[1]


@subroutine
def warp_plane(source: Plane, matrix: tuple[float, ...], target: Plane, scratch: Pointer) -> None:
    """Fill `target` with the crop of the six values of `matrix`. `scratch` has two uint32 values per column."""
    (xx, xy, x_shift, yx, yy, y_shift), width = matrix, target.width
    neighbors, sums = scratch, get_pointer(scratch, width)
    scale = math.sqrt(max(xx * xx + yx * yx, xy * xy + yy * yy))
    side = min(max(int(scale + 1e-6), 1), _MAX_SUBSAMPLES)
    reciprocal = np.uint32((1 << 24) // (side * side) + 1)
    step = _convert_to_fixed_point(xx), _convert_to_fixed_point(yx)
    for row in range(target.height):
        for column in range(width):
            sums[column] = 0
        for subsample in range(side * side):
            u, v = (subsample % side + 0.5) / side, row + (subsample // side + 0.5) / side
            x = _convert_to_fixed_point(xx * u + xy * v + x_shift - 0.5)
            y = _convert_to_fixed_point(yx * u + yy * v + y_shift - 0.5)
            _add_line(source, (x, y), step, width, neighbors, sums)
        pixels = get_pointer(target.pixels, row * target.stride)
        for column in range(width):
            pixels[column] = (np.int64(sums[column] * reciprocal) + (1 << 39)) >> 40


@kernel
def _warp_crops(
    images: NDArray[np.uint8], indices: NDArray[np.intp], matrices: NDArray[np.float64], crops: NDArray[np.uint8]
) -> None:
    scratch = np.empty(2 * crops.shape[2], np.uint32)
    for index in range(len(matrices)):
        m = get_pointer(matrices, 6 * index)
        matrix = m[0], m[1], m[2], m[3], m[4], m[5]
        warp_plane(view_plane(images[indices[index]]), matrix, view_plane(crops[index]), get_pointer(scratch, 0))
    keep_alive(scratch)
