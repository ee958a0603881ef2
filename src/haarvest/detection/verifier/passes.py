"""The verifier stage: rescore and classify candidates, refine their boxes and angles, and predict keypoints.

The network sees every candidate once, or those that its prefilter passes. Plausible ones are cropped again around the
corrected box, for further passes.
"""

import dataclasses
from collections.abc import Sequence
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
from haarvest.detection.merging import compute_sigmoid
from haarvest.detection.verifier.inputs import compute_units, convert_to_inputs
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
_MAX_LOG_SIZE, _MIN_AREA = 3.0, 1e-6
_MAX_PASS_COUNT = 3
_MERGED_OVERLAP = (0.7, 1.0)  # Candidates that a pass moves this close together continue as one.
_MAX_CONVERGED_CHANGE = 0.12  # of the center and the size in a pass, in box sizes
_MIN_OTHER_CLASS_PROBABILITY = 0.05

# The result of a pass has rows of (rotated box, object logit, the network's outputs from the keypoints on).
LOGIT = 5


class Estimates(NamedTuple):
    """The verified objects, best first.

    Attributes:
        rows: The result of each object's last pass.
        network_logits: The log odds, by the network, that its box is correct.
        cascade_logits: Those of its candidate.
    """

    rows: Floats
    network_logits: Floats
    cascade_logits: Floats


def compute_softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)


def _run_with_mirror(verifier: Verifier, mirror_order: tuple[int, ...], inputs: Floats) -> Floats:
    """Return the mean of the outputs for `inputs` and for their mirror images."""
    both = run_network(verifier, np.concatenate([inputs, inputs[:, :, ::-1]]))
    outputs, mirrored = both[: len(inputs)], both[len(inputs) :]
    x_columns = [OFFSET_COLUMNS.start, ANGLE_COLUMN, *range(KEYPOINT_COLUMN, verifier.quality_column, 2)]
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
    rows = np.empty((count, verifier.column_count), np.float32)
    if count == 0:
        return rows
    units = compute_units(boxes[:, SIZE], verifier.stretch)
    centers, axes = boxes[:, CENTER].copy(), compute_axes(boxes[:, ANGLE], units)
    spans = axes * np.array(verifier.extent, np.float32)[:, None]

    def run_batch(start: int) -> Floats:
        batch = slice(start, start + _BATCH_SIZE)
        crops = np.empty((len(centers[batch]), size, size, PIXEL_LANES), np.float32)
        sample_crops(pixels, centers[batch], spans[batch], crops)
        if is_bgr:
            crops[..., 0], crops[..., 2] = crops[..., 2], crops[..., 0].copy()
        inputs = convert_to_inputs(crops, verifier.brightness_gain)
        return (
            run_network(verifier, inputs) if mirror_order is None else _run_with_mirror(verifier, mirror_order, inputs)
        )

    outputs = np.concatenate(map_in_threads(run_batch, range(0, count, _BATCH_SIZE), thread_count))
    rows[:], keypoint_columns = outputs[:, : verifier.column_count], slice(KEYPOINT_COLUMN, verifier.quality_column)
    keypoints = outputs[:, keypoint_columns].reshape(count, keypoint_count, 2)
    rows[:, CENTER] = centers + (outputs[:, None, OFFSET_COLUMNS] @ axes)[:, 0]
    rows[:, SIZE] = units * np.exp(outputs[:, LOG_SIZE_COLUMNS].clip(-_MAX_LOG_SIZE, _MAX_LOG_SIZE))
    rows[:, ANGLE] = boxes[:, ANGLE] + outputs[:, ANGLE_COLUMN]
    rows[:, LOGIT] = outputs[:, LOGIT_COLUMN]
    rows[:, keypoint_columns] = (centers[:, None] + keypoints @ axes).reshape(count, 2 * keypoint_count)
    return rows


def compute_box_logits(verifier: Verifier, rows: Floats) -> Floats:
    """Return the log odds of the product of each row's object probability and its quality."""
    if not verifier.class_count:
        return rows[:, LOGIT]
    first, second = rows[:, LOGIT], rows[:, verifier.quality_column]
    logits: Floats = -np.logaddexp(np.logaddexp(-first, -second), -first - second)
    return logits


def estimate_objects(
    verifier: Verifier,
    pixels: NDArray[np.uint8],
    candidates: Detections,
    thread_count: int = 1,
    min_second_pass_logit: float = _MIN_SECOND_PASS_LOGIT,
) -> Estimates:
    """Run all passes on `candidates`, and suppress duplicates."""
    is_bgr = pixels.shape[2:] == (3,) and pixels.strides[2] < 0  # A reversed view of BGR is read without a copy.
    pixels = prepare_pixels(pixels[..., ::-1] if is_bgr else pixels)
    confidence, epsilon = candidates.confidence, np.float32(1e-7)
    cascade_logits = np.log((confidence + epsilon) / (1 - confidence + epsilon))
    boxes = convert_to_rotated(candidates.xyxy, candidates.angle)
    if (prefilter := verifier.prefilter) is not None:
        boxes = run_pass(prefilter, pixels, boxes, thread_count, is_bgr)
        logits = calibrate_logits(prefilter, boxes, boxes[:, LOGIT], cascade_logits)
        kept = np.flatnonzero(logits > 0)
        kept = kept[select_distinct_boxes(boxes[kept], logits[kept], prefilter.duplicate_overlap)]
        boxes, cascade_logits = boxes[kept], cascade_logits[kept]
    rows = run_pass(verifier, pixels, boxes, thread_count, is_bgr)
    is_active = calibrate_logits(verifier, rows, rows[:, LOGIT], cascade_logits) > min_second_pass_logit
    for _ in range(_MAX_PASS_COUNT - 1 if verifier.class_count else 1):
        if verifier.class_count:
            logits = calibrate_logits(verifier, rows, compute_box_logits(verifier, rows), cascade_logits)
            kept = select_distinct_boxes(rows, logits, _MERGED_OVERLAP)
            rows, cascade_logits, is_active = rows[kept], cascade_logits[kept], is_active[kept]
        previous = rows[is_active]
        rows[is_active] = current = run_pass(verifier, pixels, previous, thread_count, is_bgr, verifier.mirror_order)
        rows[is_active, LOGIT] = (current[:, LOGIT] + previous[:, LOGIT]) / 2
        changes = abs(current[:, :ANGLE] - previous[:, :ANGLE]) / np.tile(current[:, SIZE], 2)
        is_active[is_active] = (changes.max(axis=1) > _MAX_CONVERGED_CHANGE) & (
            current[:, LOGIT] > min_second_pass_logit
        )
    network_logits = compute_box_logits(verifier, rows)
    logits = calibrate_logits(verifier, rows, network_logits, cascade_logits)
    kept = select_distinct_boxes(rows, logits, verifier.duplicate_overlap)
    return Estimates(rows[kept], network_logits[kept], cascade_logits[kept])


def compute_size_deficits(boxes: RotatedBoxes, scale: float) -> Floats:
    """Return the logarithm of the ratio by which each box is smaller than `scale`, or 0."""
    deficits: Floats = np.log((scale**2 / boxes[:, SIZE].prod(axis=1).clip(_MIN_AREA)).clip(1)) / 2
    return deficits


def calibrate_logits(verifier: Verifier, boxes: RotatedBoxes, network_logits: Floats, cascade_logits: Floats) -> Floats:
    """Return the logits of the confidence."""
    network_weight, cascade_weight, intercept = verifier.calibration
    logits: Floats = network_weight * network_logits + (cascade_weight * cascade_logits + intercept)
    scale, size_weight = verifier.size_prior
    return logits - size_weight * compute_size_deficits(boxes, scale) if size_weight else logits


def convert_to_detections(
    verifier: Verifier, labels: Sequence[str], estimates: Estimates, is_rotated: bool = False
) -> Detections:
    """Return a detection per object, best first, and a further one for each other class that it may belong to."""
    rows = estimates.rows
    confidence = compute_sigmoid(calibrate_logits(verifier, rows, estimates.network_logits, estimates.cascade_logits))
    class_id = np.zeros(len(rows), np.int64)
    if verifier.class_count > 1:
        probabilities = compute_softmax(rows[:, verifier.quality_column + 1 :])
        is_likely = probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=_MIN_OTHER_CLASS_PROBABILITY)
        indices, class_id = np.nonzero(is_likely)
        rows, confidence = rows[indices], confidence[indices] * probabilities[is_likely]
    keypoints = rows[:, KEYPOINT_COLUMN : verifier.quality_column].reshape(len(rows), verifier.keypoint_count, 2)
    detections = Detections(
        xyxy=convert_to_unrotated(rows),
        confidence=confidence,
        label=np.array(labels)[class_id],
        angle=wrap_angles(np.degrees(rows[:, ANGLE])) if is_rotated else None,
        keypoints=keypoints if verifier.keypoint_count else None,
        class_id=class_id,
    )
    return detections.sort_by_confidence() if verifier.class_count > 1 else detections


def verify_detections(
    verifier: Verifier, labels: Sequence[str], pixels: NDArray[np.uint8], candidates: Detections, thread_count: int = 1
) -> Detections:
    """Return `candidates` rescored, classified and refined, without duplicates, best first.

    Args:
        verifier: The network.
        labels: The names of its classes.
        pixels: The whole image: uint8 (H, W), RGB or RGBA.
        candidates: Grouped boxes with the cascade's confidence. The result has `angle` only if they do.
        thread_count: It does not change the result.
    """
    if not len(candidates):
        keypoints = np.empty((0, verifier.keypoint_count, 2), np.float32) if verifier.keypoint_count else None
        return dataclasses.replace(candidates, keypoints=keypoints)
    estimates = estimate_objects(verifier, pixels, candidates, thread_count)
    return convert_to_detections(verifier, labels, estimates, candidates.angle is not None)
