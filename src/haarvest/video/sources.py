"""Opening a file, a camera or a URL, and selecting its video stream."""

import re
import sys
from pathlib import Path

lazy import av
lazy from av.container import InputContainer

from haarvest.errors import VideoError, require_extra
from haarvest.files import PathLike

type Source = PathLike | int

MP4_DEMUXER = "mov,mp4,m4a,3gp,3g2,mj2"
# Demuxers that present still images, text or the files of a playlist as a video stream.
_NON_VIDEO_DEMUXERS = re.compile(r".*_pipe|image2.*|ico|fits|tty|bin|xbin|adf|idf|concat|hls|dash|imf")
_STILL_IMAGE_BRANDS = re.compile(r"mif1|crx ")  # HEIF and AVIF; Canon's raw photos.
_MIN_PROBE_SCORE = 25  # FFmpeg's AVPROBE_SCORE_RETRY. Below it, the detected format is unreliable.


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
            options = {"analyzeduration": "500000"}
            if str(source).startswith("rtsp:"):  # Firewalls and containers drop UDP, which FFmpeg tries first.
                options["rtsp_flags"] = "prefer_tcp"
            return av.open(str(source), "r", container_options=options, timeout=timeout)
        # The whitelist keeps a local playlist from opening network connections.
        options = {"protocol_whitelist": "file"}
        container = av.open(Path(source), "r", container_options=options)
        if container.format.name != "mpegts" or not Path(source).is_file():
            return container
        container.close()
        # Concatenated files can number their streams differently. PyAV warns of this option with other formats.
        return av.open(Path(source), "r", container_options=options | {"merge_pmt_versions": "1"})
    except av.ContainerTimeoutError as error:
        raise VideoError(f"cannot open {describe_source(source)}: no data within timeout={timeout} s") from error
    except (av.InvalidDataError, av.EOFError) as error:
        raise VideoError(f"cannot open {describe_source(source)}: it is not a video, or it is damaged") from error
    except av.FFmpegError as error:
        raise VideoError(f"cannot open {describe_source(source)}: {error.strerror}") from error


def select_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams without cover art and thumbnails. The first is the one that is read."""
    excluded = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & excluded]
    return sorted(streams, key=lambda stream: av.stream.Disposition.default not in stream.disposition)


def is_video_file(path: PathLike) -> bool:
    """Return whether FFmpeg recognizes the content of the regular file `path` as a video."""
    if not Path(path).is_file():
        return False
    try:
        with open_source(Path(path)) as container:
            return (
                container.probe_score >= _MIN_PROBE_SCORE
                and not _NON_VIDEO_DEMUXERS.fullmatch(container.format.name)
                and not _STILL_IMAGE_BRANDS.search(container.metadata.get("compatible_brands", ""))
                and bool(select_video_streams(container))
            )
    except VideoError:
        return False
