"""What a track knows of its object's appearance.

The *adaptive* model learns in every frame, so it follows a turning head, but it can end up on an occluder. The
*anchor* learns slowly and only from detections; it limits that drift, and recognizes the object when it returns.
"""

import copy

from haarvest.tracking.appearance import AppearanceModel, Match, Pixels, Pose

_DETECTED_LEARNING_RATE = 0.15
_UNDETECTED_LEARNING_RATE = 0.08
_JUMP_LEARNING_RATE = 0.5
_ANCHOR_LEARNING_RATE = 0.15
_ANCHOR_LEARNING_PERIOD = 3
# Occlusion leaves one part unchanged and changes the whole; a turn changes every part.
_MIN_UNCHANGED_SIMILARITY = 0.85
_MIN_OCCLUSION_GAP = 0.2
_RECOGNITION_MARGIN = 0.15
_MAX_SIMILARITY_DROP = 0.35  # between two frames
_MAX_DRIFT = 12.0


class AppearanceMemory:
    """An adaptive model and its anchor.

    Attributes:
        is_occluded: Whether a part of the object is covered. Nothing is learned then.
        drift: The anchor's shortfall in similarity, summed over the frames since the last clear detection.
    """

    def __init__(self, pixels: Pixels, pose: Pose, model: type[AppearanceModel]) -> None:
        self.is_occluded = False
        self.drift = 0.0
        self._adaptive = model(pixels, pose)
        self._anchor = copy.deepcopy(self._adaptive)
        self._last_similarity = 0.0
        self._detection_count = 0

    def follow(self, pixels: Pixels, pose: Pose, *, is_doubtful: bool, is_scale_known: bool) -> Match | None:
        """Return the object's match near `pose`, if any. `is_doubtful` also checks it against the anchor."""
        threshold = self._anchor.min_similarity
        if is_doubtful:
            match = self._anchor.locate(pixels, pose, is_scale_known=is_scale_known or not self.is_occluded)
            if match.part_similarity >= _MIN_UNCHANGED_SIMILARITY:
                self.is_occluded = match.part_similarity - match.similarity >= _MIN_OCCLUSION_GAP
            if self.is_occluded:
                return match if match.part_similarity >= threshold else None
            self.drift = max(self.drift + threshold - match.part_similarity, 0.0)
        match = self._adaptive.locate(pixels, pose, is_scale_known=is_scale_known)
        threshold = max(threshold, self._last_similarity - _MAX_SIMILARITY_DROP)
        if match.part_similarity < threshold or self.drift > _MAX_DRIFT:
            return None
        self._last_similarity = match.part_similarity
        return match

    def recognize(self, pixels: Pixels, pose: Pose) -> Match | None:
        """Return the anchor's match near `pose`, if it is good by a clear margin."""
        match = self._anchor.locate(pixels, pose, is_scale_known=True)
        return match if match.part_similarity >= self._anchor.min_similarity + _RECOGNITION_MARGIN else None

    def measure_similarity(self, pixels: Pixels, pose: Pose) -> float:
        """Return the similarity of the whole box near `pose` to the anchor."""
        return self._anchor.locate(pixels, pose, is_scale_known=True).similarity

    def restore_anchor(self) -> None:
        """Forget what the adaptive model learned before the object was hidden."""
        self._adaptive, self.drift, self._last_similarity = copy.deepcopy(self._anchor), 0.0, 0.0

    def clear_doubt(self) -> None:
        """Record that a clear detection confirmed the box."""
        self.is_occluded, self.drift = False, 0.0

    def learn_match(self, pixels: Pixels, pose: Pose) -> None:
        """Learn from a box that only appearance supports."""
        if not self.is_occluded:
            self._adaptive.learn(pixels, pose, _UNDETECTED_LEARNING_RATE)

    def learn_detection(self, pixels: Pixels, pose: Pose, frame_count: int) -> None:
        """Learn from a detected box that stands for `frame_count` frames."""
        if not self.is_occluded:
            self._adaptive.learn(pixels, pose, 1 - (1 - _DETECTED_LEARNING_RATE) ** frame_count)
            self._detection_count += 1
            if self._detection_count % _ANCHOR_LEARNING_PERIOD == 0 and self.drift == 0:
                self._anchor.learn(pixels, pose, _ANCHOR_LEARNING_RATE)

    def learn_jump(self, pixels: Pixels, pose: Pose) -> None:
        """Learn from a detection that appearance did not predict."""
        self._last_similarity = 0.0
        self._adaptive.learn(pixels, pose, _JUMP_LEARNING_RATE)
