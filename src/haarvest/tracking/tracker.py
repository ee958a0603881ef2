"""`Tracker`: objects with stable ids in a sequence of frames."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector, needs_color
from haarvest.detection.gray_inputs import lacks_color, log_gray_warning
from haarvest.detection.labels import assign_class_ids, join_labels
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.files import PathLike
from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.tracking.appearance import AppearanceModel, ArrayPixels
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.cuts import CutDetector
from haarvest.tracking.model_tracker import ModelTracker
from haarvest.tracking.search import clip_box, convert_to_model_list
from haarvest.tracking.track import Track
from haarvest.video.frame import Frame
lazy from haarvest.tracking.camshift import CamShift

type Appearance = Literal["correlation", "camshift"]
type _DetectorLike = Detector | PathLike | Cascade

_ARRAY_INTERVAL = 1 / 30  # The seconds between frames that have no timestamp.


class Tracker:
    """Follows the objects that `detector` finds. Call `update` once per frame, in order.

    Args:
        detector: Any detector, a model for one, or a list of either. Its sizes, thresholds and rotations decide what
            starts a track.
        appearance: How an object is followed between detections: a correlation filter on gradients, or CamShift on
            colors.
        scan_period: The full scan, which finds new objects, is spread over this many frames.
        max_missed_frames: A track ends after this many frames without a detection, or sooner if it had few. By
            default the limit is 5 seconds.
        skin_filter: Look for new objects only near skin-colored pixels.

    Attributes:
        labels: The distinct labels of the models, which `class_id` indexes.
        is_cut: Whether the last frame started a scene.
    """

    def __init__(
        self,
        detector: _DetectorLike | Sequence[_DetectorLike],
        *,
        appearance: Appearance = "correlation",
        scan_period: int = 9,
        max_missed_frames: int | None = None,
        skin_filter: bool = False,
    ) -> None:
        detectors = [item if isinstance(item, Detector) else Detector(item) for item in convert_to_model_list(detector)]
        if appearance not in ("correlation", "camshift"):
            raise ParameterError(f"appearance={appearance!r} must be 'correlation' or 'camshift'")
        if not (
            max_missed_frames is None or (isinstance(max_missed_frames, int | np.integer) and max_missed_frames >= 0)
        ):
            raise ParameterError(f"max_missed_frames={max_missed_frames!r} must be a non-negative integer or None")
        model: type[AppearanceModel] = CamShift if appearance == "camshift" else CorrelationFilter
        self.labels = join_labels(detectors)
        self.is_cut = False
        self._checks_color = needs_color(detectors)
        self._model_trackers = [
            ModelTracker(item, scan_period, model, max_missed_frames=max_missed_frames, skin_filter=skin_filter)
            for item in detectors
        ]
        self._has_angles = any(item.options.rotations is not None for item in detectors)
        self._cut_detector = CutDetector()
        self._track_ids = itertools.count(1)
        self._index, self._time = -1, 0.0

    @property
    def tracks(self) -> list[Track]:
        """Every live track, also the unconfirmed and hidden ones that `update` does not return."""
        return [track for tracker in self._model_trackers for track in tracker.tracks]

    def update(self, frame: Frame | ImageLike) -> Detections:
        """Return the objects in the next frame, with `track_id` (from 1) and `is_detected`, in order of id.

        A track's class is the one with the highest sum of confidences so far.
        A `Frame` has a timestamp; other images count as 30 per second.
        """
        pixels: Frame | ArrayPixels
        if isinstance(frame, Frame):
            pixels, index, time = frame, frame.index, frame.time
        else:
            pixels, index, time = ArrayPixels(convert_to_array(frame)), self._index + 1, self._time + _ARRAY_INTERVAL
        if self._checks_color and lacks_color(pixels.rgb):
            self._checks_color = False
            log_gray_warning(f"frame {index} of the video")
        transition = self._cut_detector.update(pixels.gray, max(time - self._time, 0), max(index - self._index - 1, 0))
        self._index, self._time, self.is_cut = index, time, transition.is_cut
        for tracker in self._model_trackers:
            tracker.update(pixels, transition)
        return self._report_tracks(pixels.gray.shape)

    def _report_tracks(self, shape: tuple[int, ...]) -> Detections:
        labels: dict[Track, str] = {}
        for tracker in self._model_trackers:
            for track in tracker.tracks:
                if track.track_id is None and track.is_confirmed:
                    track.track_id = next(self._track_ids)
                if track.track_id is not None and track.is_visible:
                    labels[track] = tracker.detector.cascade.labels[track.class_id]
        tracks = sorted(labels, key=lambda track: track.track_id or 0)
        boxes = [track.box.xyxy if self._has_angles else clip_box(track.box, shape) for track in tracks]
        angles = [math.degrees(track.box.angle) for track in tracks]
        detections = Detections(
            np.array(boxes, np.float32).reshape(-1, 4),
            np.array([track.confidence for track in tracks], np.float32),
            np.array([labels[track] for track in tracks], np.str_),
            angle=np.array(angles, np.float32) if self._has_angles else None,
            track_id=np.array([track.track_id for track in tracks], np.int64),
            is_detected=np.array([track.missed_count == 0 for track in tracks], np.bool_),
        )
        return assign_class_ids(detections, self.labels)
