"""Writing processed frames with the timestamps and audio of their source, and none of its other metadata."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import av
lazy from av.container import OutputContainer

from haarvest.errors import OutputError, VideoError
from haarvest.files import PathLike, refuse_overwriting_inputs, replace_atomically
from haarvest.imaging.signatures import add_comment, format_signature
from haarvest.video.audio import AudioCopier, AudioEncoder
from haarvest.video.decoding import open_source
from haarvest.video.frame import Frame


class _Format(NamedTuple):
    """How a file is written. `audio_encoder` is for the audio that the muxer cannot hold."""

    muxer: str
    video_encoder: str
    video_options: dict[str, str]
    audio_encoder: AudioEncoder | None


_H264_OPTIONS = {"crf": "18", "preset": "veryfast"}
_VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_FORMATS = {
    ".mp4": _Format("mp4", "libx264", _H264_OPTIONS, "aac"),
    ".m4v": _Format("mp4", "libx264", _H264_OPTIONS, "aac"),
    ".mov": _Format("mov", "libx264", _H264_OPTIONS, "aac"),
    ".mkv": _Format("matroska", "libx264", _H264_OPTIONS, "aac"),
    ".avi": _Format("avi", "libx264", _H264_OPTIONS | {"bf": "0"}, "aac"),
    ".ts": _Format("mpegts", "libx264", _H264_OPTIONS, "aac"),
    ".webm": _Format("webm", "libvpx-vp9", _VP9_OPTIONS, "libopus"),
    ".gif": _Format("gif", "gif", {}, None),
}
WRITABLE_SUFFIXES = frozenset(_FORMATS)

_TIME_BASE = Fraction(1, 90_000)
# The color matrices that a YUV output keeps, by FFmpeg's code. Any other becomes BT.601.
_COLORSPACE_NAMES = {1: "ITU709", 6: "ITU601", 9: "BT2020"}
_DEFAULT_COLORSPACE = 6
_LIMITED_RANGE = 1


class VideoWriter:
    """Encodes frames into an open container. `write_video` creates it."""

    def __init__(self, output: OutputContainer, stream: av.VideoStream, audio: AudioCopier | None) -> None:
        self._output = output
        self._stream = stream
        self._audio = audio
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._last_timestamp: int | None = None

    def write(self, frame: Frame, pixels: NDArray[np.uint8] | NDArray[np.uint16]) -> None:
        """Encode the RGB `pixels` in place of `frame`. uint16 pixels give 10-bit video."""
        encoder = self._stream.cctx
        if self._last_timestamp is None:
            self._configure_encoder(frame, pixels)
        if encoder.pix_fmt == "pal8":
            picture = _quantize_colors(pixels, (encoder.width, encoder.height))
        else:
            flags = av.video.reformatter.Interpolation
            picture = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le"),
                encoder.width,
                encoder.height,
                encoder.pix_fmt,
                dst_colorspace=_COLORSPACE_NAMES[encoder.colorspace],
                dst_color_range=_LIMITED_RANGE,
                interpolation=flags.BILINEAR | flags.ACCURATE_RND,
            )
        # Muxers require increasing timestamps, which a damaged or concatenated source may lack.
        timestamp = round(frame.time / encoder.time_base)
        if self._last_timestamp is not None:
            timestamp = max(timestamp, self._last_timestamp + max(1, round(0.001 / encoder.time_base)))
        picture.pts = self._last_timestamp = timestamp
        picture.time_base = encoder.time_base
        picture.duration = round(frame.duration / encoder.time_base)
        self._output.mux(self._stream.encode(picture))
        if self._audio is not None:
            self._audio.copy_until(frame.time)

    def _configure_encoder(self, frame: Frame, pixels: NDArray[Any]) -> None:
        encoder, source = self._stream.cctx, frame.picture
        encoder.height, encoder.width = pixels.shape[:2]
        if encoder.name == "gif":
            encoder.pix_fmt = "pal8"
            return
        # 4:2:0 needs even sides.
        sampling = "444" if encoder.width % 2 or encoder.height % 2 else "420"
        encoder.pix_fmt = f"yuv{sampling}p" + ("" if pixels.dtype == np.uint8 else "10le")
        encoder.color_range = _LIMITED_RANGE
        encoder.colorspace = source.colorspace if source.colorspace in _COLORSPACE_NAMES else _DEFAULT_COLORSPACE
        encoder.color_primaries, encoder.color_trc = source.color_primaries, source.color_trc

    def _finish(self) -> None:
        if self._last_timestamp is None:
            raise VideoError("no frame was written")
        self._output.mux(self._stream.encode(None))
        if self._audio is not None:
            self._audio.finish()


def _quantize_colors(pixels: NDArray[Any], size: tuple[int, int]) -> av.VideoFrame:
    """Return RGB `pixels` as a frame of `size` with its own palette."""
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8))
    image = image.resize(size).quantize(255, Image.Quantize.FASTOCTREE)
    colors = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    palette = np.zeros((256, 4), np.uint8)  # ARGB
    palette[: len(colors)] = np.insert(colors, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")


@contextlib.contextmanager
def write_video(
    path: PathLike, frame_rate: float, source_path: PathLike | None = None, *, signed_by: str | None = None
) -> Iterator[VideoWriter]:
    """Yield a `VideoWriter`. The file at `path` appears only if the block succeeds.

    The audio and the creation time of the file `source_path` are copied. `signed_by` is as in `write_image`.
    """
    if Path(path).suffix.lower() not in _FORMATS:
        raise OutputError(f"cannot write {path}: a video's extension must be one of {', '.join(_FORMATS)}")
    muxer, encoder_name, options, audio_encoder_name = _FORMATS[Path(path).suffix.lower()]
    refuse_overwriting_inputs(path, [] if source_path is None else [source_path])
    try:
        with replace_atomically(path) as temporary, contextlib.ExitStack() as stack:
            output = stack.enter_context(av.open(temporary, "w", muxer))
            if signed_by:
                output.metadata["service_name" if muxer == "mpegts" else "comment"] = format_signature(signed_by)
            rate = Fraction(frame_rate).limit_denominator(1001)
            # AVI has no timestamps: it stores one chunk per tick.
            stream = output.add_stream(
                encoder_name, rate, options, time_base=1 / rate if muxer == "avi" else _TIME_BASE
            )
            assert isinstance(stream, av.VideoStream)
            stream.cctx.thread_type = "AUTO"
            audio = None
            if source_path is not None and audio_encoder_name is not None:
                source = stack.enter_context(open_source(source_path))
                if "creation_time" in source.metadata:
                    output.metadata["creation_time"] = source.metadata["creation_time"]
                audio = AudioCopier(source, output, audio_encoder_name)
            writer = VideoWriter(output, stream, audio)
            yield writer
            writer._finish()
            if signed_by and muxer == "gif":
                stack.close()
                temporary.write_bytes(add_comment(temporary.read_bytes(), "GIF", signed_by))
    except av.FFmpegError as error:  # `replace_atomically` has converted the errors of the file system.
        raise VideoError(
            f"cannot encode {source_path or 'the frames'} as {Path(path).suffix}: {error.strerror}"
        ) from error
