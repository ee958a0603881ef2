"""The memory formats that Python and the runtime share: C structs, sections of a flat model, and status codes.

A struct has the same layout on every target, because its fields have fixed widths. An address is an int64 field. A flat
model holds no addresses, only offsets from the start of their section.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

ALIGNMENT = 64
"""Of sections, their arrays and the allocations in a workspace, in bytes: one cache line."""

ERROR_ARGUMENT = -1
ERROR_IMAGE = -2
ERROR_OPTIONS = -3
ERROR_WORKSPACE = -4
ERROR_CAPACITY = -5
ERROR_MODEL = -6
ERROR_LEVEL_COUNT = -7
ERROR_LEVEL_SIZE = -8
MISSING_SCANNER = -9
MISSING_STEP = -10
NEEDS_THREADS = -11

CONFIDENCE, DEGREES, CLASS_ID, KEYPOINTS = range(4, 8)
"""The columns of a detection's row of float32, after (x0, y0, x1, y1). `CLASS_ID` holds the bits of an int32."""


class Target(NamedTuple):
    """What a flat model is built for. No field changes a detection.

    Attributes:
        lane_count: `LANE_COUNT` of the kernels that run the model.
        tile_columns: Windows per row of a tile, a multiple of `lane_count`.
        tile_rows: Rows of windows per tile at a step of 2 pixels.
        pixels_per_hit: `get_workspace_size` leaves room for no more than one hit per this many image pixels.
        packs_survivors: Whether the scan may pack sparse windows. That needs a second copy of each program.
    """

    lane_count: int
    tile_columns: int = 256
    tile_rows: int = 64
    pixels_per_hit: int = 1
    packs_survivors: bool = True


def create_small_target(lane_count: int) -> Target:
    """Return the target for a microcontroller, on which a gray frame of 320x240 pixels takes at most 256 kB."""
    return Target(lane_count, tile_columns=3 * lane_count, tile_rows=16, pixels_per_hit=38)


def define_struct(**fields: Any) -> np.dtype[np.void]:
    """Return the dtype of a C struct. A field is a dtype, `int` for int64 or `float` for float64."""
    return np.dtype([(name, np.int64 if dtype is int else dtype) for name, dtype in fields.items()], align=True)


IMAGE = define_struct(
    pixels=int, width=np.int32, height=np.int32, row_stride=np.int32, channel_count=np.int32, is_bgr=np.int32
)

PLANES = define_struct(pixels=int, width=int, height=int, row_stride=int, plane_stride=int, count=int)
"""`count` gray images of one size. A mask is one plane, or has a width of 0 if it is absent."""

ARENA = define_struct(top=int, end=int)
"""Memory that is allocated like a stack. It is exhausted once the address `top` is past the address `end`."""


def get_offset(struct: np.dtype[np.void], name: str) -> int:
    """Return the offset of the field `name`, in bytes."""
    assert struct.fields is not None
    return int(struct.fields[name][1])


def align_size(size: int) -> int:
    """Round `size` up to a multiple of `ALIGNMENT`."""
    return (size + ALIGNMENT - 1) & -ALIGNMENT


def pack_sections(struct: np.dtype[np.void], sections: Sequence[Mapping[str, Any]]) -> bytes:
    """Return an array of `struct` with the fields of `sections`.

    A value that is an array or `bytes` is appended, only once if it repeats, and its field holds the offset.
    """
    headers, offsets = np.zeros(len(sections), struct), dict[bytes, int]()
    size = align_size(headers.nbytes)
    for index, fields in enumerate(sections):
        for name, value in fields.items():
            if isinstance(value, np.ndarray | bytes):
                if (content := value if isinstance(value, bytes) else value.tobytes()) not in offsets:
                    offsets[content], size = size, size + align_size(len(content))
                headers[name][index] = offsets[content] - index * struct.itemsize
            else:
                headers[name][index] = value
    return b"".join(part.ljust(align_size(len(part)), b"\0") for part in (headers.tobytes(), *offsets))


def pack_section(struct: np.dtype[np.void], **fields: Any) -> bytes:
    """Like `pack_sections`, for one."""
    return pack_sections(struct, [fields])
