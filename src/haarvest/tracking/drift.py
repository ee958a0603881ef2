"""Earlier frames, as evidence that a track has drifted onto the background."""

from collections import deque
from collections.abc import Iterable

from haarvest.tracking.appearance import ArrayPixels, Pixels, Pose, measure_overlap
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.track import Track

_RECORDING_PERIOD = 10
_FRAME_COUNT = 6
_MAX_OVERLAP = 0.25
_MIN_SIMILARITY = 0.75


class History:
    """Every tenth frame of the last sixty, with the boxes that the tracks had in it."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Pixels, dict[Track, Pose]]] = deque(maxlen=_FRAME_COUNT)
        self._frame_count = 0

    def record(self, pixels: Pixels, tracks: Iterable[Track]) -> None:
        """Call once per frame."""
        if self._frame_count % _RECORDING_PERIOD == 0:
            poses = {track: track.pose for track in tracks if track.missed_count == 0}
            if poses:  # The caller may reuse its array for the next frame.
                self._entries.appendleft((ArrayPixels(pixels.gray.copy()), poses))
        self._frame_count += 1

    def is_background(self, pixels: Pixels, track: Track) -> bool:
        """Return whether the content of `track.estimate` was already there while the object was somewhere else."""
        for earlier_pixels, poses in self._entries:
            if track in poses and measure_overlap(poses[track], track.estimate) <= _MAX_OVERLAP:
                model = CorrelationFilter(pixels, track.estimate)
                match = model.locate(earlier_pixels, track.estimate, is_scale_known=True)
                return match.similarity >= _MIN_SIMILARITY and measure_overlap(poses[track], match.pose) <= 0.5
        return False
