"""OpenCV's `.vec` samples.

Little-endian: int32 sample count, int32 pixel count, two zero int16; then per sample a zero byte and the pixels as
int16. The width and the height are not stored.
"""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.formats.base import AnnotationFormat
from haarvest.datasets.model import DEFAULT_LABEL, NO_BOXES, Dataset, LabelledImage, Problem
from haarvest.datasets.parsing import ParseError, read_bytes

_HEADER = struct.Struct("<ii4x")
_MIN_SIDE = 3
_SHAPE_SAMPLE_COUNT = 64


def read_vec(path: Path, window_size: tuple[int, int] | None = None) -> Dataset:
    """Read the samples at `path` as crops of `window_size`, (width, height); by default it is inferred."""
    content = read_bytes(path)
    declared_count, area = _HEADER.unpack_from(content) if len(content) >= _HEADER.size else (0, 0)
    if declared_count < 1 or area < 1:
        raise ParseError.create(path, None, "is not a .vec file: the header declares no samples or no pixels")
    record_size = 1 + 2 * area
    count, remainder = divmod(len(content) - _HEADER.size, record_size)
    description = f"declares {declared_count:,} samples of {area:,} pixels, but holds {count:,}"
    if remainder or not count:
        raise ParseError.create(path, None, f"is truncated or not a .vec file: it {description} and {remainder} bytes")
    samples = np.ndarray((count, area), "<i2", content, _HEADER.size + 1, (record_size, 2))
    if samples.min() < 0 or samples.max() > 255:
        raise ParseError.create(path, None, "is not a .vec file: a pixel is outside 0 to 255")
    pixels = samples.astype(np.uint8)
    width = _infer_width(pixels)
    if window_size is not None:
        if math.prod(window_size) != area or width not in (None, window_size[0]):
            shape = "" if width is None else f" ({width}x{area // width})"
            message = f"has samples of {area} pixels{shape}, but window_size is {window_size[0]}x{window_size[1]}"
            raise ParseError.create(path, None, message)
        width = window_size[0]
    elif width is None:
        width = math.isqrt(area)
        if width * width != area:
            raise ParseError.create(path, None, f"cannot infer the shape of {area}-pixel samples; set window_size")
    size = (width, area // width)
    xyxy = np.array([(0, 0, *size)], np.float32)
    images = [
        LabelledImage(path, size, xyxy, (DEFAULT_LABEL,), NO_BOXES, is_crop=True, is_complete=False, pixels=sample)
        for sample in pixels.reshape(count, -1, width)
    ]
    # createsamples declares the requested count even if it produces fewer samples.
    return Dataset(images, [] if count == declared_count else [Problem(path, None, description)], "vec", [path])


def _infer_width(pixels: NDArray[np.uint8]) -> int | None:
    """Return the row length, or `None` if the pixels do not show it.

    Vertical neighbors are similar, so the mean difference between pixels has a local minimum at a lag of one row.
    """
    area = pixels.shape[1]
    samples = pixels[:: math.ceil(len(pixels) / _SHAPE_SAMPLE_COUNT)].astype(np.int16)
    minima = []
    for width in range(_MIN_SIDE, area // _MIN_SIDE + 1):
        if area % width == 0:
            lags = (width - 1, width, width + 1)
            before, difference, after = (float(abs(samples[:, lag:] - samples[:, :-lag]).mean()) for lag in lags)
            if difference < 0.97 * min(before, after):
                minima.append((difference, width))
    return min(minima)[1] if minima else None


FORMAT = AnnotationFormat("vec", (".vec",), lambda path, options: read_vec(path, options.window_size))
