import itertools

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from haarvest import read_video
from haarvest.errors import ParameterError, VideoError
from haarvest.video import Redactor
from tests.tracking.scenes import PLAIN, Actor, find_covered_frames, is_covered, render_frames
from tests.video.clips import encode_clip, read_audio_packets


@pytest.mark.parametrize("angle", [0, 90, 150])
def test_face_at_any_angle_is_covered_and_the_rest_is_unchanged(redactor, head, angle):
    pixels, boxes = next(render_frames(PLAIN, [Actor(head, lambda _: (50, 60, 50, angle))], 1))
    redacted, count = redactor.redact_image(pixels)
    assert count == 1
    assert is_covered(redacted, boxes[0] + (-5, -5, 5, 5))
    assert not is_covered(pixels, boxes[0])
    np.testing.assert_array_equal(redacted[:, 125:], pixels[:, 125:])


def test_face_is_covered_from_its_first_frame_to_its_last(tmp_path, redactor, scenery, head):
    def hide_eyes(index, pixels, boxes):
        if index < 50:  # Longer than the hold, so that only tracking backward can cover it.
            left, top, right, bottom = np.maximum(boxes[0], 0).astype(int)
            pixels[top : (top + bottom) // 2, left:right] = 120

    actor = Actor(head, lambda index: (-25 + 3 * index, 60 + 15 * np.sin(index / 6), 50, 0))
    frames, boxes = zip(*render_frames(scenery[:120, :240], [actor], 97, draw_foreground=hide_eyes), strict=True)
    source = encode_clip(tmp_path / "in.mp4", frames, audio_codec="aac")
    redactor.redact_file(source, tmp_path / "out.mp4")
    redacted = list(read_video(tmp_path / "out.mp4"))
    assert [frame.index for frame in redacted if not is_covered(frame.rgb, boxes[frame.index][0])] == []
    assert not is_covered(redacted[20].rgb, boxes[70][0])
    assert [frame.time for frame in redacted] == [frame.time for frame in read_video(source)]
    assert read_audio_packets(tmp_path / "out.mp4") == read_audio_packets(source)


def test_face_that_resembles_its_inversion_is_covered_in_video(tmp_path, data_directory):
    """For this face, the cascade alone scores 180 degrees above upright."""
    from benchmarks.video import create_scenes, read_backgrounds

    frames, boxes = zip(
        *create_scenes(2, next(itertools.islice(read_backgrounds((320, 240)), 2, None)))["new face"], strict=True
    )
    Redactor(color="#00ff00", threads=1).redact_file(encode_clip(tmp_path / "in.mp4", frames), tmp_path / "out.mp4")
    assert all(is_covered(frame.rgb, boxes[-1][0]) for frame in list(read_video(tmp_path / "out.mp4"))[3:])


def test_rotated_ten_bit_video_keeps_its_depth(tmp_path, redactor, photo):
    source = encode_clip(
        tmp_path / "in.mov",
        [np.rot90(photo[0])] * 2,
        pixel_format="yuv420p10le",
        configure=lambda _, stream: stream.set_display_rotation(-90),
    )
    redactor.redact_file(source, tmp_path / "out.mov")
    for frame, original in zip(read_video(tmp_path / "out.mov"), read_video(source), strict=True):
        assert is_covered(frame.rgb, photo[1][0])
        assert frame.gray[:, 130:].mean() == pytest.approx(original.gray[:, 130:].mean(), abs=1)
    with av.open(tmp_path / "out.mov") as container:
        assert container.streams.video[0].cctx.pix_fmt == "yuv420p10le"


def test_truncated_video_leaves_no_output(tmp_path, redactor, scenery):
    source = encode_clip(tmp_path / "in.mkv", [np.roll(scenery[:48, :64], 9 * index) for index in range(50)])
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    with pytest.raises(VideoError, match="truncated"):
        redactor.redact_file(source, tmp_path / "out.mkv")
    assert list(tmp_path.iterdir()) == [source]


def test_every_model_applies(tmp_path, stock_directory, model_path, photo):
    other = stock_directory / "haarcascade_russian_plate_number.xml"
    source = encode_clip(tmp_path / "in.mp4", [photo[0]] * 2)
    for models, is_expected in ([model_path, other], True), ((other, model_path), True), ([other], False):
        redactor = Redactor(models, color="#00ff00", min_size=40, rotations=[0])
        redactor.redact_file(source, tmp_path / "out.mp4")
        assert is_covered(redactor.redact_image(photo[0])[0], photo[1][0]) == is_expected
        assert find_covered_frames(read_video(tmp_path / "out.mp4"), photo[1][0]) == [0, 1] * is_expected


def test_video_covers_what_each_frame_covers_as_a_photo(tmp_path, scenery, head):
    """Faces last one frame each, without a cut. Some are marginal."""
    rng = np.random.default_rng(0)
    states = rng.uniform((25, 25, 16, -180), (135, 95, 32, 180), (16, 4))
    faint = Image.blend(head, Image.new("RGBA", head.size, (128, 128, 128, 255)), 0.4)
    frames = [pixels for pixels, _ in render_frames(scenery[:120, :160], [Actor(faint, states.__getitem__)], 16)]
    source, redactor = encode_clip(tmp_path / "in.mp4", frames), Redactor(color="#00ff00", threads=1)
    redactor.redact_file(source, tmp_path / "out.mp4")
    masks = [(redactor.redact_image(frame.rgb)[0] == (0, 255, 0)).all(axis=2) for frame in read_video(source)]
    assert sum(mask.any() for mask in masks) >= 8
    for frame, mask in zip(read_video(tmp_path / "out.mp4"), masks, strict=True):
        # The encoder blurs the edges.
        interior = np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.MinFilter(3))) > 0
        assert np.all(abs(frame.gray[interior] - 150.0) < 25), frame.index


@pytest.mark.parametrize(("frame_rate", "expected"), [(25, range(5, 39)), (10, range(14, 30)), (2, range(19, 25))])
def test_hold_lasts_the_same_time_at_any_frame_rate(tmp_path, redactor, scenery, head, frame_rate, expected):
    actor = Actor(head, lambda index: (100, 60, 44, 0) if 20 <= index < 24 else None)
    frames, boxes = zip(*render_frames(scenery[40:160, 40:240], [actor], 42), strict=True)
    milliseconds = [index * 1000 // frame_rate for index in range(42)]
    redactor.redact_file(encode_clip(tmp_path / "in.mkv", frames, milliseconds=milliseconds), tmp_path / "out.mkv")
    assert find_covered_frames(read_video(tmp_path / "out.mkv"), boxes[20][0]) == list(expected)


@pytest.mark.parametrize("x", [80, 20], ids=["center", "border"])
@pytest.mark.parametrize("frame_milliseconds", [40, 500])
def test_hold_ends_at_a_cut(tmp_path, redactor, scenery, head, x, frame_milliseconds):
    actor = Actor(head, lambda index: (x + 6 * (5 - index) * (x < 25) + 6, 60, 50, 0) if 3 <= index < 9 else None)
    scenes = [scenery[119::-1, :160], scenery[:120, :160]]
    frames, boxes = zip(*render_frames(lambda index: scenes[3 <= index < 9], [actor], 12), strict=True)
    source = encode_clip(tmp_path / "in.mkv", frames, milliseconds=[index * frame_milliseconds for index in range(12)])
    redactor.redact_file(source, tmp_path / "out.mkv")
    written = [frame.rgb for frame in read_video(tmp_path / "out.mkv")]
    has_fill = [bool((abs(pixels - np.array([0, 255, 0])) < 30).all(axis=2).any()) for pixels in written]
    assert has_fill == [False] * 3 + [True] * 6 + [False] * 3
    assert all(is_covered(written[index], boxes[index][0]) for index in range(3, 9))


def test_hold_ends_at_a_change_of_size_and_the_largest_size_is_kept(tmp_path, redactor, photo):
    clips = [
        encode_clip(tmp_path / "part.h264", [pixels] * 4).read_bytes()
        for pixels in (photo[0], np.tile(PLAIN, (2, 2, 1)))
    ]
    (tmp_path / "in.h264").write_bytes(b"".join(clips))
    redactor.redact_file(tmp_path / "in.h264", tmp_path / "out.mp4")
    frames = list(read_video(tmp_path / "out.mp4"))
    assert find_covered_frames(frames, 2 * photo[1][0]) == [0, 1, 2, 3]
    assert (frames[4].gray.shape, np.ptp(frames[4].gray) < 10) == ((240, 320), True)


@pytest.mark.parametrize("options", [{"model": []}, {"margin": -1}, {"color": "blur"}, {"scan_period": 0}])
def test_invalid_options_are_refused(model_path, options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        Redactor(**{"model": model_path} | options)
