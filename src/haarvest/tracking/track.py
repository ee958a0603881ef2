"""`Track`: the motion and appearance of one object.

In each frame `predict` moves the track by its velocity and its appearance, and `correct` takes the detection that
was assigned to it, if any. Appearance gives precise motion but drifts; detections are noisy but do not drift. So
the box follows appearance, and detections only remove an error that persists.
"""

import math
from typing import NamedTuple

from haarvest.tracking.appearance import AppearanceModel, Match, Pixels, Pose
from haarvest.tracking.template_update import AppearanceMemory

# Distances are in units of the box's size, and scale errors are logarithms.
_MIN_MOTION = 0.01
_POSITION_TOLERANCE = 0.04
_SCALE_TOLERANCE = 0.06
_MAX_SMOOTHED_ERROR = 0.3
_MAX_ASSIGNED_ERROR = 0.75
_MIN_VISIBLE_SHARE = 0.4
_HIDDEN_PENALTY = 0.15

# The rates of exponential averages.
_ERROR_RATE = 0.35
_VELOCITY_RATE = 0.3
_CROWDED_VELOCITY_RATE = 0.05

# A track without an appearance match is reported within both coast limits, and searched for until `_SEARCH_FRAMES`.
_COAST_FRAMES, _COAST_SECONDS = 2, 0.2
_SEARCH_FRAMES = 20
_WIDE_SEARCH_PERIOD = 4
# While appearance stays this similar, an established track is searched for only once per period.
_MIN_STEADY_SIMILARITY = 0.8
_STEADY_SEARCH_PERIOD = 3

# Detections add evidence and misses use it up. A track is reported once it has enough, and ends when it has none.
# A video gives a false positive many chances, so each detection of a tentative track is discounted.
_MIN_CONFIRMED_EVIDENCE, _TENTATIVE_DISCOUNT = 3.0, 1.5
CONFIRMING_EVIDENCE = _MIN_CONFIRMED_EVIDENCE + _TENTATIVE_DISCOUNT
"""One detection with this much evidence confirms a track."""
STRONG_EVIDENCE = 0.75 * CONFIRMING_EVIDENCE
"""Two detections with this much do, and each is final: the full scan need not look for a better one there."""
_MIN_EVIDENCE, _MAX_EVIDENCE = -0.5, 60.0
_MISS_COST = 0.2
_MIN_CLEAR_EVIDENCE = 1.0  # A frame is *doubtful* unless it has a detection with this much evidence.
_MIN_ESTABLISHED_HITS = 4
_MAX_TENTATIVE_MISSES = 3
MAX_MISSED_SECONDS = 5.0


class Observation(NamedTuple):
    """One detection.

    Attributes:
        evidence: What it adds to its track's evidence.
        is_weak: It passed only relaxed thresholds, so it can continue a track but not start one.
    """

    pose: Pose
    confidence: float
    evidence: float = 0.0
    is_weak: bool = False


def _measure_distance(first: Pose, second: Pose) -> float:
    return math.hypot((second.x - first.x) / first.width, (second.y - first.y) / first.height)


def _apply_dead_zone(value: float, tolerance: float) -> float:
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
        is_confirmed: Whether it has had enough evidence to be reported.
        hit_count: The number of detections.
        missed_count: The frames since the last detection.
        hidden_count: The frames since the last detection or appearance match.
    """

    def __init__(self, pixels: Pixels, observation: Observation, model: type[AppearanceModel]) -> None:
        self.pose, self.confidence, self._last_evidence, _ = observation
        self.is_confirmed = False
        self._evidence = 0.0
        self._add_evidence()
        self._skipped_count = self._doubtful_count = 0
        self.estimate = self._last_seen = self.pose
        self.match: Match | None = None
        self.track_id: int | None = None
        self.hit_count = 1
        self.missed_count = self.hidden_count = 0
        self._interval = self._missed_seconds = self._hidden_seconds = 0.0
        self._memory = AppearanceMemory(pixels, self.pose, model)
        self._velocity = 0j
        self._last_detected = self.pose, self._velocity
        self._position_error = 0j  # From the appearance match to the detection, averaged.
        self._scale_error = 0.0

    @property
    def is_established(self) -> bool:
        """Whether it was detected often enough to continue by appearance alone."""
        return self.is_confirmed and self.hit_count >= _MIN_ESTABLISHED_HITS

    @property
    def can_skip_search(self) -> bool:
        """Whether a recent detection still holds for `estimate`, because the object has hardly changed."""
        is_recent = self._doubtful_count == 0 and self._skipped_count < _STEADY_SEARCH_PERIOD - 1
        is_steady = self.match is not None and self.match.similarity >= _MIN_STEADY_SIMILARITY
        return is_recent and is_steady and self.is_established

    @property
    def needs_wide_search(self) -> bool:
        """Whether to search beyond `estimate` in this frame."""
        return self.match is None and (
            self.hidden_count <= _COAST_FRAMES or self.hidden_count % _WIDE_SEARCH_PERIOD == 0
        )

    @property
    def is_dormant(self) -> bool:
        """Whether it has been hidden for so long that only the full scan can find it again."""
        return self.hidden_count >= _SEARCH_FRAMES

    @property
    def is_visible(self) -> bool:
        """Whether `pose` is reliable enough to report."""
        is_coasting = self.hidden_count <= _COAST_FRAMES and self._hidden_seconds <= _COAST_SECONDS
        return self.missed_count == 0 or (self.is_established and is_coasting)

    @property
    def is_drifting(self) -> bool:
        """Whether it follows something that the anchor does not recognize."""
        return self.match is not None and self._memory.drift > 0

    def predict(self, pixels: Pixels, interval: float) -> None:
        """Set `estimate` and `match` for a new frame, `interval` seconds from the last."""
        self._interval = interval
        self.discard_match()
        if not self.is_dormant and (match := self._find_match(pixels)) is not None:
            self.match = match
            is_still = _measure_distance(self.pose, match.pose) < _MIN_MOTION
            self.estimate = match.pose._replace(x=self.pose.x, y=self.pose.y) if is_still else match.pose

    def _find_match(self, pixels: Pixels) -> Match | None:
        if self.hidden_count > _COAST_FRAMES:
            return self._memory.recognize(pixels, self.estimate)
        return self._memory.follow(
            pixels, self.estimate, is_doubtful=self._doubtful_count > 0, is_scale_known=self.missed_count == 0
        )

    def discard_match(self) -> None:
        """Estimate the box from velocity alone."""
        self.match = None
        self.estimate = _shift_pose(self.pose, self._velocity)

    def abandon_drift(self) -> None:
        """Hide the track, and continue the motion that it had at its last clear detection."""
        last_pose, self._velocity = self._last_detected
        self.pose = self._last_seen = _shift_pose(last_pose, self._velocity * self._doubtful_count)
        self.hidden_count = _COAST_FRAMES + 1
        self.discard_match()

    def score_match(self, pixels: Pixels) -> float:
        """Return the score of `match`. Of two tracks with the same match, the one with the higher score keeps it."""
        similarity = self._memory.measure_similarity(pixels, self.estimate)
        prediction_error = _measure_distance(_shift_pose(self.pose, self._velocity), self.estimate)
        return similarity - prediction_error - _HIDDEN_PENALTY * (self.hidden_count > 0)

    def is_recognized(self, pixels: Pixels, pose: Pose) -> bool:
        """Return whether the object at `pose` has this track's appearance, by a clear margin."""
        # A detection's size is too noisy to rely on alone.
        poses = {pose, self._last_detected[0]._replace(x=pose.x, y=pose.y)}
        return any(self._memory.recognize(pixels, item) for item in poses)

    def measure_cost(self, pixels: Pixels, pose: Pose) -> float:
        """Return the cost of assigning a detection at `pose` to this track; infinity if it is another object."""
        distance = _measure_distance(self.estimate, pose)
        scale_error = abs(math.log(pose.height / self.estimate.height))
        if self.match is not None and max(distance, scale_error) < _MAX_ASSIGNED_ERROR:
            return distance + scale_error
        if self.match is not None and self._doubtful_count <= _COAST_FRAMES:
            return math.inf
        # Since its last clear detection the object may have stopped, or kept its velocity.
        last_pose, velocity = self._last_detected
        predictions = last_pose, _shift_pose(last_pose, velocity * (self._doubtful_count + 1))
        distance = min(distance, *(_measure_distance(prediction, pose) for prediction in predictions))
        scale_error = min(scale_error, abs(math.log(pose.height / last_pose.height)))
        max_distance = 1.5 + abs(velocity) / pose.height + 0.05 * self._doubtful_count
        if scale_error > _MAX_ASSIGNED_ERROR or distance > max_distance:
            return math.inf
        is_near = distance < _MAX_ASSIGNED_ERROR or self.missed_count <= _COAST_FRAMES
        is_expected = is_near and self.match is None and not self.is_dormant
        return 2 + distance + scale_error if is_expected or self.is_recognized(pixels, pose) else math.inf

    def correct(self, pixels: Pixels, observation: Observation | None, *, is_crowded: bool = False) -> None:
        """Finish the frame. `is_crowded` means that another track overlaps this one, and may be in front of it."""
        elapsed = self.hidden_count + 1
        if self.hidden_count > _COAST_FRAMES and (observation or self.match):
            self._memory.restore_anchor()
        if observation is None:
            self._accept_estimate(pixels, is_crowded)
        else:
            self._accept_detection(pixels, observation, is_crowded)
        self._missed_seconds = round(self._missed_seconds + self._interval, 9) if self.missed_count else 0.0
        self._hidden_seconds = round(self._hidden_seconds + self._interval, 9) if self.hidden_count else 0.0
        if self.hidden_count == 0:
            rate = _CROWDED_VELOCITY_RATE if is_crowded else max(_VELOCITY_RATE, 1 / self.hit_count)
            self._update_velocity(elapsed, rate)
        elif self.is_dormant:
            self._velocity = 0j
        if self._doubtful_count == 0:
            self._last_detected = self.pose, self._velocity

    def skip_search(self) -> None:
        """Finish the frame instead of `correct`, as if the last detection had been repeated."""
        self.pose = self.estimate
        self._skipped_count += 1
        self._add_evidence()
        self._update_velocity(1, _VELOCITY_RATE)
        self._last_detected = self.pose, self._velocity

    def _add_evidence(self) -> None:
        gain = self._last_evidence if self.is_confirmed else max(self._last_evidence - _TENTATIVE_DISCOUNT, -_MISS_COST)
        self._evidence = min(self._evidence + gain, _MAX_EVIDENCE)
        self.is_confirmed |= self._evidence >= _MIN_CONFIRMED_EVIDENCE

    def _update_velocity(self, elapsed: int, rate: float) -> None:
        motion = complex(self.pose.x - self._last_seen.x, self.pose.y - self._last_seen.y) / elapsed
        self._velocity += rate * (motion - self._velocity)
        self._last_seen = self.pose

    def _accept_estimate(self, pixels: Pixels, is_crowded: bool) -> None:
        self.pose, self._position_error, self._scale_error = self.estimate, 0j, 0.0
        self.missed_count += 1
        self._doubtful_count += 1
        self._evidence -= 0 if self._memory.is_occluded and self.match else _MISS_COST
        self.hidden_count = 0 if self.match else self.hidden_count + 1
        if self.match and not is_crowded:
            self._memory.learn_match(pixels, self.pose)

    def _accept_detection(self, pixels: Pixels, observation: Observation, is_crowded: bool) -> None:
        detected, self.confidence, self._last_evidence, _ = observation
        self._add_evidence()
        frame_count, self._skipped_count = self._skipped_count + 1, 0
        estimate = self.estimate
        scale_error = math.log(detected.height / estimate.height)
        distance = max(_measure_distance(estimate, detected), abs(scale_error))
        # One odd detection must not move the box, but after a gap appearance is the more likely to be wrong.
        is_clear = self._last_evidence >= _MIN_CLEAR_EVIDENCE
        is_after_gap = is_clear and self._doubtful_count > _COAST_FRAMES
        is_jump = self.match is None or distance > (_MAX_SMOOTHED_ERROR if is_after_gap else _MAX_ASSIGNED_ERROR)
        self.hit_count += 1
        self.missed_count = self.hidden_count = 0
        self._doubtful_count += 1
        if is_clear or is_jump:
            self._doubtful_count = 0
            self._memory.clear_doubt()
        if is_jump:
            self.pose, self._position_error, self._scale_error = detected, 0j, 0.0
            if self.match is not None:
                self._last_seen = _shift_pose(detected, -self._velocity)  # The jump corrects drift; it is not motion.
            self._memory.learn_jump(pixels, detected)
        elif is_crowded and distance > _MAX_SMOOTHED_ERROR:  # The detection may mix two objects.
            self.pose = estimate
        else:
            self.pose = self._remove_persistent_error(detected)
            if not is_crowded:
                self._memory.learn_detection(pixels, self.pose, frame_count)

    def _remove_persistent_error(self, detected: Pose) -> Pose:
        """Return `estimate`, moved by as much of its average error as exceeds the tolerances."""
        estimate = self.estimate
        error = complex(detected.x - estimate.x, detected.y - estimate.y)
        self._position_error += _ERROR_RATE * (error - self._position_error)
        self._scale_error += _ERROR_RATE * (math.log(detected.height / estimate.height) - self._scale_error)
        x_shift = _apply_dead_zone(self._position_error.real, _POSITION_TOLERANCE * estimate.width)
        y_shift = _apply_dead_zone(self._position_error.imag, _POSITION_TOLERANCE * estimate.height)
        scale_change = _apply_dead_zone(self._scale_error, _SCALE_TOLERANCE)
        self._scale_error -= scale_change
        return estimate.transform(x_shift, y_shift, math.exp(scale_change))._replace(angle=detected.angle)

    def has_ended(self, shape: tuple[int, ...], max_missed_frames: int | None = None) -> bool:
        """Return whether the object left a frame of `shape`, its evidence is used up, or it was missed for too long.

        The limit is `max_missed_frames`, or by default `MAX_MISSED_SECONDS`.
        """
        if self._evidence < _MIN_EVIDENCE:
            return True
        if self.missed_count == 0:
            return False
        left, top, right, bottom = self.pose.xyxy
        visible_area = max(min(right, shape[1]) - max(left, 0), 0) * max(min(bottom, shape[0]) - max(top, 0), 0)
        if visible_area < _MIN_VISIBLE_SHARE * self.pose.width * self.pose.height:
            return True
        if not self.is_confirmed and self.missed_count > _MAX_TENTATIVE_MISSES:
            return True
        if max_missed_frames is None:
            return self._missed_seconds > MAX_MISSED_SECONDS
        return self.missed_count > max_missed_frames
