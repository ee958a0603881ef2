"""Grayscale conversion with OpenCV's fixed-point BT.601 weights."""

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError
from haarvest.jit import kernel, make_read_only
from haarvest.jit.simd import (
    convert,
    get_pointer,
    load_blocks,
    load_lanes,
    multiply_pairs,
    reinterpret,
    shuffle_bytes,
    store_vector,
)

_RED, _GREEN, _BLUE = 9798, 19235, 3735
_SHIFT = 15
_MAX_GRAY_DIFFERENCE = 3
_CHUNK = 16  # Pixels per iteration: four 16-byte blocks of four pixels.


@kernel
def _convert_pixels(source: NDArray[np.uint8], first_weight: int, last_weight: int, target: NDArray[np.uint8]) -> None:
    pixel_count, channel_count = target.size, source.shape[2]
    starts, selectors = np.empty(4, np.int64), np.empty(_CHUNK, np.uint32)
    weights = np.empty(2 * _CHUNK, np.int32)
    for pixel in range(_CHUNK):
        starts[pixel // 4] = pixel // 4 * 4 * channel_count
        selectors[pixel] = 0x80018000 + 0x10001 * (pixel % 4 * channel_count)  # Channels 0 and 1 as 16-bit values.
        weights[pixel], weights[_CHUNK + pixel] = first_weight | _GREEN << 16, last_weight
    first_selectors = reinterpret(load_lanes(selectors, 0, _CHUNK), np.uint8)
    last_selectors = reinterpret(load_lanes(selectors, 0, _CHUNK) + 2, np.uint8)
    first_weights = reinterpret(load_lanes(weights, 0, _CHUNK), np.int16)
    last_weights = reinterpret(load_lanes(weights, _CHUNK, _CHUNK), np.int16)
    index = 0
    while index + _CHUNK + 2 <= pixel_count:  # The last block extends past its four pixels.
        blocks = load_blocks(get_pointer(source, index * channel_count), starts, 0, 4)
        total = multiply_pairs(reinterpret(shuffle_bytes(blocks, first_selectors), np.int16), first_weights)
        total += multiply_pairs(reinterpret(shuffle_bytes(blocks, last_selectors), np.int16), last_weights)
        store_vector(target, index, convert((total + (1 << _SHIFT - 1)) >> _SHIFT, np.uint8))
        index += _CHUNK
    for remaining in range(index, pixel_count):
        channels = get_pointer(source, remaining * channel_count)
        value = channels[0] * first_weight + channels[1] * _GREEN + channels[2] * last_weight
        get_pointer(target, remaining)[0] = (value + (1 << _SHIFT - 1)) >> _SHIFT


def convert_to_gray(image: NDArray[np.uint8], *, is_bgr: bool = False) -> NDArray[np.uint8]:
    """Return `(9798 R + 19235 G + 3735 B + 16384) >> 15` as a contiguous (H, W) array.

    `image` is uint8 (H, W) or (H, W, C) with 1, 3 or 4 channels; a fourth channel is ignored. A contiguous gray
    image is returned without a copy.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8 or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        raise ImageError(f"image must be uint8 with 1, 3 or 4 channels, not {image.dtype} of shape {image.shape}")
    if image.ndim == 2 or image.shape[2] == 1:
        return np.ascontiguousarray(image if image.ndim == 2 else image[..., 0])
    if image.shape[2] == 3 and image.strides[2] < 0:  # `bgr[..., ::-1]` needs no copy.
        image, is_bgr = image[..., ::-1], not is_bgr
    gray = np.empty(image.shape[:2], np.uint8)
    first_weight, last_weight = (_BLUE, _RED) if is_bgr else (_RED, _BLUE)
    _convert_pixels(make_read_only(image), first_weight, last_weight, gray)
    return gray


@kernel
def _fill_chroma(pixels: NDArray[np.uint8], planes: NDArray[np.uint8]) -> None:
    count, depth = planes[0].size, pixels.shape[2]
    source, gray = get_pointer(pixels, 0), get_pointer(planes, 0)
    red, blue = get_pointer(planes, count), get_pointer(planes, 2 * count)
    for index in range(count):
        red[index] = (source[depth * index] + 256 - gray[index]) >> 1
        blue[index] = (source[depth * index + 2] + 256 - gray[index]) >> 1


def convert_to_planes(image: NDArray[np.uint8], is_color: bool) -> NDArray[np.uint8]:
    """Return what a cascade scans: the gray image Y or, if `is_color`, (3, H, W) planes of Y and its chroma.

    The chroma planes are `(R - Y) / 2 + 128` and `(B - Y) / 2 + 128`.
    """
    gray = convert_to_gray(image)
    if not is_color:
        return gray
    planes = np.full((3, *gray.shape), 128, np.uint8)
    planes[0] = gray
    if image.size > gray.size:
        _fill_chroma(make_read_only(image), planes)
    return planes


def convert_from_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The inverse of `convert_to_planes`, up to rounding."""
    if planes.ndim == 2:
        return planes
    red, blue = 2 * (planes[1:] - np.float32(127.75))
    offsets = np.dstack([red, -(_RED * red + _BLUE * blue) / _GREEN, blue])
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
