"""Checks of a file's structure that tell a truncated file from one whose header overstates its duration."""

import re
from pathlib import Path
from typing import BinaryIO

lazy import av

_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_GIF_TRAILER = b"\x00;"
_FLV_HEADER_PATTERN = re.compile(rb"FLV\x01[\0-\x05]\0\0\0\x09\0\0\0\0")
_MAX_FLV_TAG_SIZE = 2**24
_EBML_PARENT_IDS = (0x08538067, 0x0F43B675)  # Matroska's Segment and Cluster, without the length marker.


def has_incomplete_ending(path: Path, demuxer: str) -> bool:
    """Return whether a file in one of the formats that state no length ends inside a unit of that format."""
    size = path.stat().st_size
    if demuxer == "mpegts":
        return all(size % packet_size for packet_size in _TRANSPORT_PACKET_SIZES)
    if demuxer == "gif":
        with path.open("rb") as file:
            file.seek(max(size - 256, 0))
            return _GIF_TRAILER not in file.read()
    return False


def has_unread_flv(path: Path, last_packet_offset: int) -> bool:
    """Return whether another FLV file follows the last packet. libavformat stops silently at one of under 5 MB."""
    with path.open("rb") as file:
        file.seek(last_packet_offset + 1)
        return _FLV_HEADER_PATTERN.search(file.read(_MAX_FLV_TAG_SIZE)) is not None


def has_stated_size(path: Path, demuxer: str) -> bool:
    """Return whether the file holds every byte that its structure states. False if that cannot be verified."""
    size = path.stat().st_size
    if demuxer == "flv":
        with av.open(path, "r", demuxer, container_options={"flv_full_metadata": "1"}) as container:
            return container.metadata.get("filesize") == str(size)
    if demuxer == "matroska,webm":
        with path.open("rb") as file:
            return _has_complete_elements(file, size)
    return False


def _read_variable_integer(file: BinaryIO) -> int | None:
    """Read an EBML integer (RFC 8794, section 4). Return `None` for the reserved value that means unknown."""
    first = file.read(1)
    length = 9 - int.from_bytes(first).bit_length()
    content = first + file.read(length - 1)
    if length > 8 or len(content) < length:
        raise EOFError
    mask = (1 << 7 * length) - 1
    value = int.from_bytes(content) & mask
    return None if value == mask else value


def _has_complete_elements(file: BinaryIO, file_size: int) -> bool:
    try:
        while file.tell() < file_size:
            element_id, size = _read_variable_integer(file), _read_variable_integer(file)
            end = file.tell() + (size or 0)
            if end > file_size:
                return False
            if element_id not in _EBML_PARENT_IDS:
                file.seek(end)
    except EOFError:
        return False
    return True
