"""Encoded images whose pixels are complete, but that Pillow rejects: damaged metadata, or no JPEG end marker.

Pillow's `LOAD_TRUNCATED_IMAGES` is no substitute: it is global, and it also accepts missing pixels.
"""

import contextlib
import io
import re
import struct
from collections.abc import Callable

from PIL import Image

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_HEADER_SIZE = 33  # The signature and the IHDR chunk.
_PNG_PIXEL_CHUNKS = (b"PLTE", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_SEGMENT_PATTERN = re.compile(rb"\xff+([^\xda\xff])(..)", re.DOTALL)  # Any segment before the first scan.
_JPEG_SCAN_PATTERN = re.compile(rb"\xff\xda\0[\x08-\x0e]([\x01-\x04])(?=(.{11}))", re.DOTALL)
_JPEG_SCAN_HEADER_SIZE = 16
_JPEG_PADDINGS = (b"\0" * 16, b"\xaa" * 16)  # Longer than the read-ahead of libjpeg's Huffman decoder.
_TIFF_ORIENTATION_TAG = 274
# The subfile type, size, sample format, compression, strips, tiles, palette and JPEG tables.
_TIFF_PIXEL_TAGS = {254, *range(256, 260), 262, 266, 273, 277, 278, 279, 284, 292, 293, 317, 320, *range(322, 326)}
_TIFF_PIXEL_TAGS |= {338, 339, 347, *range(512, 522), 529, 530, 531, 532}


def _select_repair(header: bytes) -> Callable[[bytes], bytes] | None:
    if header.startswith(_PNG_SIGNATURE):
        return _remove_damaged_chunks
    if header.startswith(_JPEG_START):
        return _repair_jpeg
    if header.startswith((b"II*\0", b"MM\0*")):
        return _disable_tiff_metadata
    return _disable_avif_exif if header[4:11] == b"ftypavi" else None


def is_repairable(header: bytes) -> bool:
    """Return whether a file's first 12 bytes are those of a format that `repair_image` handles."""
    return _select_repair(header) is not None


def repair_image(content: bytes) -> bytes:
    """Return a PNG, JPEG, TIFF or AVIF file without the metadata that Pillow rejects, and any other unchanged."""
    repair = _select_repair(content[:12])
    return repair(content) if repair else content


def _disable_avif_exif(content: bytes) -> bytes:
    """Give the EXIF item an unknown type. AVIF stores its orientation elsewhere."""
    return re.sub(rb"(infe.{8,10})Exif", rb"\1skip", content, count=1, flags=re.DOTALL)


def _disable_tiff_metadata(content: bytes) -> bytes:
    """Give each descriptive tag an unknown type, which readers skip. Pillow stops at a value outside the file."""
    repaired, order = bytearray(content), "<" if content.startswith(b"II") else ">"
    link, remaining_size = 4, len(content)  # Directories that form a cycle exceed the file's size.
    with contextlib.suppress(struct.error):
        while remaining_size > 0 and (directory := struct.unpack_from(f"{order}I", content, link)[0]):
            link = directory + 2 + 12 * struct.unpack_from(f"{order}H", content, directory)[0]
            remaining_size -= link + 4 - directory
            for entry in range(directory + 2, link, 12):
                tag, _, count = struct.unpack_from(f"{order}HHI", content, entry)
                if tag not in _TIFF_PIXEL_TAGS and (tag, count) != (_TIFF_ORIENTATION_TAG, 1):
                    repaired[entry + 2 : entry + 4] = bytes(2)
    return bytes(repaired)


def _can_open(content: bytes) -> bool:
    try:
        Image.open(io.BytesIO(content), formats=("PNG", "JPEG")).close()
    except Exception:
        return False
    return True


def _remove_damaged_chunks(content: bytes) -> bytes:
    header, start = content[:PNG_HEADER_SIZE], PNG_HEADER_SIZE
    chunks = [header]
    while start < len(content):
        chunk = content[start : start + 12 + int.from_bytes(content[start : start + 4])]
        if chunk[4:8] in _PNG_PIXEL_CHUNKS or _can_open(header + chunk + b"\0\0\0\0IDAT"):
            chunks.append(chunk)
        if chunk[4:8] == b"IEND" or not chunk[4:8].isalpha():
            break
        start += len(chunk)
    return b"".join(chunks)


def _repair_jpeg(content: bytes) -> bytes:
    metadata: list[bytes] = []
    tables: list[bytes] = []
    start = len(_JPEG_START)
    while match := _JPEG_SEGMENT_PATTERN.match(content, start):
        stop = match.start(2) + max(2, int.from_bytes(match[2]))
        (metadata if match[1] >= b"\xe0" else tables).append(content[start:stop])
        start = stop
    frame_header, scans = b"".join(tables), content[start:]
    minimal_tail = frame_header + scans[:_JPEG_SCAN_HEADER_SIZE]
    readable = [segment for segment in metadata if _can_open(_JPEG_START + segment + minimal_tail)]
    repaired = b"".join([_JPEG_START, *readable, frame_header, scans])
    if _JPEG_END not in scans and _can_open(repaired) and _has_complete_scans(repaired, scans):
        return repaired + b"\0" + _JPEG_END
    return repaired


def _has_complete_scans(content: bytes, scans: bytes) -> bool:
    """Given an end marker, libjpeg invents missing pixels. They are complete if the bytes after them have no effect."""
    with Image.open(io.BytesIO(content)) as image:
        is_progressive, coefficient_count = "progressive" in image.info, 64 * len(image.getbands())
    if is_progressive and _count_final_coefficients(scans) < coefficient_count:
        return False
    content += b"\0" * content.endswith(b"\xff")  # Otherwise the padding would form a marker.
    try:
        first, second = (
            Image.open(io.BytesIO(content + padding + _JPEG_END * is_progressive)).tobytes()
            for padding in _JPEG_PADDINGS
        )
    except OSError:
        return False
    return first == second


def _count_final_coefficients(scans: bytes) -> int:
    """Return the number of coefficients, over all components, whose lowest bit a progressive scan holds."""
    total = 0
    for (component_count,), parameters in _JPEG_SCAN_PATTERN.findall(scans + bytes(_JPEG_SCAN_HEADER_SIZE)):
        first, last, bit_positions = parameters[2 * component_count :][:3]
        total += component_count * (last - first + 1) * (bit_positions & 15 == 0)
    return total
