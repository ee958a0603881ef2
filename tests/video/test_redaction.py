import errno
import itertools

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageSequence

from haarvest import read_image, read_video
from haarvest.errors import OutputError, ParameterError, VideoError
from haarvest.video import Redactor
from tests.video.clips import encode_clip, read_audio_packets
from tests.video.scenes import Actor, render_frames

PLAIN = np.full((120, 160, 3), 170, np.uint8)


@pytest.fixture(scope="module")
def redactor(model_path):
    return Redactor(model_path, color="#00ff00", min_size=40, min_neighbors=4, threads=1)


@pytest.fixture(scope="module")
def photo(head):
    return next(render_frames(PLAIN, [Actor(head, lambda _: (50, 60, 50, 0))], 1))


def is_covered(pixels, box):
    left, top, right, bottom = np.maximum(box, 0).astype(int)
    return bool((abs(pixels[top:bottom, left:right, :3] - np.array([0, 255, 0])) < 30).all())


@pytest.mark.parametrize("angle", [0, 90, 150])
def test_face_at_any_angle_is_covered_and_the_rest_is_unchanged(redactor, head, angle):
    pixels, boxes = next(render_frames(PLAIN, [Actor(head, lambda _: (50, 60, 50, angle))], 1))
    redacted, count = redactor.redact_image(pixels)
    assert count == 1
    assert is_covered(redacted, boxes[0] + (-5, -5, 5, 5))
    assert not is_covered(pixels, boxes[0])
    np.testing.assert_array_equal(redacted[:, 125:], pixels[:, 125:])


def test_jpeg_loses_location_and_embedded_images_but_keeps_its_date(tmp_path, redactor, photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:02:03 04:05:06"
    image = Image.fromarray(np.rot90(photo[0]))
    image.save(
        tmp_path / "in.jpg", "MPO", save_all=True, append_images=[image], exif=exif, comment="secret", xmp=b"secret"
    )
    assert redactor.redact_file(tmp_path / "in.jpg", tmp_path / "out.jpg") == 1
    content = (tmp_path / "out.jpg").read_bytes()
    assert (content.count(b"\xff\xd8\xff"), b"secret" in content) == (1, False)
    assert b"2020:02:03 04:05:06" in content
    assert is_covered(read_image(tmp_path / "out.jpg"), photo[1][0])


@pytest.mark.parametrize("suffix", [".tif", ".webp", ".png", ".gif"])
def test_every_page_or_animation_frame_is_covered(tmp_path, redactor, photo, suffix):
    first, second = Image.fromarray(photo[0]), Image.fromarray(photo[0] - photo[0] // 8)
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=[second], duration=100)
    redactor.redact_file(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as image:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    assert [is_covered(frame, photo[1][0]) for frame in frames] == [True, True]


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


@pytest.fixture
def source_directory(tmp_path, photo):
    (tmp_path / "in/sub").mkdir(parents=True)
    Image.fromarray(photo[0]).save(tmp_path / "in/a.png")
    Image.fromarray(PLAIN).save(tmp_path / "in/sub/a.png")
    encode_clip(tmp_path / "in/sub/clip.flv", [photo[0]] * 2)
    (tmp_path / "in/bad.jpg").write_text("not an image")
    (tmp_path / "in/notes.txt").write_text("private")
    return tmp_path / "in"


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("name", ["out", "empty", "in/out"])
def test_directory_is_mirrored_without_failed_or_other_files(tmp_path, redactor, source_directory, name):
    (tmp_path / "empty").mkdir()
    results = redactor.redact_directory(source_directory, tmp_path / name)
    outcomes = [(result.source.name, result.face_count, result.error is not None) for result in results]
    assert outcomes == [("a.png", 1, False), ("bad.jpg", 0, True), ("a.png", 0, False), ("clip.flv", 1, False)]
    assert sorted(read_files(tmp_path / name)) == ["a.png", "sub/a.png", "sub/clip.flv.mp4"]


def test_file_that_cannot_be_encoded_does_not_end_a_directory_run(tmp_path, redactor):
    (source := tmp_path / "in").mkdir()
    image = Image.fromarray(PLAIN)
    image.save(source / "animation.jpg", "WEBP", save_all=True, append_images=[image.rotate(10)])
    image.save(source / "photo.jpg")
    encode_clip(tmp_path / "wide.mkv", [np.zeros((2, 16_400, 3), np.uint8)], "ffv1").rename(source / "wide.mkv")
    Image.new("L", (16_400, 2)).save(source / "wide.webp", "PNG")
    animation, photo, *wide = redactor.redact_directory(source, tmp_path / "out")
    assert ("2 frames" in animation.error, photo.error) == (True, None)
    assert [result.error.startswith(f"cannot encode {result.source}") for result in wide] == [True, True]
    assert list(read_files(tmp_path / "out")) == ["photo.jpg"]


def test_full_disk_ends_a_directory_run(tmp_path, redactor, source_directory, monkeypatch):
    def fail_to_save(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", fail_to_save)
    with pytest.raises(OutputError, match="out: No space left"):
        redactor.redact_directory(source_directory, tmp_path / "out")


def test_error_names_the_file_once_as_it_was_given(tmp_path, redactor, source_directory, monkeypatch):
    (source_directory / "a.png").write_bytes((source_directory / "a.png").read_bytes()[:500])
    monkeypatch.chdir(tmp_path)
    result = redactor.redact_directory("in", "out")[0]
    assert result.error.startswith(f"cannot read the image {result.source}: ")
    assert (result.source.is_absolute(), result.error.count("a.png")) == (False, 1)


def test_cluster_gives_the_same_files(tmp_path, redactor, source_directory):
    import distributed

    expected = redactor.redact_directory(source_directory, tmp_path / "local")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        actual = redactor.redact_directory(source_directory, tmp_path / "remote", scheduler=cluster.scheduler_address)
    assert actual == expected
    assert read_files(tmp_path / "remote") == read_files(tmp_path / "local")


def test_interrupted_directory_run_leaves_nothing(tmp_path, redactor, source_directory):
    def interrupt_after_one_file(items, *_):
        yield next(items)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        redactor.redact_directory(source_directory, tmp_path / "out", progress=interrupt_after_one_file)
    assert list(tmp_path.iterdir()) == [source_directory]


def test_inputs_are_never_overwritten(redactor, source_directory):
    before = read_files(source_directory)
    for output in source_directory, source_directory / "sub":
        with pytest.raises(OutputError, match="new or empty"):
            redactor.redact_directory(source_directory, output)
    with pytest.raises(OutputError, match="it is the input"):
        redactor.redact_file(source_directory / "a.png", source_directory / "sub/../a.png")
    assert read_files(source_directory) == before


@pytest.mark.parametrize("options", [{"margin": -1}, {"color": "blur"}, {"scan_period": 0}])
def test_invalid_options_are_refused(model_path, options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        Redactor(model_path, **options)
