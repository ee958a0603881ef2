"""Connected regions of a skin mask: their ellipses and holes, and which of them could be faces."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ParameterError
from haarvest.jit import kernel

_MIN_HOLE_SHARE = 0.002  # of the region's area; smaller holes are noise
_MIN_ELLIPSE_OVERLAP = 0.7
_MAX_ELONGATION = 2.5


class SkinRegion(NamedTuple):
    """An 8-connected region. Its ellipse has the same first and second moments as the region with its holes filled.

    Attributes:
        xyxy: The bounding box.
        area: The number of skin pixels.
        center: The ellipse's center (x, y).
        axes: The lengths of the ellipse's major and minor axes.
        angle: The major axis, in degrees clockwise from vertical, from -90 to 90.
        ellipse_overlap: The intersection over union of the ellipse and the filled region.
        hole_count: The number of enclosed non-skin regions, such as eyes and a mouth.
        is_face_candidate: Whether the region is roughly elliptical, not elongated, and has a hole. A hand can be.
    """

    xyxy: tuple[int, int, int, int]
    area: int
    center: tuple[float, float]
    axes: tuple[float, float]
    angle: float
    ellipse_overlap: float
    hole_count: int
    is_face_candidate: bool


@kernel
def _label_components(
    mask: NDArray[np.bool_], labels: NDArray[np.int32], stack: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Flood-fill the 8-connected true and the 4-connected false components of `mask`, whose border is false.

    `labels` starts at -1. Returns a row per component: area, enclosing component, x0, y0, x1, y1.
    """
    height, width = mask.shape
    rows = np.empty((1024, 6), np.int32)
    count = 0
    for seed in range(height * width):
        top, seed_x = divmod(seed, width)
        if labels[top, seed_x] >= 0:
            continue
        value = mask[top, seed_x]
        labels[top, seed_x] = count
        stack[0] = seed
        area, left, right, bottom = 0, seed_x, seed_x, top
        depth = 1
        while depth:
            depth -= 1
            y, x = divmod(stack[depth], width)
            area, left, right, bottom = area + 1, min(left, x), max(right, x), max(bottom, y)
            for row in range(max(y - 1, 0), min(y + 2, height)):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    if labels[row, column] < 0 and mask[row, column] == value and (value or row == y or column == x):
                        labels[row, column] = count
                        stack[depth] = row * width + column
                        depth += 1
        if count == len(rows):
            rows = np.concatenate((rows, rows))
        # The pixel above a component's first pixel belongs to the component that encloses it.
        parent: int = labels[top - 1, seed_x] if top else -1
        for index, item in enumerate((area, parent, left, top, right + 1, bottom + 1)):
            rows[count, index] = item
        count += 1
    return rows[:count]


def _describe_region(is_filled: NDArray[np.bool_], left: int, top: int, area: int, hole_count: int) -> SkinRegion:
    points = np.argwhere(is_filled)[:, ::-1] + (left + 0.5, top + 0.5)
    center = points.mean(axis=0)
    offsets = points - center
    # A pixel is a unit square, whose own variance is 1/12. A solid ellipse's axis is 4 standard deviations long.
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(points) + np.eye(2) / 12)
    minor, major = (4 * np.sqrt(variances)).tolist()
    inside_count = int((((offsets @ directions) ** 2 / variances).sum(axis=1) <= 4).sum())
    overlap = min(inside_count / (len(points) + math.pi * major * minor / 4 - inside_count), 1.0)
    angle = (math.degrees(math.atan2(directions[0, 1], -directions[1, 1])) + 90) % 180 - 90
    is_candidate = overlap >= _MIN_ELLIPSE_OVERLAP and major <= _MAX_ELONGATION * minor and hole_count > 0
    xyxy = (left, top, left + is_filled.shape[1], top + is_filled.shape[0])
    return SkinRegion(xyxy, area, tuple(center.tolist()), (major, minor), angle, overlap, hole_count, is_candidate)


def find_regions(mask: NDArray[np.bool_], *, min_area: int = 100) -> list[SkinRegion]:
    """Return the regions of the 2-D boolean `mask` that have at least `min_area` pixels, largest first."""
    if mask.ndim != 2 or mask.dtype != np.bool_:
        raise ParameterError(f"mask must be a 2-D bool array, not {mask.dtype} with shape {mask.shape}")
    padded = np.ascontiguousarray(np.pad(mask, 1))
    labels = np.full(padded.shape, -1, np.int32)
    components = _label_components(padded, labels, np.empty(padded.size, np.int32))
    areas, parents = components[:, 0], components[:, 1]
    is_skin = np.zeros(len(components), np.bool_)
    is_skin[labels[padded]] = True
    is_hole = ~is_skin & (parents >= 0) & (areas >= _MIN_HOLE_SHARE * areas[parents])
    hole_counts = np.bincount(parents[is_hole], minlength=len(components))
    regions = []
    for label in np.flatnonzero(is_skin & (areas >= min_area)).tolist():
        area, _, left, top, right, bottom = components[label].tolist()
        window = labels[top:bottom, left:right]
        is_filled = (window == label) | (parents[window] == label)
        regions.append(_describe_region(is_filled, left - 1, top - 1, area, int(hole_counts[label])))
    return sorted(regions, key=lambda region: -region.area)
