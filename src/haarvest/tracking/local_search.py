"""The search near a known box. Its cost does not depend on the size of the frame or of the object.

A model with a verifier needs no scan for that: one pass of the network scores the box and corrects it. Any other
model scans a small patch.
"""

import dataclasses
import math
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from haarvest.cascade.verifier import Verifier
from haarvest.detection.arrays import convert_to_detections
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.geometry.rotated import ANGLE, RotatedBox
from haarvest.imaging.patches import Sample, sample_region
from haarvest.tracking.search import (
    RELAXED_ODDS,
    clip_box,
    compute_logit,
    convert_to_observations,
    create_proposer,
    relax_thresholds,
)
from haarvest.tracking.track import CONFIRMING_TRACK_SCORE, STRONG_TRACK_SCORE, Observation, Track
lazy from haarvest.detection.verifier.passes import estimate_objects
lazy from haarvest.imaging.warp import create_crop_matrices, warp_crops

type Image = NDArray[np.uint8]  # RGB if `reads_color`, else gray


class _SearchRange(NamedTuple):
    """The sizes to scan, as a ratio to the known box in both directions, and the margin in units of its size."""

    size_ratio: float
    margin: float


_NARROW = _SearchRange(size_ratio=1.22, margin=0.3)
_WIDE = _SearchRange(size_ratio=1.44, margin=1.0)
_MAX_IGNORED_ANGLE = math.radians(15)
_MAX_WIDE_PROPOSALS = 2
_BIAS_LEVELS_PER_OCTAVE = 2
_MIN_UNSCANNED_CONFIDENCE = 0.9
# A detection's track score is its logit minus the threshold's logit, plus `_THRESHOLD_TRACK_SCORE`.
_THRESHOLD_TRACK_SCORE = 1.0
_FULL_DETECTION_BONUS = 2.0  # The detector itself has run the whole cascade and two passes of the network.
_TRACK_SCORE_RANGE = (-0.2, CONFIRMING_TRACK_SCORE)


class LocalSearch(Protocol):
    """How a track finds its object, and how a proposal of the full scan is checked."""

    def search_track(self, image: Image, track: Track) -> list[Observation]:
        """Return the objects near `track.estimate`."""
        ...

    def confirm_proposal(self, image: Image, proposal: Observation) -> list[Observation]:
        """Return the object at a result of `create_proposer`'s detector, if there is one."""
        ...

    def adopt_detection(self, image: Image, detection: Observation) -> Observation:
        """Return a result of the detector itself, with its track score and the box that this search gives it."""
        ...


def create_local_search(detector: Detector) -> LocalSearch:
    """Return the search that suits `detector`."""
    verifier = detector.cascade.verifier
    return VerifierSearch(detector, verifier) if verifier and detector.options.verify else ScanSearch(detector)


class _PatchScan:
    """Detects in a patch in which the known box is upright and has a fixed size."""

    def __init__(self, detector: Detector, size_ratio: float, margin: float) -> None:
        width, height = detector.cascade.box_size
        self._model_area = width * height
        # OpenCV's step halves from scale 2 on, which changes the neighbor counts that its thresholds rely on.
        self._plans = []
        for first_scale in (1,) if detector.cascade.is_native else (1, 2):
            scale, last_scale = first_scale * size_ratio, first_scale * size_ratio**2
            limited = detector.replace(
                min_size=(width * first_scale, height * first_scale),
                max_size=(width * last_scale, height * last_scale),
                scale_factor=min(detector.options.scale_factor, 1.2),
                rotations=[0],
                threads=1,
            )
            extent = scale * (1 + 2 * margin)
            self._plans.append((limited, scale, (round(width * extent), round(height * extent))))
        self._size_bias = detector.cascade.tables.size_bias if detector.cascade.is_native else 0
        self._biased_detectors: dict[int, Detector] = {}

    def _add_size_bias(self, detector: Detector, step: float) -> Detector:
        """Return `detector` with thresholds lowered by the size bias that a patch loses at `step` pixels per pixel."""
        level = math.ceil(_BIAS_LEVELS_PER_OCTAVE * math.log2(max(step, 1)))
        if not (bias := round(self._size_bias * level / _BIAS_LEVELS_PER_OCTAVE)):
            return detector
        if bias not in self._biased_detectors:  # A native model has one plan, so `detector` is always the same.
            stages = detector.cascade.stages
            stages = replace(stages, thresholds=(stages.thresholds - bias).clip(-(2**15)))
            options = dataclasses.asdict(detector.options)
            self._biased_detectors[bias] = Detector(detector.cascade.replace(stages=stages), **options)
        return self._biased_detectors[bias]

    def scan(self, image: Image, box: RotatedBox) -> list[Observation]:
        scale = math.sqrt(box.width * box.height / self._model_area)
        detector, patch_scale, size = self._plans[0 if scale < 2 else -1]
        step, center = scale / patch_scale, (box.x, box.y)
        angle = box.angle if abs(box.angle) >= _MAX_IGNORED_ANGLE else 0.0
        if image.ndim == 3:
            sample = Sample(_warp_color_patch(image, center, step, angle, size), *center, step, step)
        elif angle:
            pixels = warp_crops(image, create_crop_matrices(center, step, math.degrees(angle), size), size)[0]
            sample = Sample(pixels, *center, step, step)
        else:
            sample = sample_region(image, center, (step, step), size)
        found = convert_to_observations(self._add_size_bias(detector, step).detect(sample.pixels))
        return [
            item._replace(box=_map_to_frame(item.box, sample, angle), track_score=STRONG_TRACK_SCORE) for item in found
        ]


def _warp_color_patch(
    rgb: Image, center: tuple[float, float], step: float, angle: float, size: tuple[int, int]
) -> Image:
    """Only the region around the patch is split into planes."""
    radius = step * (math.hypot(*size) / 2 + 1) + 1
    left, top = (
        min(max(int(value - radius), 0), side - 1) for value, side in zip(center, rgb.shape[1::-1], strict=True)
    )
    extent = math.ceil(2 * radius) + 1
    planes = np.moveaxis(rgb[top : top + extent, left : left + extent], 2, 0)
    matrices = create_crop_matrices((center[0] - left, center[1] - top), step, math.degrees(angle), size)
    return np.dstack(list(warp_crops(planes, matrices, size)[0]))


def _map_to_frame(box: RotatedBox, sample: Sample, angle: float) -> RotatedBox:
    height, width = sample.pixels.shape[:2]
    offset = complex((box.x - width / 2) * sample.x_step, (box.y - height / 2) * sample.y_step)
    offset *= complex(math.cos(angle), math.sin(angle))
    return RotatedBox(
        sample.x + offset.real, sample.y + offset.imag, box.width * sample.x_step, box.height * sample.y_step, angle
    )


class ScanSearch:
    """The `LocalSearch` of any cascade."""

    def __init__(self, detector: Detector) -> None:
        self._strict = _PatchScan(detector, *_NARROW)
        self._relaxed = _PatchScan(relax_thresholds(detector), *_NARROW)
        self._wide = _PatchScan(detector, *_WIDE)

    def search_track(self, image: Image, track: Track) -> list[Observation]:
        if track.match is None:
            return self._wide.scan(image, track.estimate) if track.needs_wide_search else []
        if track.is_established:
            return [item._replace(is_weak=True) for item in self._relaxed.scan(image, track.estimate)]
        return self._strict.scan(image, track.estimate)

    def confirm_proposal(self, image: Image, proposal: Observation) -> list[Observation]:
        return self._strict.scan(image, proposal.box)[:1]

    def adopt_detection(self, image: Image, detection: Observation) -> Observation:
        box = [*self._relaxed.scan(image, detection.box), detection][0].box
        return detection._replace(box=box, track_score=CONFIRMING_TRACK_SCORE)


class VerifierSearch:
    """The `LocalSearch` of a model with a verifier."""

    def __init__(self, detector: Detector, verifier: Verifier) -> None:
        self._verifier, self._labels = verifier, np.array(detector.cascade.labels)
        # A prefilter has no relaxed threshold, and its calibration needs a cascade's confidence, which a track lacks.
        self._track_verifier = replace(verifier, prefilter=None) if verifier.prefilter else verifier
        self._threshold = compute_logit(detector.options.min_confidence)
        proposer = create_proposer(detector.replace(rotations=[0]))
        self._narrow = _PatchScan(proposer, *_NARROW)
        self._wide = _PatchScan(proposer, *_WIDE)

    def _verify(self, image: Image, box: RotatedBox, cascade_confidence: float | None = None) -> list[Observation]:
        """`cascade_confidence` is that of a scan's proposal. Without it, `box` is a known object's."""
        verifier = self._track_verifier if cascade_confidence is None else self._verifier
        cascade_confidence = 0.5 if cascade_confidence is None else cascade_confidence
        xyxy, angle = np.array([box.xyxy], np.float32), np.array([math.degrees(box.angle)], np.float32)
        candidate = Detections(xyxy, np.array([cascade_confidence], np.float32), np.array([""]), angle)
        # A quality logit is calibrated on boxes that earlier passes have corrected.
        estimates = estimate_objects(verifier, image, candidate, refines=verifier.class_count > 0)
        if not len(estimates.rows):  # The prefilter has rejected it.
            return []
        logit, (x, y, width, height, radians) = estimates.logits.item(), estimates.rows[0, : ANGLE + 1].tolist()
        found = RotatedBox(
            x, y, width, height, math.remainder(radians, math.tau) if verifier.predicts_angle else box.angle
        )
        if not (verifier.predicts_angle or found.angle):
            # The replicated border extends an object that it cuts, so an unclipped box would grow in every frame.
            found = RotatedBox.from_xyxy(clip_box(found, image.shape), 0)
        if logit < self._threshold + math.log(RELAXED_ODDS) or min(found.width, found.height) < 1:
            return []
        classified = convert_to_detections(estimates.detection_rows, self._labels) if verifier.class_count > 1 else ()
        class_scores = tuple((row.class_id or 0, row.confidence) for row in classified)
        confidence = 1 / (1 + math.exp(-logit))
        return [Observation(found, confidence, self._compute_track_score(logit), logit < self._threshold, class_scores)]

    def _compute_track_score(self, logit: float) -> float:
        return min(max(logit - self._threshold + _THRESHOLD_TRACK_SCORE, _TRACK_SCORE_RANGE[0]), _TRACK_SCORE_RANGE[1])

    def search_track(self, image: Image, track: Track) -> list[Observation]:
        # The network is trained on boxes that the cascade accepts, so it runs without a scan only on a confirmed or
        # high-confidence track that has an appearance match.
        if track.match and (track.is_confirmed or track.confidence >= _MIN_UNSCANNED_CONFIDENCE):
            return self._verify(image, track.estimate)
        if track.match:
            proposals = self._narrow.scan(image, track.estimate)[:1]
            return [item for best in proposals for item in self._verify(image, best.box, best.confidence)]
        proposals = self._wide.scan(image, track.estimate)[:_MAX_WIDE_PROPOSALS] if track.needs_wide_search else []
        return [item for proposal in proposals for item in self.confirm_proposal(image, proposal)]

    def confirm_proposal(self, image: Image, proposal: Observation) -> list[Observation]:
        # The proposal may hold only some of the object's windows, and the next frames check it again, so a logit
        # above the relaxed threshold may start a track.
        found = self._verify(image, proposal.box, proposal.confidence)
        return [item._replace(is_weak=False) for item in found]

    def adopt_detection(self, image: Image, detection: Observation) -> Observation:
        box = [*self._verify(image, detection.box), detection][0].box
        track_score = self._compute_track_score(compute_logit(detection.confidence) + _FULL_DETECTION_BONUS)
        return detection._replace(box=box, track_score=track_score)
