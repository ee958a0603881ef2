"""What an evaluator implements, and the memory that it works on.

An *evaluator* is a `NamedTuple` that implements `prepare_tile` and `evaluate_stage` for one kind of weak classifier.
"""

from typing import Any, NamedTuple

import numpy as np

from haarvest.jit import inline, interface
from haarvest.jit.memory import Struct
from haarvest.jit.simd import Pointer, Vector, cast_pointer, load_vector
from haarvest.scan.layout import Layout


class Workspace(NamedTuple):
    """The memory of one thread, which is not initialized.

    `norms` and each slot of `scores` have `position_count` values, which are indexed by position and end with one
    batch. `scratch` has room for three rows of `pixel_pitch` int64 values.
    """

    pixels: Pointer
    table: Pointer
    packed_table: Pointer
    norms: Pointer
    scores: Pointer
    groups: Pointer
    group_counts: Pointer
    positions: Pointer
    skip_positions: Pointer
    scratch: Pointer
    pixel_pitch: int
    pixel_plane_size: int
    pixel_plane_count: int
    position_count: int


@interface
def load_evaluator(kind: Any, scanner: Struct, level: Struct) -> Any:
    """Return the evaluator of a `SCANNER` for a `LEVEL`. `kind` holds what is known when the kernel is compiled."""


@interface
def prepare_tile(evaluator: Any, layout: Layout, workspace: Workspace, column_count: int, row_count: int) -> None:
    """Fill `workspace.table` and `workspace.norms` from `workspace.pixels`. A window whose norm is 0 is rejected."""


@interface
def evaluate_stage(
    evaluator: Any, stage: int, program: Pointer, table: Pointer, norms: Pointer, scores: Pointer, mask: int
) -> int:
    """Return the bits of `mask` whose windows pass `stage`. The last three pointers are to the first lane.

    All lanes of `scores` may be written. A root stage must not depend on their previous values.
    """
    raise NotImplementedError


@inline
def load_corners(table: Pointer, offsets: Pointer) -> tuple[Vector, Vector]:
    """Return the vectors at two int32 `offsets`. These are read as one word, since loads limit the scan's speed."""
    word = cast_pointer(offsets, np.int64)[0]
    return load_vector(table, np.int32(word)), load_vector(table, word >> 32)
