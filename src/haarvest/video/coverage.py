"""Which boxes to cover in each frame of a video: every track, extended in both directions and through its gaps."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from haarvest.detection.detector import Detector
from haarvest.video.appearance import ArrayPixels, Pose
from haarvest.video.correlation import CorrelationFilter
from haarvest.video.frame import Frame
from haarvest.video.local import LocalSearch, create_local_search
from haarvest.video.search import compute_logit
from haarvest.video.track import Observation, Track
from haarvest.video.tracker import MAX_MISSED_FRAMES, Tracker

type Trajectory = dict[int, Pose]  # by frame index

_MAX_BUFFER_BYTES = 256 * 2**20
_BACKWARD_EVIDENCE = 30.0  # enough for `MAX_MISSED_FRAMES`
_HOLD_FRAMES = 15
_MAX_UPRIGHT_ANGLE = 60.0
_TURNED_PENALTY = 2.0
_MIN_SUPPORT, _MIN_HELD_SUPPORT = 2.5, 16.0  # summed over a track's detections
_BORDER_HOLD_FRAMES = 60  # A face that is mostly outside the frame cannot be tracked.
_VELOCITY_FRAMES = 5


def measure_support(pose: Pose, confidence: float, detector: Detector) -> float:
    """Return by how much a detection's logit exceeds the threshold's. Faces are rarely sideways or upside down, and
    those angles give most false positives, so they need more.
    """
    penalty = _TURNED_PENALTY if abs(pose.angle) > _MAX_UPRIGHT_ANGLE else 0
    return compute_logit(confidence) - compute_logit(detector.options.min_confidence) - penalty


def _follow_backward(
    search: LocalSearch, frames: Iterator[tuple[int, ArrayPixels]], forward: Track, trajectory: Trajectory, start: int
) -> None:
    """Follow the object of `forward` from frame `start` into the gap before it. `frames` runs from newest to oldest."""
    track = None
    for index, pixels in frames:
        if index == start:
            track = Track(
                pixels, Observation(trajectory[start], forward.confidence, _BACKWARD_EVIDENCE), CorrelationFilter
            )
            track.hit_count = forward.hit_count
        elif track is not None:
            track.predict(pixels)
            costs = {item: track.measure_cost(pixels, item.pose) for item in search.search_track(pixels.gray, track)}
            best = min(costs, key=costs.__getitem__, default=None)
            track.correct(pixels, best if best and costs[best] < float("inf") else None)
            if index in trajectory or track.is_dormant or track.has_ended(pixels.gray.shape, MAX_MISSED_FRAMES):
                return
            if track.hidden_count == 0:
                trajectory[index] = track.pose


def _fill_gaps(trajectory: Trajectory) -> Iterator[tuple[int, Pose]]:
    """Yield the boxes of `trajectory`, interpolated linearly through its gaps."""
    yield from trajectory.items()
    for start, end in itertools.pairwise(sorted(trajectory)):
        first, last = trajectory[start], trajectory[end]
        for index in range(start + 1, end):
            weight = (index - start) / (end - start)
            x, y, width, height = (a + weight * (b - a) for a, b in zip(first[:4], last[:4], strict=True))
            yield index, Pose(x, y, width, height, first.angle)


def _extend_ends(trajectory: Trajectory, hold_count: int, shape: tuple[int, ...]) -> Iterator[tuple[int, Pose]]:
    """Yield boxes beyond each end of each run of frames: the object may have stopped or kept its velocity."""
    for (end, pose), direction in itertools.product(trajectory.items(), (-1, 1)):
        if end + direction in trajectory:
            continue
        span = max(step for step in range(_VELOCITY_FRAMES + 1) if end - direction * step in trajectory)
        earlier = trajectory[end - direction * span]
        x_speed, y_speed = (pose.x - earlier.x) / max(span, 1), (pose.y - earlier.y) / max(span, 1)
        left, top, right, bottom = pose.xyxy
        is_at_border = span > 0 and (min(left, top) < 0 or right > shape[1] or bottom > shape[0])
        for step in range(1, (_BORDER_HOLD_FRAMES if is_at_border else hold_count) + 1):
            if end + direction * step in trajectory:
                break
            yield end + direction * step, pose.transform(step * x_speed, step * y_speed)
            if step <= hold_count:
                yield end + direction * step, pose


def compute_coverage(
    frames: Iterable[Frame], detector: Detector, scan_period: int
) -> tuple[dict[int, list[Pose]], int]:
    """Return the boxes to cover by frame index, and the number of tracks."""
    tracker, search = Tracker(detector, scan_period=scan_period), create_local_search(detector)
    trajectories: dict[Track, Trajectory] = {}
    gap_ends: dict[Track, int] = {}  # The frame from which a track is still to be followed backward.
    recent: deque[tuple[int, ArrayPixels]] = deque()
    coverage: defaultdict[int, list[Pose]] = defaultdict(list)
    supports: defaultdict[Track, float] = defaultdict(float)
    track_count = 0

    def finish_track(track: Track) -> None:
        nonlocal track_count
        trajectory, support = trajectories.pop(track), supports.pop(track, 0)
        gap_ends.pop(track, None)
        if support < _MIN_SUPPORT:
            return
        track_count += 1
        hold_count = scan_period + _HOLD_FRAMES * (support >= _MIN_HELD_SUPPORT)
        extension = _extend_ends(trajectory, hold_count, recent[0][1].gray.shape)
        for index, pose in itertools.chain(_fill_gaps(trajectory), extension):
            coverage[index].append(pose)

    for frame in frames:
        recent.appendleft((frame.index, ArrayPixels(frame.gray)))
        while len(recent) > max(min(MAX_MISSED_FRAMES, _MAX_BUFFER_BYTES // frame.gray.size), 1):
            recent.pop()
        tracker.update(frame)
        for track in tracker.tracks:
            if track.hidden_count == 0:
                if track.missed_count == 0:
                    supports[track] += max(measure_support(track.pose, track.confidence, detector), 0)
                trajectory = trajectories.setdefault(track, {})
                trajectory[frame.index] = track.pose
                if frame.index - 1 not in trajectory:
                    gap_ends.setdefault(track, frame.index)
                if track.is_established and supports[track] >= _MIN_HELD_SUPPORT and track in gap_ends:
                    _follow_backward(search, iter(recent), track, trajectory, gap_ends.pop(track))
        for track in trajectories.keys() - set(tracker.tracks):
            finish_track(track)
    for track in list(trajectories):
        finish_track(track)
    return coverage, track_count
