"""Pixels of more than 8 bits as uint8.

Cameras and microscopes store 10, 12 or 14 bits in 16-bit samples, and their files rarely say so. The *bit depth* of
an image is therefore the smallest of 8, 10, 12, 14 and 16 bits that holds its largest value.
"""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image

from haarvest.errors import ImageError

MAX_HIGH_BYTE_OF_14_BITS = 63
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def _keep_highest_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    bit_count = int(array.max(initial=0)).bit_length()
    return (array >> max(0, bit_count + bit_count % 2 - 8)).astype(np.uint8)


def scale_to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Map the range of the bit depth, or the reals 0 to 1, to 0 to 255. Alpha has its own bit depth."""
    is_real = array.dtype.kind == "f"
    limit = 1 if is_real else 65535
    if not 0 <= array.min(initial=0) <= array.max(initial=0) <= limit:
        raise ImageError(f"its {array.dtype} pixels are from {array.min()} to {array.max()}, expected 0 to {limit}")
    if is_real:
        return np.asarray(np.rint(array * 255), np.uint8)
    if array.shape[2:] == (4,):
        return np.dstack([_keep_highest_bits(array[..., :3]), _keep_highest_bits(array[..., 3])])
    return _keep_highest_bits(array)


def _get_raw_mode(tile: Any) -> str:
    if tile.codec_name == "ppm" and tile.args == ("RGB", 65535):
        return "RGB;16B"
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def has_16_bit_color(image: Image.Image) -> bool:
    """Return whether `image` is an undecoded PNG, TIFF or PPM file whose samples Pillow will reduce to 8 bits."""
    tiles = getattr(image, "tile", ())
    return bool(tiles) and re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", _get_raw_mode(tiles[0])) is not None


def decode_byte_plane(image: Any, *, is_low: bool) -> Image.Image:
    """Return the high or the low byte of each sample of an image that `has_16_bit_color`.

    Pillow has no 16-bit color mode. It keeps the high byte, which under the opposite byte order is the low one.
    """
    raw_mode = _get_raw_mode(image.tile[0])
    is_gray = is_low and raw_mode == "LA;16B"
    if is_low:
        raw_mode = "RGBA" if is_gray else raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
    image.tile = [
        tile._replace(codec_name="raw", args=raw_mode)
        if tile.codec_name == "ppm"
        else tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    image.load()
    plane: Image.Image = Image.merge("RGBA", [image.getchannel(name) for name in "GGGA"]) if is_gray else image
    return plane
