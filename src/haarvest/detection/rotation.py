"""Detection of rotated objects with an upright model, by scanning rotated copies of the image.

Angles that differ by quarter turns share one interpolated copy and its mask. If the model can be rotated instead of
the image, they share the pyramid and the channel integrals too. An angle is in degrees clockwise.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.rotation import combine_rotations, supports_rot90
from haarvest.detection.masks import Mask, crop_mask
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.geometry.rotated import wrap_angles
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.scan.hits import Hits

type CandidateFinder = Callable[[Cascade, NDArray[np.uint8], Mask | None], list[Detections]]

MAX_ANGLE_COUNT = 360
_ANGLE_STEP, _VERIFIED_ANGLE_STEP = 30, 45  # A verifier rotates each candidate upright, so it needs fewer angles.
_MASK_CELL_SIZE = 4  # pixels per side of a cell of a rotated copy's mask
_SEGMENT_ASPECT_RATIO, _MIN_SEGMENT_LENGTH = 6, 256


def resolve_angles(rotations: str | Iterable[float] | None, *, is_verified: bool = False) -> tuple[float, ...]:
    """Return the distinct angles of `rotations`: "all", a list of angles, or `None` for none."""
    if rotations is None:
        return ()
    angles: list[float] = []
    if isinstance(rotations, str):
        angles += range(0, 360, _VERIFIED_ANGLE_STEP if is_verified else _ANGLE_STEP) if rotations == "all" else []
    elif isinstance(rotations, Iterable):
        angles += rotations
    if not 0 < len(angles) <= MAX_ANGLE_COUNT or not all(isinstance(a, Real) and math.isfinite(a) for a in angles):
        raise ParameterError(
            f"rotations={rotations!r} must be 'all' or a list of 1 to {MAX_ANGLE_COUNT} finite angles in degrees"
        )
    return tuple(dict.fromkeys(wrap_angles(float(angle)) for angle in angles))


def split_hits(hits: Hits, cascade: Cascade, scanned: Cascade) -> list[Hits]:
    """Return the hits of each copy of `cascade` in the model `scanned`, with the stage indices of `cascade`."""
    copies, stages = np.divmod(hits.stages, len(cascade.stages))
    hits = hits.replace_stages(stages)
    return [hits[copies == index] for index in range(len(scanned.stages) // len(cascade.stages))]


def _rotate_image(planes: NDArray[np.uint8], mask: Mask | None, angle: float) -> tuple[NDArray[np.uint8], Mask | None]:
    """Return the image rotated counterclockwise by `angle` (0 to 90) on a larger canvas, and its mask."""
    if angle == 0:
        return planes, mask
    size = np.array(planes.shape[:-3:-1])
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    column_count, row_count = np.ceil((size * cosine + size[::-1] * sine) / _MASK_CELL_SIZE).astype(int).tolist()
    canvas_size = (column_count * _MASK_CELL_SIZE, row_count * _MASK_CELL_SIZE)
    canvas = warp_crops(planes, create_crop_matrices(size / 2, 1, angle, canvas_size), canvas_size)[0]

    mask = np.ones(planes.shape[-2:], np.bool_) if mask is None else mask
    matrices = create_crop_matrices(size / 2, _MASK_CELL_SIZE, angle, (column_count, row_count))
    matrices *= (mask.shape[::-1] / size)[:, None]
    matrices[:, :, 2] += 1  # The padding, which the warp replicates outward.
    return canvas, warp_crops(np.pad(mask, 1).view(np.uint8) * 255, matrices, (column_count, row_count))[0] > 0


def _map_to_image(
    detections: Detections, canvas_angle: float, canvas_shape: Sequence[int], shape: Sequence[int]
) -> Detections:
    """Move the boxes' centers from an image that was rotated counterclockwise by `canvas_angle` to the original."""
    if canvas_angle == 0:
        return detections
    corner, opposite = detections.xyxy[:, :2], detections.xyxy[:, 2:]
    cosine, sine = math.cos(math.radians(canvas_angle)), math.sin(math.radians(canvas_angle))
    offsets = (corner + opposite - canvas_shape[::-1]) / 2
    centers, half_sizes = (
        offsets @ [[cosine, sine], [-sine, cosine]] + np.divide(shape[::-1], 2),
        (opposite - corner) / 2,
    )
    return dataclasses.replace(
        detections, xyxy=np.hstack([centers - half_sizes, centers + half_sizes], dtype=np.float32)
    )


def _scan_canvas(
    cascade: Cascade,
    planes: NDArray[np.uint8],
    mask: Mask | None,
    base_angle: float,
    turn_counts: tuple[int, ...],
    find_candidates: CandidateFinder,
) -> list[Detections]:
    """Return the candidates at `base_angle` plus each number of quarter turns, from one rotated copy of `planes`."""
    canvas, canvas_mask = _rotate_image(planes, mask, base_angle)
    if supports_rot90(cascade):
        found = find_candidates(combine_rotations(cascade, turn_counts), canvas, canvas_mask)
        return [_map_to_image(candidates, base_angle, canvas.shape[-2:], planes.shape[-2:]) for candidates in found]
    found = []
    for turn_count in turn_counts:
        rotated = np.rot90(canvas, turn_count, (-2, -1)).copy()
        rotated_mask = None if canvas_mask is None else np.rot90(canvas_mask, turn_count)
        (candidates,) = find_candidates(cascade, rotated, rotated_mask)
        found.append(_map_to_image(candidates, base_angle + 90 * turn_count, rotated.shape[-2:], planes.shape[-2:]))
    return found


def _scan_segments(
    planes: NDArray[np.uint8],
    mask: Mask | None,
    scan_canvas: Callable[[NDArray[np.uint8], Mask | None], list[Detections]],
) -> list[Detections]:
    """Call `scan_canvas` on overlapping segments of an elongated image: a canvas grows with its length squared."""
    size = planes.shape[-1], planes.shape[-2]
    length, breadth, axis = max(size), min(size), int(size[1] > size[0])
    segment_count = length // max(_SEGMENT_ASPECT_RATIO * breadth, _MIN_SEGMENT_LENGTH)
    if segment_count < 2:
        return scan_canvas(planes, mask)
    segments = []
    for start, end in itertools.pairwise(np.arange(segment_count + 1) * length // segment_count):
        region = np.array([0, 0, *size])
        region[axis::2] = max(start - 2 * breadth, 0), min(end + 2 * breadth, length)
        left, top, right, bottom = region.tolist()
        parts = []
        for found in scan_canvas(
            planes[..., top:bottom, left:right], crop_mask(mask, size, (left, top, right, bottom))
        ):
            xyxy = found.xyxy + np.array([left, top] * 2, np.float32)
            # The ranges overlap, so that an object between two segments is found. Suppression removes its duplicate.
            is_inside = abs(xyxy[:, axis::2].sum(axis=1) - (start + end)) <= end - start + breadth
            parts.append(dataclasses.replace(found, xyxy=xyxy)[is_inside])
        segments.append(parts)
    return [Detections.concatenate(parts) for parts in zip(*segments, strict=True)]


def detect_rotated(
    cascade: Cascade,
    planes: NDArray[np.uint8],
    angles: Sequence[float],
    find_candidates: CandidateFinder,
    mask: Mask | None = None,
) -> Detections:
    """Return the candidates at all `angles`, in the image's coordinates; an object may appear at several angles.

    Args:
        cascade: The model.
        planes: The image, from `convert_to_planes`.
        angles: From `resolve_angles`.
        find_candidates: Scans an image under a mask with `cascade`, or with several rotated copies of it in one
            model, and returns the candidates of each copy.
        mask: Where a candidate's center may lie; of any resolution, stretched over the image.
    """
    turns_by_base: dict[float, dict[int, float]] = {}
    for angle in angles:
        turns_by_base.setdefault(angle % 90, {})[int(angle // 90) % 4] = angle
    parts = []
    for base_angle, turns in turns_by_base.items():
        scan_canvas = functools.partial(
            _scan_canvas, cascade, base_angle=base_angle, turn_counts=tuple(turns), find_candidates=find_candidates
        )
        found = _scan_segments(planes, mask, scan_canvas) if base_angle else scan_canvas(planes, mask)
        for candidates, angle in zip(found, turns.values(), strict=True):
            parts.append(dataclasses.replace(candidates, angle=np.full(len(candidates), angle, np.float32)))
    return Detections.concatenate(parts)
