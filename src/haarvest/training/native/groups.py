"""The runtime's merging of hits, on arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import GROUP_OVERLAP
from haarvest.detection.merging import GROUP, GROUP_BYTES, MERGING_BYTES, REFERENCE_SCALE_FACTOR, find_groups
from haarvest.flat import ALIGNMENT
from haarvest.geometry.suppression import OverlapLimits
from haarvest.jit import kernel
from haarvest.jit.memory import create_arena, get_address
from haarvest.jit.simd import get_pointer


class Groups(NamedTuple):
    """Merged hits, best first.

    Attributes:
        xyxy: (N, 4) means of the members' boxes, weighted by their squared margins.
        scores: (N,) sums of the members' margins, in units of the boosted sum.
        hit_counts: (N,) numbers of members.
        best_hits: (N,) indices of each group's best hit.
    """

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    hit_counts: NDArray[np.int32]
    best_hits: NDArray[np.intp]


@kernel
def _merge_hits(
    xyxy: NDArray[np.float32],
    margins: NDArray[np.float32],
    scale_factor: float,
    limits: OverlapLimits,
    memory: NDArray[np.uint8],
) -> tuple[int, int]:
    arena, boxes = create_arena(memory), get_pointer(xyxy, 0)
    address, count = find_groups(arena, boxes, get_pointer(margins, 0), len(xyxy), scale_factor, limits)
    return address - get_address(memory), count


def merge_hits(
    xyxy: NDArray[Any],
    margins: NDArray[Any],
    scale_factor: float = REFERENCE_SCALE_FACTOR,
    limits: OverlapLimits = GROUP_OVERLAP,
) -> Groups:
    """Group hits greedily, from the highest margin down.

    Args:
        xyxy: (N, 4) finite boxes.
        margins: (N,) integer scores minus the threshold of the last stage; none is negative.
        scale_factor: Of the scan. Scores are normalized by it, since a finer pyramid gives an object more hits.
        limits: A hit that overlaps a better one beyond these starts no group of its own.
    """
    memory = np.empty(len(xyxy) * (MERGING_BYTES + GROUP_BYTES) + 16 * ALIGNMENT, np.uint8)
    arrays = np.array(xyxy, np.float32, order="C"), np.array(margins, np.float32)
    offset, count = _merge_hits(*arrays, float(scale_factor), (float(limits[0]), float(limits[1])), memory)
    groups = np.frombuffer(memory, GROUP, count, offset).copy()
    boxes = np.column_stack([groups[name] for name in ("left", "top", "right", "bottom")])
    return Groups(boxes, groups["score"], groups["hit_count"], groups["best_hit"].astype(np.intp))
