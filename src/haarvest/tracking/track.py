"""`Track`: the motion and appearance of one object.

In each frame `predict` moves the track by its velocity and its appearance, and `correct` takes the detection that
was assigned to it, if any. Appearance gives precise motion but drifts; detections are noisy but do not drift. So
the box follows appearance, and detections only remove an error that persists.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.appearance import AppearanceModel, Match, Pixels
from haarvest.tracking.template_update import AnchoredModel

# Distances are in units of the box's size, and scale errors are logarithms.
_MIN_MOTION = 0.01
_POSITION_TOLERANCE = 0.04
_SCALE_TOLERANCE = 0.06
_MAX_SMOOTHED_ERROR = 0.3
_MAX_ASSIGNED_ERROR = 0.75
_MIN_VISIBLE_FRACTION = 0.4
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

# Detections raise the track score and misses lower it. A track is reported at `_MIN_CONFIRMED_TRACK_SCORE`, and ends
# below `_MIN_TRACK_SCORE`. A false positive can recur in many frames, so a tentative track's detections are discounted.
_MIN_CONFIRMED_TRACK_SCORE, _TENTATIVE_DISCOUNT = 3.0, 1.5
CONFIRMING_TRACK_SCORE = _MIN_CONFIRMED_TRACK_SCORE + _TENTATIVE_DISCOUNT
"""One detection with this track score confirms a track."""
STRONG_TRACK_SCORE = 0.75 * CONFIRMING_TRACK_SCORE
"""Two detections with this track score confirm a track. The full scan skips the box of such a detection."""
_MIN_TRACK_SCORE, _MAX_TRACK_SCORE = -0.5, 60.0
_MISS_COST = 0.2
_MIN_DRIFT_RESET_SCORE = 1.0  # A frame is *unconfirmed* unless it has a detection with this track score.
_MIN_ESTABLISHED_HITS = 4
_MAX_TENTATIVE_MISSES = 3
MAX_MISSED_SECONDS = 5.0


class Observation(NamedTuple):
    """One detection.

    Attributes:
        track_score: The increment of its track's score.
        is_weak: It passed only relaxed thresholds, so it can continue a track but not start one.
        class_scores: The (class index, confidence) of each likely class.
    """

    box: RotatedBox
    confidence: float
    track_score: float = 0.0
    is_weak: bool = False
    class_scores: tuple[tuple[int, float], ...] = ()


def _measure_distance(first: RotatedBox, second: RotatedBox) -> float:
    return math.hypot((second.x - first.x) / first.width, (second.y - first.y) / first.height)


def _apply_dead_zone(value: float, tolerance: float) -> float:
    return math.copysign(max(abs(value) - tolerance, 0.0), value)


def _shift_box(box: RotatedBox, shift: complex) -> RotatedBox:
    return box.transform(shift.real, shift.imag)


class Track:
    """One object, from its first detection.

    Attributes:
        box: The box in the last frame that `correct` saw.
        estimate: The box in the current frame, from `predict`.
        match: The appearance match in the current frame, if its similarity reaches the threshold.
        track_id: Assigned by the tracker when the track is first reported.
        is_confirmed: Whether its track score has reached the threshold for reporting.
        hit_count: The number of detections.
        missed_count: The frames since the last detection.
        hidden_count: The frames since the last detection or appearance match.
    """

    def __init__(self, pixels: Pixels, observation: Observation, model: type[AppearanceModel]) -> None:
        self.box = observation.box
        self._class_scores: defaultdict[int, float] = defaultdict(float)
        self._record_observation(observation)
        self.is_confirmed = False
        self._track_score = 0.0
        self._add_track_score()
        self._skipped_count = self._unconfirmed_count = 0
        self.estimate = self._last_seen = self.box
        self.match: Match | None = None
        self.track_id: int | None = None
        self.hit_count = 1
        self.missed_count = self.hidden_count = 0
        self._interval = self._missed_seconds = self._hidden_seconds = 0.0
        self._appearance = AnchoredModel(pixels, self.box, model)
        self._velocity = 0j
        self._last_detected = self.box, self._velocity
        self._position_error = 0j  # From the appearance match to the detection, averaged.
        self._scale_error = 0.0

    def _record_observation(self, observation: Observation) -> None:
        self.confidence, self._last_increment = observation.confidence, observation.track_score
        for class_id, score in observation.class_scores:
            self._class_scores[class_id] += score

    @property
    def class_id(self) -> int:
        """The class of its model with the highest sum of confidences over all its detections."""
        return max(self._class_scores, key=self._class_scores.__getitem__, default=0)

    @property
    def is_established(self) -> bool:
        """Whether it was detected often enough to continue by appearance alone."""
        return self.is_confirmed and self.hit_count >= _MIN_ESTABLISHED_HITS

    @property
    def can_skip_search(self) -> bool:
        """Whether a recent detection still holds for `estimate`, because the object has hardly changed."""
        is_recent = self._unconfirmed_count == 0 and self._skipped_count < _STEADY_SEARCH_PERIOD - 1
        is_steady = self.match is not None and self.match.similarity >= _MIN_STEADY_SIMILARITY
        return is_recent and is_steady and self.is_established

    @property
    def needs_wide_search(self) -> bool:
        """Whether to search beyond `estimate` in this frame."""
        return self.match is None and (
            self.hidden_count <= _COAST_FRAMES or self.hidden_count % _WIDE_SEARCH_PERIOD == 0
        )

    @property
    def is_lost(self) -> bool:
        """Whether it has been hidden for so long that only the full scan can find it again."""
        return self.hidden_count >= _SEARCH_FRAMES

    @property
    def is_visible(self) -> bool:
        """Whether `box` is reliable enough to report."""
        is_coasting = self.hidden_count <= _COAST_FRAMES and self._hidden_seconds <= _COAST_SECONDS
        return self.missed_count == 0 or (self.is_established and is_coasting)

    @property
    def is_drifting(self) -> bool:
        """Whether it follows something that the anchor does not recognize."""
        return self.match is not None and self._appearance.drift > 0

    def predict(self, pixels: Pixels, interval: float) -> None:
        """Set `estimate` and `match` for a new frame, `interval` seconds from the last."""
        self._interval = interval
        self.discard_match()
        if not self.is_lost and (match := self._find_match(pixels)) is not None:
            self.match = match
            is_still = _measure_distance(self.box, match.box) < _MIN_MOTION
            self.estimate = match.box._replace(x=self.box.x, y=self.box.y) if is_still else match.box

    def _find_match(self, pixels: Pixels) -> Match | None:
        if self.hidden_count > _COAST_FRAMES:
            return self._appearance.recognize(pixels, self.estimate)
        return self._appearance.locate(
            pixels, self.estimate, is_unconfirmed=self._unconfirmed_count > 0, is_scale_known=self.missed_count == 0
        )

    def discard_match(self) -> None:
        """Estimate the box from velocity alone."""
        self.match = None
        self.estimate = _shift_box(self.box, self._velocity)

    def revert_drift(self) -> None:
        """Hide the track, and continue the motion that it had at its last confirmed frame."""
        last_box, self._velocity = self._last_detected
        self.box = self._last_seen = _shift_box(last_box, self._velocity * self._unconfirmed_count)
        self.hidden_count = _COAST_FRAMES + 1
        self.discard_match()

    def score_match(self, pixels: Pixels) -> float:
        """Return the score of `match`. Of two tracks with the same match, the one with the higher score keeps it."""
        similarity = self._appearance.measure_similarity(pixels, self.estimate)
        prediction_error = _measure_distance(_shift_box(self.box, self._velocity), self.estimate)
        return similarity - prediction_error - _HIDDEN_PENALTY * (self.hidden_count > 0)

    def is_recognized(self, pixels: Pixels, box: RotatedBox) -> bool:
        """Return whether the object at `box` matches this track's anchor."""
        # A detection's size is too noisy to rely on alone.
        boxes = {box, self._last_detected[0]._replace(x=box.x, y=box.y)}
        return any(self._appearance.recognize(pixels, item) for item in boxes)

    def measure_cost(self, pixels: Pixels, box: RotatedBox) -> float:
        """Return the cost of assigning a detection at `box` to this track; infinity if it is another object."""
        distance = _measure_distance(self.estimate, box)
        scale_error = abs(math.log(box.height / self.estimate.height))
        if self.match is not None and max(distance, scale_error) < _MAX_ASSIGNED_ERROR:
            return distance + scale_error
        if self.match is not None and self._unconfirmed_count <= _COAST_FRAMES:
            return math.inf
        # Since its last confirmed frame the object may have stopped, or kept its velocity.
        last_box, velocity = self._last_detected
        predictions = last_box, _shift_box(last_box, velocity * (self._unconfirmed_count + 1))
        distance = min(distance, *(_measure_distance(prediction, box) for prediction in predictions))
        scale_error = min(scale_error, abs(math.log(box.height / last_box.height)))
        max_distance = 1.5 + abs(velocity) / box.height + 0.05 * self._unconfirmed_count
        if scale_error > _MAX_ASSIGNED_ERROR or distance > max_distance:
            return math.inf
        is_near = distance < _MAX_ASSIGNED_ERROR or self.missed_count <= _COAST_FRAMES
        is_expected = is_near and self.match is None and not self.is_lost
        return 2 + distance + scale_error if is_expected or self.is_recognized(pixels, box) else math.inf

    def correct(self, pixels: Pixels, observation: Observation | None, *, is_crowded: bool = False) -> None:
        """Apply `observation`. `is_crowded` means that another track overlaps this one, and may occlude it."""
        elapsed = self.hidden_count + 1
        if self.hidden_count > _COAST_FRAMES and (observation or self.match):
            self._appearance.restore_anchor()
        if observation is None:
            self._accept_estimate(pixels, is_crowded)
        else:
            self._accept_detection(pixels, observation, is_crowded)
        self._missed_seconds = round(self._missed_seconds + self._interval, 9) if self.missed_count else 0.0
        self._hidden_seconds = round(self._hidden_seconds + self._interval, 9) if self.hidden_count else 0.0
        if self.hidden_count == 0:
            rate = _CROWDED_VELOCITY_RATE if is_crowded else max(_VELOCITY_RATE, 1 / self.hit_count)
            self._update_velocity(elapsed, rate)
        elif self.is_lost:
            self._velocity = 0j
        if self._unconfirmed_count == 0:
            self._last_detected = self.box, self._velocity

    def skip_search(self) -> None:
        """Process the frame instead of `correct`, as if the last detection had been repeated."""
        self.box = self.estimate
        self._skipped_count += 1
        self._add_track_score()
        self._update_velocity(1, _VELOCITY_RATE)
        self._last_detected = self.box, self._velocity

    def _add_track_score(self) -> None:
        gain = (
            self._last_increment if self.is_confirmed else max(self._last_increment - _TENTATIVE_DISCOUNT, -_MISS_COST)
        )
        self._track_score = min(self._track_score + gain, _MAX_TRACK_SCORE)
        self.is_confirmed |= self._track_score >= _MIN_CONFIRMED_TRACK_SCORE

    def _update_velocity(self, elapsed: int, rate: float) -> None:
        motion = complex(self.box.x - self._last_seen.x, self.box.y - self._last_seen.y) / elapsed
        self._velocity += rate * (motion - self._velocity)
        self._last_seen = self.box

    def _accept_estimate(self, pixels: Pixels, is_crowded: bool) -> None:
        self.box, self._position_error, self._scale_error = self.estimate, 0j, 0.0
        self.missed_count += 1
        self._unconfirmed_count += 1
        self._track_score -= 0 if self._appearance.is_occluded and self.match else _MISS_COST
        self.hidden_count = 0 if self.match else self.hidden_count + 1
        if self.match and not is_crowded:
            self._appearance.learn_match(pixels, self.box)

    def _accept_detection(self, pixels: Pixels, observation: Observation, is_crowded: bool) -> None:
        detected = observation.box
        self._record_observation(observation)
        self._add_track_score()
        frame_count, self._skipped_count = self._skipped_count + 1, 0
        estimate = self.estimate
        scale_error = math.log(detected.height / estimate.height)
        distance = max(_measure_distance(estimate, detected), abs(scale_error))
        # One outlier must not move the box, but after a gap appearance is the more likely to be wrong.
        is_reliable = self._last_increment >= _MIN_DRIFT_RESET_SCORE
        is_after_gap = is_reliable and self._unconfirmed_count > _COAST_FRAMES
        is_jump = self.match is None or distance > (_MAX_SMOOTHED_ERROR if is_after_gap else _MAX_ASSIGNED_ERROR)
        self.hit_count += 1
        self.missed_count = self.hidden_count = 0
        self._unconfirmed_count += 1
        if is_reliable or is_jump:
            self._unconfirmed_count = 0
            self._appearance.reset_drift()
        if is_jump:
            self.box, self._position_error, self._scale_error = detected, 0j, 0.0
            if self.match is not None:
                self._last_seen = _shift_box(detected, -self._velocity)  # The jump corrects drift; it is not motion.
            self._appearance.learn_jump(pixels, detected)
        elif is_crowded and distance > _MAX_SMOOTHED_ERROR:  # The detection may mix two objects.
            self.box = estimate
        else:
            self.box = self._remove_persistent_error(detected)
            if not is_crowded:
                self._appearance.learn_detection(pixels, self.box, frame_count)

    def _remove_persistent_error(self, detected: RotatedBox) -> RotatedBox:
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
        """Return whether the object left a frame of `shape`, its score is below `_MIN_TRACK_SCORE`, or it timed out.

        The timeout is `max_missed_frames`, or by default `MAX_MISSED_SECONDS`.
        """
        if self._track_score < _MIN_TRACK_SCORE:
            return True
        if self.missed_count == 0:
            return False
        left, top, right, bottom = self.box.xyxy
        visible_area = max(min(right, shape[1]) - max(left, 0), 0) * max(min(bottom, shape[0]) - max(top, 0), 0)
        if visible_area < _MIN_VISIBLE_FRACTION * self.box.width * self.box.height:
            return True
        if not self.is_confirmed and self.missed_count > _MAX_TENTATIVE_MISSES:
            return True
        if max_missed_frames is None:
            return self._missed_seconds > MAX_MISSED_SECONDS
        return self.missed_count > max_missed_frames
