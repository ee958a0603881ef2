"""Crops that the container states, which no decoder applies."""

import struct

import av
import numpy as np
import pytest

from haarvest.video import read_video
from tests.video.clips import copy_video, create_noise_frames, encode_clip


def add_clean_aperture(content, width, height, x_offset, y_offset):
    """Insert a `clap` box into an MP4 file whose index is at its end. The offsets are those of the center."""
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    content = bytearray(content)
    start = content.rindex(b"avcC") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = content.rindex(name, 0, start) - 4
        struct.pack_into(">I", content, offset, struct.unpack_from(">I", content, offset)[0] + len(box))
    return content[:start] + box + content[start:]


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p10le"])
def test_cropped_pixels_are_neither_read_nor_written(tmp_path, pixel_format):
    whole = encode_clip(tmp_path / "whole.mp4", create_noise_frames(3), pixel_format=pixel_format)
    mp4, matroska = tmp_path / "cropped.mp4", tmp_path / "cropped.mkv"
    mp4.write_bytes(add_clean_aperture(whole.read_bytes(), 40, 30, -2, 3))
    with av.open(mp4) as source, av.open(matroska, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    for path in (mp4, matroska):
        for frame, expected in zip(read_video(path), read_video(whole), strict=True):
            np.testing.assert_allclose(frame.gray, expected.gray[12:42, 10:50].astype(int), atol=1)
            assert frame.rgb.shape == (30, 40, 3)
        with av.open(copy_video(path, tmp_path / "out.mp4")) as copy:
            assert [(picture.width, picture.height) for picture in copy.decode()] == [(40, 30)] * 3
