import math

import numpy as np
import pytest
from PIL import Image

from haarvest import Detector, Tracker, read_image, read_video
from haarvest.errors import ImageError, ParameterError
from tests.tracking.scenes import Actor, find_track_id, render_frames
from tests.video.clips import encode_clip


def track_scene(tracker, frames):
    """Return the detections of each frame, and each actor's track id in each frame."""
    results, ids = [], {}
    for pixels, boxes in frames:
        results.append(tracker.update(pixels))
        for key, box in boxes.items():
            ids.setdefault(key, []).append(find_track_id(results[-1], box))
    return results, ids


def wander(index):
    return 160 + 50 * math.sin(index / 20), 120 + 20 * math.sin(index / 13), 70 + 10 * math.sin(index / 30), 0


@pytest.fixture(params=["verifier", "scan"])
def any_detector(request, detector):
    """A detector for each kind of local search."""
    return Detector("face", min_size=40, threads=1) if request.param == "verifier" else detector


def test_noisy_copies_give_one_id_and_a_still_box(any_detector, portrait_path):
    tracker = Tracker(any_detector.replace(min_size=120))
    results, _ = track_scene(tracker, render_frames(read_image(portrait_path), [], 100, noise=6))
    assert [result.track_id.tolist() for result in results] == [[1]] * 100
    centers = np.array([result.xyxy[0].reshape(2, 2).mean(axis=0) for result in results])
    assert np.hypot(*np.ptp(centers, axis=0)) < 1


@pytest.mark.parametrize("appearance", ["correlation", "camshift"])
def test_moving_face_keeps_its_id(detector, scenery, head, appearance):
    _, ids = track_scene(Tracker(detector, appearance=appearance), render_frames(scenery, [Actor(head, wander)], 40))
    assert ids == {0: [1] * 40}


def test_half_covered_face_keeps_its_id_and_is_marked(detector, scenery, head):
    def cover_upper_half(index, pixels, boxes):
        if 15 <= index < 115:
            left, top, right, bottom = boxes[0].astype(int)
            pixels[top : (top + bottom) // 2, left:right] = 120

    frames = render_frames(scenery, [Actor(head, wander)], 125, draw_foreground=cover_upper_half)
    results, ids = track_scene(Tracker(detector), frames)
    assert ids == {0: [1] * 125}
    assert [results[index].is_detected.tolist() for index in (10, 60, 124)] == [[True], [False], [True]]


@pytest.mark.parametrize("speed", [2, 6])
def test_identical_faces_that_cross_keep_their_ids(any_detector, scenery, head, speed):
    actors = [
        Actor(head, lambda index: (70 + speed * index, 120, 64, 0)),
        Actor(head, lambda index: (250 - speed * index, 124, 64, 0)),
    ]
    _, ids = track_scene(Tracker(any_detector), render_frames(scenery, actors, 180 // speed))
    assert {ids[0][0], ids[1][0]} == {1, 2}
    assert (ids[0][-1], ids[1][-1]) == (ids[0][0], ids[1][0])


def test_face_that_passes_behind_a_pillar_keeps_its_id(detector, scenery, head):
    def draw_pillar(_, pixels, __):
        pixels[:, 115:205] = scenery[::-1, :90]

    actor = Actor(head, lambda index: (45 + 4 * index, 120, 56, 0))
    results, ids = track_scene(Tracker(detector), render_frames(scenery, [actor], 58, draw_foreground=draw_pillar))
    assert set(ids[0]) == {1, None}
    assert (len(results[33]), ids[0][-1]) == (0, 1)


def test_fast_motion_is_followed(any_detector, scenery, head):
    actor = Actor(head, lambda index: (160 + 110 * math.sin(index / 3), 120, 60, 0))
    assert track_scene(Tracker(any_detector), render_frames(scenery, [actor], 30))[1] == {0: [1] * 30}


@pytest.mark.parametrize("entry", range(1, 10))
def test_new_face_is_reported_within_ten_frames(any_detector, scenery, head, entry):
    actor = Actor(head, lambda index: (240, 170, 50, 0) if index >= entry else None)
    assert track_scene(Tracker(any_detector), render_frames(scenery, [actor], entry + 10))[1][0][-1] == 1


def test_track_ends_when_the_face_leaves_or_vanishes(any_detector, scenery, head):
    leaving = Actor(head, lambda index: (230 + 6 * index, 70, 60, 0))
    vanishing = Actor(head, lambda index: (80, 150, 60, 0) if index < 16 else None)
    results, _ = track_scene(Tracker(any_detector), render_frames(scenery, [leaving, vanishing], 30))
    assert [len(result) for result in results[:10] + results[20:]] == [2] * 10 + [0] * 10


def test_max_missed_frames_ends_an_undetected_track(detector, scenery, head):
    actor = Actor(head, lambda index: (160, 120, 70, min(max(4 * (index - 8), 0), 70)))
    counts = [
        len(track_scene(Tracker(detector, max_missed_frames=limit), render_frames(scenery, [actor], 30))[0][-1])
        for limit in (3, 150)
    ]
    assert counts == [0, 1]


def test_cut_ends_tracks_and_finds_new_objects_at_once(detector, scenery, head):
    actor = Actor(head, lambda index: (80, 80, 60, 0) if index < 8 else (130, 110, 60, 0))
    frames = render_frames(lambda index: scenery if index < 8 else scenery[::-1], [actor], 12)
    results, _ = track_scene(Tracker(detector), frames)
    assert [result.track_id.tolist() for result in results] == [[1]] * 8 + [[2]] * 4


def track_clip(path, tracker, frames, frame_rate):
    frames = [pixels for pixels, _ in frames]
    encode_clip(path, frames, milliseconds=[index * 1000 // frame_rate for index in range(len(frames))])
    return [tracker.update(frame) for frame in read_video(path)]


def test_time_lapse_reports_a_face_in_exactly_its_frames(tmp_path, any_detector, scenery, head):
    actor = Actor(head, lambda index: (80, 150, 60, 0) if 2 <= index < 8 else None)
    results = track_clip(tmp_path / "a.mkv", Tracker(any_detector), render_frames(scenery, [actor], 11), 2)
    assert [len(result) for result in results] == [0] * 2 + [1] * 6 + [0] * 3


@pytest.mark.parametrize("frame_rate", [2, 5])
def test_undetected_track_ends_after_five_seconds(tmp_path, detector, scenery, head, frame_rate):
    def cover_upper_half(index, pixels, _):
        if index >= 6:
            pixels[85:120, 125:195] = 120

    frames = render_frames(scenery, [Actor(head, lambda _: (160, 120, 70, 0))], 36, draw_foreground=cover_upper_half)
    results = track_clip(tmp_path / "a.mkv", Tracker(detector), frames, frame_rate)
    assert sum(not box.is_detected for result in results for box in result) == 5 * frame_rate


def test_every_frame_of_a_slide_show_is_a_cut(tmp_path, detector):
    slides = np.random.default_rng(0).integers(0, 256, (20, 12, 16, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    tracker, cuts = Tracker(detector), []
    for frame in read_video(encode_clip(tmp_path / "a.mkv", slides, milliseconds=range(0, 20_000, 1000))):
        tracker.update(frame)
        cuts.append(tracker.is_cut)
    assert cuts == [True] * 20


def test_change_of_size_ends_tracks(detector, scenery, head):
    ((pixels, _),) = render_frames(scenery, [Actor(head, wander)], 1)
    tracker = Tracker(detector)
    assert [tracker.update(item).track_id.tolist() for item in (pixels, pixels, pixels[:-8])] == [[1], [1], [2]]


def test_every_model_is_tracked_with_distinct_ids(detector, scenery, head):
    small = Detector(detector.cascade.replace(label="small"), min_size=40, max_size=62)
    actors = [Actor(head, lambda _: (80, 120, 90, 0)), Actor(head, lambda _: (240, 120, 48, 0))]
    results, ids = track_scene(Tracker([detector.replace(min_size=75), small]), render_frames(scenery, actors, 5))
    assert ids == {0: [1] * 5, 1: [2] * 5}
    assert results[-1].label.tolist() == [detector.cascade.label, "small"]


def test_rotated_face_is_tracked_with_its_angle(detector, scenery, head):
    actor = Actor(head, lambda index: (*wander(index)[:3], 120) if index else None)
    results, ids = track_scene(Tracker(detector.replace(rotations=[0, 120, 240])), render_frames(scenery, [actor], 20))
    assert len(set(ids[0][10:]) - {None}) == 1
    assert results[-1].angle[results[-1].track_id == ids[0][-1]] == pytest.approx([120])


def test_skin_filter_drops_a_blue_face_but_not_a_gray_one(detector, scenery, head):
    ((pixels, _),) = render_frames(np.full_like(scenery, (60, 90, 160)), [Actor(head, wander)], 1)
    gray = np.asarray(Image.fromarray(pixels).convert("L"))
    blue = (gray[..., None] * (0.6, 0.8, 1)).astype(np.uint8)
    assert [len(Tracker(detector, skin_filter=True).update(image)) for image in (pixels, gray, blue)] == [1, 1, 0]
    assert len(Tracker(detector).update(blue)) == 1


def test_frames_of_any_size(detector, scenery, head):
    tracker = Tracker(detector)
    assert len(tracker.update(next(render_frames(scenery, [Actor(head, wander)], 1))[0])) == 1
    for shape in (1, 1), (1, 1), (3, 500, 4):
        result = tracker.update(np.zeros(shape, np.uint8))
        assert (result.xyxy.shape, result.track_id.shape) == ((0, 4), (0,))
    with pytest.raises(ImageError, match="no pixel"):
        tracker.update(np.zeros((0, 5), np.uint8))


@pytest.mark.parametrize("options", [{"appearance": "flow"}, {"scan_period": 0}, {"max_missed_frames": -1}])
def test_invalid_options_are_rejected(detector, options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        Tracker(detector, **options)


def test_model_name_stands_for_its_detector(portrait_path):
    assert Tracker("face").update(portrait_path).track_id.tolist() == [1]
    with pytest.raises(ParameterError, match="model=None"):
        Tracker(None)
