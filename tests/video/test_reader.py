import contextlib
import io
import re
import struct
import threading
import time
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from haarvest.errors import ParameterError, VideoError
from haarvest.video import Frame, read_video
from haarvest.video.frame import Display
from haarvest.video.sources import describe_source, is_video_file
from tests.video.clips import create_noise_frames, encode_clip, serve_loopback_stream

RAMP = np.broadcast_to(np.linspace(0, 255, 64).astype(np.uint8)[None, :, None], (48, 64, 3))


def test_limited_range_luma_matches_the_formula():
    planes = np.full((6, 256), 128, np.uint8)
    planes[:4] = np.arange(256)
    frame = Frame(0, 0.0, 0.04, av.VideoFrame.from_ndarray(planes, "yuv420p"), Display())
    np.testing.assert_array_equal(frame.gray, np.clip(np.rint((planes[:4] - 16.0) * 255 / 219), 0, 255))


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le", "yuv422p10le"])
def test_gray_and_rgb_span_the_full_range(tmp_path, pixel_format, color_range):
    def configure(_, stream):
        stream.cctx.color_range = color_range

    (frame,) = read_video(encode_clip(tmp_path / "a.mkv", [RAMP], "ffv1", pixel_format, configure=configure))
    np.testing.assert_allclose(frame.gray, RAMP[..., 0].astype(int), atol=1)
    np.testing.assert_allclose(frame.rgb, RAMP.astype(int), atol=3)


@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, degrees, is_flipped):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:16, :32] = 255
    path = encode_clip(
        tmp_path / "a.mp4", [pixels] * 2, configure=lambda _, stream: stream.set_display_rotation(degrees, is_flipped)
    )
    expected = np.rot90(pixels, degrees // 90)[:, :: -1 if is_flipped else 1]
    for frame in read_video(path):
        np.testing.assert_array_equal(frame.rgb > 128, expected > 128)
        np.testing.assert_array_equal(frame.gray > 128, expected[..., 0] > 128)


def test_anamorphic_video_has_square_pixels(tmp_path):
    def configure(_, stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    (frame,) = read_video(encode_clip(tmp_path / "a.mp4", [RAMP], configure=configure))
    assert (frame.gray.shape, frame.rgb.shape) == ((48, 96), (48, 96, 3))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "50% of: Mačka 顔 %d.mov"])
def test_variable_frame_rate_times(tmp_path, name):
    milliseconds = [0, 10, 50, 400, 420, 2000]
    frames = list(read_video(str(encode_clip(tmp_path / name, [RAMP] * 6, milliseconds=milliseconds))))
    assert [frame.index for frame in frames] == list(range(6))
    assert [frame.time * 1000 for frame in frames] == pytest.approx(milliseconds)


def test_audio_longer_than_the_video_is_not_truncation(tmp_path):
    path = encode_clip(tmp_path / "a.mkv", [RAMP] * 50, milliseconds=range(0, 500, 10), audio_codec="aac")
    assert len(list(read_video(path))) == 50


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.mkv", "libx264", "yuv420p", {}),
        ("a.webm", "libvpx", "yuv420p", {}),
        ("a.mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
        ("a.avi", "mpeg4", "yuv420p", {}),
        ("a.ts", "libx264", "yuv420p", {}),
        ("a.gif", "gif", "rgb8", {}),
    ],
)
def test_truncated_file_yields_frames_then_an_error(tmp_path, name, codec, pixel_format, options):
    path = encode_clip(tmp_path / name, create_noise_frames(40), codec, pixel_format, **options)
    assert len(list(read_video(path))) == 40
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 6 // 10 + 333])
    frames = []
    with pytest.raises(VideoError, match=rf"{name}.*truncated.*\d+ frames were read"):
        frames.extend(read_video(path))
    assert 5 < len(frames) < 40


@pytest.mark.parametrize(
    ("name", "codec", "key"), [("a.webm", "libvpx", b"\x44\x89\x88"), ("a.flv", "flv", b"duration\0")]
)
def test_overstated_duration_is_a_warning_unless_bytes_are_missing(tmp_path, caplog, name, codec, key):
    path = encode_clip(tmp_path / name, create_noise_frames(25), codec)
    content = bytearray(path.read_bytes())
    offset = content.index(key) + len(key)
    struct.pack_into(">d", content, offset, struct.unpack_from(">d", content, offset)[0] * 1.4)
    path.write_bytes(content)
    assert len(list(read_video(path))) == 25
    assert re.search(rf"{name} ends at .* s, but its header states 1\.40 s", caplog.text)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][20]
    path.write_bytes(content[:cut])
    with pytest.raises(VideoError, match="truncated"):
        list(read_video(path))


def test_partial_download_with_a_zeroed_end_is_truncated(tmp_path):
    path = encode_clip(tmp_path / "a.mkv", create_noise_frames(40))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(VideoError, match="truncated"):
        list(read_video(path))


def test_lost_transport_packet_is_corruption(tmp_path):
    path = encode_clip(tmp_path / "a.ts", create_noise_frames(40))
    content = path.read_bytes()
    path.write_bytes(content[: 188 * 100] + content[188 * 103 :])
    with pytest.raises(VideoError, match="corrupt"):
        list(read_video(path))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.vob", "mpeg2video"), ("a.mxf", "mpeg2video"), ("a.h264", "libx264"), ("a.y4m", "rawvideo")]
)
def test_video_is_recognized_by_its_content(tmp_path, name, codec):
    path = encode_clip(tmp_path / name, create_noise_frames(5), codec).rename(tmp_path / "tape")
    assert is_video_file(path)
    assert [frame.time for frame in read_video(path)] == pytest.approx(np.arange(5) / 25)


def test_other_files_are_not_videos(tmp_path):
    for name, image_format in [
        ("a.jpg", "JPEG"),
        ("a.dng", "TIFF"),
        ("a.pdf", "PDF"),
        ("a.avif", "AVIF"),
        ("a.ico", "ICO"),
    ]:
        Image.fromarray(create_noise_frames(1)[0]).save(tmp_path / name, image_format)
    (tmp_path / "notes.txt").write_text("Some text.\n" * 500)
    (tmp_path / "empty.vob").touch()
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile a.mp4\n")
    video = encode_clip(tmp_path / "a.mp4", [RAMP])
    assert [path for path in [tmp_path, *tmp_path.iterdir()] if is_video_file(path)] == [video]


def test_pixel_aspect_ratio_can_change(tmp_path):
    def encode_part(ratio):
        def configure(_, stream):
            stream.cctx.sample_aspect_ratio = ratio

        return encode_clip(tmp_path / "part.ts", [RAMP] * 150, "mpeg2video", configure=configure).read_bytes()

    (tmp_path / "a.ts").write_bytes(encode_part(Fraction(1)) + encode_part(Fraction(4, 3)))
    assert [frame.gray.shape[1] for frame in read_video(tmp_path / "a.ts")] == [64] * 150 + [85] * 150


def test_rtsp_requests_tcp_first():
    requests = []
    description = "v=0\r\ns=\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"

    def answer_until_setup(connection):
        with connection.makefile("r") as lines:
            while not (request := "".join(iter(lambda: lines.readline().strip(), ""))).startswith("SETUP") and request:
                requests.append(request)
                body = description if request.startswith("DESCRIBE") else ""
                header = f"RTSP/1.0 200 OK\r\nCSeq: {len(requests)}\r\nContent-Length: {len(body)}\r\n\r\n"
                connection.sendall((header + body).encode())
            requests.append(request)

    with serve_loopback_stream(answer_until_setup) as url, pytest.raises(VideoError):
        read_video(url.replace("tcp:", "rtsp:"))
    assert "Transport: RTP/AVP/TCP" in requests[-1]


def test_decoding_continues_after_corrupt_data(tmp_path):
    path = encode_clip(tmp_path / "a.mp4", create_noise_frames(40))
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 4000] = bytes(4000)
    path.write_bytes(content)
    frames = []
    with pytest.raises(VideoError, match="corrupt"):
        frames.extend(read_video(path))
    assert frames[-1].time == pytest.approx(39 / 25)


@pytest.mark.parametrize("content", [None, b"", b"<html>not found</html>"])
def test_unreadable_file_is_rejected_at_once(tmp_path, content):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=r"cannot open .*a\.mp4"):
        read_video(tmp_path / "a.mp4")


def test_invalid_timeout_is_rejected():
    with pytest.raises(ParameterError, match="timeout=0"):
        read_video("a.mp4", timeout=0)


def test_messages_omit_passwords():
    assert describe_source("rtsp://admin:s@cret@127.0.0.1/live") == "rtsp://127.0.0.1/live"


def test_leaving_the_loop_stops_the_decoder_thread(tmp_path):
    for _ in read_video(encode_clip(tmp_path / "a.mp4", create_noise_frames(40))):
        break
    assert "haarvest-decoder" not in [thread.name for thread in threading.enumerate()]


def test_live_stream_drops_frames_for_a_slow_consumer(tmp_path):
    content = encode_clip(tmp_path / "a.ts", create_noise_frames(100)).read_bytes()
    has_first_frame = threading.Event()

    def send_content(connection):
        connection.sendall(content[: len(content) // 2])
        has_first_frame.wait(30)
        connection.sendall(content[len(content) // 2 :])

    with serve_loopback_stream(send_content) as url, read_video(url, timeout=30) as video:
        assert video.is_live
        next(video)
        has_first_frame.set()
        # The consumer is busy until the whole stream is decoded.
        while "haarvest-decoder" in [thread.name for thread in threading.enumerate()]:
            time.sleep(0.01)
        assert [(frame.index, frame.time) for frame in video] == [(99, pytest.approx(99 / 25))]


def test_stalled_stream_times_out():
    has_failed = threading.Event()
    with serve_loopback_stream(lambda _: has_failed.wait(30)) as url:
        with pytest.raises(VideoError, match=r"timeout=0\.2"):
            read_video(url, timeout=0.2)
        has_failed.set()


def test_close_before_the_first_frame_releases_the_source():
    disconnected = threading.Event()

    def send_until_closed(connection):
        connection.sendall(content.getvalue())
        connection.settimeout(5)
        with contextlib.suppress(ConnectionError):
            connection.recv(1)
        disconnected.set()

    content = io.BytesIO()
    content.name = "clip.ts"
    encode_clip(content, create_noise_frames(50))
    with serve_loopback_stream(send_until_closed) as url:
        video = read_video(url)
        video.close()
        assert disconnected.wait(2)
