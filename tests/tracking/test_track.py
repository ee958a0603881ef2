import numpy as np
import pytest

from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.appearance import ArrayPixels
from haarvest.tracking.correlation import CorrelationFilter
from haarvest.tracking.track import CONFIRMING_TRACK_SCORE, Observation, Track

PIXELS = ArrayPixels(np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8))
BOX = RotatedBox(60, 60, 40, 40)


def test_class_follows_the_accumulated_confidence():
    track, class_ids = Track(PIXELS, Observation(BOX, 0.9, class_scores=((2, 0.9),)), CorrelationFilter), []
    for class_id in (2, 1, 1, 1):
        track.predict(PIXELS, 0.1)
        track.correct(PIXELS, Observation(BOX, 0.8, class_scores=((class_id, 0.8),)))
        class_ids.append(track.class_id)
    assert class_ids == [2, 2, 2, 1]


def test_revert_drift_hides_the_track_at_its_last_detection():
    track = Track(PIXELS, Observation(BOX, 0.9, CONFIRMING_TRACK_SCORE), CorrelationFilter)
    for shift in (3, 6, 9):
        shifted = ArrayPixels(np.roll(PIXELS.gray, shift, axis=1))
        track.predict(shifted, 0.1)
        track.correct(shifted, None)
    assert track.box.x == pytest.approx(BOX.x + 9, abs=1.5)
    track.revert_drift()
    assert track.box == track.estimate == BOX
    assert track.match is None and track.hidden_count > 0 and not track.is_visible
