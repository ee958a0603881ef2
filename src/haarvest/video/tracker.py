"""`Tracker`: objects with stable ids in a sequence of frames."""

import itertools
import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector
from haarvest.errors import ParameterError
from haarvest.files import PathLike
from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.video.appearance import AppearanceModel, ArrayPixels, Pixels, Pose, measure_overlap
from haarvest.video.correlation import CorrelationFilter
from haarvest.video.cuts import CutDetector
from haarvest.video.frame import Frame
from haarvest.video.history import History
from haarvest.video.local import create_local_search
from haarvest.video.search import SpreadScan, convert_to_observations
from haarvest.video.track import STRONG_EVIDENCE, Observation, Track
lazy from haarvest.skin import prefilter
lazy from haarvest.video.camshift import CamShift

type Appearance = Literal["correlation", "camshift"]

MAX_MISSED_FRAMES = 150
# The share of the smaller box that another covers.
_DUPLICATE_OVERLAP = 0.6
_SAME_MATCH_OVERLAP = 0.75
_CROWDED_OVERLAP = 0.2


def _is_duplicate(pose: Pose, others: Iterable[Pose]) -> bool:
    return any(measure_overlap(pose, other) > _DUPLICATE_OVERLAP for other in others)


def _assign_observations(
    pixels: Pixels, tracks: list[Track], observations: list[Observation]
) -> dict[Track, Observation]:
    """Pair tracks and observations, cheapest first. A confirmed track takes precedence over a tentative one."""
    pairs = [
        ((not track.is_confirmed, cost), track, item)
        for track in tracks
        for item in observations
        if (cost := track.measure_cost(pixels, item.pose)) < math.inf
    ]
    assigned: dict[Track, Observation] = {}
    used: set[Observation] = set()
    for _, track, item in sorted(pairs, key=lambda pair: pair[0]):
        if track not in assigned and item not in used:
            assigned[track] = item
            used.add(item)
    return assigned


class Tracker:
    """Follows the objects that `detector` finds. Call `update` once per frame, in order.

    Args:
        detector: Any detector, or a model for one. Its sizes, thresholds and rotations decide what starts a track.
        appearance: How an object is followed between detections: a correlation filter on gradients, or CamShift on
            colors.
        scan_period: The full scan, which finds new objects, is spread over this many frames.
        max_missed_frames: A track ends after this many frames without a detection, or sooner if it had few.
        skin_filter: Look for new objects only near skin-colored pixels.

    Attributes:
        is_cut: Whether the last frame started a scene.
        tracks: Every live track, also the unconfirmed and hidden ones that `update` does not return.
    """

    def __init__(
        self,
        detector: Detector | PathLike | Cascade,
        *,
        appearance: Appearance = "correlation",
        scan_period: int = 9,
        max_missed_frames: int = MAX_MISSED_FRAMES,
        skin_filter: bool = False,
    ) -> None:
        detector = detector if isinstance(detector, Detector) else Detector(detector)
        if appearance not in ("correlation", "camshift"):
            raise ParameterError(f"appearance={appearance!r} must be 'correlation' or 'camshift'")
        if not (isinstance(max_missed_frames, int | np.integer) and max_missed_frames >= 0):
            raise ParameterError(f"max_missed_frames={max_missed_frames!r} must be a non-negative integer")
        self.is_cut = False
        self._detector = detector
        self._model: type[AppearanceModel] = CamShift if appearance == "camshift" else CorrelationFilter
        self._max_missed_frames = max_missed_frames
        self._has_skin_filter = skin_filter
        self._local_search = create_local_search(detector)
        self._spread_scan = SpreadScan(detector, scan_period)
        self._cut_detector = CutDetector()
        self._history = History()
        self.tracks: list[Track] = []
        self._track_ids = itertools.count(1)

    def update(self, frame: Frame | ImageLike) -> Detections:
        """Return the objects in the next frame, with `track_id` (from 1) and `is_detected`, in order of id."""
        pixels = frame if isinstance(frame, Frame) else ArrayPixels(convert_to_array(frame))
        gray = pixels.gray
        self.is_cut = self._cut_detector.update(gray)
        if self.is_cut:  # A flash or a fast pan looks like a cut too, so recognizable objects keep their tracks.
            self.tracks = [track for track in self.tracks if track.is_recognized(pixels, track.pose)]
        for track in self.tracks:
            track.predict(pixels)
            if track.is_drifting and self._history.is_background(pixels, track):
                track.abandon_drift()
        crowded = self._resolve_overlaps(pixels)

        searched, taken = [], []  # `taken` holds the boxes of the objects that are already accounted for.
        for track in self.tracks:
            if track.can_skip_search and track not in crowded:
                track.skip_search()
                taken.append(track.pose)
            else:
                searched.append(track)
        observations = []
        for observation in self._find_objects(pixels, searched, taken):
            if not _is_duplicate(observation.pose, taken):
                observations.append(observation)
                taken.append(observation.pose)

        assigned = _assign_observations(pixels, searched, observations)
        for track in searched:
            track.correct(pixels, assigned.get(track), is_crowded=track in crowded)
        self.tracks = [track for track in self.tracks if not track.has_ended(gray.shape, self._max_missed_frames)]
        self._start_tracks(pixels, [item for item in observations if item not in assigned.values()])
        self._history.record(pixels, self.tracks)
        return self._report_tracks(gray.shape)

    def _resolve_overlaps(self, pixels: Pixels) -> set[Track]:
        """Leave a match that two tracks share to one of them, and return the tracks that overlap another."""
        crowded: set[Track] = set()
        active = sorted((track for track in self.tracks if not track.is_dormant), key=lambda track: track.estimate.x)
        max_width = max((track.estimate.width for track in active), default=0)
        for index, first in enumerate(active):
            for second in active[index + 1 :]:
                if second.estimate.x - first.estimate.x > max_width:
                    break
                overlap = measure_overlap(first.estimate, second.estimate)
                if overlap > _CROWDED_OVERLAP and first.is_established and second.is_established:
                    crowded |= {first, second}
                if overlap > _SAME_MATCH_OVERLAP and first.match and second.match:
                    min(first, second, key=lambda track: track.score_match(pixels)).discard_match()
        return crowded

    def _find_objects(self, pixels: Frame | ArrayPixels, tracks: list[Track], taken: list[Pose]) -> list[Observation]:
        """Search near `tracks`, and then the next part of the frame, or all of it after a cut. Best first."""
        gray, search = pixels.gray, self._local_search
        found = [item for track in tracks if not track.is_dormant for item in search.search_track(gray, track)]
        mask = _compute_skin_mask(pixels) if self._has_skin_filter else None
        if self.is_cut:
            detections = convert_to_observations(self._detector.detect(gray, mask=mask))
            found += [search.adopt_detection(gray, detection) for detection in detections]
        else:
            known = taken + [item.pose for item in found if item.evidence >= STRONG_EVIDENCE]
            for proposal in self._spread_scan.scan_next_part(gray, mask, known):
                if not _is_duplicate(proposal.pose, known):
                    found += search.confirm_proposal(gray, proposal)
        return sorted(found, key=lambda item: -item.confidence)

    def _start_tracks(self, pixels: Pixels, observations: list[Observation]) -> None:
        for item in observations:
            seen = (
                track.pose for track in self.tracks if track.missed_count == 0 or (track.match and track.is_established)
            )
            if not item.is_weak and not _is_duplicate(item.pose, seen):
                self.tracks.append(Track(pixels, item, self._model))

    def _report_tracks(self, shape: tuple[int, ...]) -> Detections:
        for track in self.tracks:
            if track.track_id is None and track.is_confirmed:
                track.track_id = next(self._track_ids)
        tracks = [track for track in self.tracks if track.track_id is not None and track.is_visible]
        tracks.sort(key=lambda track: track.track_id or 0)
        has_angles = self._detector.options.rotations is not None
        boxes = [track.pose.xyxy if has_angles else _clip_box(track.pose, shape) for track in tracks]
        return Detections(
            np.array(boxes, np.float32).reshape(-1, 4),
            np.array([track.confidence for track in tracks], np.float32),
            np.array([self._detector.cascade.label] * len(tracks), np.str_),
            angle=np.array([track.pose.angle for track in tracks], np.float32) if has_angles else None,
            track_id=np.array([track.track_id for track in tracks], np.int64),
            is_detected=np.array([track.missed_count == 0 for track in tracks], np.bool_),
        )


def _clip_box(pose: Pose, shape: tuple[int, ...]) -> tuple[float, float, float, float]:
    left, top, right, bottom = pose.xyxy
    return max(left, 0), max(top, 0), min(right, shape[1]), min(bottom, shape[0])


def _compute_skin_mask(pixels: Frame | ArrayPixels) -> NDArray[np.bool_] | None:
    if isinstance(pixels, ArrayPixels):
        return prefilter.compute_search_mask(pixels.array)
    return prefilter.compute_search_mask(pixels.convert_pixels("rgb24", reduction=prefilter.SAMPLING_STEP), step=1)
