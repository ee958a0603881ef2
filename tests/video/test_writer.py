import av
import numpy as np
import pytest

from haarvest.errors import OutputError
from haarvest.video import read_video, write_video
from haarvest.video.writer import WRITABLE_SUFFIXES
from tests.video.clips import encode_clip, read_audio_packets

COLORS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [230, 230, 230]]], np.uint8)
PIXELS = COLORS.repeat(24, axis=0).repeat(32, axis=1)


def copy_video(source, target):
    with read_video(source) as video, write_video(target, video.frame_rate, source) as writer:
        for frame in video:
            writer.write(frame, frame.rgb)
    return target


@pytest.mark.parametrize("suffix", sorted(WRITABLE_SUFFIXES))
def test_every_format_keeps_colors_times_and_audio(tmp_path, suffix):
    source = encode_clip(tmp_path / "in.mp4", [PIXELS] * 25, audio_codec="aac")
    frames = list(read_video(copy_video(source, tmp_path / f"out{suffix}")))
    assert [frame.time - frames[0].time for frame in frames] == pytest.approx(np.arange(25) / 25, abs=0.002)
    np.testing.assert_allclose(frames[-1].rgb[12::24, 16::32], COLORS.astype(int), atol=6)
    if suffix != ".gif":
        assert read_audio_packets(tmp_path / f"out{suffix}")[-1][0] == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("name", "audio_codec", "audio_layout", "suffix"),
    [
        ("in.avi", "pcm_s16le", "stereo", ".mp4"),
        ("in.avi", "adpcm_ima_wav", "stereo", ".mkv"),
        ("in.ts", "ac3", "5.1(side)", ".webm"),
        ("in.ts", "aac", "stereo", ".avi"),
        ("in.mkv", "flac", "mono", ".mov"),
    ],
)
def test_audio_that_the_muxer_or_the_encoder_refuses_is_converted(tmp_path, name, audio_codec, audio_layout, suffix):
    source = encode_clip(tmp_path / name, [PIXELS] * 25, audio_codec=audio_codec, audio_layout=audio_layout)
    with av.open(copy_video(source, tmp_path / f"out{suffix}")) as container:
        frames = list(container.decode(audio=0))
    assert sum(frame.samples / frame.sample_rate for frame in frames) == pytest.approx(1, abs=0.12)
    assert frames[0].layout.nb_channels == av.AudioLayout(audio_layout).nb_channels


def test_damaged_audio_packet_is_skipped(tmp_path):
    source = encode_clip(tmp_path / "in.mp4", [PIXELS] * 25, audio_codec="aac")
    _, packet = read_audio_packets(source)[10]
    source.write_bytes(source.read_bytes().replace(packet, b"\x55" * len(packet)))
    with pytest.raises(av.FFmpegError), av.open(source) as container:
        list(container.decode(audio=0))
    assert read_audio_packets(copy_video(source, tmp_path / "out.webm"))[-1][0] == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_and_audio_packets_are_unchanged(tmp_path, suffix):
    milliseconds = [0, 10, 50, 400, 420, 2000]
    source = encode_clip(tmp_path / f"in{suffix}", [PIXELS] * 6, milliseconds=milliseconds, audio_codec="aac")
    target = copy_video(source, tmp_path / f"out{suffix}")
    assert [frame.time for frame in read_video(target)] == [frame.time for frame in read_video(source)]
    assert read_audio_packets(target) == read_audio_packets(source)


def test_odd_sides_and_bt709_colors(tmp_path):
    def configure(_, stream):
        stream.cctx.colorspace = 1

    source = encode_clip(tmp_path / "in.mkv", [PIXELS[:47, :63]], "ffv1", "yuv444p", configure=configure)
    (expected,), (actual,) = read_video(source), read_video(copy_video(source, tmp_path / "out.mp4"))
    assert actual.rgb.shape == (47, 63, 3)
    np.testing.assert_allclose(actual.rgb[12::24, 16::32], expected.rgb[12::24, 16::32].astype(int), atol=3)


def test_location_is_dropped_and_creation_time_is_kept(tmp_path):
    def configure(container, _):
        container.metadata.update(location="+48.8577+002.2950/", creation_time="2020-02-03T04:05:06.000000Z")

    source = encode_clip(tmp_path / "in.mp4", [PIXELS], configure=configure)
    with av.open(source) as before, av.open(copy_video(source, tmp_path / "out.mp4")) as after:
        assert "location" in before.metadata
        assert not any("location" in key for key in after.metadata)
        assert after.metadata["creation_time"] == before.metadata["creation_time"]


def test_interruption_leaves_no_file(tmp_path):
    source = encode_clip(tmp_path / "in.mp4", [PIXELS] * 3)
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "out.mp4", 25, source) as writer:
        for frame in read_video(source):
            writer.write(frame, frame.rgb)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(("name", "message"), [("in.mp4", "it is the input"), ("out.xyz", r"one of \.mp4")])
def test_invalid_output_is_refused(tmp_path, name, message):
    with pytest.raises(OutputError, match=message):
        copy_video(encode_clip(tmp_path / "in.mp4", [PIXELS]), tmp_path / name)
