"""The interface of appearance models, which follow an object between detections."""

import functools
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError
from haarvest.imaging.files import convert_to_rgb
from haarvest.imaging.grayscale import convert_to_gray


class Pose(NamedTuple):
    """A box by its center and size, rotated by `angle` degrees clockwise."""

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0

    @classmethod
    def from_xyxy(cls, xyxy: list[float], angle: float | None = None) -> Self:
        """Return the pose of the box (x0, y0, x1, y1)."""
        left, top, right, bottom = xyxy
        return cls((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, angle or 0.0)

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        """The unrotated box."""
        return self.x - self.width / 2, self.y - self.height / 2, self.x + self.width / 2, self.y + self.height / 2

    def transform(self, x_shift: float = 0.0, y_shift: float = 0.0, scale: float = 1.0) -> Self:
        """Return the pose shifted, and scaled about its center."""
        return type(self)(self.x + x_shift, self.y + y_shift, self.width * scale, self.height * scale, self.angle)


def measure_overlap(first: Pose, second: Pose) -> float:
    """Return the share of the smaller box that the other covers, ignoring angles."""
    width = (first.width + second.width) / 2 - abs(first.x - second.x)
    height = (first.height + second.height) / 2 - abs(first.y - second.y)
    if width <= 0 or height <= 0:
        return 0.0
    return min(width / min(first.width, second.width), 1) * min(height / min(first.height, second.height), 1)


class Pixels(Protocol):
    """A frame's uint8 (H, W) luma and (H, W, 3) colors. Reading `rgb` may cost a conversion."""

    @property
    def gray(self) -> NDArray[np.uint8]: ...

    @property
    def rgb(self) -> NDArray[np.uint8]: ...


class ArrayPixels:
    """The `Pixels` of an array."""

    def __init__(self, array: NDArray[np.uint8]) -> None:
        if not array.size:
            raise ImageError(f"the frame has shape {array.shape}, which holds no pixel")
        self.array = array
        self.gray = np.ascontiguousarray(convert_to_gray(array))

    @functools.cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The array as RGB."""
        return self.array if self.array.shape[2:] == (3,) else convert_to_rgb(self.array)


class Match(NamedTuple):
    """Where an appearance model found its object. Similarities are at most 1.

    Attributes:
        similarity: Of the whole box to the model.
        part_similarity: Of the part that agrees best; it stays high under partial occlusion.
    """

    pose: Pose
    similarity: float
    part_similarity: float


class AppearanceModel(Protocol):
    """A model of one object, created from its first box."""

    min_similarity: float

    def __init__(self, pixels: Pixels, pose: Pose) -> None: ...

    def locate(self, pixels: Pixels, pose: Pose, *, is_scale_known: bool) -> Match:
        """Return the best match near `pose`. Unless `is_scale_known`, also estimate a change of size."""
        ...

    def learn(self, pixels: Pixels, pose: Pose, rate: float) -> None:
        """Move the model toward the object at `pose` by the fraction `rate`."""
        ...
