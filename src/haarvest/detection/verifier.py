"""The verifier stage: rescore grouped candidates, refine their boxes and angles, and predict keypoints.

The network sees every candidate once. Plausible ones are cropped again, centered and upright, for a second pass.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.cascade.verifier import (
    ANGLE_COLUMN,
    INPUT_CHANNEL_COUNT,
    KEYPOINT_COLUMN,
    LOG_SIZE_COLUMNS,
    LOGIT_COLUMN,
    OFFSET_COLUMNS,
    Verifier,
)
from haarvest.detection.crops import (
    PIXEL_LANES,
    Floats,
    compute_axes,
    convert_to_frames,
    prepare_pixels,
    sample_crops,
    standardize_crops,
)
from haarvest.detection.network import run_network
from haarvest.detection.suppression import find_distinct_rows
from haarvest.parallel import map_in_threads

_BATCH_SIZE = 12  # crops whose activations stay in the L2 cache
_MIN_SECOND_PASS_LOGIT = -2.5
_SECOND_PASS_MAX_IOU = 0.6
_MAX_LOG_SIZE = 3.0

# An estimate is a row of (center x, center y, width, height, angle in radians, logit, keypoint coordinates).
_CENTER, _SIZE, _ANGLE, _LOGIT, _KEYPOINTS = slice(0, 2), slice(2, 4), 4, 5, slice(6, None)


def _estimate_objects(verifier: Verifier, pixels: NDArray[np.uint8], frames: Floats, thread_count: int) -> Floats:
    """Run the network on each frame, and map its outputs to the image."""
    centers, axes, size = frames[:, :2].copy(), compute_axes(frames), verifier.input_size
    spans = axes * np.array(verifier.extent, np.float32)[:, None]

    def run_batch(start: int) -> Floats:
        batch = slice(start, start + _BATCH_SIZE)
        crops = np.empty((len(centers[batch]), size, size, PIXEL_LANES), np.float32)
        inputs = np.empty((len(crops), size, size, INPUT_CHANNEL_COUNT), np.float32)
        sample_crops(pixels, centers[batch], spans[batch], crops)
        standardize_crops(crops, inputs)
        return run_network(verifier, inputs)

    outputs = np.concatenate(map_in_threads(run_batch, range(0, len(frames), _BATCH_SIZE), thread_count))
    keypoints = outputs[:, KEYPOINT_COLUMN:][:, : 2 * verifier.keypoint_count].reshape(len(frames), -1, 2)
    estimates = np.empty((len(frames), _KEYPOINTS.start + 2 * verifier.keypoint_count), np.float32)
    estimates[:, _CENTER] = centers + (outputs[:, None, OFFSET_COLUMNS] @ axes)[:, 0]
    estimates[:, _SIZE] = frames[:, 2:3] * np.exp(np.minimum(outputs[:, LOG_SIZE_COLUMNS], _MAX_LOG_SIZE))
    estimates[:, _ANGLE] = frames[:, 3] + outputs[:, ANGLE_COLUMN]
    estimates[:, _LOGIT] = outputs[:, LOGIT_COLUMN]
    estimates[:, _KEYPOINTS] = (centers[:, None] + keypoints @ axes).reshape(len(frames), -1)
    return estimates


def convert_to_logits(confidence: Floats) -> Floats:
    """Return the inverse of the sigmoid, which is finite at 0 and 1 too."""
    logits: Floats = np.log((confidence + np.float32(1e-7)) / (1 - confidence + np.float32(1e-7)))
    return logits


def refine_candidates(verifier: Verifier, pixels: NDArray[np.uint8], candidates: Detections, thread_count: int) -> Floats:
    """Return one estimate per candidate, after both passes."""
    pixels = prepare_pixels(pixels)
    estimates = _estimate_objects(verifier, pixels, convert_to_frames(candidates.xyxy, candidates.angle), thread_count)
    plausible = np.flatnonzero(estimates[:, _LOGIT] > _MIN_SECOND_PASS_LOGIT)
    if len(plausible):
        first = estimates[plausible]
        frames = np.column_stack([first[:, _CENTER], np.sqrt(first[:, _SIZE].prod(axis=1)), first[:, _ANGLE]])
        second = _estimate_objects(verifier, pixels, frames, thread_count)
        second[:, _LOGIT] = (first[:, _LOGIT] + second[:, _LOGIT]) / 2
        estimates[plausible] = second
    return estimates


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
    keypoint_shape = (verifier.keypoint_count, 2)
    if not len(candidates):
        keypoints = np.empty((0, *keypoint_shape), np.float32) if verifier.keypoint_count else None
        return dataclasses.replace(candidates, keypoints=keypoints)
    estimates = refine_candidates(verifier, pixels, candidates, thread_count)
    network_weight, cascade_weight, intercept = verifier.calibration
    logits = network_weight * estimates[:, _LOGIT] + cascade_weight * convert_to_logits(candidates.confidence)
    rows = find_distinct_rows(estimates, logits)
    estimates = estimates[rows]
    centers, half_sizes = estimates[:, _CENTER], estimates[:, _SIZE] / 2
    return Detections(
        xyxy=np.concatenate([centers - half_sizes, centers + half_sizes], axis=1),
        confidence=np.exp(-np.logaddexp(0, -(logits[rows] + intercept))),
        label=candidates.label[rows],
        angle=None if candidates.angle is None else (np.degrees(estimates[:, _ANGLE]) + 180) % 360 - 180,
        keypoints=estimates[:, _KEYPOINTS].reshape(-1, *keypoint_shape) if verifier.keypoint_count else None,
    )
