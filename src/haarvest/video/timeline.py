"""One continuous timeline for the packets of a source.

A segment is a run of packets whose timestamps share an origin: each file of a concatenation is one. libavformat
returns timestamps as stored, and only the `ffmpeg` program corrects them. Here every stream of a segment gets the
same offset, so audio and video stay synchronized.
"""

import dataclasses
import itertools
from collections.abc import Iterator

lazy import av
lazy from av.container import InputContainer

from haarvest.video.sources import MP4_DEMUXER

type Packet = av.Packet[av.stream.Stream]

# The steps, in seconds, that start a segment. Both are those of the `ffmpeg` program.
_MAX_BACKWARD_STEP = 0.1
MAX_FORWARD_STEP = 10.0
_MAX_INTERLEAVING_LAG = 1.0  # Seconds by which the packets of one stream usually trail those of another, at most.
_TRANSITION_SECONDS = 2.0  # After one stream starts a segment, the others follow within this time.


def get_start_time(container: InputContainer) -> float:
    """Return the timestamp, in seconds, at which playback starts."""
    start_time = (container.start_time or 0) / av.time_base
    # In MP4, a negative time precedes the edit list. libavformat discards such packets only in unfragmented files.
    return max(start_time, 0) if container.format.name == MP4_DEMUXER else start_time


def get_duration(container: InputContainer) -> float | None:
    """Return the length in seconds that `container` states, or `None`."""
    duration = (container.duration or 0) / av.time_base
    if container.format.name == MP4_DEMUXER and (start_time := (container.start_time or 0) / av.time_base) < 0:
        duration = start_time + max(float((item.duration or 0) * item.time_base) for item in container.streams)
    return max(duration, 0) or None


@dataclasses.dataclass
class _Extent:
    """The stored times of one stream in one segment, in seconds. `last` is in decoding order."""

    start: float
    end: float
    last: float


class _Segment:
    def __init__(self, allows_discontinuities: bool) -> None:
        self.offset = 0.0
        self.extents: dict[int, _Extent] = {}
        self._allows_discontinuities = allows_discontinuities

    def is_discontinuous(self, packet: Packet, tolerance: float) -> bool:
        """Return whether `packet` is over `tolerance` seconds before its predecessor, or far after all streams."""
        if not self.extents or (time := self._get_decoding_time(packet)) is None:
            return False
        extent = self.extents.get(packet.stream_index)
        if extent is not None and time < extent.last - tolerance:
            return True
        if not self._allows_discontinuities:
            return False
        end = max(item.end for item in self.extents.values())
        # A stream that first appears far behind the others may belong to the next segment.
        return time > end + MAX_FORWARD_STEP or (extent is None and time < end - _MAX_INTERLEAVING_LAG)

    def add_packet(self, packet: Packet) -> None:
        if packet.pts is None or packet.is_discard:
            return
        start = float(packet.pts * packet.time_base)
        end = start + float((packet.duration or 1) * packet.time_base)
        time = self._get_decoding_time(packet)
        extent = self.extents.setdefault(packet.stream_index, _Extent(start, end, start))
        extent.start, extent.end = min(extent.start, start), max(extent.end, end)
        if time is not None:
            extent.last = time
        elif not self._allows_discontinuities:
            extent.last = max(extent.last, start)

    def shift_packet(self, packet: Packet) -> Packet:
        if self.offset:
            ticks = round(self.offset / packet.time_base)
            packet.pts, packet.dts = (None if value is None else value + ticks for value in (packet.pts, packet.dts))
        return packet

    def _get_decoding_time(self, packet: Packet) -> float | None:
        # Other formats may store no DTS, but the PTS of a key frame exceeds every earlier one.
        timestamp = packet.dts if self._allows_discontinuities else packet.pts if packet.is_keyframe else None
        return None if timestamp is None or packet.is_discard else float(timestamp * packet.time_base)


def _read_transition(packets: Iterator[Packet], old: _Segment, new: _Segment) -> tuple[list[Packet], Packet | None]:
    """Read the start of `new` and set its offset. Return the shifted packets, and the next one if it was read."""
    buffered: list[tuple[_Segment, Packet]] = []
    following = None
    for packet in packets:
        index = packet.stream_index
        is_new = index in new.extents or index not in old.extents or old.is_discontinuous(packet, 0)
        if is_new and new.is_discontinuous(packet, _MAX_BACKWARD_STEP):
            following = packet
            break
        segment = new if is_new else old
        segment.add_packet(packet)
        buffered.append((segment, packet))
        if any(extent.end - extent.start > _TRANSITION_SECONDS for extent in new.extents.values()):
            break
    if old.extents.keys().isdisjoint(new.extents):  # A stream only started late.
        new.offset = old.offset
        new.extents |= old.extents
    else:  # The smallest offset at which no stream overlaps itself. A stream may be absent from either segment.
        start = min(extent.start for extent in new.extents.values())
        new.offset = old.offset + max(
            extent.end - (new.extents[index].start if index in new.extents else start)
            for index, extent in old.extents.items()
        )
    return [segment.shift_packet(packet) for segment, packet in buffered], following


def demux_continuously(container: InputContainer) -> Iterator[Packet]:
    """Yield all video and audio packets, with each segment shifted to the end of the previous one."""
    allows_discontinuities = bool(container.format.flags & av.format.Flags.ts_discont.value)
    segment = _Segment(allows_discontinuities)
    streams = (*container.streams.video, *container.streams.audio)
    packets = (packet for packet in container.demux(*streams) if packet.size)
    following = None
    while (packet := following or next(packets, None)) is not None:
        following = None
        if segment.is_discontinuous(packet, _MAX_BACKWARD_STEP):
            previous, segment = segment, _Segment(allows_discontinuities)
            shifted, following = _read_transition(itertools.chain([packet], packets), previous, segment)
            yield from shifted
        else:
            segment.add_packet(packet)
            yield segment.shift_packet(packet)
