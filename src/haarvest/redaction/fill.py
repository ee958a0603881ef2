"""The edits that redaction makes to pixels: boxes are filled, and what alpha hides is erased."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.tracking.appearance import Pose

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

    def cover_boxes(self, pixels: NDArray[Any], poses: Iterable[Pose]) -> None:
        """Make the upright box around each of `poses` opaque, in gray, RGB or RGBA `pixels` of any integer type."""
        color = np.array((*self.color, 255)) * (np.iinfo(pixels.dtype).max // 255)
        for pose in poses:
            cosine, sine = abs(math.cos(math.radians(pose.angle))), abs(math.sin(math.radians(pose.angle)))
            border = 2 * self.margin * max(pose.width, pose.height)
            width, height = pose.width * cosine + pose.height * sine, pose.width * sine + pose.height * cosine
            left, top, right, bottom = (
                max(edge, 0) for edge in Pose(pose.x, pose.y, width + border, height + border).xyxy
            )
            region = pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            region[...] = color[:3].mean() if pixels.ndim == 2 else color[: pixels.shape[2]]
