"""Which boxes to cover: in a photo its detections, and in a video also every track, extended through time."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.detector import Detector
from haarvest.detection.gray_inputs import mute_gray_warning
from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.appearance import ArrayPixels
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.cuts import CutDetector, Transition
from haarvest.tracking.model_tracker import ModelTracker
from haarvest.tracking.search import compute_logit, convert_to_observations, reads_color
from haarvest.tracking.track import MAX_MISSED_SECONDS, Observation, Track
from haarvest.video.frame import Frame

type Trajectory = dict[int, RotatedBox]  # by frame index

_MAX_BUFFER_BYTES = 256 * 2**20
_BACKWARD_TRACK_SCORE = 60.0  # enough for `MAX_MISSED_SECONDS` at 60 frames per second
_MAX_UPRIGHT_ANGLE = math.radians(60)
_ROTATION_PENALTY = 2.0
_MIN_LOGIT_MARGIN, _MIN_HELD_LOGIT_MARGIN = 2.5, 16.0  # summed over a track's detections
_SHORT_HOLD_SECONDS, _HOLD_SECONDS = 0.1, 0.6  # below and above `_MIN_HELD_LOGIT_MARGIN`
_BORDER_HOLD_SECONDS = 2.0  # A face that is mostly outside the frame cannot be tracked.
_VELOCITY_FRAMES = 5


def _measure_logit_margin(box: RotatedBox, confidence: float, detector: Detector) -> float:
    """Return a detection's logit minus the threshold's logit.

    Angles above `_MAX_UPRIGHT_ANGLE` give most false positives and few faces, so `_ROTATION_PENALTY` is subtracted.
    """
    penalty = _ROTATION_PENALTY if abs(box.angle) > _MAX_UPRIGHT_ANGLE else 0
    return compute_logit(confidence) - compute_logit(detector.options.min_confidence) - penalty


@mute_gray_warning()
def detect_objects(pixels: NDArray[np.uint8], detector: Detector) -> list[Observation]:
    """Return the detections to cover in one image."""
    observations = convert_to_observations(detector.detect(pixels))
    return [item for item in observations if _measure_logit_margin(item.box, item.confidence, detector) >= 0]


class _Timeline:
    """The time and the scene of every frame so far, and the pixels of the newest ones.

    Attributes:
        scene_indices: The scene of each frame, as an index into `scene_shapes`.
        recent: (frame index, pixels) from newest to oldest, all of one size.
    """

    def __init__(self) -> None:
        self.times: list[float] = []
        self.scene_indices: list[int] = []
        self.scene_shapes: list[tuple[int, ...]] = []
        self.recent: deque[tuple[int, ArrayPixels]] = deque()
        self._cut_detector = CutDetector()

    def append(self, time: float, pixels: ArrayPixels) -> Transition:
        """Add the next frame, and return the transition to it."""
        gray = pixels.gray
        transition = self._cut_detector.update(gray, max(time - self.times[-1], 0) if self.times else 0)
        if transition.is_cut:
            self.scene_shapes.append(gray.shape)
        if transition.is_resized:
            self.recent.clear()
        self.recent.appendleft((len(self.times), pixels))
        self.times.append(time)
        self.scene_indices.append(len(self.scene_shapes) - 1)
        max_count = max(_MAX_BUFFER_BYTES // (gray.size * (1 if pixels.array.ndim == 2 else 4)), 1)
        while len(self.recent) > max_count or time - self.times[self.recent[-1][0]] > MAX_MISSED_SECONDS:
            self.recent.pop()
        return transition

    def iterate_scene(self, start: int, direction: int) -> Iterator[tuple[int, float]]:
        """Yield the frames of the scene of frame `start` in `direction` from it: (index, seconds from `start`)."""
        for index in range(start + direction, len(self.times) if direction > 0 else -1, direction):
            if self.scene_indices[index] != self.scene_indices[start]:
                return
            yield index, round(abs(self.times[index] - self.times[start]), 6)


def _fill_gaps(trajectory: Trajectory) -> Iterator[tuple[int, RotatedBox]]:
    """Yield the boxes of `trajectory`, interpolated linearly through its gaps."""
    yield from trajectory.items()
    for start, end in itertools.pairwise(sorted(trajectory)):
        first, last = trajectory[start], trajectory[end]
        for index in range(start + 1, end):
            weight = (index - start) / (end - start)
            x, y, width, height = (a + weight * (b - a) for a, b in zip(first[:4], last[:4], strict=True))
            yield index, RotatedBox(x, y, width, height, first.angle)


def _extend_ends(
    trajectory: Trajectory, timeline: _Timeline, hold_seconds: float, min_hold_count: int
) -> Iterator[tuple[int, RotatedBox]]:
    """Yield boxes beyond each end of each run of frames, up to a cut: the object may have stopped or moved on."""
    for (end, box), direction in itertools.product(trajectory.items(), (-1, 1)):
        if end + direction in trajectory:
            continue
        span = max(step for step in range(_VELOCITY_FRAMES + 1) if end - direction * step in trajectory)
        earlier = trajectory[end - direction * span]
        x_speed, y_speed = (box.x - earlier.x) / max(span, 1), (box.y - earlier.y) / max(span, 1)
        left, top, right, bottom = box.xyxy
        height, width = timeline.scene_shapes[timeline.scene_indices[end]]
        is_at_border = span > 0 and (min(left, top) < 0 or right > width or bottom > height)
        for step, (index, seconds) in enumerate(timeline.iterate_scene(end, direction), 1):
            is_held = seconds <= hold_seconds or step <= min_hold_count
            if index in trajectory or not (is_held or (is_at_border and seconds <= _BORDER_HOLD_SECONDS)):
                break
            yield index, box.transform(step * x_speed, step * y_speed)
            if is_held:
                yield index, box


class _ModelCoverage:
    """Collects the detections and the trajectories of one model."""

    def __init__(self, detector: Detector, scan_period: int, timeline: _Timeline) -> None:
        self._tracker = ModelTracker(detector, scan_period)
        self._scan_period = scan_period
        self._timeline = timeline
        self._detections: list[list[RotatedBox]] = []  # by frame index
        self._trajectories: dict[Track, Trajectory] = {}
        self._logit_margins: defaultdict[Track, float] = defaultdict(float)
        self._gap_ends: dict[Track, int] = {}  # The frame from which a track is still to be followed backward.
        self._closed: list[tuple[Trajectory, float]] = []  # with their logit margins

    def update(self, index: int, pixels: Frame | ArrayPixels, transition: Transition) -> None:
        """Process the newest frame of the timeline."""
        detector = self._tracker.detector
        is_scanned = self._scan_period == 1 or transition.is_cut or transition.is_time_lapse
        detections = detect_objects(pixels.rgb, detector) if is_scanned else None
        self._detections.append([item.box for item in detections or ()])
        self._tracker.update(pixels, transition, detections)
        for track in self._tracker.tracks:
            if track.hidden_count == 0:
                if track.missed_count == 0:
                    self._logit_margins[track] += max(_measure_logit_margin(track.box, track.confidence, detector), 0)
                trajectory = self._trajectories.setdefault(track, {})
                trajectory[index] = track.box
                if index - 1 not in trajectory:
                    self._gap_ends.setdefault(track, index)
                if (
                    track.is_established
                    and self._logit_margins[track] >= _MIN_HELD_LOGIT_MARGIN
                    and track in self._gap_ends
                ):
                    self._follow_backward(track, self._gap_ends.pop(track))
        self._close_tracks(self._trajectories.keys() - set(self._tracker.tracks))

    @mute_gray_warning()
    def _follow_backward(self, forward: Track, start: int) -> None:
        """Follow the object of `forward` from frame `start` into the gap before it."""
        trajectory, timeline, track = self._trajectories[forward], self._timeline, None
        for index, pixels in timeline.recent:
            if index == start:
                observation = Observation(trajectory[start], forward.confidence, _BACKWARD_TRACK_SCORE)
                track = Track(pixels, observation, CorrelationFilter)
                track.hit_count = forward.hit_count
            elif track is not None:
                is_cut = timeline.scene_indices[index] != timeline.scene_indices[index + 1]
                if is_cut and not track.is_recognized(pixels, track.box):
                    return
                track.predict(pixels, abs(timeline.times[index + 1] - timeline.times[index]))
                found = self._tracker.local_search.search_track(self._tracker.select_image(pixels), track)
                costs = {item: track.measure_cost(pixels, item.box) for item in found}
                best = min(costs, key=costs.__getitem__, default=None)
                track.correct(pixels, best if best and costs[best] < math.inf else None)
                if index in trajectory or track.is_lost or track.has_ended(pixels.gray.shape):
                    return
                if track.hidden_count == 0:
                    trajectory[index] = track.box

    def _close_tracks(self, tracks: Iterable[Track]) -> None:
        for track in tracks:
            trajectory, logit_margin = self._trajectories.pop(track), self._logit_margins.pop(track, 0)
            self._gap_ends.pop(track, None)
            if logit_margin >= _MIN_LOGIT_MARGIN:
                self._closed.append((trajectory, logit_margin))

    def add_boxes(self, coverage: Sequence[list[RotatedBox]]) -> int:
        """Add the boxes to `coverage`, by frame index, and return the number of objects."""
        self._close_tracks(list(self._trajectories))
        for boxes, detections in zip(coverage, self._detections, strict=True):
            boxes.extend(detections)
        for trajectory, logit_margin in self._closed:
            hold_seconds = _HOLD_SECONDS if logit_margin >= _MIN_HELD_LOGIT_MARGIN else _SHORT_HOLD_SECONDS
            extension = _extend_ends(trajectory, self._timeline, hold_seconds, self._scan_period - 1)
            for index, box in itertools.chain(_fill_gaps(trajectory), extension):
                coverage[index].append(box)
        # A marginal detection is covered without a track.
        return max(len(self._closed), max(map(len, self._detections), default=0))


def compute_coverage(
    frames: Iterable[tuple[float, Frame | ArrayPixels]], detectors: Sequence[Detector], scan_period: int
) -> tuple[list[list[RotatedBox]], int]:
    """Return the boxes to cover in each of `frames`, which are (seconds, pixels), and the number of objects."""
    timeline = _Timeline()
    models = [_ModelCoverage(detector, scan_period, timeline) for detector in detectors]
    keeps_color = any(map(reads_color, detectors))
    for index, (time, pixels) in enumerate(frames):
        transition = timeline.append(time, ArrayPixels(pixels.rgb if keeps_color else pixels.gray))
        for model in models:
            model.update(index, pixels, transition)
    coverage: list[list[RotatedBox]] = [[] for _ in timeline.times]
    return coverage, sum(model.add_boxes(coverage) for model in models)
