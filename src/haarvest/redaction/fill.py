"""The edits that redaction makes to pixels: boxes are filled, and what alpha hides is erased."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.geometry.rotated import RotatedBox

_MAX_HIDDEN_ALPHA = 3  # Such a pixel changes its background by about 1%.


def erase_hidden_pixels(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a copy of gray, RGB or RGBA `pixels`, in which the transparent ones are black."""
    result = pixels.copy()
    if result.shape[2:] == (4,):
        result[result[..., 3] <= _MAX_HIDDEN_ALPHA, :3] = 0
    return result


class Fill(NamedTuple):
    """A solid RGB `color`. Each side of a box moves outward by the fraction `margin` of the box's size."""

    color: tuple[int, ...]
    margin: float

    def cover_boxes(self, pixels: NDArray[Any], boxes: Iterable[RotatedBox]) -> None:
        """Make the upright box around each of `boxes` opaque, in gray, RGB or RGBA `pixels` of any integer type."""
        color = np.array((*self.color, 255)) * (np.iinfo(pixels.dtype).max // 255)
        for box in boxes:
            padded = box.compute_enclosing_box(self.margin * max(box.width, box.height))
            left, top, right, bottom = (max(edge, 0) for edge in padded.xyxy)
            region = pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            region[...] = color[:3].mean() if pixels.ndim == 2 else color[: pixels.shape[2]]
