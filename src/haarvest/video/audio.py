"""Copying the audio of a source into a new video."""

import io
import math
from fractions import Fraction
from typing import Literal

lazy import av
lazy from av.container import InputContainer, OutputContainer

from haarvest.files import PathLike
from haarvest.video.decoding import open_source

type AudioEncoder = Literal["aac", "libopus"]

_SAMPLE_RATE = 48_000
# By channel count, the layouts that both encoders accept. AVI and WMV state only the count.
_LAYOUTS = {1: "mono", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}


def _can_copy_stream(source_path: PathLike, stream_index: int, muxer: str) -> bool:
    """Mux one packet in memory: a muxer also refuses some layouts and bitstreams of the codecs that it lists."""
    try:
        with open_source(source_path) as source, av.open(io.BytesIO(), "w", muxer) as output:
            stream = source.streams[stream_index]
            packet = next(source.demux(stream))
            packet.stream = output.add_stream_from_template(stream)
            output.mux(packet)
    except av.FFmpegError:
        return False
    return True


def _decode_packet(packet: av.Packet[av.AudioStream]) -> list[av.AudioFrame]:
    """A damaged packet leaves a gap, as in a player."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return []


class AudioCopier:
    """Copies every audio stream of `source` to `output`, re-encoding only what `output` cannot hold."""

    def __init__(self, source: InputContainer, output: OutputContainer, encoder_name: AudioEncoder) -> None:
        self._output = output
        self._streams: dict[int, tuple[av.AudioStream, bool]] = {}
        streams = tuple(stream for stream in source.streams.audio if stream.cctx is not None)  # FFmpeg knows these.
        for stream in streams:
            is_listed = stream.cctx.codec.canonical_name in output.supported_codecs
            is_copied = is_listed and _can_copy_stream(source.name, stream.index, output.format.name)
            if is_copied:
                target = output.add_stream_from_template(stream)
                target.metadata.clear()
            else:
                layout = _LAYOUTS.get(stream.cctx.layout.nb_channels, "stereo")
                target = output.add_stream(encoder_name, _SAMPLE_RATE, layout=layout)
            if stream.language:
                target.metadata["language"] = stream.language
            self._streams[stream.index] = target, is_copied
        self._packets = source.demux(streams) if streams else iter(())
        self._start_time = Fraction(source.start_time or 0, av.time_base)
        self._time = -math.inf

    def copy_until(self, time: float) -> None:
        """Copy packets up to the first one after `time`, in seconds from the start of the source."""
        while self._time <= time and (packet := next(self._packets, None)) is not None:
            target, is_copied = self._streams[packet.stream_index]
            if packet.pts is not None:
                packet.pts = packet.dts = packet.pts - round(self._start_time / packet.time_base)
                self._time = float(packet.pts * packet.time_base)
            if not is_copied:
                for samples in _decode_packet(packet):
                    self._output.mux(target.encode(samples))
            elif packet.size:
                packet.stream = target
                self._output.mux(packet)

    def finish(self) -> None:
        """Copy the remaining packets and flush the encoders."""
        self.copy_until(math.inf)
        for target, is_copied in self._streams.values():
            if not is_copied:
                self._output.mux(target.encode(None))
