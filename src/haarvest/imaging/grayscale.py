"""Grayscale conversion with OpenCV's fixed-point BT.601 weights."""

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError
lazy from haarvest.imaging.planes import BLUE_WEIGHT, GREEN_WEIGHT, RED_WEIGHT, convert_pixels
lazy from haarvest.jit import make_read_only

_MAX_GRAY_DIFFERENCE = 3


def _convert_image(image: NDArray[np.uint8], is_bgr: bool, plane_count: int) -> NDArray[np.uint8]:
    image = np.asarray(image)
    if image.dtype != np.uint8 or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        raise ImageError(f"image must be uint8 with 1, 3 or 4 channels, not {image.dtype} of shape {image.shape}")
    image = np.atleast_3d(image)
    if image.shape[2] == plane_count == 1:
        return np.ascontiguousarray(image[None, ..., 0])
    if image.shape[2] == 3 and image.strides[2] < 0:  # `bgr[..., ::-1]` needs no copy.
        image, is_bgr = image[..., ::-1], not is_bgr
    planes = np.empty((plane_count, *image.shape[:2]), np.uint8)
    convert_pixels(make_read_only(image), is_bgr, planes)
    return planes


def convert_to_gray(image: NDArray[np.uint8], *, is_bgr: bool = False) -> NDArray[np.uint8]:
    """Return `(9798 R + 19235 G + 3735 B + 16384) >> 15` as a contiguous (H, W) array.

    `image` is uint8 (H, W) or (H, W, C) with 1, 3 or 4 channels; a fourth channel is ignored. A contiguous gray
    image is returned without a copy.
    """
    gray: NDArray[np.uint8] = _convert_image(image, is_bgr, 1)[0]
    return gray


def convert_to_planes(image: NDArray[np.uint8], is_color: bool) -> NDArray[np.uint8]:
    """Return what a cascade scans: the gray image Y or, if `is_color`, (3, H, W) planes of Y and its chroma.

    The chroma planes are `(R - Y) / 2 + 128` and `(B - Y) / 2 + 128`.
    """
    return _convert_image(image, False, 3) if is_color else convert_to_gray(image)


def convert_from_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The inverse of `convert_to_planes`, up to rounding."""
    if planes.ndim == 2:
        return planes
    red, blue = 2 * (planes[1:] - np.float32(127.75))
    offsets = np.dstack([red, -(RED_WEIGHT * red + BLUE_WEIGHT * blue) / GREEN_WEIGHT, blue])
    pixels: NDArray[np.uint8] = (planes[0, ..., None] + offsets + 0.5).clip(0, 255).astype(np.uint8)
    return pixels


def is_gray(image: NDArray[np.uint8]) -> bool:
    """Return whether a non-empty image has one channel, or equal channels up to the noise of compression."""
    if image.ndim == 2 or image.shape[2] == 1:
        return True
    for step in (max(min(image.shape[:2]) // 16, 1), 1):  # A sparse grid decides most color images.
        red, green, blue = (image[::step, ::step, channel].astype(np.int16) for channel in range(3))
        if max(abs(red - green).max(), abs(blue - green).max()) > _MAX_GRAY_DIFFERENCE:
            return False
    return True
