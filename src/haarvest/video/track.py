"""`Track`: the motion and appearance of one object.

In each frame `predict` moves the track by its velocity and its appearance, and `correct` takes the detection that
was assigned to it, if any. Appearance gives precise motion but drifts; detections are noisy but do not drift. So
the box follows appearance, and detections only remove an error that persists.

A track has two appearance models. The *adaptive* one learns in every frame, so it follows a turning head, but can
end up on an occluder. The *anchor* learns slowly and only from detections; it limits that drift, and recognizes the
object when it returns.
"""

import copy
import math
from typing import NamedTuple

from haarvest.video.appearance import AppearanceModel, Match, Pixels, Pose

# Distances are in units of the box's size, and scale errors are logarithms.
_MIN_MOTION = 0.01
_POSITION_TOLERANCE = 0.04
_SCALE_TOLERANCE = 0.06
_MAX_SMOOTHED_ERROR = 0.3
_MAX_ASSIGNED_ERROR = 0.75
_MIN_VISIBLE_SHARE = 0.4

# The rates of exponential averages.
_ERROR_RATE = 0.3
_VELOCITY_RATE = 0.3
_CROWDED_VELOCITY_RATE = 0.05
_DETECTED_LEARNING_RATE = 0.15
_UNDETECTED_LEARNING_RATE = 0.08
_ANCHOR_LEARNING_RATE = 0.15
_ANCHOR_LEARNING_PERIOD = 4

# Occlusion leaves one part unchanged and changes the whole; a turn changes every part.
_MIN_UNCHANGED_SIMILARITY = 0.85
_MIN_OCCLUSION_GAP = 0.2
_RECOGNITION_MARGIN = 0.15
_MAX_DRIFT = 12.0  # The sum, over undetected frames, of the anchor's shortfall in similarity.

# A track without an appearance match is reported for `_COAST_FRAMES`, and searched for until `_SEARCH_FRAMES`.
_COAST_FRAMES = 2
_SEARCH_FRAMES = 20
_MIN_ESTABLISHED_HITS = 4
_MISSED_FRAMES_PER_HIT = 15


class Observation(NamedTuple):
    """One detection. A weak one passed relaxed thresholds: it can continue a track, but not start one."""

    pose: Pose
    confidence: float
    is_weak: bool = False


def _measure_distance(first: Pose, second: Pose) -> float:
    return math.hypot((second.x - first.x) / first.width, (second.y - first.y) / first.height)


def _shrink(value: float, tolerance: float) -> float:
    return math.copysign(max(abs(value) - tolerance, 0.0), value)


def _shift_pose(pose: Pose, shift: complex) -> Pose:
    return pose.transform(shift.real, shift.imag)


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

    def __init__(self, pixels: Pixels, observation: Observation, model: type[AppearanceModel]) -> None:
        self.pose, self.confidence, _ = observation
        self.estimate = self._last_seen = self.pose
        self.match: Match | None = None
        self.track_id: int | None = None
        self.hit_count = 1
        self.missed_count = self.hidden_count = 0
        self._adaptive = model(pixels, self.pose)
        self._anchor = copy.deepcopy(self._adaptive)
        self._is_occluded = False
        self._drift = 0.0
        self._velocity = 0j
        self._last_detected = self.pose, self._velocity
        self._position_error = 0j  # From the appearance match to the detection, averaged.
        self._scale_error = 0.0

    @property
    def is_established(self) -> bool:
        """Whether it was detected often enough to continue by appearance alone."""
        return self.hit_count >= _MIN_ESTABLISHED_HITS

    @property
    def is_dormant(self) -> bool:
        """Whether it has been hidden for so long that only the full scan can find it again."""
        return self.hidden_count >= _SEARCH_FRAMES

    @property
    def is_visible(self) -> bool:
        """Whether `pose` is reliable enough to report."""
        return self.missed_count == 0 or (self.is_established and self.hidden_count <= _COAST_FRAMES)

    @property
    def is_drifting(self) -> bool:
        """Whether it follows something that the anchor does not recognize."""
        return self.match is not None and self._drift > 0

    def predict(self, pixels: Pixels) -> None:
        """Set `estimate` and `match` for a new frame."""
        self.discard_match()
        if not self.is_dormant and (match := self._find_match(pixels)) is not None:
            self.match = match
            is_still = _measure_distance(self.pose, match.pose) < _MIN_MOTION
            self.estimate = match.pose._replace(x=self.pose.x, y=self.pose.y) if is_still else match.pose

    def _find_match(self, pixels: Pixels) -> Match | None:
        threshold = self._anchor.min_similarity
        if self.hidden_count > _COAST_FRAMES:
            match = self._anchor.locate(pixels, self.estimate, is_scale_known=True)
            return match if match.part_similarity >= threshold + _RECOGNITION_MARGIN else None
        if self.missed_count:
            match = self._anchor.locate(pixels, self.estimate, is_scale_known=not self._is_occluded)
            gap = match.part_similarity - match.similarity
            if match.part_similarity >= _MIN_UNCHANGED_SIMILARITY:
                self._is_occluded = gap >= _MIN_OCCLUSION_GAP
            if self._is_occluded:
                return match if match.part_similarity >= threshold else None
            self._drift = max(self._drift + threshold - match.part_similarity, 0.0)
        match = self._adaptive.locate(pixels, self.estimate, is_scale_known=self.missed_count == 0)
        return match if match.part_similarity >= threshold and self._drift <= _MAX_DRIFT else None

    def discard_match(self) -> None:
        """Estimate the box from velocity alone."""
        self.match = None
        self.estimate = _shift_pose(self.pose, self._velocity)

    def abandon_drift(self) -> None:
        """Hide the track, and continue the motion that it had at its last detection."""
        last_pose, self._velocity = self._last_detected
        self.pose = self._last_seen = _shift_pose(last_pose, self._velocity * self.missed_count)
        self.hidden_count = _COAST_FRAMES + 1
        self.discard_match()

    def rate_match(self, pixels: Pixels) -> float:
        """Return how strong a claim the track has to its match, against another track with the same one."""
        similarity = self._anchor.locate(pixels, self.estimate, is_scale_known=True).similarity
        surprise = _measure_distance(_shift_pose(self.pose, self._velocity), self.estimate)
        return similarity - surprise - _RECOGNITION_MARGIN * (self.hidden_count > 0)

    def is_recognized(self, pixels: Pixels, pose: Pose) -> bool:
        """Return whether the object at `pose` has this track's appearance, by a clear margin."""
        # A detection's size is too noisy to rely on alone.
        poses = {pose, self._last_detected[0]._replace(x=pose.x, y=pose.y)}
        matches = (self._anchor.locate(pixels, item, is_scale_known=True) for item in poses)
        return any(match.part_similarity >= self._anchor.min_similarity + _RECOGNITION_MARGIN for match in matches)

    def measure_cost(self, pixels: Pixels, pose: Pose) -> float:
        """Return the cost of assigning a detection at `pose` to this track; infinity if it is another object."""
        distance, scale_error = (
            _measure_distance(self.estimate, pose),
            abs(math.log(pose.height / self.estimate.height)),
        )
        if self.match is not None and max(distance, scale_error) < _MAX_ASSIGNED_ERROR:
            return distance + scale_error
        if self.match is not None and self.missed_count <= _COAST_FRAMES:
            return math.inf
        # Since its last detection the object may have stopped, or kept its velocity.
        last_pose, velocity = self._last_detected
        guesses = last_pose, _shift_pose(last_pose, velocity * (self.missed_count + 1))
        distance = min(distance, *(_measure_distance(guess, pose) for guess in guesses))
        scale_error = min(scale_error, abs(math.log(pose.height / last_pose.height)))
        if scale_error > _MAX_ASSIGNED_ERROR or distance > 1.5 + abs(velocity) / pose.height + 0.05 * self.missed_count:
            return math.inf
        is_expected = (
            self.match is None and not self.is_dormant and (distance < 0.75 or self.missed_count <= _COAST_FRAMES)
        )
        return 2 + distance + scale_error if is_expected or self.is_recognized(pixels, pose) else math.inf

    def correct(self, pixels: Pixels, observation: Observation | None, *, is_crowded: bool = False) -> None:
        """Finish the frame. `is_crowded` means that another track overlaps this one, and may be in front of it."""
        elapsed = self.hidden_count + 1
        if self.hidden_count > _COAST_FRAMES and (observation or self.match):
            self._adaptive, self._drift = copy.deepcopy(self._anchor), 0.0
        if observation is None:
            self._accept_estimate(pixels, is_crowded)
        else:
            self._accept_detection(pixels, observation, is_crowded)
        if self.hidden_count == 0:
            motion = complex(self.pose.x - self._last_seen.x, self.pose.y - self._last_seen.y) / elapsed
            rate = _CROWDED_VELOCITY_RATE if is_crowded else max(_VELOCITY_RATE, 1 / self.hit_count)
            self._velocity += rate * (motion - self._velocity)
            self._last_seen = self.pose
        elif self.is_dormant:
            self._velocity = 0j
        if observation is not None:
            self._last_detected = self.pose, self._velocity

    def _accept_estimate(self, pixels: Pixels, is_crowded: bool) -> None:
        self.pose, self._position_error, self._scale_error = self.estimate, 0j, 0.0
        self.missed_count += 1
        self.hidden_count = 0 if self.match else self.hidden_count + 1
        if self.match and not is_crowded and not self._is_occluded:
            self._adaptive.learn(pixels, self.pose, _UNDETECTED_LEARNING_RATE)

    def _accept_detection(self, pixels: Pixels, observation: Observation, is_crowded: bool) -> None:
        detected, self.confidence, _ = observation
        estimate = self.estimate
        scale_error = math.log(detected.height / estimate.height)
        distance = max(_measure_distance(estimate, detected), abs(scale_error))
        # One odd detection must not move the box, but after a gap appearance is the more likely to be wrong.
        is_jump = self.match is None or (self.missed_count > _COAST_FRAMES and distance > _MAX_SMOOTHED_ERROR)
        self.hit_count += 1
        self.missed_count, self.hidden_count, self._drift, self._is_occluded = 0, 0, 0.0, False
        if is_jump:
            self.pose, self._position_error, self._scale_error = detected, 0j, 0.0
            if self.match is not None:
                self._last_seen = _shift_pose(detected, -self._velocity)  # The jump corrects drift; it is not motion.
            self._adaptive.learn(pixels, detected, 0.5)
            return
        if is_crowded and distance > _MAX_SMOOTHED_ERROR:  # The detection may mix two objects.
            self.pose = estimate
            return
        error = complex(detected.x - estimate.x, detected.y - estimate.y)
        self._position_error += _ERROR_RATE * (error - self._position_error)
        self._scale_error += _ERROR_RATE * (scale_error - self._scale_error)
        x_shift = _shrink(self._position_error.real, _POSITION_TOLERANCE * estimate.width)
        y_shift = _shrink(self._position_error.imag, _POSITION_TOLERANCE * estimate.height)
        scale_change = _shrink(self._scale_error, _SCALE_TOLERANCE)
        self._scale_error -= scale_change
        self.pose = estimate.transform(x_shift, y_shift, math.exp(scale_change))._replace(angle=detected.angle)
        if not is_crowded:
            self._adaptive.learn(pixels, self.pose, _DETECTED_LEARNING_RATE)
            if self.hit_count % _ANCHOR_LEARNING_PERIOD == 0:
                self._anchor.learn(pixels, self.pose, _ANCHOR_LEARNING_RATE)

    def has_ended(self, shape: tuple[int, ...], max_missed_frames: int) -> bool:
        """Return whether the object left a frame of `shape`, or was missed for longer than its detections justify."""
        if self.missed_count == 0:
            return False
        left, top, right, bottom = self.pose.xyxy
        visible_area = max(min(right, shape[1]) - max(left, 0), 0) * max(min(bottom, shape[0]) - max(top, 0), 0)
        limit = self.hit_count * (_MISSED_FRAMES_PER_HIT if self.is_established else 2)
        return (
            self.missed_count > min(limit, max_missed_frames)
            or visible_area < _MIN_VISIBLE_SHARE * self.pose.width * self.pose.height
        )
