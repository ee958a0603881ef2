"""The template update: when a track's appearance models learn (Matthews et al. 2004).

The *adaptive* model learns in every frame, so it follows a rotating head, but it can drift onto an occluder. The
*anchor* learns slowly and only from detections; it limits that drift, and recognizes the object when it returns.
"""

import copy

from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.appearance import AppearanceModel, Match, Pixels

_DETECTED_LEARNING_RATE = 0.15
_UNDETECTED_LEARNING_RATE = 0.08
_JUMP_LEARNING_RATE = 0.5
_ANCHOR_LEARNING_RATE = 0.15
_ANCHOR_LEARNING_PERIOD = 3
# Occlusion leaves one part unchanged and changes the whole; a rotation changes every part.
_MIN_UNCHANGED_SIMILARITY = 0.85
_MIN_OCCLUSION_GAP = 0.2
_RECOGNITION_MARGIN = 0.15
_MAX_SIMILARITY_DROP = 0.35  # between two frames
_MAX_DRIFT = 12.0


class AnchoredModel:
    """An adaptive model and its anchor.

    Attributes:
        is_occluded: Whether a part of the object is covered. Nothing is learned then.
        drift: The anchor's `min_similarity` minus its similarity, summed since the last confirming detection.
    """

    def __init__(self, pixels: Pixels, box: RotatedBox, model: type[AppearanceModel]) -> None:
        self.is_occluded = False
        self.drift = 0.0
        self._adaptive = model(pixels, box)
        self._anchor = copy.deepcopy(self._adaptive)
        self._last_similarity = 0.0
        self._detection_count = 0

    def locate(self, pixels: Pixels, box: RotatedBox, *, is_unconfirmed: bool, is_scale_known: bool) -> Match | None:
        """Return the object's match near `box`, if any. `is_unconfirmed` also checks it against the anchor."""
        threshold = self._anchor.min_similarity
        if is_unconfirmed:
            match = self._anchor.locate(pixels, box, is_scale_known=is_scale_known or not self.is_occluded)
            if match.part_similarity >= _MIN_UNCHANGED_SIMILARITY:
                self.is_occluded = match.part_similarity - match.similarity >= _MIN_OCCLUSION_GAP
            if self.is_occluded:
                return match if match.part_similarity >= threshold else None
            self.drift = max(self.drift + threshold - match.part_similarity, 0.0)
        match = self._adaptive.locate(pixels, box, is_scale_known=is_scale_known)
        threshold = max(threshold, self._last_similarity - _MAX_SIMILARITY_DROP)
        if match.part_similarity < threshold or self.drift > _MAX_DRIFT:
            return None
        self._last_similarity = match.part_similarity
        return match

    def recognize(self, pixels: Pixels, box: RotatedBox) -> Match | None:
        """Return the anchor's match near `box`, if it exceeds `min_similarity` by `_RECOGNITION_MARGIN`."""
        match = self._anchor.locate(pixels, box, is_scale_known=True)
        return match if match.part_similarity >= self._anchor.min_similarity + _RECOGNITION_MARGIN else None

    def measure_similarity(self, pixels: Pixels, box: RotatedBox) -> float:
        """Return the similarity of the whole box near `box` to the anchor."""
        return self._anchor.locate(pixels, box, is_scale_known=True).similarity

    def restore_anchor(self) -> None:
        """Replace the adaptive model by a copy of the anchor."""
        self._adaptive, self.drift, self._last_similarity = copy.deepcopy(self._anchor), 0.0, 0.0

    def reset_drift(self) -> None:
        """Reset `drift` and `is_occluded`, after a detection has confirmed the box."""
        self.is_occluded, self.drift = False, 0.0

    def learn_match(self, pixels: Pixels, box: RotatedBox) -> None:
        """Learn from a box that has an appearance match and no detection."""
        if not self.is_occluded:
            self._adaptive.learn(pixels, box, _UNDETECTED_LEARNING_RATE)

    def learn_detection(self, pixels: Pixels, box: RotatedBox, frame_count: int) -> None:
        """Learn from a detected box that represents `frame_count` frames."""
        if not self.is_occluded:
            self._adaptive.learn(pixels, box, 1 - (1 - _DETECTED_LEARNING_RATE) ** frame_count)
            self._detection_count += 1
            if self._detection_count % _ANCHOR_LEARNING_PERIOD == 0 and self.drift == 0:
                self._anchor.learn(pixels, box, _ANCHOR_LEARNING_RATE)

    def learn_jump(self, pixels: Pixels, box: RotatedBox) -> None:
        """Learn from a detection that appearance did not predict."""
        self._last_similarity = 0.0
        self._adaptive.learn(pixels, box, _JUMP_LEARNING_RATE)
