"""Writing processed frames with the timestamps and audio of their source, and none of its other metadata."""

import contextlib
import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import av
lazy from av.container import InputContainer, OutputContainer

from haarvest.errors import OutputError, VideoError
from haarvest.files import PathLike, refuse_overwriting_inputs, replace_atomically
from haarvest.imaging.signatures import add_comment
from haarvest.overwrite import format_signature
from haarvest.video.audio import AudioCopier, AudioEncoder
from haarvest.video.frame import YUV_COLORSPACES, Frame, composite_over_black
from haarvest.video.sources import open_source, select_video_streams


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
# FFmpeg's codes.
_BT709, _BT601 = 1, 6
_LIMITED_RANGE = 1
_MAX_STANDARD_DEFINITION_HEIGHT = 576

_logger = logging.getLogger(__name__)


class VideoWriter:
    """Encodes frames into an open container. `write_video` creates it.

    Attributes:
        size: The width and height of the video, if set before the first frame; by default those of that frame.
            Except in a GIF, an odd side grows by one pixel, because common players need 4:2:0 sampling.
    """

    def __init__(self, output: OutputContainer, stream: av.VideoStream, audio: list[AudioCopier]) -> None:
        self.size: tuple[int, int] | None = None
        self._output = output
        self._stream = stream
        self._audio = audio
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._last_timestamp: int | None = None

    def write(self, frame: Frame, pixels: NDArray[np.uint8] | NDArray[np.uint16]) -> None:
        """Encode the RGB or RGBA `pixels` in place of `frame`. uint16 pixels give 10-bit video.

        Pixels of another size than `size` are scaled to fit, and padded with black. Only WebM keeps alpha.
        """
        encoder = self._stream.cctx
        self.size = self.size or (pixels.shape[1], pixels.shape[0])
        if self._last_timestamp is None:
            self._configure_encoder(frame.picture, pixels, *self.size)
        array: NDArray[Any] = pixels
        if array.shape[2] == 4 and encoder.pix_fmt != "yuva420p":
            array = composite_over_black(array)
        array = _fit_pixels(array, *self.size)
        if encoder.pix_fmt == "pal8":
            picture = _quantize_colors(array)
        else:
            if (encoder.width, encoder.height) != self.size:
                array = np.pad(array, ((0, len(array) % 2), (0, array.shape[1] % 2), (0, 0)), "edge")
            flags = av.video.reformatter.Interpolation
            picture = self._reformatter.reformat(
                _wrap_pixels(array),
                format=encoder.pix_fmt,
                # PyAV takes swscale's codes, which equal FFmpeg's but have only one for BT.601.
                dst_colorspace="ITU601" if encoder.colorspace == _BT601 else encoder.colorspace,
                dst_color_range=encoder.color_range or _LIMITED_RANGE,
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
        for audio in self._audio:
            audio.copy_until(frame.time)

    def _configure_encoder(self, source: av.VideoFrame, pixels: NDArray[Any], width: int, height: int) -> None:
        encoder = self._stream.cctx
        if encoder.name == "gif":
            encoder.width, encoder.height, encoder.pix_fmt = width, height, "pal8"
            return
        encoder.width, encoder.height = width + width % 2, height + height % 2
        if pixels.shape[2] == 4 and encoder.name == "libvpx-vp9":
            encoder.pix_fmt = "yuva420p"
        else:
            encoder.pix_fmt = "yuv420p" if pixels.dtype == np.uint8 else "yuv420p10le"
        encoder.color_primaries, encoder.color_trc = source.color_primaries, source.color_trc
        if source.colorspace in YUV_COLORSPACES and not (source.format.is_rgb or source.format.has_palette):
            # An unspecified matrix is BT.601 in both conversions, so the source's YUV values return, untagged.
            encoder.colorspace, encoder.color_range = source.colorspace, source.color_range
        else:  # The matrix that a player assumes if it ignores the tag.
            encoder.colorspace = _BT709 if height > _MAX_STANDARD_DEFINITION_HEIGHT else _BT601
            encoder.color_range = _LIMITED_RANGE

    def _flush_streams(self) -> None:
        if self._last_timestamp is None:
            raise VideoError("no frame was written")
        self._output.mux(self._stream.encode(None))
        for audio in self._audio:
            audio.copy_until(math.inf)


def _wrap_pixels(pixels: NDArray[Any]) -> av.VideoFrame:
    formats = ("rgb24", "rgba") if pixels.dtype == np.uint8 else ("rgb48le", "rgba64le")
    return av.VideoFrame.from_ndarray(pixels, formats[pixels.shape[2] == 4])


def _fit_pixels(pixels: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Return `pixels` scaled to fit `width` and `height` with their aspect ratio, centered on black."""
    if pixels.shape[:2] == (height, width):
        return pixels
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    row_count, column_count = (max(1, round(side * scale)) for side in pixels.shape[:2])
    scaled = _wrap_pixels(pixels).reformat(column_count, row_count, interpolation="BICUBIC").to_ndarray()
    top, left = (height - row_count) // 2, (width - column_count) // 2
    return np.pad(scaled, ((top, height - row_count - top), (left, width - column_count - left), (0, 0)))


def _quantize_colors(pixels: NDArray[Any]) -> av.VideoFrame:
    """Return RGB `pixels` as a frame with its own palette."""
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8))
    image = image.quantize(255, Image.Quantize.FASTOCTREE)
    colors = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    palette = np.zeros((256, 4), np.uint8)  # ARGB
    palette[: len(colors)] = np.insert(colors, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")


def _select_muxer_options(muxer: str, source: InputContainer | None) -> dict[str, str]:
    """Return the options that keep the loop count from one GIF to another. FFmpeg does not report it."""
    if muxer != "gif" or source is None or source.format.name != "gif":
        return {}
    with Image.open(source.name) as image:
        return {"loop": str(image.info.get("loop", -1))}


def _warn_of_omitted_streams(source: InputContainer, path: PathLike) -> None:
    undecodable = [stream for stream in source.streams.audio if stream.cctx is None]
    if streams := [*select_video_streams(source)[1:], *undecodable, *source.streams.subtitles]:
        names = ", ".join(f"{stream.index} ({stream.type})" for stream in streams)
        _logger.warning("%s omits these streams of %s: %s", Path(path).name, source.name, names)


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
            source = None if source_path is None else stack.enter_context(open_source(source_path))
            muxer_options = _select_muxer_options(muxer, source)
            output = stack.enter_context(av.open(temporary, "w", muxer, container_options=muxer_options))
            if signed_by:
                output.metadata["service_name" if muxer == "mpegts" else "comment"] = format_signature(signed_by)
            rate = Fraction(frame_rate).limit_denominator(1001)
            # AVI has no timestamps: it stores one chunk per tick.
            stream = output.add_stream(
                encoder_name, rate, options, time_base=1 / rate if muxer == "avi" else _TIME_BASE
            )
            assert isinstance(stream, av.VideoStream)
            stream.cctx.thread_type = "AUTO"
            stream.cctx.flags |= av.codec.context.Flags.frame_duration  # Or the last frame lasts 1 / rate.
            audio = []
            if source is not None and audio_encoder_name is not None:
                if "creation_time" in source.metadata:
                    output.metadata["creation_time"] = source.metadata["creation_time"]
                for item in source.streams.audio:
                    if item.cctx is not None:
                        copier = AudioCopier(source.name, item, output, audio_encoder_name)
                        audio.append(stack.enter_context(contextlib.closing(copier)))
            writer = VideoWriter(output, stream, audio)
            yield writer
            writer._flush_streams()
            if source is not None:
                _warn_of_omitted_streams(source, path)
            if signed_by and muxer == "gif":
                stack.close()
                temporary.write_bytes(add_comment(temporary.read_bytes(), "GIF", signed_by))
    except av.FFmpegError as error:  # `replace_atomically` has converted the errors of the file system.
        raise VideoError(
            f"cannot encode {source_path or 'the frames'} as {Path(path).suffix}: {error.strerror}"
        ) from error
