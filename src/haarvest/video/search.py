"""The tracker's uses of a `Detector`: a search near a known box, and one part of the full scan per frame."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.cascade.tables import ChannelTables
from haarvest.detection.detector import Detector
from haarvest.errors import ParameterError
from haarvest.video.appearance import Pose
from haarvest.video.sampling import Sample, sample_region
from haarvest.video.track import Observation, Track
lazy from haarvest.imaging.warp import create_crop_matrices, warp_crops

# The sizes searched, as a ratio to the known box in both directions, and the margin around it in units of its size.
_NARROW = (1.2, 0.3)
_WIDE = (1.44, 1.0)
_WIDE_SEARCH_PERIOD = 4
_RELAXED_ODDS = 0.15
_MAX_SCAN_PERIOD = 1000


def check_scan_period(period: int) -> None:
    """Raise `ParameterError` unless `period` is a valid `scan_period`."""
    if not (isinstance(period, int | np.integer) and 1 <= period <= _MAX_SCAN_PERIOD):
        raise ParameterError(f"scan_period={period!r} must be an integer from 1 to {_MAX_SCAN_PERIOD}")


def relax_thresholds(detector: Detector) -> Detector:
    """Return `detector` with the lower thresholds that suffice where there is other evidence of an object."""
    confidence = detector.options.min_confidence
    return detector.replace(
        min_confidence=confidence * _RELAXED_ODDS / (confidence * _RELAXED_ODDS + 1 - confidence),
        min_neighbors=min(detector.options.min_neighbors, 1),
    )


def convert_to_observations(detections: Detections) -> list[Observation]:
    """Return the rows of `detections` that have an area."""
    if not len(detections):
        return []
    angles = [0.0] * len(detections) if detections.angle is None else detections.angle.tolist()
    rows = zip(detections.xyxy.tolist(), angles, detections.confidence.tolist(), strict=True)
    observations = [Observation(Pose.from_xyxy(xyxy, angle), confidence) for xyxy, angle, confidence in rows]
    return [item for item in observations if min(item.pose.width, item.pose.height) >= 1]


class LocalSearch:
    """Detects in a patch in which the known box has a fixed size, so the cost does not depend on the object's size."""

    def __init__(self, detector: Detector) -> None:
        classifiers = detector.cascade.classifiers
        self._is_native = isinstance(classifiers, ChannelTables)
        self._model_size = (
            classifiers.object_size if isinstance(classifiers, ChannelTables) else detector.cascade.window_size
        )
        strict = detector.replace(rotations=[0], threads=1)
        self._bases = {False: strict, True: relax_thresholds(strict)}
        self._detectors: dict[tuple[bool, float, float], Detector] = {}

    def search_track(self, gray: NDArray[np.uint8], track: Track) -> list[Observation]:
        """Search around `track.estimate`: narrowly if appearance confirms it, and widely if not."""
        if track.match is None:
            return self.search(gray, track.estimate, is_wide=True)
        # Appearance can drift, so a track without detections is searched widely now and then.
        if track.missed_count % _WIDE_SEARCH_PERIOD == _WIDE_SEARCH_PERIOD - 1:
            return self.search(gray, track.estimate, is_wide=True)
        return self.search(gray, track.estimate, is_relaxed=track.is_established)

    def search(
        self, gray: NDArray[np.uint8], pose: Pose, *, is_wide: bool = False, is_relaxed: bool = False
    ) -> list[Observation]:
        """Return the objects near `pose`, at nearby sizes and at its angle."""
        size_ratio, margin = _WIDE if is_wide else _NARROW
        model_width, model_height = self._model_size
        scale = math.sqrt(pose.width * pose.height / (model_width * model_height))
        # OpenCV's step halves from scale 2 on, which changes the neighbor counts that its thresholds rely on.
        patch_scale = size_ratio * (1 if self._is_native or scale < 2 else 2)
        key = is_relaxed, size_ratio, patch_scale
        if key not in self._detectors:
            low, high = patch_scale / size_ratio, patch_scale * size_ratio * 1.01
            self._detectors[key] = self._bases[is_relaxed].replace(
                min_size=(model_width * low, model_height * low), max_size=(model_width * high, model_height * high)
            )
        extent = patch_scale * (1 + 2 * margin)
        sample = _sample_upright(
            gray, pose, scale / patch_scale, (round(model_width * extent), round(model_height * extent))
        )
        found = convert_to_observations(self._detectors[key].detect(sample.pixels))
        return [
            Observation(_map_to_frame(item.pose, sample, pose.angle), item.confidence, is_relaxed) for item in found
        ]


def _sample_upright(gray: NDArray[np.uint8], pose: Pose, step: float, size: tuple[int, int]) -> Sample:
    if not pose.angle:
        return sample_region(gray, (pose.x, pose.y), (step, step), size)
    pixels = warp_crops(gray, create_crop_matrices((pose.x, pose.y), step, pose.angle, size), size)[0]
    return Sample(pixels, pose.x, pose.y, step, step)


def _map_to_frame(pose: Pose, sample: Sample, angle: float) -> Pose:
    height, width = sample.pixels.shape
    offset = complex((pose.x - width / 2) * sample.x_step, (pose.y - height / 2) * sample.y_step)
    offset *= complex(math.cos(math.radians(angle)), math.sin(math.radians(angle)))
    return Pose(
        sample.x + offset.real, sample.y + offset.imag, pose.width * sample.x_step, pose.height * sample.y_step, angle
    )


class SpreadScan:
    """The full scan in `period` parts of equal cost. An object's windows may fall in several parts, so thresholds are
    relaxed, and the results are only proposals for a `LocalSearch`.
    """

    def __init__(self, detector: Detector, period: int) -> None:
        check_scan_period(period)
        # Angles that differ by quarter turns share a rotated copy of the frame, so they stay in one group.
        angles = sorted(detector.options.rotations or (0.0,), key=lambda angle: angle % 90)
        group_count = math.gcd(len(angles), period)
        group_size, part_count = len(angles) // group_count, period // group_count
        relaxed = relax_thresholds(detector)
        self._parts = [
            (relaxed.replace(rotations=angles[start : start + group_size]), (index, part_count))
            for start in range(0, len(angles), group_size)
            for index in range(part_count)
        ]
        self._next_index = 0

    def scan_next_part(self, gray: NDArray[np.uint8], mask: NDArray[np.bool_] | None) -> list[Observation]:
        """Return the proposals of the next part."""
        detector, part = self._parts[self._next_index]
        self._next_index = (self._next_index + 1) % len(self._parts)
        return convert_to_observations(detector.detect(gray, mask=mask, part=part))
