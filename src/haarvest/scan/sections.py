"""A *scanner*: the section of a flat model with a cascade, compiled for one step and window size."""

from typing import Any

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.flat import Target, align_size
from haarvest.scan.layout import Layout
from haarvest.scan.plan import PACKED_BLOCK_BYTES, SLOT, Program, Schedule, create_schedule
from haarvest.scan.programs import compile_cascade
from haarvest.scan.structs import DTYPES


def _plan_workspace(layout: Layout, program: Program, schedule: Schedule, lane_count: int) -> dict[str, int]:
    """Return the fields of `SCANNER` that describe a `Workspace`."""
    table_size, norm_size, score_size = (np.dtype(dtype).itemsize for dtype in DTYPES[program.kind])
    slot_count = int(schedule.segments[:, SLOT].max()) + 1
    window_count = layout.tile_rows * layout.tile_columns
    position_count = layout.tile_rows * layout.pitch + 2 * lane_count
    pixel_rows, pixel_pitch = layout.plane_size // layout.pitch * layout.step, (layout.pitch + lane_count) * layout.step
    sizes = {
        "pixels": program.image_plane_count * pixel_rows * pixel_pitch,
        "table": program.plane_count * layout.plane_size * table_size,
        "packed_table": len(schedule.block_offsets) * PACKED_BLOCK_BYTES * lane_count,
        "norms": position_count * norm_size,
        "scores": slot_count * position_count * score_size,
        "groups": 16 * ((slot_count - 1) * position_count + window_count),
        "group_counts": 8 * slot_count,
        "positions": 8 * window_count,
        "skip_positions": 8 * layout.tile_rows,
        "scratch": 8 * (3 * pixel_pitch + pixel_rows),  # It also serves `resize_plane`.
    }
    offsets, size = {}, 0
    for name, array_size in sizes.items():  # Kernels may access one vector past the end of an array.
        offsets[name], size = size, size + align_size(array_size + 8 * lane_count)
    return offsets | {
        "pixel_pitch": pixel_pitch,
        "pixel_plane_size": pixel_rows * pixel_pitch,
        "pixel_plane_count": program.image_plane_count,
        "position_count": position_count,
        "scratch_size": size,
    }


def describe_scanner(
    cascade: Cascade, step: int, window_size: tuple[int, int], target: Target, *, reports_every_stage: bool = False
) -> dict[str, Any]:
    """Return a `SCANNER`'s fields. With `reports_every_stage`, a window is a hit once per stage that it passes.

    `window_size` may enlarge the model's window, by a factor of up to 2.
    """
    layout, program = compile_cascade(cascade, step, window_size, target)
    schedule = create_schedule(
        program,
        cascade.stages,
        target.lane_count,
        skips_after_rejection=not cascade.is_native,
        reports_every_stage=reports_every_stage,
    )
    if not target.packs_survivors:
        schedule = schedule._replace(
            programs=schedule.programs[[0, 0]],
            block_offsets=schedule.block_offsets[:0],
            pack_ratios=np.full_like(schedule.pack_ratios, np.inf),
        )
    return dict(
        kind=program.kind,
        step=layout.step,
        extent_width=layout.extent[0],
        extent_height=layout.extent[1],
        border_x=layout.border[0],
        border_y=layout.border[1],
        tile_columns=layout.tile_columns,
        tile_rows=layout.tile_rows,
        pitch=layout.pitch,
        plane_size=layout.plane_size,
        segment_count=len(schedule.segments),
        segments=schedule.segments,
        program=schedule.programs[0],
        packed_program=schedule.programs[1],
        block_offsets=schedule.block_offsets.astype(np.int32),
        block_counts=schedule.block_counts.astype(np.int32),
        pack_ratios=schedule.pack_ratios.astype(np.float32),
        pack_ends=schedule.pack_ends.astype(np.int32),
        skips_after_rejection=schedule.skips_after_rejection,
        thresholds=cascade.stages.thresholds,
        **program.fields,
        **_plan_workspace(layout, program, schedule, target.lane_count),
    )
