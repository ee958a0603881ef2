"""`Detections`, the result of every detector, and box geometry. A box is (x0, y0, x1, y1) in pixels."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.errors import ParameterError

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


def _convert_field(name: str, value: ArrayLike) -> NDArray[Any]:
    """Return a sequence as the array of the `Detections` field `name`."""
    dtypes = {"label": np.str_, "track_id": np.int64, "is_detected": np.bool_}
    try:
        array: NDArray[Any] = np.asarray(value, dtypes.get(name, np.float32))
        return array.reshape(len(array), 4) if name == "xyxy" else array[:]
    except (TypeError, ValueError, IndexError) as error:
        raise ParameterError(f"{name} must be an array or a list with one row per object: {error}") from error


class Detection(NamedTuple):
    """One row of `Detections`, as Python values."""

    xyxy: list[float]
    confidence: float
    label: str
    angle: float | None = None
    keypoints: list[list[float]] | None = None
    track_id: int | None = None
    is_detected: bool | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with one row per object. An optional array is `None` when its source does not produce it.

    Attributes:
        xyxy: float32 (N, 4) boxes. A rotated detection is its unrotated box about the center, plus `angle`.
        confidence: float32 (N,), in [0, 1].
        label: str (N,).
        angle: float32 (N,), in degrees clockwise.
        keypoints: float32 (N, K, 2) points (x, y).
        track_id: int64 (N,), from a tracker.
        is_detected: bool (N,), from a tracker: false where only the appearance model supports the box.
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    label: NDArray[np.str_]
    angle: NDArray[np.float32] | None = None
    keypoints: NDArray[np.float32] | None = None
    track_id: NDArray[np.int64] | None = None
    is_detected: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        for name, array in vars(self).items():
            if array is None and name not in ("xyxy", "confidence", "label"):
                continue
            if not isinstance(array, np.ndarray):
                object.__setattr__(self, name, array := _convert_field(name, array))
            if len(array) != len(self.xyxy):
                raise ParameterError(f"{name} has {len(array)} rows, but xyxy has {len(self.xyxy)}")

    @classmethod
    @functools.cache
    def create_empty(cls) -> Self:
        """Return detections with no rows."""
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.str_))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join `parts` in order. Where a part lacks an optional array, keypoints are NaN and other values are 0."""
        if not all(isinstance(part, Detections) for part in parts):
            raise ParameterError("parts must be Detections; select rows by indexing, since iteration gives tuples")
        arrays = [part._get_arrays() for part in parts]
        joined: dict[str, Any] = {}
        for name, example in {name: array for part in arrays for name, array in part.items()}.items():
            fill_value = np.nan if name == "keypoints" else 0
            joined[name] = np.concatenate(
                [
                    part.get(name, np.full((len(part["xyxy"]), *example.shape[1:]), fill_value, example.dtype))
                    for part in arrays
                ]
            )
        return cls(**joined) if joined else cls.create_empty()

    @property
    def xywh(self) -> NDArray[np.float32]:
        """The boxes as rows of (x, y, width, height)."""
        return convert_to_xywh(self.xyxy)

    def sort_by_confidence(self) -> Self:
        """Return the rows in order of decreasing confidence; ties keep their order."""
        return self[np.argsort(-self.confidence, kind="stable")]

    def _get_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: int | slice | ArrayLike) -> Self:
        """Select rows by an integer, a slice, a boolean mask or an index array."""
        rows: Any = [index] if isinstance(index, int | np.integer) else index
        return type(self)(**{name: array[rows] for name, array in self._get_arrays().items()})

    def __iter__(self) -> Iterator[Detection]:
        columns = {name: array.tolist() for name, array in self._get_arrays().items()}
        return (Detection(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        first, second = self._get_arrays(), other._get_arrays()
        return first.keys() == second.keys() and all(
            np.array_equal(array, second[name], equal_nan=name == "keypoints") for name, array in first.items()
        )
