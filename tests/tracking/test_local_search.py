from types import SimpleNamespace

import numpy as np
from msgspec.structs import replace

from haarvest import Cascade, Detector
from haarvest.cascade.tables import MAX_SIZE_BIAS
from haarvest.geometry.rotated import RotatedBox
from haarvest.tracking.local_search import create_local_search
from haarvest.tracking.search import convert_to_observations
from haarvest.tracking.track import Observation
from tests.cascade.verifiers import create_constant_verifier
from tests.tracking.scenes import PLAIN, Actor, render_frames


def test_prefilter_rejects_a_proposal_but_not_a_tracked_box():
    verifier = replace(create_constant_verifier([3]), prefilter=create_constant_verifier([-5]))
    search = create_local_search(Detector(Cascade.load("face").replace(verifier=verifier)))
    box = RotatedBox(80, 60, 40, 40, 0)
    track = SimpleNamespace(match=True, is_confirmed=True, estimate=box)
    assert [item.box for item in search.search_track(PLAIN, track)] == [box]
    assert search.confirm_proposal(PLAIN, Observation(box, 0.9)) == []


def test_patch_scan_keeps_the_size_bias_of_a_large_object(head):
    background = np.full((480, 480, 3), 170, np.uint8)
    pixels, _ = next(render_frames(background, [Actor(head, lambda _: (240, 240, 280, 0))], 1))
    cascade = Cascade.load("face").remove_verifier()
    # The face is about three octaves above the model's size, so it passes these thresholds only with its bias.
    cascade = cascade.replace(
        classifiers=replace(cascade.tables, size_bias=MAX_SIZE_BIAS),
        stages=replace(cascade.stages, thresholds=cascade.stages.thresholds + 3 * MAX_SIZE_BIAS),
    )
    detector = Detector(cascade, min_size=150, threads=1)
    expected = convert_to_observations(detector.detect(pixels))[0]
    (found,) = create_local_search(detector).confirm_proposal(pixels, expected)
    np.testing.assert_allclose(found.box.xyxy, expected.box.xyxy, atol=40)
