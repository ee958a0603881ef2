"""`ModelTracker`: the tracks of one model. It searches each frame, and assigns the detections to the tracks."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.detector import Detector
from haarvest.detection.gray_inputs import mute_gray_warning
from haarvest.geometry.rotated import RotatedBox, measure_overlap
from haarvest.tracking.appearance import AppearanceModel, ArrayPixels, Pixels
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.cuts import Transition
from haarvest.tracking.drift import DriftDetector
from haarvest.tracking.local_search import create_local_search
from haarvest.tracking.search import SpreadScan, convert_to_observations, reads_color
from haarvest.tracking.track import STRONG_TRACK_SCORE, Observation, Track
from haarvest.video.frame import Frame
lazy from haarvest.skin import prefilter

# The fraction of the smaller box that another covers.
_DUPLICATE_OVERLAP = 0.6
_SAME_MATCH_OVERLAP = 0.75
_CROWDED_OVERLAP = 0.2


def _is_duplicate(box: RotatedBox, others: Iterable[RotatedBox]) -> bool:
    return any(measure_overlap(box, other) > _DUPLICATE_OVERLAP for other in others)


def _assign_observations(
    pixels: Pixels, tracks: list[Track], observations: list[Observation]
) -> dict[Track, Observation]:
    """Pair tracks and observations, by ascending cost. A confirmed track takes precedence over a tentative one."""
    pairs = [
        ((not track.is_confirmed, cost), track, item)
        for track in tracks
        for item in observations
        if (cost := track.measure_cost(pixels, item.box)) < math.inf
    ]
    assigned: dict[Track, Observation] = {}
    used: set[Observation] = set()
    for _, track, item in sorted(pairs, key=lambda pair: pair[0]):
        if track not in assigned and item not in used:
            assigned[track] = item
            used.add(item)
    return assigned


class ModelTracker:
    """Follows the objects that `detector` finds. The options are those of `Tracker`.

    Attributes:
        reads_color: Whether the searches take RGB pixels.
        tracks: Every live track, also the unconfirmed and hidden ones.
    """

    def __init__(
        self,
        detector: Detector,
        scan_period: int,
        appearance_model: type[AppearanceModel] = CorrelationFilter,
        *,
        max_missed_frames: int | None = None,
        skin_filter: bool = False,
    ) -> None:
        self.detector = detector
        self.reads_color = reads_color(detector)
        self.local_search = create_local_search(detector)
        self.tracks: list[Track] = []
        self._model = appearance_model
        self._max_missed_frames = max_missed_frames
        self._has_skin_filter = skin_filter
        self._spread_scan = SpreadScan(detector, scan_period)
        self._drift_detector = DriftDetector()

    def select_image(self, pixels: Pixels) -> NDArray[np.uint8]:
        """Return the array that the model searches."""
        return pixels.rgb if self.reads_color else pixels.gray

    @mute_gray_warning()
    def update(
        self, pixels: Frame | ArrayPixels, transition: Transition, detections: list[Observation] | None = None
    ) -> None:
        """Move `tracks` to the next frame. `detections`, the detector's result for it, replaces the full scan."""
        image = self.select_image(pixels)
        if transition.is_resized:
            self.tracks = []
        elif transition.is_cut:
            # A flash or a fast pan is detected as a cut too, so recognized objects keep their tracks.
            self.tracks = [track for track in self.tracks if track.is_recognized(pixels, track.box)]
        for track in self.tracks:
            track.predict(pixels, transition.interval)
            if track.is_drifting and self._drift_detector.is_background(pixels, track):
                track.revert_drift()
        crowded = self._resolve_overlaps(pixels)

        searched, claimed = [], []  # `claimed` holds the boxes of the objects that are already accounted for.
        for track in self.tracks:
            if track.can_skip_search and track not in crowded:
                track.skip_search()
                claimed.append(track.box)
            else:
                searched.append(track)
        found = [
            item for track in searched if not track.is_lost for item in self.local_search.search_track(image, track)
        ]
        known = claimed + [item.box for item in found if item.track_score >= STRONG_TRACK_SCORE]
        found += self._scan_frame(pixels, transition, known, detections)
        observations = []
        for observation in sorted(found, key=lambda item: -item.confidence):
            if not _is_duplicate(observation.box, claimed):
                observations.append(observation)
                claimed.append(observation.box)

        assigned = _assign_observations(pixels, searched, observations)
        for track in searched:
            track.correct(pixels, assigned.get(track), is_crowded=track in crowded)
        self.tracks = [
            track for track in self.tracks if not track.has_ended(pixels.gray.shape, self._max_missed_frames)
        ]
        self._start_tracks(pixels, [item for item in observations if item not in assigned.values()])
        self._drift_detector.record_frame(pixels, self.tracks)

    def _resolve_overlaps(self, pixels: Pixels) -> set[Track]:
        """Discard the lower-scoring of two equal matches. Return the tracks that overlap another."""
        crowded: set[Track] = set()
        active = sorted((track for track in self.tracks if not track.is_lost), key=lambda track: track.estimate.x)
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

    def _scan_frame(
        self,
        pixels: Frame | ArrayPixels,
        transition: Transition,
        known: list[RotatedBox],
        detections: list[Observation] | None,
    ) -> list[Observation]:
        """Return the new objects in the next part of the frame, or in all of it after a cut and in a time-lapse."""
        image, search = self.select_image(pixels), self.local_search
        if detections is None:
            mask = _compute_skin_mask(pixels) if self._has_skin_filter else None
            if not (transition.is_cut or transition.is_time_lapse):
                proposals = self._spread_scan.scan_next_part(image, mask, known)
                proposals = [item for item in proposals if not _is_duplicate(item.box, known)]
                return [item for proposal in proposals for item in search.confirm_proposal(image, proposal)]
            detections = convert_to_observations(self.detector.detect(image, mask=mask))
        return [search.adopt_detection(image, item) for item in detections if not _is_duplicate(item.box, known)]

    def _start_tracks(self, pixels: Pixels, observations: list[Observation]) -> None:
        for item in observations:
            seen = (
                track.box for track in self.tracks if track.missed_count == 0 or (track.match and track.is_established)
            )
            if not item.is_weak and not _is_duplicate(item.box, seen):
                self.tracks.append(Track(pixels, item, self._model))


def _compute_skin_mask(pixels: Frame | ArrayPixels) -> NDArray[np.bool_] | None:
    if isinstance(pixels, ArrayPixels):
        return prefilter.compute_search_mask(pixels.array)
    return prefilter.compute_search_mask(pixels.convert_pixels("rgb24", reduction=prefilter.SAMPLING_STEP), step=1)
