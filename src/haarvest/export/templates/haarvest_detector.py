"""Runs the shared library beside this file. It needs only NumPy. Written by haarvest export.

detections = Detector().detect(rgb_array)
"""

import ctypes
import json
import operator
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_LIBRARY_NAME = {"win32": "haarvest.dll", "darwin": "libhaarvest.dylib"}.get(sys.platform, "libhaarvest.so")
_ERROR_WORKSPACE, _ERROR_CAPACITY = -4, -5
_RGB_AND_BGR_FORMATS = {1: (0, 0), 3: (1, 2), 4: (3, 4)}
_KEYPOINTS_COLUMN = 7
_INITIAL_CAPACITY = 1024


class _Image(ctypes.Structure):
    _fields_ = (
        ("pixels", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("width", "height", "row_stride", "format")),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("min_size", ctypes.c_double * 2),
        ("max_size", ctypes.c_double * 2),
        ("scale_factor", ctypes.c_double),
        ("min_confidence", ctypes.c_double),
        ("min_neighbors", ctypes.c_int32),
    )


class Detection(NamedTuple):
    """An object. `angle` is in degrees clockwise, and `None` unless the model was exported with rotations."""

    xyxy: list[float]
    confidence: float
    label: str
    class_id: int
    angle: float | None
    keypoints: list[list[float]] | None


class Detector:
    """The exported model. Threads may share it.

    The options are those of `haarvest.Detector`. `None` is the value that was in effect at the export.
    """

    def __init__(
        self,
        *,
        min_size: float | tuple[float, float] | None = None,
        max_size: float | tuple[float, float] | None = None,
        scale_factor: float | None = None,
        min_confidence: float | None = None,
        min_neighbors: int | None = None,
    ) -> None:
        self._library = library = ctypes.CDLL(str(Path(__file__).resolve().with_name(_LIBRARY_NAME)))
        library.haarvest_get_metadata.restype = library.haarvest_get_error_message.restype = ctypes.c_char_p
        self._metadata = json.loads(library.haarvest_get_metadata())
        self.labels = tuple(self._metadata["labels"])
        self._options = options = _Options()
        library.haarvest_get_default_options(ctypes.byref(options))
        for name, size in ("min_size", min_size), ("max_size", max_size):
            if size is not None:
                setattr(options, name, tuple(np.broadcast_to(size, 2)))
        if min_neighbors is not None and not 0 <= operator.index(min_neighbors) < 2**31:
            raise ValueError(f"min_neighbors={min_neighbors!r} must be a non-negative 32-bit integer")
        values = {"scale_factor": scale_factor, "min_confidence": min_confidence, "min_neighbors": min_neighbors}
        for name, value in values.items():
            if value is not None:
                setattr(options, name, value)

    def detect(self, image: ArrayLike, *, is_bgr: bool = False) -> list[Detection]:
        """Return the objects in a gray, RGB or RGBA array of uint8, best first. OpenCV's arrays need `is_bgr`."""
        pixels = np.ascontiguousarray(image)
        channel_count = {2: 1, 3: pixels.shape[-1]}.get(pixels.ndim, 0)
        if pixels.dtype != np.uint8 or channel_count not in _RGB_AND_BGR_FORMATS or not 0 < pixels.size < 2**31:
            raise ValueError(
                f"image has dtype {pixels.dtype} and shape {pixels.shape}, expected uint8 and (height, width) or "
                "(height, width, 1, 3 or 4), with 1 byte to 2 GiB"
            )
        height, width = pixels.shape[:2]
        pixel_format = _RGB_AND_BGR_FORMATS[channel_count][bool(is_bgr)]
        description = _Image(pixels.ctypes.data, width, height, width * channel_count, pixel_format)
        arguments = ctypes.byref(description), ctypes.byref(self._options)
        library, size, capacity = self._library, ctypes.c_size_t(), _INITIAL_CAPACITY
        self._check_status(library.haarvest_query_workspace_size(*arguments, ctypes.byref(size)))
        workspace_size = size.value
        while True:
            workspace = np.empty(workspace_size, np.uint8)
            rows = np.empty((capacity, _KEYPOINTS_COLUMN + 2 * self._metadata["keypoint_count"]), np.float32)
            library.haarvest_init_workspace(workspace.ctypes, ctypes.c_size_t(workspace_size))
            count = library.haarvest_detect(workspace.ctypes, *arguments, rows.ctypes, capacity)
            if count == _ERROR_WORKSPACE:
                workspace_size *= 2
            elif count == _ERROR_CAPACITY:
                capacity *= 4
            else:
                return [self._convert_row(row) for row in rows[: self._check_status(count)]]

    def _check_status(self, status: int) -> int:
        if status < 0:
            raise ValueError(self._library.haarvest_get_error_message(status).decode())
        return status

    def _convert_row(self, row: NDArray[Any]) -> Detection:
        class_id, angle = int(row.view(np.int32)[6]), float(row[5]) if self._metadata["is_rotated"] else None
        keypoints = row[_KEYPOINTS_COLUMN:].reshape(-1, 2).tolist() or None
        return Detection(row[:4].tolist(), float(row[4]), self.labels[class_id], class_id, angle, keypoints)
