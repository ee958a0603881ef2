"""Concatenated files and edit lists."""

import struct

import av
import numpy as np
import pytest

from haarvest.errors import VideoError
from haarvest.video import read_video
from tests.video.clips import copy_video, encode_clip, read_audio_samples


def create_numbered_frames(count):
    """Each frame shows its index in binary, as eight bars."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1)
    return np.broadcast_to(255 * bits.repeat(8, axis=1)[:, None, :, None], (count, 48, 64, 3))


def read_frame_numbers(path):
    return [np.packbits(frame.gray[24, 4::8] > 128).item() for frame in read_video(path)]


def create_tone(seconds, intervals, sample_rate=48_000, frequency=1000):
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    return np.sin(2 * np.pi * frequency * times) * sum((start <= times) & (times < end) for start, end in intervals) / 2


def find_onsets(path):
    """Return the times, from the first frame, at which a tone starts."""
    start_time, samples = read_audio_samples(path)
    times = start_time + np.flatnonzero(np.abs(samples) > 0.2) / 48_000
    return times[np.diff(times, prepend=-1) > 0.1].tolist()


def concatenate_clips(path, codec, parts):
    """Each of `parts` is the options of a 2 s clip whose tone starts at 1 s."""
    contents = []
    for options in parts:
        samples = create_tone(2, [(1, 1.2)], options.get("sample_rate", 48_000))
        contents.append(
            encode_clip(path, create_numbered_frames(50), codec, audio_samples=samples, **options).read_bytes()
        )
    path.write_bytes(b"".join(contents))
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(
    ("name", "codec", "parts"),
    [
        ("in.ts", "libx264", [{}] * 3),
        ("in.mpg", "mpeg2video", [{}] * 2),
        ("in.mkv", "libx264", [{}] * 2),
        ("in.ts", "libx264", [{}, {"output_ts_offset": "500"}, {"output_ts_offset": "100"}]),
        ("in.ts", "libx264", [{"audio_codec": "aac"}] * 3),
        ("in.mpg", "mpeg2video", [{"audio_codec": "mp2"}] * 2),
        ("in.ts", "libx264", [{"audio_codec": "aac"}, {"audio_codec": "aac", "output_ts_offset": "500"}]),
        ("in.ts", "libx264", [{"audio_codec": "aac"}, {}, {"audio_codec": "aac"}]),
        ("in.ts", "libx264", [{}, {"audio_codec": "aac"}]),
        ("in.ts", "libx264", [{"audio_codec": "aac"}, {"audio_codec": "aac", "sample_rate": 44_100}]),
    ],
)
def test_concatenated_files_keep_their_duration_and_synchronization(tmp_path, name, codec, parts, suffix):
    source = concatenate_clips(tmp_path / name, codec, parts)
    target = copy_video(source, tmp_path / f"out{suffix}")
    for path in (source, target):
        times = np.array([frame.time for frame in read_video(path)])
        times -= times[0]
        assert times == pytest.approx(np.arange(50 * len(parts)) / 25, abs=0.05 * (len(parts) - 1))
    if expected := [times[50 * index + 25] for index, part in enumerate(parts) if "audio_codec" in part]:
        assert find_onsets(target) == pytest.approx(expected, abs=0.015)


def test_concatenated_files_can_number_their_streams_differently(tmp_path):
    source = concatenate_clips(tmp_path / "in.ts", "libx264", [{}, {"mpegts_start_pid": "400"}])
    assert read_frame_numbers(source)[49:99] == list(range(50))  # FFmpeg returns the first file's last packet last.


def set_edit_list(path, edits):
    """Give each track of an MP4 file the `edits`: (start, end) in seconds, or (None, length) for an empty edit."""

    def rewrite_boxes(content, priming=0, timescale=0):
        result = b""
        while content:
            size, kind = struct.unpack_from(">I4s", content)
            body, content = content[8:size], content[size:]
            if kind == b"trak":
                timescale = struct.unpack_from(">I", body, body.index(b"mdhd") + 16)[0]
                priming = struct.unpack_from(">i", body, body.index(b"elst") + 16)[0]
            if kind in (b"moov", b"trak", b"edts"):
                body = rewrite_boxes(body, priming, timescale)
            elif kind == b"elst":
                body = struct.pack(">II", 0, len(edits))
                for start, end in edits:
                    media_time = -1 if start is None else priming + round(start * timescale)
                    body += struct.pack(">IiI", round((end - (start or 0)) * 1000), media_time, 1 << 16)
            result += struct.pack(">I4s", len(body) + 8, kind) + body
        return result

    path.write_bytes(rewrite_boxes(path.read_bytes()))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("audio_codec", ["aac", "pcm_s16le"])
@pytest.mark.parametrize(
    "edits",
    [
        [(1.2, 4)],
        [(0.04, 4)],
        [(0, 2.6)],
        [(None, 0.4), (0.4, 2.6)],
        [(0.4, 1), (2, 3)],
        [(0, 0.6), (1, 1.4), (2.04, 2.6), (3.2, 3.6)],
    ],
)
def test_output_stores_only_what_an_edit_list_plays(tmp_path, edits, audio_codec, suffix):
    played = [edit for edit in edits if edit[0] is not None]
    bounds = [0, *np.ravel(played), 4]
    hidden = [(start + 0.003, end - 0.003) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
    markers = [(start + 0.2, start + 0.24) for start, _ in played]
    samples = create_tone(4, hidden, frequency=6000) + create_tone(4, markers)
    source = encode_clip(
        tmp_path / "in.mov",
        create_numbered_frames(100),
        audio_codec=audio_codec,
        audio_samples=samples,
        movie_timescale="1000",
    )
    set_edit_list(source, edits)
    target = copy_video(source, tmp_path / f"out{suffix}")
    expected = [index for start, end in played for index in range(round(start * 25), round(end * 25))]
    assert read_frame_numbers(target) == expected
    lengths = [end - start for start, end in played]
    assert find_onsets(target) == pytest.approx(np.cumsum([0.2, *lengths[:-1]]), abs=0.025)
    with av.open(target, container_options={"ignore_editlist": "1"} if suffix == ".mp4" else {}) as container:
        container.streams.audio[0].cctx.flags2 |= av.codec.context.Flags2.skip_manual
        stored = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    stored = stored / (32768 if stored.dtype == np.int16 else 1)
    assert len(stored) / 48_000 == pytest.approx(sum(lengths), abs=0.5)
    assert np.abs(np.diff(stored, 2)).max() < 0.12  # 0.29 for the hidden tone


def test_fragmented_file_drops_what_precedes_its_edit_list(tmp_path):
    samples = create_tone(2, [(0, 0.78), (1, 1.2)])
    source = tmp_path / "in.mp4"
    options = {"movflags": "frag_keyframe+delay_moov", "output_ts_offset": "-0.8"}
    encode_clip(source, create_numbered_frames(50), audio_codec="aac", audio_samples=samples, **options)
    target = copy_video(source, tmp_path / "out.mkv")
    assert read_frame_numbers(target) == list(range(20, 50))
    assert find_onsets(target) == pytest.approx([0.2], abs=0.025)


@pytest.mark.parametrize("options", [{}, {"audio_codec": "aac"}])
def test_unread_part_of_concatenated_flv_files_is_an_error(tmp_path, options):
    assert read_frame_numbers(concatenate_clips(tmp_path / "one.flv", "libx264", [options])) == list(range(50))
    with pytest.raises(VideoError, match=r"two\.flv is a concatenation of FLV files.*50 frames were read"):
        read_frame_numbers(concatenate_clips(tmp_path / "two.flv", "libx264", [options] * 2))
