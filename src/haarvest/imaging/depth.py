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
_BITS_PER_SAMPLE_TAG, _PLANAR_CONFIGURATION_TAG = 258, 284
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def _keep_highest_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    bit_count = int(array.max(initial=0)).bit_length()
    return np.asarray(array >> max(0, bit_count + bit_count % 2 - 8), np.uint8)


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


def _get_raw_mode(image: Any, tile: Any) -> str:
    if tile.codec_name == "ppm" and tile.args == ("RGB", 65535):
        return "RGB;16B"
    raw_mode = str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)
    if raw_mode in ("R", "G", "B", "A") and image.format == "TIFF" and 16 in image.tag_v2[_BITS_PER_SAMPLE_TAG]:
        # Pillow would read the planes of an uncompressed TIFF as 8-bit samples.
        return f"{raw_mode};16{'L' if image.tag_v2.prefix == b'II' else 'B'}"
    return raw_mode


def has_16_bit_color(image: Image.Image) -> bool:
    """Return whether `image` is an undecoded PNG, TIFF or PPM file whose samples Pillow will reduce to 8 bits."""
    tiles = getattr(image, "tile", [])
    return bool(tiles) and re.fullmatch(r"(R|RGB[AX]?|LA);16[BLN]", _get_raw_mode(image, tiles[0])) is not None


def _select_byte(image: Any, tile: Any, is_low: bool) -> Any:
    raw_mode = _get_raw_mode(image, tile)
    if is_low:
        if tile.codec_name == "libtiff" and image.tag_v2.get(_PLANAR_CONFIGURATION_TAG) == 2:
            raise ImageError(
                "its 16-bit color samples use at most 14 bits, and Pillow cannot read those from compressed planes; "
                "save it without compression, or with interleaved channels"
            )
        raw_mode = "RGBA" if raw_mode == "LA;16B" else raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
    if tile.codec_name == "ppm":
        return tile._replace(codec_name="raw", args=raw_mode)
    return tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)


def decode_byte_plane(image: Any, *, is_low: bool) -> Image.Image:
    """Return the high or the low byte of each sample of an image that `has_16_bit_color`.

    Pillow has no 16-bit color mode. It keeps the high byte, which under the opposite byte order is the low one.
    Gray with alpha has no such mode; read as RGBA, its low bytes are G and A.
    """
    is_gray = is_low and _get_raw_mode(image, image.tile[0]) == "LA;16B"
    image.tile = [_select_byte(image, tile, is_low) for tile in image.tile]
    image.load()
    plane: Image.Image = Image.merge("RGBA", [image.getchannel(name) for name in "GGGA"]) if is_gray else image
    return plane
