"""Rotated boxes. Arrays of them have rows of (center x, center y, width, height, angle in radians clockwise)."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type RotatedBoxes = NDArray[np.float32]

CENTER, SIZE, ANGLE = slice(0, 2), slice(2, 4), 4


class RotatedBox(NamedTuple):
    """One row of `RotatedBoxes`, as Python floats: (x, y) is the center, and `angle` is in radians clockwise."""

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0

    @classmethod
    def from_xyxy(cls, xyxy: Iterable[float], degrees: float | None = None) -> Self:
        """Return the box (x0, y0, x1, y1), rotated about its center by `degrees`."""
        left, top, right, bottom = map(float, xyxy)
        return cls((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees or 0))

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        """The (x0, y0, x1, y1) that the box has at an angle of 0."""
        return self.x - self.width / 2, self.y - self.height / 2, self.x + self.width / 2, self.y + self.height / 2

    def transform(self, x_shift: float = 0.0, y_shift: float = 0.0, scale: float = 1.0) -> Self:
        """Return the box shifted, and scaled about its center."""
        return type(self)(self.x + x_shift, self.y + y_shift, self.width * scale, self.height * scale, self.angle)

    def compute_corners(self) -> NDArray[np.float64]:
        """Return the (4, 2) corners, clockwise from the box's own top left."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        offsets = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (self.width / 2, self.height / 2)
        corners: NDArray[np.float64] = offsets @ ((cosine, sine), (-sine, cosine)) + (self.x, self.y)
        return corners

    def compute_enclosing_box(self, padding: float = 0.0) -> Self:
        """Return the smallest upright box that contains this one, with each side moved outward by `padding` pixels."""
        cosine, sine = abs(math.cos(self.angle)), abs(math.sin(self.angle))
        width, height = self.width * cosine + self.height * sine, self.width * sine + self.height * cosine
        return type(self)(self.x, self.y, width + 2 * padding, height + 2 * padding)


def measure_overlap(first: RotatedBox, second: RotatedBox) -> float:
    """Return the fraction of the smaller box that the other covers, ignoring angles."""
    width = (first.width + second.width) / 2 - abs(first.x - second.x)
    height = (first.height + second.height) / 2 - abs(first.y - second.y)
    if width <= 0 or height <= 0:
        return 0.0
    return min(width / min(first.width, second.width), 1) * min(height / min(first.height, second.height), 1)


def wrap_angles[T: (float, NDArray[np.float32])](degrees: T) -> T:
    """Return the equivalent angles from -180 up to, but not including, 180."""
    return (degrees + 180) % 360 - 180


def convert_to_rotated(xyxy: NDArray[np.floating], degrees: NDArray[np.floating] | None = None) -> RotatedBoxes:
    """Return the boxes `xyxy`, rotated about their centers by `degrees`."""
    boxes = np.empty((len(xyxy), ANGLE + 1), np.float32)
    boxes[:, CENTER], boxes[:, SIZE] = (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]
    boxes[:, ANGLE] = 0 if degrees is None else np.radians(degrees)
    return boxes


def convert_to_unrotated(boxes: RotatedBoxes) -> NDArray[np.float32]:
    """Return the (x0, y0, x1, y1) that `boxes` have at an angle of 0."""
    radii = boxes[:, SIZE] / 2
    return np.concatenate([boxes[:, CENTER] - radii, boxes[:, CENTER] + radii], axis=1)


def compute_axes(angles: NDArray[np.float32], lengths: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (N, 2, 2) matrices whose rows are x and y axes at `angles` in radians, with (N, 2) or (N, 1) `lengths`."""
    axes = np.empty((len(angles), 2, 2), np.float32)
    axes[:, 0, 0] = axes[:, 1, 1] = np.cos(angles)
    axes[:, 0, 1] = np.sin(angles)
    axes[:, 1, 0] = -axes[:, 0, 1]
    axes *= lengths[:, :, None]
    return axes
