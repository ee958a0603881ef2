"""The plan of a scan: what the kernels need to run one cascade at one step.

A *program* is an int32 array with a row per operation, whose last columns are table offsets. The scan runs
that program on adjacent windows, and a copy with other offsets on packed ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.scan.structs import DTYPES

FIRST_STAGE, END_STAGE, SOURCE_SLOT, SLOT, IS_REPORTED = range(5)
"""The columns of a segment."""
SEGMENT_SIZE = 5
PACKED_BLOCK_BYTES = 16
"""Packing copies blocks of this size, with `transpose_blocks`."""

# The cost model, in cycles.
_BLOCK_COST = 13.0 / 16  # per lane
_BATCH_COST = 100.0
_STAGE_COST = 20.0
_REPACK_FACTOR = 1.5
_LOOKAHEAD = 32


class Program(NamedTuple):
    """A cascade, translated for one evaluator.

    Attributes:
        kind: The index of the evaluator in `SCAN_ENTRIES`.
        fields: Its fields of `SCANNER`.
        rows: The program.
        offset_count: The number of columns, at the end of a row, that are table offsets.
        row_starts: (S + 1,). Stage s runs the rows `row_starts[s]:row_starts[s + 1]`.
        row_cost: Approximate cycles per row.
        pass_rate: The typical share of windows that pass a stage.
        plane_count: Planes in the table.
        image_plane_count: Planes in the scanned image: 1 for gray, or 3 with chroma.
    """

    kind: int
    fields: dict[str, Any]
    rows: NDArray[np.int32]
    offset_count: int
    row_starts: NDArray[np.integer[Any]]
    row_cost: float
    pass_rate: float
    plane_count: int
    image_plane_count: int = 1


class Schedule(NamedTuple):
    """The order of stages, and when to pack their survivors.

    Attributes:
        segments: Rows of (first stage, end stage, source slot, slot, is reported), in depth-first order. A segment
            is a chain of stages; a *slot* holds the survivors that segments start from.
        programs: (2, rows, columns): the program for adjacent windows, and for packed ones.
        block_offsets: The table offset of each block that packing copies, in order of first use.
        block_counts: (S + 1,): how many of those blocks the stages before s use.
        pack_ratios: (S,). Pack before stage s if the groups outnumber the batches by this factor.
        pack_ends: (S,). Batches packed before stage s run until this stage.
        skips_after_rejection: OpenCV's rule: a rejection by stage 0 also rejects the next window in the row.
    """

    segments: NDArray[np.int64]
    programs: NDArray[np.int32]
    block_offsets: NDArray[np.int64]
    block_counts: NDArray[np.int64]
    pack_ratios: NDArray[np.float64]
    pack_ends: NDArray[np.int64]
    skips_after_rejection: bool


def _list_segments(stages: Stages, reports_every_stage: bool) -> NDArray[np.int64]:
    """Cut the tree of stages into chains. A last child continues in its parent's slot; other children copy it."""
    parents, is_reported = stages.parents.tolist(), (stages.is_leaf | reports_every_stage).tolist()
    last_children = {parent: stage for stage, parent in enumerate(parents)}
    slots = {-1: 0}
    segments: list[list[int]] = []
    for stage, parent in enumerate(parents):
        slots[stage] = slots[parent] + (last_children[parent] != stage)
        if stage > 0 and parent == stage - 1 and last_children[parent] == stage and not reports_every_stage:
            segments[-1][END_STAGE] = stage + 1
        else:
            segments.append([stage, stage + 1, slots[parent], slots[stage], 0])
        segments[-1][IS_REPORTED] = is_reported[stage]
    return np.array(segments, np.int64)


def _plan_packing(
    costs: NDArray[np.float64], packing_costs: NDArray[np.float64], pass_rate: float, lane_count: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the `pack_ratios` and `pack_ends` of one segment, whose stages have `costs`."""
    upcoming = np.lib.stride_tricks.sliding_window_view(np.r_[costs, np.zeros(_LOOKAHEAD - 1)], _LOOKAHEAD)
    survival = pass_rate ** np.arange(_LOOKAHEAD)
    batch_costs = packing_costs + upcoming @ (1 - (1 - survival) ** lane_count)
    against_never_packing = batch_costs / (upcoming @ np.sqrt(survival))
    against_packing_later = (batch_costs - pass_rate * np.r_[batch_costs[1:], 0]) / costs
    totals = np.r_[0, costs.cumsum()]
    ends = np.searchsorted(totals, totals[:-1] + _REPACK_FACTOR * packing_costs).clip(max=len(costs))
    return np.maximum(against_never_packing, against_packing_later), ends


def create_schedule(
    program: Program, stages: Stages, lane_count: int, *, skips_after_rejection: bool, reports_every_stage: bool
) -> Schedule:
    """Plan `stages`. With `reports_every_stage`, a window is a hit once per stage that it passes."""
    block_size = PACKED_BLOCK_BYTES // np.dtype(DTYPES[program.kind][0]).itemsize
    blocks, within_blocks = np.divmod(program.rows[:, -program.offset_count :], block_size)
    first_rows = np.full(blocks.max() + 1, len(blocks))
    np.minimum.at(first_rows, blocks.ravel(), np.arange(len(blocks)).repeat(program.offset_count))
    order = np.argsort(first_rows, kind="stable")
    block_counts = np.searchsorted(first_rows[order], program.row_starts)
    programs = np.stack([program.rows, program.rows])
    programs[1, :, -program.offset_count :] = (np.argsort(order)[blocks] * block_size + within_blocks) * lane_count

    segments = _list_segments(stages, reports_every_stage)
    costs = np.diff(program.row_starts) * program.row_cost + _STAGE_COST
    packing_costs = block_counts[1:] * (_BLOCK_COST * lane_count) + _BATCH_COST
    pack_ratios, pack_ends = np.empty(len(stages)), np.empty(len(stages), np.int64)
    for first, end, *_ in segments.tolist():
        pack_ratios[first:end], ends = _plan_packing(
            costs[first:end], packing_costs[first:end], program.pass_rate, lane_count
        )
        pack_ends[first:end] = first + ends
    pack_ratios[0] = np.inf  # The skip rule needs adjacent windows.
    skips_after_rejection &= np.count_nonzero(stages.parents < 0) == 1
    block_offsets = order[: block_counts[-1]] * block_size
    return Schedule(
        segments, programs, block_offsets, block_counts, pack_ratios, pack_ends, bool(skips_after_rejection)
    )
