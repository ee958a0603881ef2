"""Detection of rotated objects with an upright model, by scanning rotated copies of the image.

Angles that differ by quarter turns share one interpolated copy and its mask. An angle is in degrees clockwise.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.errors import ParameterError
from haarvest.imaging.warp import create_crop_matrices, warp_crops

type Mask = NDArray[np.bool_]
type CandidateFinder = Callable[[NDArray[np.uint8], Mask | None], Detections]

ALL_ANGLES = tuple(float(angle) for angle in range(0, 360, 30))
MAX_ANGLE_COUNT = 360
_MASK_CELL_SIZE = 4  # pixels per side of a cell of a rotated copy's mask


def wrap_angles[T: (float, NDArray[np.float32])](angles: T) -> T:
    """Return the equivalent angles from -180 up to, but not including, 180."""
    return (angles + 180) % 360 - 180


def resolve_angles(rotations: str | Iterable[float] | None) -> tuple[float, ...]:
    """Return the distinct angles of `rotations`: "all", a list of angles, or `None` for none."""
    if rotations is None:
        return ()
    if isinstance(rotations, str):
        angles = list(ALL_ANGLES) if rotations == "all" else []
    else:
        angles = list(rotations) if isinstance(rotations, Iterable) else []
    if not 0 < len(angles) <= MAX_ANGLE_COUNT or not all(isinstance(a, Real) and math.isfinite(a) for a in angles):
        raise ParameterError(
            f"rotations={rotations!r} must be 'all' or a list of 1 to {MAX_ANGLE_COUNT} finite angles in degrees"
        )
    return tuple(dict.fromkeys(wrap_angles(float(angle)) for angle in angles))


def _rotate_image(gray: NDArray[np.uint8], mask: Mask | None, angle: float) -> tuple[NDArray[np.uint8], Mask | None]:
    """Return the image turned counterclockwise by `angle` (0 to 90) on a larger canvas, and the mask of its content."""
    if angle == 0:
        return gray, mask
    size = np.array(gray.shape[::-1])
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    column_count, row_count = np.ceil((size * cosine + size[::-1] * sine) / _MASK_CELL_SIZE).astype(int).tolist()
    canvas_size = (column_count * _MASK_CELL_SIZE, row_count * _MASK_CELL_SIZE)
    canvas = warp_crops(gray, create_crop_matrices(size / 2, 1, angle, canvas_size), canvas_size)[0]

    mask = np.ones(gray.shape, np.bool_) if mask is None else mask
    matrices = create_crop_matrices(size / 2, _MASK_CELL_SIZE, angle, (column_count, row_count))
    matrices *= (mask.shape[::-1] / size)[:, None]
    matrices[:, :, 2] += 1  # The padding, which the warp replicates outward.
    return canvas, warp_crops(np.pad(mask, 1).view(np.uint8) * 255, matrices, (column_count, row_count))[0] > 0


def _map_to_image(
    detections: Detections, angle: float, canvas_shape: Sequence[int], shape: Sequence[int]
) -> Detections:
    corner, opposite = detections.xyxy[:, :2], detections.xyxy[:, 2:]
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    centers = (corner + opposite - canvas_shape[::-1]) / 2 @ [[cosine, sine], [-sine, cosine]] + np.divide(
        shape[::-1], 2
    )
    xyxy = np.hstack([centers - (opposite - corner) / 2, centers + (opposite - corner) / 2]).astype(np.float32)
    return dataclasses.replace(detections, xyxy=xyxy, angle=np.full(len(xyxy), angle, np.float32))


def detect_rotated(
    gray: NDArray[np.uint8], angles: Sequence[float], find_candidates: CandidateFinder, mask: Mask | None = None
) -> Detections:
    """Return the candidates at all `angles`, in the image's coordinates; an object may appear at several angles.

    Args:
        gray: The image.
        angles: From `resolve_angles`.
        find_candidates: Maps an image and a mask to its upright candidates.
        mask: Where a candidate's center may lie; of any resolution, stretched over the image.
    """
    parts = []
    for base_angle in dict.fromkeys(angle % 90 for angle in angles):
        canvas, canvas_mask = _rotate_image(gray, mask, base_angle)
        for angle in (angle for angle in angles if angle % 90 == base_angle):
            turn_count = int(angle // 90)
            turned = np.ascontiguousarray(np.rot90(canvas, turn_count))
            turned_mask = None if canvas_mask is None else np.ascontiguousarray(np.rot90(canvas_mask, turn_count))
            parts.append(_map_to_image(find_candidates(turned, turned_mask), angle, turned.shape, gray.shape))
    return Detections.concatenate(parts)
