"""The search of whole frames for new objects, and the thresholds that the tracker derives from a `Detector`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.track import Observation

RELAXED_ODDS = 0.15
"""The factor on the odds of `min_confidence` near a track or a proposal."""
_UNVERIFIED_ODDS = 0.003
_MAX_SCAN_PERIOD = 1000
_MASK_STEP = 8
_MASKED_FRACTION = 0.6  # of each side of a known box


def check_scan_period(period: int) -> None:
    """Raise `ParameterError` unless `period` is a valid `scan_period`."""
    if not (isinstance(period, int | np.integer) and 1 <= period <= _MAX_SCAN_PERIOD):
        raise ParameterError(f"scan_period={period!r} must be an integer from 1 to {_MAX_SCAN_PERIOD}")


def convert_to_model_list(models: Any) -> list[Any]:
    """Return one model, or a sequence of them, as a list that is not empty."""
    if not isinstance(models, Sequence) or isinstance(models, str | bytes):
        return [models]
    if not models:
        raise ParameterError(f"model={models!r} must hold at least one model")
    return list(models)


def compute_logit(probability: float) -> float:
    """Return the logarithm of the odds, finite for 0 and 1 too."""
    return math.log((probability + 1e-7) / (1 - probability + 1e-7))


def relax_thresholds(detector: Detector, odds: float = RELAXED_ODDS) -> Detector:
    """Return `detector` with the odds of its `min_confidence` multiplied by `odds`, and at most one neighbor."""
    confidence = detector.options.min_confidence
    return detector.replace(
        min_confidence=confidence * odds / (confidence * odds + 1 - confidence),
        min_neighbors=min(detector.options.min_neighbors, 1),
    )


def create_proposer(detector: Detector) -> Detector:
    """Return a faster `detector` with lower thresholds, whose results a local search must confirm."""
    # With rotations the verifier must run: the cascade alone can prefer a wrong angle, which suppresses the right one.
    if detector.options.verify and detector.options.rotations is None:
        options = dataclasses.asdict(detector.options)
        return relax_thresholds(Detector(detector.cascade.remove_verifier(), **options), _UNVERIFIED_ODDS)
    return relax_thresholds(detector)


def clip_box(box: RotatedBox, shape: tuple[int, ...]) -> tuple[float, float, float, float]:
    """Return the corners of an upright `box`, clipped to an image of `shape`."""
    left, top, right, bottom = box.xyxy
    return max(left, 0), max(top, 0), min(right, shape[1]), min(bottom, shape[0])


def reads_color(detector: Detector) -> bool:
    """Return whether the tracker must search RGB pixels. A verifier of format version 1 does well on gray ones."""
    verifier = detector.cascade.verifier if detector.options.verify else None
    has_color_weights = bool(verifier and verifier.class_count and verifier.layers[0].weights[:, :, 1:].any())
    return has_color_weights or detector.cascade.uses_color


def convert_to_observations(detections: Detections) -> list[Observation]:
    """Return the objects that have an area. Rows of different classes with the same box are one object."""
    if not len(detections):
        return []
    objects: dict[RotatedBox, dict[int, float]] = {}
    for row in detections:
        box = RotatedBox.from_xyxy(row.xyxy, row.angle or 0.0)
        if min(box.width, box.height) >= 1:
            objects.setdefault(box, {}).setdefault(row.class_id or 0, row.confidence)
    return [
        Observation(box, min(sum(scores.values()), 1), class_scores=tuple(scores.items()))
        for box, scores in objects.items()
    ]


class SpreadScan:
    """The full scan in at most `period` parts of equal cost. An object's windows may fall in several parts."""

    def __init__(self, detector: Detector, period: int) -> None:
        check_scan_period(period)
        # Angles that differ by a multiple of 90 degrees use one rotated copy of the frame, so they stay in one group.
        angles = sorted(detector.options.rotations or (0.0,), key=lambda angle: angle % 90)
        group_count = max(
            count for count in range(1, len(angles) + 1) if len(angles) % count == 0 and period % count <= period / 8
        )
        group_size, part_count = len(angles) // group_count, period // group_count
        proposer = create_proposer(detector)
        self._parts = [
            (proposer.replace(rotations=angles[start : start + group_size]), (index, part_count))
            for start in range(0, len(angles), group_size)
            for index in range(part_count)
        ]
        self._next_index = 0

    def scan_next_part(
        self, image: NDArray[np.uint8], mask: NDArray[np.bool_] | None, known: list[RotatedBox]
    ) -> list[Observation]:
        """Return the proposals of the next part. It skips windows centered on the `known` objects, the slowest."""
        if mask is None and known:
            mask = np.ones([-(-side // _MASK_STEP) for side in image.shape[:2]], np.bool_)
        if mask is not None:
            for box in known:
                left, top, right, bottom = (
                    max(round(edge * len(mask) / len(image)), 0) for edge in box.transform(scale=_MASKED_FRACTION).xyxy
                )
                mask[top:bottom, left:right] = False
        detector, part = self._parts[self._next_index]
        self._next_index = (self._next_index + 1) % len(self._parts)
        return convert_to_observations(detector.detect(image, mask=mask, part=part))
