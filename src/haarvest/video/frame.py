"""`Frame`: one decoded picture, as a player displays it."""

import functools
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy import av
lazy from PIL import Image

from haarvest.errors import VideoError
from haarvest.jit import kernel

_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The color matrices that swscale cannot convert to RGB, by their code in ITU-T H.273.
_UNSUPPORTED_COLORSPACES = {
    8: "YCgCo",
    10: "BT.2020 with constant luminance",
    11: "SMPTE ST 2085",
    12: "chromaticity-derived",
    13: "chromaticity-derived with constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
YUV_COLORSPACES = frozenset({1, 2, 4, 5, 6, 7, 9})  # Those that it converts. 2 is unspecified.
_MIN_ALPHA = 1 / 32  # A pixel with less is hidden: lossy codecs do not keep an alpha of exactly 0.


class Display(NamedTuple):
    """How stored pixels map to displayed ones: stretch the rows, transpose, then step through rows and columns."""

    pixel_aspect_ratio: float = 1.0
    is_transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def read(cls, stream: av.VideoStream, picture: av.VideoFrame) -> Self:
        """Read the pixel aspect ratio of `stream` and the display matrix of `picture`."""
        pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        matrix = picture.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(pixel_aspect_ratio)
        # The stored point (p, q) is displayed at (a p + c q, b p + d q).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        is_transposed = abs(b) > abs(a)
        row_factor, column_factor = (b, c) if is_transposed else (d, a)
        return cls(pixel_aspect_ratio, is_transposed, -1 if row_factor < 0 else 1, -1 if column_factor < 0 else 1)

    def orient[T: np.generic](self, pixels: NDArray[T]) -> NDArray[T]:
        """Return `pixels` upright and contiguous."""
        view = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(view[:: self.row_step, :: self.column_step])


@kernel
def _expand_limited_range(plane: NDArray[np.uint8], gray: NDArray[np.uint8]) -> None:
    """Set `gray` to round((plane - 16) * 255 / 219), clipped, in 16.16 fixed point."""
    for row in range(gray.shape[0]):
        source, target = plane[row], gray[row]
        for column in range(len(target)):
            luma = np.uint8(min(max(source[column], np.uint8(16)), np.uint8(235)) - np.uint8(16))
            target[column] = np.uint32(luma * 76309 + 32768) >> 16


def composite_over_black[T: (np.uint8, np.uint16)](pixels: NDArray[T]) -> NDArray[T]:
    """Return the color channels of `pixels`, multiplied by the last channel, which is alpha."""
    maximum = np.iinfo(pixels.dtype).max
    product = np.multiply(pixels[..., :-1], pixels[..., -1:], dtype=np.uint32)
    return np.asarray((product + maximum // 2) // maximum, pixels.dtype)


class Frame:
    """One frame of a video. Arrays are upright, have square pixels and span the full range 0-255.

    `gray` and `rgb` show a video with alpha over black. The frames of one video can differ in size.

    Attributes:
        index: The position in the source, from 0. It skips the frames that a live source dropped.
        time: Seconds from the start of the source, by the frame's own timestamp.
        duration: Seconds for which the frame is displayed.
        picture: The decoded PyAV frame, as stored.
    """

    def __init__(
        self,
        index: int,
        time: float,
        duration: float,
        picture: av.VideoFrame,
        display: Display,
        source_name: str = "the video",
    ) -> None:
        self.index = index
        self.time = time
        self.duration = duration
        self.picture = picture
        self._display = display
        self._source_name = source_name

    @functools.cached_property
    def gray(self) -> NDArray[np.uint8]:
        """The uint8 (H, W) luma."""
        picture = self.picture
        has_byte_plane = picture.format.name.startswith(("yuv", "nv")) and picture.format.components[0].bits == 8
        if not has_byte_plane or self._has_alpha() or self._display.pixel_aspect_ratio != 1:
            return self.convert_pixels("gray")
        plane = picture.planes[0]
        rows = np.frombuffer(memoryview(plane).toreadonly(), np.uint8).reshape(-1, plane.line_size)
        if picture.color_range == _FULL_RANGE:
            gray = rows[:, : picture.width].copy()
        else:
            # Ten times faster than FFmpeg's conversion, which would cost half as much as decoding.
            gray = np.empty((picture.height, picture.width), np.uint8)
            _expand_limited_range(rows, gray)
        return self._display.orient(gray)

    @functools.cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The uint8 (H, W, 3) colors, converted on first use."""
        return self.convert_pixels("rgb24")

    def convert_for_encoding(self) -> NDArray[np.uint8] | NDArray[np.uint16]:
        """Return a new RGB array, rounded accurately, and uint16 if the source has more than 8 bits.

        It is RGBA if the source has alpha, and then hidden pixels are transparent black.
        """
        flags = av.video.reformatter.Interpolation
        is_deep = self.picture.format.components[0].bits > 8
        interpolation = flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT
        if not self._has_alpha():
            return self._reformat_picture("rgb48le" if is_deep else "rgb24", 1, interpolation)
        pixels = self._reformat_picture("rgba64le" if is_deep else "rgba", 1, interpolation)
        pixels[pixels[..., 3] < _MIN_ALPHA * np.iinfo(pixels.dtype).max] = 0
        return pixels

    def convert_pixels(self, pixel_format: Literal["gray", "rgb24"], *, reduction: int = 1) -> NDArray[np.uint8]:
        """Return a new array in FFmpeg's `pixel_format`, with each side divided by `reduction`."""
        if not self._has_alpha():
            return self._reformat_picture(pixel_format, reduction)
        rgb = composite_over_black(self._reformat_picture("rgba", reduction))
        return rgb if pixel_format == "rgb24" else np.array(Image.fromarray(rgb).convert("L"))

    def _has_alpha(self) -> bool:
        pixel_format = self.picture.format
        return pixel_format.has_palette or pixel_format.components[-1].is_alpha

    def _reformat_picture(self, pixel_format: str, reduction: int, interpolation: int | None = None) -> NDArray[Any]:
        colorspace = self.picture.colorspace
        if colorspace in _UNSUPPORTED_COLORSPACES and pixel_format != "gray" and not self.picture.format.is_rgb:
            raise VideoError(
                f"cannot convert {self._source_name} to RGB: "
                f"its color matrix, {_UNSUPPORTED_COLORSPACES[colorspace]}, is not supported"
            )
        converted = self.picture.reformat(
            max(1, round(self.picture.width * self._display.pixel_aspect_ratio / reduction)),
            max(1, self.picture.height // reduction),
            pixel_format,
            src_colorspace=None if colorspace in YUV_COLORSPACES else "ITU601",
            interpolation=interpolation,
            src_color_range=self.picture.color_range,
            dst_color_range=_FULL_RANGE,
            threads=1,
        )
        # A frame that needs no conversion is the decoder's own buffer, which it may still read.
        return self._display.orient(converted.to_ndarray(copy=True if converted is self.picture else None))
