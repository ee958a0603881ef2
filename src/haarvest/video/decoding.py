"""Opening a video source and decoding it, with a report of any damage at the end."""

import re
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

lazy import av
lazy from av.container import InputContainer

from haarvest.errors import VideoError, require_extra
from haarvest.files import PathLike
from haarvest.video.frame import Display, Frame

type Source = PathLike | int

# A file is truncated if its packets end earlier than its header states, by both of these margins.
_DURATION_TOLERANCE_SECONDS = 0.25
_DURATION_TOLERANCE_FRAMES = 3
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_GIF_TRAILER = b"\x00;"


def is_url(source: Source) -> bool:
    """Return whether `source` is a stream address such as `rtsp://host/path`."""
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+.-]+://", source) is not None


def describe_source(source: Source) -> str:
    """Return `source` for messages, without the password of a URL."""
    if isinstance(source, int):
        return f"camera {source}"
    return re.sub(r"(?<=://)[^/]*@", "", str(source))


def _locate_camera(index: int) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device name, input format and options for the camera `index`."""
    if sys.platform == "win32":
        cameras = [device for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if index not in range(len(cameras)):
            raise VideoError(f"cannot open camera {index}: there are {len(cameras)} cameras")
        return f"video={cameras[index].name}", "dshow", {}
    elif sys.platform == "darwin":
        return f"{index}:none", "avfoundation", {"framerate": "30"}
    else:
        return f"/dev/video{index}", "v4l2", {}


def open_source(source: Source, timeout: float | None = None) -> InputContainer:
    """Open a file, a camera index or a URL. `timeout` limits each wait for a camera or a URL, in seconds."""
    require_extra("video", "av")
    try:
        if isinstance(source, int):
            device, input_format, options = _locate_camera(source)
            return av.open(device, "r", input_format, container_options=options, timeout=timeout)
        if is_url(source):
            return av.open(str(source), "r", container_options={"analyzeduration": "500000"}, timeout=timeout)
        # The whitelist keeps a local playlist from opening network connections.
        return av.open(Path(source), "r", container_options={"protocol_whitelist": "file"})
    except av.ContainerTimeoutError as error:
        raise VideoError(f"cannot open {describe_source(source)}: no data within timeout={timeout} s") from error
    except (av.InvalidDataError, av.EOFError) as error:
        raise VideoError(f"cannot open {describe_source(source)}: it is not a video, or it is damaged") from error
    except av.FFmpegError as error:
        raise VideoError(f"cannot open {describe_source(source)}: {error.strerror}") from error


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
        streams = [
            item for item in container.streams.video if av.stream.Disposition.attached_pic not in item.disposition
        ]
        if not streams or streams[0].cctx is None:
            container.close()
            raise VideoError(f"cannot open {self._name}: it has no video stream that can be decoded")
        self._stream = streams[0]
        self.duration = max(container.duration or 0, 0) / av.time_base or None
        self._path = Path(source) if not isinstance(source, int) and Path(source).is_file() else None
        self.is_live = self.duration is None and self._path is None
        self.frame_rate = float(self._stream.guessed_rate or 25)
        # Frame threads delay each frame, so a live source uses slice threads only.
        self._stream.cctx.thread_type = "SLICE" if self.is_live else "AUTO"
        self._stream.cctx.thread_count = thread_count
        self._start_time = (container.start_time or 0) / av.time_base
        self._frame_count = 0
        self._damage: str | None = None

    def decode_frames(self) -> Generator[Frame]:
        """Yield every frame that can be decoded, close the source, and raise `VideoError` if it is damaged."""
        display = None
        with self._container:
            for picture in self._decode_pictures():
                display = display or Display.read(self._stream, picture)
                if picture.is_corrupt or picture.decode_error_flags:
                    self._record_corruption()
                timestamp = picture.best_effort_timestamp
                if timestamp is None:
                    time = self._frame_count / self.frame_rate
                else:
                    time = round(float(timestamp * self._stream.time_base) - self._start_time, 6)
                duration = float(picture.duration * self._stream.time_base) or 1 / self.frame_rate
                yield Frame(self._frame_count, time, duration, picture, display)
                self._frame_count += 1
        if self._damage is not None:
            raise VideoError(f"{self._name} {self._damage}; {self._frame_count} frames were read")
        if self._frame_count == 0:
            raise VideoError(f"{self._name} has no frame that can be decoded")

    def close(self) -> None:
        """Close a source that `decode_frames` has not started to read."""
        self._container.close()

    def _record_corruption(self) -> None:
        # Lost packets, and a start between two key frames, are normal in a live stream.
        if not self.is_live and self._damage is None:
            self._damage = f"is corrupt or truncated near frame {self._frame_count}"

    def _decode_pictures(self) -> Iterator[av.VideoFrame]:
        end_time, packet_count = 0.0, 0
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index == self._stream.index and packet.size:
                    packet_count += 1
                    if packet.is_corrupt:
                        self._record_corruption()
                    yield from self._decode_packet(packet)
        except av.FFmpegError as error:
            self._damage = f"cannot be read to its end ({error.strerror})"
        yield from self._decode_packet(None)
        if self._is_truncated(end_time, packet_count):
            self._damage = f"is truncated at {end_time - self._start_time:.2f} s"

    def _is_truncated(self, end_time: float, packet_count: int) -> bool:
        """Return whether a source that ended normally, after `packet_count` video packets, is incomplete."""
        container = self._container
        # These two formats do not state their length.
        if self._path is not None and container.format.name == "mpegts":
            return all(self._path.stat().st_size % size for size in _TRANSPORT_PACKET_SIZES)
        if self._path is not None and container.format.name == "gif":
            with self._path.open("rb") as file:
                file.seek(max(self._path.stat().st_size - 256, 0))
                return _GIF_TRAILER not in file.read()
        if self.duration is None or container.duration_estimation_method != "stream":
            return False
        tolerance = max(_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRAMES / self.frame_rate)
        return end_time < self.duration - tolerance and not 0 < self._stream.frames <= packet_count

    def _decode_packet(self, packet: av.Packet[av.stream.Stream] | None) -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            self._record_corruption()
            return []
