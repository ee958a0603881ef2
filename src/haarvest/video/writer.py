"""Writing processed frames with the timestamps and audio of their source, and none of its other metadata."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import av
lazy from av.container import InputContainer, OutputContainer

from haarvest.errors import OutputError, VideoError
from haarvest.files import PathLike, refuse_overwriting_inputs, replace_atomically
from haarvest.video.decoding import open_source
from haarvest.video.frame import Frame

type AudioEncoder = Literal["aac", "libopus"]

_H264 = "libx264", {"crf": "18", "preset": "veryfast"}
_VP9 = "libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
# File extension -> muxer, video encoder, its options, and the encoder for audio that the muxer cannot hold.
_FORMATS: dict[str, tuple[str, str, dict[str, str], AudioEncoder | None]] = {
    ".mp4": ("mp4", *_H264, "aac"),
    ".m4v": ("mp4", *_H264, "aac"),
    ".mov": ("mov", *_H264, "aac"),
    ".mkv": ("matroska", *_H264, "aac"),
    ".avi": ("avi", "libx264", {**_H264[1], "bf": "0"}, "aac"),
    ".ts": ("mpegts", *_H264, "aac"),
    ".webm": ("webm", *_VP9, "libopus"),
    ".gif": ("gif", "gif", {}, None),
}
WRITABLE_SUFFIXES = frozenset(_FORMATS)
_TIME_BASE = Fraction(1, 90_000)
# FFmpeg's codes for the color matrices that a YUV output keeps (BT.709, BT.2020), and for the default (BT.601).
_KEPT_COLORSPACES = (1, 9)
_DEFAULT_COLORSPACE = 6
_LIMITED_RANGE = 1


class _AudioCopier:
    """Copies every audio stream of `source` to `output`, re-encoding only what `output` cannot hold."""

    def __init__(self, source: InputContainer, output: OutputContainer, encoder_name: AudioEncoder) -> None:
        self._output = output
        self._streams: dict[int, tuple[av.AudioStream, bool]] = {}
        streams = tuple(stream for stream in source.streams.audio if stream.cctx is not None)  # FFmpeg knows these.
        for stream in streams:
            is_copied = stream.cctx.codec.canonical_name in output.supported_codecs
            if is_copied:
                target = output.add_stream_from_template(stream)
                target.metadata.clear()
            else:
                target = output.add_stream(encoder_name, 48_000, layout=stream.cctx.layout.name)
            if stream.language:
                target.metadata["language"] = stream.language
            self._streams[stream.index] = target, is_copied
        self._packets = source.demux(streams) if streams else iter(())
        self._start_time = Fraction(source.start_time or 0, av.time_base)
        self._time = -np.inf

    def copy_until(self, time: float) -> None:
        """Copy packets up to the first one after `time`, in seconds from the start of the source."""
        while self._time <= time and (packet := next(self._packets, None)) is not None:
            target, is_copied = self._streams[packet.stream_index]
            if packet.pts is not None:
                packet.pts = packet.dts = packet.pts - round(self._start_time / packet.time_base)
                self._time = float(packet.pts * packet.time_base)
            if not is_copied:
                for samples in packet.decode():
                    self._output.mux(target.encode(samples))
            elif packet.size:
                packet.stream = target
                self._output.mux(packet)

    def finish(self) -> None:
        """Copy the remaining packets and flush the encoders."""
        self.copy_until(np.inf)
        for target, is_copied in self._streams.values():
            if not is_copied:
                self._output.mux(target.encode(None))


class VideoWriter:
    """Encodes frames into an open container. `write_video` creates it."""

    def __init__(self, output: OutputContainer, stream: av.VideoStream, audio: _AudioCopier | None) -> None:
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
                dst_colorspace="ITU709"
                if encoder.colorspace == 1
                else "BT2020"
                if encoder.colorspace == 9
                else "ITU601",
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
        encoder.colorspace = source.colorspace if source.colorspace in _KEPT_COLORSPACES else _DEFAULT_COLORSPACE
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
def write_video(path: PathLike, frame_rate: float, source_path: PathLike | None = None) -> Iterator[VideoWriter]:
    """Yield a `VideoWriter`. The file at `path` appears only if the block succeeds.

    The audio and the creation time of the file `source_path` are copied.
    """
    if Path(path).suffix.lower() not in _FORMATS:
        raise OutputError(f"cannot write {path}: a video's extension must be one of {', '.join(_FORMATS)}")
    muxer, encoder_name, options, audio_encoder_name = _FORMATS[Path(path).suffix.lower()]
    refuse_overwriting_inputs(path, [] if source_path is None else [source_path])
    try:
        with replace_atomically(path) as temporary, contextlib.ExitStack() as stack:
            output = stack.enter_context(av.open(temporary, "w", muxer))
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
                audio = _AudioCopier(source, output, audio_encoder_name)
            writer = VideoWriter(output, stream, audio)
            yield writer
            writer._finish()
    except av.FFmpegError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
