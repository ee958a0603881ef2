"""`Detections`, the result of every detector."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.errors import ParameterError
from haarvest.geometry.boxes import convert_to_xywh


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
    class_id: int | None = None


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
        class_id: int64 (N,), the index of each label in the model's `labels`.
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    label: NDArray[np.str_]
    angle: NDArray[np.float32] | None = None
    keypoints: NDArray[np.float32] | None = None
    track_id: NDArray[np.int64] | None = None
    is_detected: NDArray[np.bool_] | None = None
    class_id: NDArray[np.int64] | None = None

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
        return cls(
            np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.str_), class_id=np.empty(0, np.int64)
        )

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


def list_rows(name: str, value: Detection | Iterable[Detection]) -> list[Detection]:
    """Return the rows of the parameter `name`: `Detections`, one `Detection`, or a sequence of either."""
    items: Any = [value] if isinstance(value, Detection | Detections) or not np.iterable(value) else value
    rows = [row for item in items for row in (item if isinstance(item, Detections) else [item])]
    for row in rows:
        if not isinstance(row, Detection):
            raise ParameterError(f"{name} must be Detections or a Detection, but holds a {type(row).__name__}")
        if np.shape(row.xyxy) != (4,) or not np.isfinite([*row.xyxy, row.angle or 0]).all():
            raise ParameterError(f"{name} has xyxy={row.xyxy} and angle={row.angle}, expected finite numbers")
    return rows
