"""Drift detection: a track whose content is also in an earlier frame, apart from its object, is on the background."""

from collections import deque
from collections.abc import Iterable

from haarvest.geometry.rotated import RotatedBox, measure_overlap
from haarvest.tracking.appearance import ArrayPixels, Pixels
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.track import Track

_RECORDING_PERIOD = 10
_FRAME_COUNT = 6
_MAX_OVERLAP = 0.25
_MIN_SIMILARITY = 0.75


class DriftDetector:
    """Every tenth frame of the last sixty, with the boxes that the tracks had in it."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Pixels, dict[Track, RotatedBox]]] = deque(maxlen=_FRAME_COUNT)
        self._frame_count = 0

    def record_frame(self, pixels: Pixels, tracks: Iterable[Track]) -> None:
        """Store `pixels` and the boxes of `tracks` once per `_RECORDING_PERIOD` calls. Call it for every frame."""
        if self._frame_count % _RECORDING_PERIOD == 0:
            boxes = {track: track.box for track in tracks if track.missed_count == 0}
            if boxes:  # The caller may reuse its array for the next frame.
                self._entries.appendleft((ArrayPixels(pixels.gray.copy()), boxes))
        self._frame_count += 1

    def is_background(self, pixels: Pixels, track: Track) -> bool:
        """Return whether the content of `track.estimate` was already there while the object was somewhere else."""
        for earlier_pixels, boxes in self._entries:
            if track in boxes and measure_overlap(boxes[track], track.estimate) <= _MAX_OVERLAP:
                model = CorrelationFilter(pixels, track.estimate)
                match = model.locate(earlier_pixels, track.estimate, is_scale_known=True)
                return match.similarity >= _MIN_SIMILARITY and measure_overlap(boxes[track], match.box) <= 0.5
        return False
