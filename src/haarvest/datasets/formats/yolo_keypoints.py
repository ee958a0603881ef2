"""Recognition of YOLO keypoints without `kpt_shape`. A box with keypoints has the syntax of a polygon."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.parsing import ParseError

# How far a keypoint can be from the center of its box, in box sizes.
_MAX_KEYPOINT_OFFSET = 0.75
_MIN_NEAR_FRACTION = 0.75
_MAX_SAMPLE_COUNT = 1000
_ROUNDING_TOLERANCE = 0.01


class KeypointCheck:
    """Samples the lines that have more values than a box.

    Keypoints have the same count on every line, and lie at their box. Polygons rarely do both.
    """

    def __init__(self) -> None:
        self._line_count = 0
        self._shape_counts: Counter[tuple[int, int]] = Counter()
        self._locations: dict[tuple[int, int], tuple[Path, int]] = {}

    def add_line(self, values: list[float], path: Path, number: int) -> None:
        """Record the `values` after the class index."""
        if len(values) >= 6 and self._line_count < _MAX_SAMPLE_COUNT:
            self._line_count += 1
            if shape := _infer_keypoint_shape(np.clip(values, -1e9, 1e9)):
                self._shape_counts[shape] += 1
                self._locations.setdefault(shape, (path, number))

    def raise_if_ambiguous(self) -> None:
        """Raise `ParseError` if most lines can be a box with keypoints of one shape."""
        for shape, count in self._shape_counts.most_common(1):
            if 2 * count > self._line_count:
                message = (
                    f"is ambiguous: it can be a box with {shape[0]} keypoints, or a polygon. In data.yaml, "
                    f"add `kpt_shape: {list(shape)}` for keypoints, or `task: segment` for polygons"
                )
                raise ParseError.create(*self._locations[shape], message)


def _infer_keypoint_shape(values: NDArray[np.float64]) -> tuple[int, int] | None:
    """Return the `kpt_shape` under which `values` are a box with plausible keypoints, if there is one."""
    if len(values) % 2 == 0 and _is_convex_outline(values.view(np.complex128)):
        return None
    center, size, rest = values[:2], values[2:4], values[4:]
    if len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all():
        stride, is_marked = 3, rest[2::3] > 0
    elif len(rest) % 2 == 0:
        stride, is_marked = 2, (rest.reshape(-1, 2) > 0).any(axis=1)
    else:
        return None
    is_near = (abs(rest.reshape(-1, stride)[is_marked, :2] - center) <= _MAX_KEYPOINT_OFFSET * size).all(axis=1)
    return (
        (len(rest) // stride, stride)
        if size.max() <= 1 and is_near.sum() >= _MIN_NEAR_FRACTION * len(is_near)
        else None
    )


def _is_convex_outline(vertices: NDArray[np.complex128]) -> bool:
    """Return whether the points x + iy form a parallelogram, or a convex polygon with more vertices."""
    edges = np.roll(vertices, -1) - vertices
    if len(vertices) <= 4:
        return len(vertices) == 4 and bool(abs(edges[0] + edges[2]) < _ROUNDING_TOLERANCE)
    edges = edges[edges != 0]
    turning_angle = abs(np.angle(np.roll(edges, -1) * edges.conj())).sum()
    return bool(len(edges) >= 4 and turning_angle < 2 * math.pi + _ROUNDING_TOLERANCE)
