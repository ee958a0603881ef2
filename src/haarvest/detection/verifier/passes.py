"""The verifier stage: rescore grouped candidates, refine their boxes and angles, and predict keypoints.

The network sees every candidate once. Plausible ones are cropped again, centered and upright, for a second pass,
which also sees their mirror images if the object is symmetric.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import (
    ANGLE_COLUMN,
    KEYPOINT_COLUMN,
    LOG_SIZE_COLUMNS,
    LOGIT_COLUMN,
    OFFSET_COLUMNS,
    Verifier,
)
from haarvest.detection.verifier.inputs import convert_to_inputs
from haarvest.detection.verifier.network import run_network
from haarvest.detections import Detections
from haarvest.geometry.rotated import (
    ANGLE,
    CENTER,
    SIZE,
    RotatedBoxes,
    compute_axes,
    convert_to_rotated,
    convert_to_unrotated,
    wrap_angles,
)
from haarvest.geometry.suppression import select_distinct_boxes
from haarvest.imaging.crops import PIXEL_LANES, Floats, prepare_pixels, sample_crops
from haarvest.parallel import map_in_threads

_BATCH_SIZE = 12  # crops whose activations stay in the L2 cache
_MIN_SECOND_PASS_LOGIT = -4.5  # a confidence of 1%
_MAX_LOG_SIZE = 3.0

# The result of a pass has rows of (rotated box, logit, keypoint coordinates).
LOGIT, KEYPOINTS = 5, slice(6, None)


class Estimates(NamedTuple):
    """The verified detections, and the two terms of their confidence."""

    detections: Detections
    network_logits: Floats
    cascade_logits: Floats


def _run_with_mirror(verifier: Verifier, mirror_order: tuple[int, ...], inputs: Floats) -> Floats:
    """Return the mean of the outputs for `inputs` and for their mirror images."""
    both = run_network(verifier, np.concatenate([inputs, inputs[:, :, ::-1]]))
    outputs, mirrored = both[: len(inputs)], both[len(inputs) :]
    x_columns = [OFFSET_COLUMNS.start, ANGLE_COLUMN, *range(KEYPOINT_COLUMN, both.shape[1], 2)]
    mirrored[:, x_columns] *= -1
    columns = [KEYPOINT_COLUMN + 2 * index + axis for index in mirror_order for axis in (0, 1)]
    mirrored[:, KEYPOINT_COLUMN : KEYPOINT_COLUMN + len(columns)] = mirrored[:, columns]
    return (outputs + mirrored) / np.float32(2)


def run_pass(
    verifier: Verifier,
    pixels: NDArray[np.uint8],
    boxes: RotatedBoxes,
    thread_count: int,
    is_bgr: bool = False,
    mirror_order: tuple[int, ...] | None = None,
) -> Floats:
    """Run the network on each box of `pixels`, from `prepare_pixels`, and map its outputs to the image.

    With `mirror_order`, it runs on the mirrored crops too, and the outputs are averaged.
    """
    count, size, keypoint_count = len(boxes), verifier.input_size, verifier.keypoint_count
    rows = np.empty((count, KEYPOINTS.start + 2 * keypoint_count), np.float32)
    if count == 0:
        return rows
    scales = np.sqrt(boxes[:, SIZE].prod(axis=1, keepdims=True))
    centers, axes = boxes[:, CENTER].copy(), compute_axes(boxes[:, ANGLE], scales)
    spans = axes * np.array(verifier.extent, np.float32)[:, None]

    def run_batch(start: int) -> Floats:
        batch = slice(start, start + _BATCH_SIZE)
        crops = np.empty((len(centers[batch]), size, size, PIXEL_LANES), np.float32)
        sample_crops(pixels, centers[batch], spans[batch], crops)
        if is_bgr:
            crops[..., 0], crops[..., 2] = crops[..., 2], crops[..., 0].copy()
        inputs = convert_to_inputs(crops)
        return (
            run_network(verifier, inputs) if mirror_order is None else _run_with_mirror(verifier, mirror_order, inputs)
        )

    outputs = np.concatenate(map_in_threads(run_batch, range(0, count, _BATCH_SIZE), thread_count))
    keypoints = outputs[:, KEYPOINT_COLUMN : KEYPOINT_COLUMN + 2 * keypoint_count].reshape(count, keypoint_count, 2)
    rows[:, CENTER] = centers + (outputs[:, None, OFFSET_COLUMNS] @ axes)[:, 0]
    rows[:, SIZE] = scales * np.exp(np.minimum(outputs[:, LOG_SIZE_COLUMNS], _MAX_LOG_SIZE))
    rows[:, ANGLE] = boxes[:, ANGLE] + outputs[:, ANGLE_COLUMN]
    rows[:, LOGIT] = outputs[:, LOGIT_COLUMN]
    rows[:, KEYPOINTS] = (centers[:, None] + keypoints @ axes).reshape(count, 2 * keypoint_count)
    return rows


def estimate_objects(
    verifier: Verifier,
    pixels: NDArray[np.uint8],
    candidates: Detections,
    thread_count: int = 1,
    *,
    calibration: tuple[float, float, float] | None = None,
    min_second_pass_logit: float = _MIN_SECOND_PASS_LOGIT,
) -> Estimates:
    """Like `verify_detections`, with the logits that calibration needs. `calibration` replaces the verifier's."""
    is_bgr = pixels.shape[2:] == (3,) and pixels.strides[2] < 0  # A reversed view of BGR is read without a copy.
    pixels = prepare_pixels(pixels[..., ::-1] if is_bgr else pixels)
    confidence, epsilon = candidates.confidence, np.float32(1e-7)
    cascade_logits = np.log((confidence + epsilon) / (1 - confidence + epsilon))
    network_weight, cascade_weight, intercept = calibration or verifier.calibration
    priors = cascade_weight * cascade_logits + intercept
    rows = run_pass(verifier, pixels, convert_to_rotated(candidates.xyxy, candidates.angle), thread_count, is_bgr)
    logits = network_weight * rows[:, LOGIT] + priors

    plausible = np.flatnonzero(logits > min_second_pass_logit)
    first = rows[plausible]
    rows[plausible] = run_pass(verifier, pixels, first, thread_count, is_bgr, verifier.mirror_order)
    rows[plausible, LOGIT] = (rows[plausible, LOGIT] + first[:, LOGIT]) / 2
    logits = network_weight * rows[:, LOGIT] + priors

    kept = select_distinct_boxes(rows, logits)
    rows = rows[kept]
    detections = Detections(
        xyxy=convert_to_unrotated(rows),
        confidence=np.exp(-np.logaddexp(0, -logits[kept])),
        label=candidates.label[kept],
        angle=None if candidates.angle is None else wrap_angles(np.degrees(rows[:, ANGLE])),
        keypoints=rows[:, KEYPOINTS].reshape(-1, verifier.keypoint_count, 2) if verifier.keypoint_count else None,
    )
    return Estimates(detections, rows[:, LOGIT], cascade_logits[kept])


def verify_detections(
    verifier: Verifier, pixels: NDArray[np.uint8], candidates: Detections, thread_count: int = 1
) -> Detections:
    """Return `candidates` rescored and refined, without duplicates, best first.

    Args:
        verifier: The network.
        pixels: The whole image: uint8 (H, W), RGB or RGBA.
        candidates: Grouped boxes with the cascade's confidence. The result has `angle` only if they do.
        thread_count: It does not change the result.
    """
    if not len(candidates):
        keypoints = np.empty((0, verifier.keypoint_count, 2), np.float32) if verifier.keypoint_count else None
        return dataclasses.replace(candidates, keypoints=keypoints)
    return estimate_objects(verifier, pixels, candidates, thread_count).detections
