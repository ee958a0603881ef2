"""Decoding the video stream of a source, with a report of any damage at the end."""

import logging
import struct
from collections.abc import Generator, Iterator
from pathlib import Path

lazy import av

from haarvest.errors import VideoError
from haarvest.video.frame import Display, Frame
from haarvest.video.sources import MP4_DEMUXER, Source, describe_source, open_source, select_video_streams
from haarvest.video.timeline import Packet, demux_continuously, get_duration, get_start_time
from haarvest.video.truncation import has_incomplete_ending, has_stated_size, has_unread_flv

# A file is shorter than its header states if its packets end earlier by both of these margins.
_DURATION_TOLERANCE_SECONDS = 0.25
_DURATION_TOLERANCE_FRAMES = 3
# FFmpeg's own VP8 and VP9 decoders ignore the alpha plane.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
# Where transport streams are concatenated, one of this many packets before the key frame is flagged as corrupt.
_JOIN_PACKET_COUNT = 2

_logger = logging.getLogger(__name__)


def _create_codec_context(stream: av.VideoStream) -> av.VideoCodecContext:
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if not has_alpha or stream.cctx.name not in _ALPHA_DECODERS:
        return stream.cctx
    context = av.CodecContext.create(_ALPHA_DECODERS[stream.cctx.name], "r")
    assert isinstance(context, av.VideoCodecContext)
    for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(context, name, getattr(stream.cctx, name))
    return context


class Decoder:
    """The main video stream of an open source.

    Attributes:
        is_live: Whether the source is a camera or a stream with no known duration.
        duration: The length in seconds that the source states, or `None`.
        frame_rate: The nominal frames per second.
    """

    def __init__(self, source: Source, *, timeout: float | None = None, thread_count: int = 0) -> None:
        self._name = describe_source(source)
        self._container = container = open_source(source, timeout)
        streams = select_video_streams(container)
        if not streams or streams[0].cctx is None:
            container.close()
            raise VideoError(f"cannot open {self._name}: it has no video stream that can be decoded")
        self._stream = streams[0]
        self.duration = get_duration(container)
        self._path = Path(source) if not isinstance(source, int) and Path(source).is_file() else None
        self.is_live = self.duration is None and self._path is None
        self.frame_rate = float(self._stream.guessed_rate or 25)
        self._context = _create_codec_context(self._stream)
        # Frame threads delay each frame, so a live source uses slice threads only.
        self._context.thread_type = "SLICE" if self.is_live else "AUTO"
        self._context.thread_count = thread_count
        # Decoders apply only the crop in the bitstream, not MP4's `clap` or Matroska's PixelCrop.
        self._crop = self._stream.cctx.coded_side_data.get("frame_cropping")
        self._start_time = get_start_time(container)
        self._frame_count = 0
        self._error_reason: str | None = None

    def decode_frames(self) -> Generator[Frame]:
        """Yield every frame that can be decoded, close the source, and raise `VideoError` if it is damaged."""
        display, next_time = None, 0.0
        with self._container:
            is_mp4 = self._container.format.name == MP4_DEMUXER
            coded_aspect_ratio = self._context.sample_aspect_ratio
            for picture in self._decode_pictures():
                display = display or Display.read(self._stream, picture)
                if picture.key_frame and (ratio := self._context.sample_aspect_ratio) and ratio != coded_aspect_ratio:
                    display, coded_aspect_ratio = display._replace(pixel_aspect_ratio=float(ratio)), ratio
                if picture.is_corrupt or picture.decode_error_flags:
                    self._record_corruption()
                timestamp = picture.best_effort_timestamp
                time = next_time if timestamp is None else float(timestamp * self._stream.time_base) - self._start_time
                if is_mp4 and round(time, 6) < 0:  # See `get_start_time`.
                    continue
                duration = float(picture.duration * self._stream.time_base) or 1 / self.frame_rate
                yield Frame(self._frame_count, round(time, 6), duration, picture, display, self._name)
                self._frame_count += 1
                next_time = time + duration
        if self._error_reason is not None:
            raise VideoError(f"{self._name} {self._error_reason}; {self._frame_count} frames were read")
        if self._frame_count == 0:
            raise VideoError(f"{self._name} has no frame that can be decoded")

    def close(self) -> None:
        """Close a source that `decode_frames` has not started to read."""
        self._container.close()

    def _record_corruption(self) -> None:
        # Lost packets, and a start between two key frames, are normal in a live stream.
        if not self.is_live and self._error_reason is None:
            self._error_reason = f"is corrupt or truncated near frame {self._frame_count}"

    def _decode_pictures(self) -> Iterator[av.VideoFrame]:
        end_time, packet_count, byte_offset = 0.0, 0, 0
        flagged_index: int | None = None
        join_packet_count = _JOIN_PACKET_COUNT if self._container.format.name == "mpegts" else 0
        try:
            for packet in demux_continuously(self._container):
                byte_offset = max(byte_offset, packet.pos or 0)
                if packet.pts is not None:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index != self._stream.index:
                    continue
                if flagged_index is not None and packet_count - flagged_index > join_packet_count:
                    self._record_corruption()
                elif packet.is_keyframe:
                    flagged_index = None
                if packet.is_corrupt and flagged_index is None:
                    flagged_index = packet_count
                packet_count += 1
                yield from self._decode_packet(packet)
        except av.FFmpegError as error:
            self._error_reason = f"cannot be read to its end ({error.strerror})"
        if flagged_index is not None:
            self._record_corruption()
        yield from self._decode_packet(None)
        self._check_length(end_time, packet_count)
        if self._container.format.name == "flv" and self._path and has_unread_flv(self._path, byte_offset):
            self._error_reason = "is a concatenation of FLV files, whose end cannot be read; pass each file instead"

    def _check_length(self, end_time: float, packet_count: int) -> None:
        """Report a source that is shorter than it states. It ends at `end_time`, after `packet_count` video packets."""
        demuxer, length = self._container.format.name, end_time - self._start_time
        tolerance = max(_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRAMES / self.frame_rate)
        is_truncated = self._path is not None and has_incomplete_ending(self._path, demuxer)
        is_stated = self._container.duration_estimation_method == "stream" and demuxer != "gif"
        if is_stated and self.duration is not None and end_time < self.duration - tolerance:
            stated_count = self._stream.frames
            if stated_count and demuxer == MP4_DEMUXER:  # The index omits most frames that an edit list removes.
                stated_count = len(self._stream.index_entries)
            has_all_frames = 0 < stated_count <= packet_count
            if has_all_frames or (self._path is not None and has_stated_size(self._path, demuxer)):
                _logger.warning("%s ends at %.2f s, but its header states %.2f s", self._name, length, self.duration)
            else:
                is_truncated = True
        if is_truncated:
            self._error_reason = f"is truncated at {length:.2f} s"

    def _decode_packet(self, packet: Packet | None) -> list[av.VideoFrame]:
        try:
            pictures = self._context.decode(packet)
            if self._crop:
                for item in pictures:
                    item.crop_top, item.crop_bottom, item.crop_left, item.crop_right = struct.unpack("<4I", self._crop)
                    item.apply_cropping(unaligned=True)
        except av.FFmpegError:
            self._record_corruption()
            return []
        return pictures
