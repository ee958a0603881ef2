"""Rotated boxes. Arrays of them have rows of (center x, center y, width, height, angle in radians clockwise)."""

import numpy as np
from numpy.typing import NDArray

type RotatedBoxes = NDArray[np.float32]

CENTER, SIZE, ANGLE = slice(0, 2), slice(2, 4), 4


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
