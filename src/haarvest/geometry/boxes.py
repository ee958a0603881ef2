"""Upright boxes and their overlap. A box is (x0, y0, x1, y1) in pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Boxes = NDArray[np.floating[Any]]

_MAX_DENSE_PAIR_COUNT = 10_000


def compute_area(boxes: Boxes) -> Boxes:
    """Return the area of each box."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(first: Boxes, second: Boxes) -> Boxes:
    """Return the (len(first), len(second)) matrix of intersection areas."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    areas: Boxes = sides[..., 0].clip(0) * sides[..., 1].clip(0)
    return areas


def compute_iou(first: Boxes, second: Boxes) -> Boxes:
    """Return the (len(first), len(second)) matrix of intersection over union; 0 for two empty boxes."""
    intersection = compute_intersection(first, second)
    union = compute_area(first)[:, None] + compute_area(second) - intersection
    return intersection / np.maximum(union, 1e-12)


def find_overlaps(
    first: Boxes, second: Boxes, measure: Callable[[Boxes, Boxes], Boxes]
) -> tuple[NDArray[np.intp], NDArray[np.intp], Boxes]:
    """Return the rows, columns and values of the positive entries of `measure(first, second)`, in any order.

    Many boxes are halved by position until few pairs remain, so that boxes far apart are never compared.
    """
    if len(first) * len(second) <= _MAX_DENSE_PAIR_COUNT or len(first) == 1:
        values = measure(first, second)
        rows, columns = np.nonzero(values > 0)
        return rows, columns, values[rows, columns]
    parts = []
    for half in np.array_split(np.argsort(first[:, np.ptp(first[:, :2], axis=0).argmax()]), 2):
        boxes = first[half]
        is_apart = (second[:, 2:] < boxes[:, :2].min(axis=0)) | (second[:, :2] > boxes[:, 2:].max(axis=0))
        nearby = np.flatnonzero(~is_apart.any(axis=1))
        rows, columns, values = find_overlaps(boxes, second[nearby], measure)
        parts.append((half[rows], nearby[columns], values))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, values


def convert_to_xywh[T: np.generic](xyxy: NDArray[T]) -> NDArray[T]:
    """Convert rows of (x0, y0, x1, y1) to (x, y, width, height)."""
    return np.concatenate([xyxy[..., :2], np.subtract(xyxy[..., 2:], xyxy[..., :2])], axis=-1)


def convert_to_xyxy[T: np.generic](xywh: NDArray[T]) -> NDArray[T]:
    """Convert rows of (x, y, width, height) to (x0, y0, x1, y1)."""
    return np.concatenate([xywh[..., :2], np.add(xywh[..., :2], xywh[..., 2:])], axis=-1)
