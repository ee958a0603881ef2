"""Copying the audio of a source into a new video: the samples that the source plays, and no others.

A sample is hidden if it is stored but not played. Encoders add hidden silence at both ends, and an edit list hides
what was cut. Packets are copied only if their hidden samples are such silence; otherwise the audio is re-encoded.
"""

import contextlib
import io
import itertools
import math
import struct
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import av
lazy from av.container import OutputContainer

from haarvest.files import PathLike
from haarvest.video.sources import MP4_DEMUXER, open_source
from haarvest.video.timeline import MAX_FORWARD_STEP, Packet, demux_continuously, get_start_time

type AudioEncoder = Literal["aac", "libopus"]

_SAMPLE_RATE = 48_000
# By channel count, the layouts that both encoders accept. AVI and WMV state only the count.
_LAYOUTS = {1: "mono", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_MAX_TIMESTAMP_ERROR = 0.01  # Seconds. A larger gap or overlap is corrected by inserting or dropping samples.
_MAX_PADDING_SECONDS = 0.25  # Encoder delay and padding: 2,112 samples of AAC at 11 kHz are 0.19 s.
# Padding holds only quantization noise: its RMS is at most this fraction of the loudest played block nearby.
_MAX_PADDING_LEVEL = 0.1
_NEARBY_BLOCK_COUNT = 4
_SILENCE_LEVEL = 1e-4  # -80 dB in floating-point samples, which lossy decoders give.
_EDIT_PRECISION = 0.002  # Seconds. Edit lists are commonly rounded to 1/600 s.


class _Block(NamedTuple):
    """Decoded samples that start at `time` seconds. Those from index `start` to `stop` are played."""

    frame: av.AudioFrame
    time: float
    start: int
    stop: int

    def get_samples(self) -> NDArray[np.number]:
        """Return all samples, with the shape (channels, samples)."""
        samples = self.frame.to_ndarray()
        return samples if self.frame.format.is_planar else samples.reshape(self.frame.samples, -1).T

    def create_played_frame(self) -> av.AudioFrame:
        frame = source = self.frame
        if self.stop - self.start < source.samples:
            samples = self.get_samples()[:, self.start : self.stop]
            array = np.ascontiguousarray(samples if source.format.is_planar else samples.T.reshape(1, -1))
            frame = av.AudioFrame.from_ndarray(array, source.format, source.layout)
            frame.sample_rate = source.sample_rate
        frame.time_base = Fraction(1, source.sample_rate)
        frame.pts = round(self.time * source.sample_rate) + self.start
        return frame


def _decode_blocks(source_path: PathLike, stream_index: int) -> Generator[_Block]:
    """Yield all samples of one stream. A damaged packet leaves a gap, as in a player."""
    with open_source(source_path) as source:
        stream = source.streams[stream_index]
        assert isinstance(stream, av.AudioStream)
        stream.cctx.flags2 |= av.codec.context.Flags2.skip_manual
        start_time, end_time = get_start_time(source), math.inf
        if source.format.name == MP4_DEMUXER and stream.duration:
            end_time = float(((stream.start_time or 0) + stream.duration) * stream.time_base) - start_time
        packets = (packet for packet in demux_continuously(source) if packet.stream_index == stream_index)
        time, skip_count, has_cut = 0.0, 0, False
        for packet, following in itertools.pairwise(itertools.chain(packets, [None])):
            assert packet is not None
            padding_count = 0
            if packet.has_sidedata("skip_samples"):
                count, padding_count = struct.unpack_from("<II", bytes(packet.get_sidedata("skip_samples")))
                skip_count = count or skip_count
            if packet.pts is not None:
                time = float(packet.pts * packet.time_base) - start_time
            # libavformat positions only the first edit exactly. The last packet of another can extend past its end.
            is_before_cut = not packet.is_discard and following is not None and following.is_discard
            has_cut |= is_before_cut
            is_hidden = packet.is_discard or is_before_cut or (has_cut and following is None)
            frames: list[av.AudioFrame] = []
            with contextlib.suppress(av.FFmpegError):
                frames = stream.decode(packet)
            for frame in frames:
                start = min(skip_count, frame.samples)
                stop = frame.samples - (padding_count if frame is frames[-1] else 0)
                if following is None and time < end_time < math.inf:
                    stop = min(stop, round((end_time - time) * frame.sample_rate))
                yield _Block(frame, time, start, start if is_hidden else max(start, stop))
                skip_count -= start
                time += frame.samples / frame.sample_rate


def _is_played_as_stored(blocks: Iterator[_Block], max_delay: float) -> bool:
    """Return whether `blocks` start by `max_delay` s, are contiguous, have one format and hide only padding."""
    hidden_seconds, hidden_levels, played_levels = 0.0, [], []
    previous = None
    for block in blocks:
        frame = block.frame
        if previous is not None:
            gap = block.time - previous.time - previous.frame.samples / previous.frame.sample_rate
            if abs(gap) > _MAX_TIMESTAMP_ERROR or _get_format(block) != _get_format(previous):
                return False
        elif block.time > max_delay:
            return False
        previous, samples = block, block.get_samples()
        hidden_seconds += (frame.samples - block.stop + block.start) / frame.sample_rate
        if hidden_seconds > _MAX_PADDING_SECONDS:
            return False
        margin = round(_EDIT_PRECISION * frame.sample_rate) if block.start < block.stop else 0
        hidden = (samples[:, : max(block.start - margin, 0)], samples[:, block.stop + margin :])
        hidden_levels.append(max(map(_compute_level, hidden)))
        played_levels.append(_compute_level(samples[:, block.start : block.stop]))
    return previous is not None and all(
        level
        <= _MAX_PADDING_LEVEL * max(played_levels[max(index - _NEARBY_BLOCK_COUNT, 0) : index + _NEARBY_BLOCK_COUNT])
        for index, level in enumerate(hidden_levels)
        if level > _SILENCE_LEVEL
    )


def _get_format(block: _Block) -> tuple[str, str, int]:
    return block.frame.format.name, block.frame.layout.name, block.frame.sample_rate


def _compute_level(samples: NDArray[np.number]) -> float:
    return float(samples.std()) if samples.size else 0.0


def _can_copy_stream(source_path: PathLike, stream: av.AudioStream, output: OutputContainer) -> bool:
    """Also mux one packet in memory: a muxer rejects some layouts and bitstreams of the codecs that it lists."""
    if stream.cctx.codec.canonical_name not in output.supported_codecs:
        return False
    try:
        with av.open(io.BytesIO(), "w", output.format.name) as trial:
            target = trial.add_stream_from_template(stream)
            with contextlib.closing(_copy_packets(source_path, stream.index, target)) as packets:
                trial.mux(list(itertools.islice(packets, 1)))
        with contextlib.closing(_decode_blocks(source_path, stream.index)) as blocks:
            # AVI has no timestamps, so a delay must become silence.
            return _is_played_as_stored(blocks, _MAX_TIMESTAMP_ERROR if output.format.name == "avi" else math.inf)
    except av.FFmpegError:
        return False


def _copy_packets(source_path: PathLike, stream_index: int, target: av.AudioStream) -> Generator[Packet]:
    """Yield the packets of one stream for `target`, with timestamps from the start of playback."""
    with open_source(source_path) as source:
        start_time = get_start_time(source)
        for packet in demux_continuously(source):
            if packet.stream_index == stream_index:
                if packet.pts is not None:
                    packet.pts = packet.dts = packet.pts - round(start_time / packet.time_base)
                packet.stream = target
                yield packet


def _resample_blocks(blocks: Iterator[_Block], encoder: av.AudioCodecContext) -> Iterator[av.AudioFrame]:
    """Yield the played samples in the format of `encoder`, with silence in the gaps between their timestamps."""
    resampler, source_format, end_time = None, None, 0.0
    for block in blocks:
        if block.start == block.stop:
            continue
        is_after_long_gap = block.time > end_time + MAX_FORWARD_STEP  # The resampler would buffer all its silence.
        if resampler is None or is_after_long_gap or _get_format(block) != source_format:
            yield from resampler.resample(None) if resampler else ()
            first_pts = round((block.time if is_after_long_gap else end_time) * block.frame.sample_rate)
            options = {"async": "1", "min_hard_comp": str(_MAX_TIMESTAMP_ERROR), "first_pts": str(first_pts)}
            # Without a frame size, PyAV skips the resampler if the formats are equal.
            resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.sample_rate, 1024, options)
            source_format = _get_format(block)
        end_time = max(end_time, block.time + block.stop / block.frame.sample_rate)
        yield from resampler.resample(block.create_played_frame())
    yield from resampler.resample(None) if resampler else ()


def _encode_packets(source_path: PathLike, stream_index: int, target: av.AudioStream) -> Generator[Packet]:
    with contextlib.closing(_decode_blocks(source_path, stream_index)) as blocks:
        for frame in itertools.chain(_resample_blocks(blocks, target.cctx), [None]):
            yield from target.encode(frame)  # type: ignore[misc]


class AudioCopier:
    """Adds a stream to `output` for one audio `stream` of the file `source_path`, and writes it in steps."""

    def __init__(
        self, source_path: PathLike, stream: av.AudioStream, output: OutputContainer, encoder_name: AudioEncoder
    ) -> None:
        if _can_copy_stream(source_path, stream, output):
            target = output.add_stream_from_template(stream)
            target.metadata.clear()
            self._packets = _copy_packets(source_path, stream.index, target)
        else:
            channel_count = stream.cctx.layout.nb_channels
            # ADTS, the framing of AAC in a transport stream, describes 6.1 and 7.1 only by a program config element.
            options = {"aac_pce": "1"} if output.format.name == "mpegts" and channel_count in (7, 8) else {}
            target = output.add_stream(
                encoder_name, _SAMPLE_RATE, options, layout=_LAYOUTS.get(channel_count, "stereo")
            )
            self._packets = _encode_packets(source_path, stream.index, target)
        target.disposition = stream.disposition
        if stream.language:
            target.metadata["language"] = stream.language
        self._output = output
        self._time = -math.inf

    def copy_until(self, time: float) -> None:
        """Write packets up to the first one after `time`, in seconds from the start of the source."""
        while self._time <= time and (packet := next(self._packets, None)) is not None:
            if packet.pts is not None:
                self._time = float(packet.pts * packet.time_base)
            self._output.mux(packet)

    def close(self) -> None:
        """Close the source."""
        self._packets.close()
