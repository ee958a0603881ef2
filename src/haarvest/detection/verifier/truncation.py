"""Truncated objects: close-ups, and large objects that an image border cuts.

A cascade relies on an object's outline, which these lack. A model with a verifier therefore gets a few more upright
candidates: the whole image, and the best windows on the border of a scan with lower thresholds.
"""

import functools
import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import CELL_SIZE, SCORE_SCALE
from haarvest.detection.candidates import create_candidates
from haarvest.detection.masks import Mask
from haarvest.detection.options import DetectorOptions
from haarvest.detection.verifier.passes import convert_to_detections, estimate_objects
from haarvest.detections import Detections
from haarvest.scan.hits import Hits
from haarvest.scan.pyramid import Size, create_pyramid
from haarvest.scan.scanner import ScanJob, get_scanner, run_scan
from haarvest.scan.tiles import LEVEL_HEIGHT, LEVEL_WIDTH

_CLOSE_UP_FRACTION = 0.8  # of the candidate's scale, which the image covers
_MAX_ASPECT_FACTOR = 1.5  # between a close-up's aspect ratio and the object's
_MIN_CLOSE_UP_SIZE = 0.6  # times min_size; the scan finds objects somewhat below min_size too
_MIN_SIZE_FRACTION = 1 / 6  # of the image's scale, which makes the cost independent of the resolution
_MIN_CUT_FRACTION = 0.1  # of a box's side
_THRESHOLD_DECREASE = 0.08 * SCORE_SCALE  # times the square root of the number of weak classifiers so far
_MIN_BORDER_CONFIDENCE, _MAX_BORDER_CANDIDATE_COUNT = 0.5, 3
_MIN_CONFIDENCE = 0.9


@functools.lru_cache(8)
def _lower_thresholds(cascade: Cascade) -> Cascade:
    stages = cascade.stages
    weak_counts = np.diff(stages.weak_starts)
    for stage, parent in enumerate(stages.parents.tolist()):
        weak_counts[stage] += weak_counts[parent] if parent >= 0 else 0
    thresholds = np.rint(stages.thresholds - _THRESHOLD_DECREASE * np.sqrt(weak_counts)).clip(-(2**15))
    return cascade.remove_verifier().replace(stages=msgspec.structs.replace(stages, thresholds=thresholds))


def _find_border_boxes(
    cascade: Cascade, object_size: Size, planes: NDArray[np.uint8], options: DetectorOptions
) -> NDArray[np.float32]:
    """Return the best large boxes that extend past the border by at least `_MIN_CUT_FRACTION`."""
    size, relaxed = (planes.shape[-1], planes.shape[-2]), _lower_thresholds(cascade)
    scale = _MIN_SIZE_FRACTION * math.sqrt(math.prod(size) / math.prod(object_size))
    min_size = max(options.min_size[0], scale * object_size[0]), max(options.min_size[1], scale * object_size[1])
    if min_size[0] > options.max_size[0] or min_size[1] > options.max_size[1]:
        return Detections.create_empty().xyxy
    pyramid = create_pyramid(cascade, size, options.scale_factor, min_size, options.max_size)
    images, scanner = pyramid.create_octaves(planes), get_scanner(relaxed, CELL_SIZE)
    x, y = (math.ceil(side * (0.5 - _MIN_CUT_FRACTION)) for side in object_size)
    records = []
    for level, octave in zip(pyramid.levels, pyramid.octaves, strict=True):
        is_on_border = np.ones((level[LEVEL_HEIGHT], level[LEVEL_WIDTH]), np.bool_)
        is_on_border[y:-y, x:-x] = False
        records.append(
            run_scan([ScanJob(scanner, images[min(octave, len(images) - 1)], level[None])], is_on_border).records
        )
    candidates = create_candidates(relaxed, pyramid, Hits.join_sorted(records), size, options)
    return candidates.xyxy[candidates.confidence >= _MIN_BORDER_CONFIDENCE][:_MAX_BORDER_CANDIDATE_COUNT]


def _list_close_up_boxes(object_size: Size, image_size: Size, options: DetectorOptions) -> list[list[float]]:
    """Return the box around the image, if it has about the object's shape and an allowed size."""
    x_scale, y_scale = np.divide(image_size, object_size)
    size = np.multiply(object_size, math.sqrt(x_scale * y_scale) / _CLOSE_UP_FRACTION)
    is_allowed = (size / _MIN_CLOSE_UP_SIZE >= options.min_size).all() and (size <= options.max_size).all()
    if is_allowed and 1 / _MAX_ASPECT_FACTOR <= x_scale / y_scale <= _MAX_ASPECT_FACTOR:
        return [[*(image_size - size) / 2, *(image_size + size) / 2]]
    return []


def add_truncated_objects(
    cascade: Cascade,
    pixels: NDArray[np.uint8],
    planes: NDArray[np.uint8],
    mask: Mask | None,
    detections: Detections,
    options: DetectorOptions,
) -> Detections:
    """Return the verified `detections` of the whole image `pixels`, with its truncated objects, best first."""
    assert cascade.verifier is not None
    object_size, image_size = cascade.box_size, (planes.shape[-1], planes.shape[-2])
    boxes = _list_close_up_boxes(object_size, image_size, options)
    if not cascade.verifier.class_count:  # A cascade of format version 2 has low thresholds everywhere.
        boxes += _find_border_boxes(cascade, object_size, planes, options).tolist()
    xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    if mask is not None:
        centers = ((xyxy[:, :2] + xyxy[:, 2:]) / 2 / image_size).clip(0, 1 - 1e-6) * mask.shape[::-1]
        xyxy = xyxy[mask[centers[:, 1].astype(np.intp), centers[:, 0].astype(np.intp)]]
    if not (count := len(xyxy)):
        return detections
    angles = None if options.rotations is None else np.zeros(count, np.float32)
    candidates = Detections(xyxy, np.full(count, 0.5, np.float32), np.full(count, cascade.label), angles)
    verifier = cascade.verifier
    estimates = estimate_objects(verifier, pixels, candidates, is_truncated=True)
    found = convert_to_detections(verifier, cascade.labels, estimates, angles is not None)
    if not len(found := found[found.confidence >= _MIN_CONFIDENCE]):
        return detections
    joined = Detections.concatenate([detections, found]).sort_by_confidence()
    distinct = joined.suppress_duplicates(verifier.duplicate_overlap).xyxy
    return joined[
        (joined.xyxy[:, None] == distinct).all(axis=2).any(axis=1)
    ]  # An object's other classes share its box.
