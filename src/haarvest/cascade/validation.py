"""Checks shared by all parts of a model. Kernels do not check bounds, so these checks are the only guard."""

import functools
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ModelError

MAX_WINDOW_SIZE = 1024
MAX_MODEL_BYTES = 32 * 2**20
MAX_CALIBRATION = 1e6  # in magnitude, so that a logit fits float32


class RowError(ModelError):
    """Row `index` of the array `name` is invalid. A file reader uses both to find the line."""

    name = ""
    index = 0


def check_rows(name: str, array: NDArray[Any], is_valid: NDArray[np.bool_], problem: str) -> None:
    """Raise `RowError` for the first row of `array` that has a false value in `is_valid`."""
    if not is_valid.all():
        position = tuple(np.argwhere(~is_valid)[0].tolist())
        subscript = ", ".join(map(str, position))
        error = RowError(f"{name}[{subscript}] = {array[position].tolist()} {problem}")
        error.name, error.index = name, position[0]
        raise error


def check_shape(name: str, array: NDArray[Any], *shape: int | None) -> None:
    """Raise `ModelError` unless `array` has `shape`, in which `None` matches any length."""
    if array.ndim != len(shape) or any(size not in (None, array.shape[axis]) for axis, size in enumerate(shape)):
        raise ModelError(f"{name} has shape {array.shape}, expected {str(shape).replace('None', 'N')}")


def check_starts(name: str, starts: NDArray[np.int32], total: int) -> None:
    """Raise `ModelError` unless `starts` divides `range(total)` into one or more non-empty ranges."""
    check_shape(name, starts, None)
    if len(starts) < 2 or starts[0] != 0 or starts[-1] != total:
        raise ModelError(f"{name} must have at least 2 values, start at 0 and end at {total}")
    check_rows(name, starts, starts[:-1] < starts[1:], "is not less than the next value")


@functools.cache
def _get_field_dtypes(struct_type: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: _find_dtype(field.type) for field in msgspec.structs.fields(struct_type)}


def _find_dtype(annotation: Any) -> Any:
    """Return the `T` of the `NDArray[T]` in `annotation`, or `None`."""
    if get_origin(annotation) is NDArray:
        return get_args(annotation)[0]
    return next(filter(None, map(_find_dtype, get_args(annotation))), None)


def freeze_arrays[S: msgspec.Struct](struct: S, name: str) -> S:
    """Return a copy of `struct` whose arrays are read-only, C-contiguous and of their annotated dtype."""
    dtypes = _get_field_dtypes(type(struct))
    return type(struct)(
        **{field: _freeze_value(getattr(struct, field), dtype, f"{name}.{field}") for field, dtype in dtypes.items()}
    )


def _freeze_value(value: Any, dtype: Any, name: str) -> Any:
    if isinstance(value, msgspec.Struct):
        return freeze_arrays(value, name)
    if isinstance(value, tuple) or (isinstance(value, list) and dtype is None):
        return tuple(_freeze_value(item, dtype, f"{name}[{index}]") for index, item in enumerate(value))
    if dtype is None or value is None:
        return value
    source = np.atleast_1d(value)
    if source.dtype.kind not in "biuf":
        raise ModelError(f"{name} has dtype {source.dtype}, expected {np.dtype(dtype)}")
    with np.errstate(invalid="ignore", over="ignore"):
        array = source.astype(dtype, order="C")
    if array.dtype.kind != "f" and array.dtype != source.dtype:
        check_rows(name, source, array == source, f"is not a valid {array.dtype}")
    array.flags.writeable = False
    return array
