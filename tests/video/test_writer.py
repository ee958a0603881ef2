import av
import numpy as np
import pytest
from PIL import Image

from haarvest.errors import OutputError, VideoError
from haarvest.video import read_video, write_video
from haarvest.video.writer import WRITABLE_SUFFIXES
from tests.video.clips import copy_video, encode_clip, read_audio_packets

COLORS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [230, 230, 230]]], np.uint8)
PIXELS = COLORS.repeat(24, axis=0).repeat(32, axis=1)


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
        ("in.mkv", "flac", "7.1", ".ts"),
        ("in.mkv", "flac", "6.1", ".ts"),
        ("in.mp4", "aac", "7.1", ".ts"),
    ],
)
def test_audio_that_the_muxer_or_the_encoder_rejects_is_converted(tmp_path, name, audio_codec, audio_layout, suffix):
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


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(("height", "width"), [(47, 63), (48, 63), (47, 64)])
def test_odd_sides_become_even_in_yuv420(tmp_path, height, width, suffix):
    source = encode_clip(tmp_path / "in.mkv", [PIXELS[:height, :width]], "ffv1", "yuv444p")
    (frame,) = read_video(copy_video(source, tmp_path / f"out{suffix}"))
    assert (frame.rgb.shape, frame.picture.format.name) == ((48, 64, 3), "yuv420p")
    np.testing.assert_allclose(frame.rgb[[12, -1]][:, [16, -1]], COLORS.astype(int), atol=8)


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
@pytest.mark.parametrize(("size", "scale"), [(None, 1), ((128, 96), 2)])
def test_frame_of_another_size_is_padded(tmp_path, size, scale, suffix):
    parts = [encode_clip(tmp_path / "part.ts", [pixels] * 5).read_bytes() for pixels in (PIXELS, PIXELS[::2, ::4])]
    (tmp_path / "in.ts").write_bytes(b"".join(parts))
    with write_video(tmp_path / f"out{suffix}", 25) as writer:
        writer.size = size
        for frame in read_video(tmp_path / "in.ts"):
            writer.write(frame, frame.rgb)
    assert frame.rgb.shape == (24, 16, 3)
    first, *_, last = (frame.rgb[::scale, ::scale] for frame in read_video(tmp_path / f"out{suffix}"))
    np.testing.assert_allclose(first[12::24, 16::32], COLORS.astype(int), atol=8)
    np.testing.assert_allclose(last[12::24, 24:48:16], COLORS.astype(int), atol=8)
    assert last[:, :12].max() < 16 > last[:, 52:].max()


def get_color_tags(picture):
    return picture.colorspace, picture.color_primaries, picture.color_trc


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize("tags", [(2, 2, 2), (1, 1, 1), (5, 5, 5), (6, 6, 6), (7, 7, 7), (9, 9, 16)])
def test_color_tags_and_yuv_values_are_those_of_the_source(tmp_path, tags, color_range, suffix):
    def configure(_, stream):
        stream.cctx.colorspace, stream.cctx.color_primaries, stream.cctx.color_trc = tags
        stream.cctx.color_range = color_range

    source = encode_clip(tmp_path / "in.mkv", [PIXELS.repeat(15, axis=0)], "ffv1", configure=configure)
    (expected,), (actual,) = read_video(source), read_video(copy_video(source, tmp_path / f"out{suffix}"))
    assert get_color_tags(actual.picture) == tags
    assert (actual.picture.color_range == 2) == (color_range == 2)
    np.testing.assert_allclose(actual.rgb[180::360, 16::32], expected.rgb[180::360, 16::32].astype(int), atol=4)


@pytest.mark.parametrize(("colorspace", "name"), [(8, "YCgCo"), (14, "ICtCp")])
def test_unsupported_color_matrix_has_luma_but_no_rgb(tmp_path, colorspace, name):
    def configure(_, stream):
        stream.cctx.colorspace = colorspace

    source = encode_clip(tmp_path / "in.mkv", [PIXELS], "libx264", "yuv420p10le", configure=configure)
    (frame,) = read_video(source)
    assert frame.gray[-1, -1] == pytest.approx(230, abs=3)
    with pytest.raises(VideoError, match=rf"in\.mkv.*{name}"):
        copy_video(source, tmp_path / "out.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".gif"])
@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("in.webm", "libvpx-vp9", "yuva420p"),
        ("in.mov", "prores_ks", "yuva444p10le"),
        ("in.mov", "qtrle", "argb"),
        ("in.mkv", "ffv1", "yuva420p"),
    ],
)
def test_pixels_hidden_by_alpha_are_erased(tmp_path, name, codec, pixel_format, suffix):
    pixels = np.dstack([PIXELS, np.full((48, 64), 255, np.uint8)])
    pixels[:, 32:, 3] = 0
    source = encode_clip(tmp_path / name, [pixels] * 2, codec, pixel_format)
    for frame in read_video(source):
        assert frame.gray[:, 36:].max() < 4 > frame.rgb[:, 36:].max()
    target = copy_video(source, tmp_path / f"out{suffix}")
    with av.open(target) as container:  # This decoder ignores the alpha of VP9.
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    assert stored[:, 40:].max() < 12
    np.testing.assert_allclose(stored[12::24, 16], COLORS[:, 0].astype(int), atol=8)
    if suffix == ".webm":
        assert next(read_video(target)).convert_for_encoding()[12, 16::32, 3] == pytest.approx([255, 0], abs=2)


@pytest.mark.parametrize("options", [{}, {"loop": 0}, {"loop": 3}])
def test_gif_keeps_delays_and_loop_count_but_no_hidden_color(tmp_path, options):
    images = [
        Image.fromarray(np.repeat([[index, 3]], 8, axis=0).repeat(8, axis=1).astype(np.uint8)) for index in (0, 1, 2)
    ]
    for image in images:
        image.putpalette(COLORS.tobytes())
    options |= {"duration": [30, 250, 70], "transparency": 3, "optimize": False}
    images[0].save(tmp_path / "in.gif", save_all=True, append_images=images[1:], **options)
    target = copy_video(tmp_path / "in.gif", tmp_path / "out.gif")
    frames = list(read_video(target))
    assert [frame.duration for frame in frames] == pytest.approx([0.03, 0.25, 0.07])
    assert [frame.rgb[0, -1].tolist() for frame in frames] == [[0, 0, 0]] * 3
    with Image.open(target) as image:
        assert image.info.get("loop") == options.get("loop")


def test_omitted_video_stream_is_named(tmp_path, caplog):
    with av.open(tmp_path / "in.mkv", "w") as container:
        streams = [container.add_stream("ffv1", 25, width=64, height=48) for _ in range(2)]
        for stream in streams:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS)) + stream.encode(None))
    copy_video(tmp_path / "in.mkv", tmp_path / "out.mp4")
    assert caplog.messages == [f"out.mp4 omits these streams of {tmp_path / 'in.mkv'}: 1 (video)"]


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
def test_invalid_output_is_rejected(tmp_path, name, message):
    with pytest.raises(OutputError, match=message):
        copy_video(encode_clip(tmp_path / "in.mp4", [PIXELS]), tmp_path / name)
