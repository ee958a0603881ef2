"""`Track`: the motion and appearance of one object.

In each frame `predict` moves the track by its velocity and its appearance, and `correct` takes the detection that
was assigned to it, if any. Appearance gives precise motion but drifts; detections are noisy but do not drift. So
the box follows appearance, and detections only remove an error that persists.
"""

import math
from typing import NamedTuple

from haarvest.video.appearance import AppearanceModel, Match, Pixels, Pose

# Distances are in units of the box's size.
_MIN_MOTION = 0.01
_POSITION_TOLERANCE = 0.04
_SCALE_TOLERANCE = 0.06
_MAX_SMOOTHED_ERROR = 0.3
_ERROR_RATE = 0.3
_VELOCITY_RATE = 0.3
_CROWDED_VELOCITY_RATE = 0.05
_DETECTED_LEARNING_RATE = 0.15
_UNDETECTED_LEARNING_RATE = 0.06
_MIN_VISIBLE_SHARE = 0.4
# A track without an appearance match is reported for `COAST_FRAMES`, and searched for until `_SEARCH_FRAMES`.
# After that it is dormant: only the scan of the whole frame can find it again.
COAST_FRAMES = 2
_SEARCH_FRAMES = 20
_MIN_ESTABLISHED_HITS = 4
_MISSED_FRAMES_PER_HIT = 15


class Observation(NamedTuple):
    """One detection."""

    pose: Pose
    confidence: float
    label: str


def measure_distance(first: Pose, second: Pose) -> float:
    """Return the distance between the centers, in units of the size of `first`."""
    return math.hypot((second.x - first.x) / first.width, (second.y - first.y) / first.height)


def _shrink(value: float, tolerance: float) -> float:
    return math.copysign(max(abs(value) - tolerance, 0.0), value)


class Track:
    """One object, from its first detection.

    Attributes:
        pose: The box in the last frame that `correct` saw.
        estimate: The box in the current frame, from `predict`.
        match: The appearance match in the current frame, if it is good enough.
        track_id: Assigned by the tracker when the track is first reported.
        hit_count: The frames with a detection.
        missed_count: The frames since the last detection.
        hidden_count: The frames since the last detection or appearance match.
    """

    def __init__(
        self, pixels: Pixels, observation: Observation, model: type[AppearanceModel], hit_count: int = 1
    ) -> None:
        self.pose, self.confidence, self.label = observation
        self.estimate = self._last_seen = self.pose
        self.match: Match | None = None
        self.track_id: int | None = None
        self.hit_count = hit_count
        self.missed_count = self.hidden_count = 0
        self._appearance = model(pixels, self.pose)
        self._velocity = 0j
        self._position_error = 0j  # From the appearance match to the detection, averaged.
        self._scale_error = 0.0

    @property
    def is_established(self) -> bool:
        """Whether it was detected often enough to continue by appearance alone."""
        return self.hit_count >= _MIN_ESTABLISHED_HITS

    @property
    def is_dormant(self) -> bool:
        """Whether it has been hidden for too long to search for it."""
        return self.hidden_count >= _SEARCH_FRAMES

    @property
    def is_visible(self) -> bool:
        """Whether `pose` is reliable enough to report."""
        return self.missed_count == 0 or (self.is_established and self.hidden_count <= COAST_FRAMES)

    @property
    def speed(self) -> float:
        """The motion per frame, in units of the box's size."""
        return abs(self._velocity) / self.pose.height

    def predict(self, pixels: Pixels) -> None:
        """Set `estimate` and `match` for a new frame."""
        self.discard_match()
        if not self.is_dormant:
            match = self._appearance.locate(pixels, self.estimate, is_scale_known=self.missed_count == 0)
            # A part alone can keep a track, but is too little evidence to recover a hidden one.
            similarity = match.part_similarity if self.hidden_count <= COAST_FRAMES else match.similarity
            if similarity >= self._appearance.min_similarity:
                self.match = match
                is_still = measure_distance(self.pose, match.pose) < _MIN_MOTION
                self.estimate = match.pose._replace(x=self.pose.x, y=self.pose.y) if is_still else match.pose

    def discard_match(self) -> None:
        """Estimate the box from velocity alone."""
        self.match = None
        self.estimate = self.pose.transform(self._velocity.real, self._velocity.imag)

    def rate_match(self) -> float:
        """Return how strong a claim the track has to its match, against another track with the same one."""
        assert self.match is not None
        surprise = measure_distance(self.pose.transform(self._velocity.real, self._velocity.imag), self.match.pose)
        return self.match.similarity - surprise - 0.15 * (self.hidden_count > 0)

    def is_recognized(self, pixels: Pixels, pose: Pose) -> bool:
        """Return whether the object at `pose` has this track's appearance, by a clear margin."""
        match = self._appearance.locate(pixels, pose, is_scale_known=True)
        return match.similarity >= (1 + 2 * self._appearance.min_similarity) / 3

    def measure_cost(self, pixels: Pixels, pose: Pose) -> float:
        """Return the cost of assigning a detection at `pose` to this track; infinity if it is another object."""
        scale_error = abs(math.log(pose.height / self.estimate.height))
        distance = measure_distance(self.estimate, pose)
        if self.match is not None:
            return distance + scale_error if distance < 0.7 and scale_error < 0.75 else math.inf
        # A hidden object may have kept its velocity or stopped.
        distance = min(distance, measure_distance(self._last_seen, pose))
        if scale_error > 0.75 or distance > 1.5 + self.speed + 0.05 * self.hidden_count:
            return math.inf
        needs_recognition = self.is_dormant or (self.hidden_count > COAST_FRAMES and distance > 0.7)
        return math.inf if needs_recognition and not self.is_recognized(pixels, pose) else 1 + distance + scale_error

    def correct(self, pixels: Pixels, observation: Observation | None, *, is_crowded: bool = False) -> None:
        """Finish the frame. `is_crowded` means that another track overlaps this one, and may be in front of it."""
        previous, elapsed = self._last_seen, self.hidden_count + 1
        if observation is None:
            self.pose = self.estimate
            self.missed_count += 1
            self.hidden_count = 0 if self.match else self.hidden_count + 1
            self._position_error, self._scale_error = 0j, 0.0
            # Learning from an occluded box would replace the object by the occluder.
            if self.match and not is_crowded and self.match.similarity >= self.match.part_similarity - 0.25:
                self._appearance.learn(pixels, self.pose, _UNDETECTED_LEARNING_RATE)
        else:
            is_continuous = self._apply_detection(observation.pose)
            self.confidence = observation.confidence
            self.hit_count += 1
            self.missed_count = self.hidden_count = 0
            if not (is_crowded and is_continuous):
                self._appearance.learn(pixels, self.pose, _DETECTED_LEARNING_RATE if is_continuous else 0.5)
        if self.hidden_count == 0:
            motion = complex(self.pose.x - previous.x, self.pose.y - previous.y) / elapsed
            rate = _CROWDED_VELOCITY_RATE if is_crowded else max(_VELOCITY_RATE, 1 / self.hit_count)
            self._velocity += rate * (motion - self._velocity)
            self._last_seen = self.pose
        elif self.is_dormant:
            self._velocity *= 0.95

    def _apply_detection(self, detected: Pose) -> bool:
        """Set `pose`, and return whether appearance and the detection agree."""
        estimate = self.estimate
        scale_error = math.log(detected.height / estimate.height)
        if self.match is None or max(measure_distance(estimate, detected), abs(scale_error)) > _MAX_SMOOTHED_ERROR:
            self.pose, self._position_error, self._scale_error = detected, 0j, 0.0
            return False
        error = complex(detected.x - estimate.x, detected.y - estimate.y)
        self._position_error += _ERROR_RATE * (error - self._position_error)
        self._scale_error += _ERROR_RATE * (scale_error - self._scale_error)
        x_shift = _shrink(self._position_error.real, _POSITION_TOLERANCE * estimate.width)
        y_shift = _shrink(self._position_error.imag, _POSITION_TOLERANCE * estimate.height)
        scale_change = _shrink(self._scale_error, _SCALE_TOLERANCE)
        self._scale_error -= scale_change
        self.pose = estimate.transform(x_shift, y_shift, math.exp(scale_change))._replace(angle=detected.angle)
        return True

    def has_ended(self, shape: tuple[int, ...], max_missed_frames: int) -> bool:
        """Return whether the object left a frame of `shape`, or was missed for longer than its detections justify."""
        if self.missed_count == 0:
            return False
        left, top, right, bottom = self.pose.xyxy
        visible_area = max(min(right, shape[1]) - max(left, 0), 0) * max(min(bottom, shape[0]) - max(top, 0), 0)
        limit = _MISSED_FRAMES_PER_HIT * self.hit_count if self.is_established else 2 * self.hit_count
        return (
            self.missed_count > min(limit, max_missed_frames)
            or visible_area < _MIN_VISIBLE_SHARE * self.pose.width * self.pose.height
        )
