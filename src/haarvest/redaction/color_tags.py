"""The color tags of an image file, and their transfer to its copy: the copy has the source's tags, or none.

Pillow handles only ICC profiles, so the tags of PNG and AVIF files are read and written here. CICP tags are the code
points of ITU-T H.273, which a PNG file stores in a `cICP` chunk, and a HEIF or AVIF file in a `colr` box.
"""

import re
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image

from haarvest.imaging.files import HEIF_SUFFIXES
from haarvest.imaging.repair import PNG_HEADER_SIZE

_HEADER_SIZE = 2**20
_PNG_CHUNK_SIZES = {b"cICP": 4, b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"mDCV": 24, b"cLLI": 8}
_NCLX_PATTERN = re.compile(rb"(?<=\0\0\0\x13colrnclx)....", re.DOTALL)  # The primaries and the transfer function.
_UNSPECIFIED = (2, 2)
_YUV_MATRICES = (1, 5, 6, 9)  # BT.709, both codes of BT.601, and BT.2020
_HEIF_HDR_KEYS = ("content_light_level", "mastering_display_colour_volume")


def _read_png_chunks(path: Path) -> dict[bytes, bytes]:
    """Return the color chunks, which precede the pixels."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(PNG_HEADER_SIZE)
        while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
            size, name = struct.unpack(">I4s", header)
            end = file.tell() + size + 4
            if _PNG_CHUNK_SIZES.get(name) == size:
                chunks[name] = file.read(size)
            file.seek(end)
    return chunks


class ColorTags(NamedTuple):
    """The tags besides an ICC profile.

    Attributes:
        cicp: The codes of the color primaries and of the transfer function.
        png_chunks: The content of each color chunk of a PNG copy, by name.
        heif_options: What else the encoder of a HEIF copy gets from a HEIF source.
    """

    cicp: tuple[int, int]
    png_chunks: dict[bytes, bytes]
    heif_options: dict[str, Any]

    @classmethod
    def read(cls, image: Image.Image, path: Path) -> Self:
        """Return the tags of `image`, which is the open file `path`."""
        cicp, chunks = _UNSPECIFIED, {}
        heif_options = {key: image.info[key] for key in _HEIF_HDR_KEYS if key in image.info}
        if image.format == "PNG":
            chunks = _read_png_chunks(path)
            cicp = struct.unpack("BB2x", chunks[b"cICP"]) if b"cICP" in chunks else cicp
        elif image.format == "AVIF":
            with path.open("rb") as file:
                match = _NCLX_PATTERN.search(file.read(_HEADER_SIZE))
            cicp = struct.unpack(">HH", match[0]) if match else cicp
        elif profile := image.info.get("nclx_profile"):
            cicp = profile["color_primaries"], profile["transfer_characteristics"]
            if profile["matrix_coefficients"] in _YUV_MATRICES:
                heif_options |= {key: profile[key] for key in ("matrix_coefficients", "full_range_flag")}
        if max(cicp) > 255:  # H.273 has no such code.
            cicp = _UNSPECIFIED
        if cicp[0] != _UNSPECIFIED[0] and cicp[1] != _UNSPECIFIED[1]:
            chunks.setdefault(b"cICP", bytes([*cicp, 0, 1]))  # RGB in the full range.
        return cls(cicp, chunks, heif_options)

    def create_save_options(self, suffix: str) -> dict[str, Any]:
        """Return the options of `write_image` that store the tags in a file with the lowercase `suffix`."""
        primaries, transfer = self.cicp
        if suffix == ".png":
            return {"postprocess": self._insert_png_chunks}
        if suffix == ".avif":
            # Some readers take the tags from the AV1 stream, and others from the container.
            stream_options = {"color-primaries": str(primaries), "transfer-characteristics": str(transfer)}
            return {"advanced": stream_options, "postprocess": self._replace_nclx_codes}
        if suffix not in HEIF_SUFFIXES:
            return {}
        if self.cicp == _UNSPECIFIED and not self.heif_options:
            return {"save_nclx_profile": False}
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        return {**codes, "matrix_coefficients": 6, "full_range_flag": 1} | self.heif_options

    def _insert_png_chunks(self, content: bytes) -> bytes:
        chunks = b"".join(
            struct.pack(f">I4s{len(value)}sI", len(value), name, value, zlib.crc32(name + value))
            for name, value in self.png_chunks.items()
        )
        return content[:PNG_HEADER_SIZE] + chunks + content[PNG_HEADER_SIZE:]

    def _replace_nclx_codes(self, content: bytes) -> bytes:
        return _NCLX_PATTERN.sub(lambda _: struct.pack(">HH", *self.cicp), content)
