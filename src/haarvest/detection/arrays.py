"""Conversions between NumPy arrays and the compiled code's formats for images and detections."""

import ctypes
import struct

import numpy as np
from numpy.typing import NDArray

from haarvest.detections import Detections
from haarvest.flat import CLASS_ID, CONFIDENCE, DEGREES, KEYPOINTS

_pack_image = struct.Struct("=q5i4x").pack


def describe_image(pixels: NDArray[np.uint8], is_bgr: bool = False) -> tuple[bytes, NDArray[np.uint8]]:
    """Return the `IMAGE` of an (H, W) or (H, W, C) array, and the array to which it points, which may be a copy."""
    shape = pixels.shape
    channel_count = shape[2] if len(shape) == 3 else 1
    if pixels.flags.carray and pixels.size:  # This way to the address is three times as fast.
        address = ctypes.addressof(ctypes.c_char.from_buffer(pixels))
        return _pack_image(address, shape[1], shape[0], shape[1] * channel_count, channel_count, is_bgr), pixels
    strides = pixels.strides
    if channel_count == 3 and strides[2] == -1:  # `bgr[..., ::-1]` needs no copy.
        pixels, strides, is_bgr = pixels[..., ::-1], (*strides[:2], 1), not is_bgr
    row_stride, row_size = strides[0], shape[1] * channel_count
    if strides[1] != channel_count or strides[-1] != 1 or not row_size <= row_stride < 2**31:
        pixels, row_stride = np.ascontiguousarray(pixels), row_size
    return _pack_image(pixels.ctypes.data, shape[1], shape[0], row_stride, channel_count, is_bgr), pixels


def convert_to_detections(rows: NDArray[np.float32], labels: NDArray[np.str_], is_rotated: bool = False) -> Detections:
    """Return a copy of detection `rows`, whose columns `haarvest.flat` lists. Their class IDs index `labels`."""
    class_id, keypoint_count = rows.view(np.int32)[:, CLASS_ID].astype(np.int64), (rows.shape[1] - KEYPOINTS) // 2
    return Detections(
        rows[:, :CONFIDENCE].copy(),
        rows[:, CONFIDENCE].copy(),
        labels[class_id],
        rows[:, DEGREES].copy() if is_rotated else None,
        rows[:, KEYPOINTS:].copy().reshape(len(rows), keypoint_count, 2) if keypoint_count else None,
        class_id=class_id,
    )
