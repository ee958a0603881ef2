"""The structs that the scan's kernels read and write, and the kinds of evaluator."""

import numpy as np

from haarvest.errors import ParameterError
from haarvest.flat import ERROR_LEVEL_COUNT, ERROR_LEVEL_SIZE, PLANES, define_struct

NARROW_HAAR, WIDE_HAAR, LARGE_HAAR, NARROW_LBP, WIDE_LBP, TABLES, ENLARGED_TABLES = range(7)
SCAN_ENTRIES = (
    "scan_narrow_haar",
    "scan_wide_haar",
    "scan_large_haar",
    "scan_narrow_lbp",
    "scan_wide_lbp",
    "scan_tables",
    "scan_enlarged_tables",
)
DTYPES = {
    NARROW_HAAR: (np.int16, np.float32, np.float64),
    WIDE_HAAR: (np.int32, np.float32, np.float64),
    LARGE_HAAR: (np.int32, np.float32, np.float64),
    NARROW_LBP: (np.int16, np.int16, np.float64),
    WIDE_LBP: (np.int32, np.int16, np.float64),
    TABLES: (np.int16, np.int16, np.int16),
    ENLARGED_TABLES: (np.int16, np.int16, np.int16),
}
"""Of each kind's table, norms and scores."""

SCANNER = define_struct(
    kind=int,
    # The `Layout`.
    step=int, extent_width=int, extent_height=int, border_x=int, border_y=int,
    tile_columns=int, tile_rows=int, pitch=int, plane_size=int,
    # The `Schedule`. The field of an array is its offset from this struct.
    segment_count=int, segments=int, program=int, packed_program=int, block_offsets=int, block_counts=int,
    pack_ratios=int, pack_ends=int, skips_after_rejection=int,
    # The stages' float32 thresholds, and the fields of the evaluators.
    thresholds=int, stage_rows=int, norm_offsets=int, norm_count=int, norm_area=int, has_tilted=int,
    norm_limit=np.float32,
    # The `Workspace`. The field of an array is its offset in a thread's `scratch_size` bytes.
    pixels=int, table=int, packed_table=int, norms=int, scores=int, groups=int, group_counts=int, positions=int,
    skip_positions=int, scratch=int, pixel_pitch=int, pixel_plane_size=int, pixel_plane_count=int, position_count=int,
    scratch_size=int,
)  # fmt: skip
"""The section of a flat model that holds a cascade, compiled for one step and window size."""

LEVEL = define_struct(
    # The size in pixels, and the windows to scan.
    width=int, height=int, column_count=int, first_row=int, end_row=int,
    # Level pixels between adjacent windows, and the halvings of the image before it is resized to this level.
    step=int, octave=int,
    # The window differs from the model's only for `scaling="window"`.
    window_width=int, window_height=int,
    # Image pixels per level pixel, and a native model's box in the first window, in level pixels.
    x_scale=float, y_scale=float, left=float, top=float, right=float, bottom=float,
    # The score with which a native model's windows start.
    initial_score=int,
    # Only the windows whose centers are in `mask`, stretched over the level, are scanned.
    scanner=int, source=PLANES, mask=PLANES,
)  # fmt: skip
"""A level of a pyramid."""

HIT = define_struct(level=np.int32, row=np.int32, column=np.int32, stage=np.int32, score=float)
"""A window that passed a stage."""

SCAN = define_struct(
    next_task=np.int32, hit_count=np.int32, hits=int, hit_capacity=int,
    levels=int, level_count=int, scratch=int, scratch_size=int,
)  # fmt: skip
"""What the threads of a scan share. Each has `scratch_size` bytes of `scratch`, and draws bands from `next_task`."""

MAX_HIT_COUNT = 2**30
MAX_LEVEL_COUNT = 10_000
MAX_LEVEL_PIXELS = 2**32
MIN_WINDOWS_PER_THREAD = 10_000
"""With fewer, starting a thread costs more than its part of the scan."""


def check_level_status(status: int, size: tuple[int, int], scale_factor: float, min_size: tuple[float, float]) -> None:
    """Raise `ParameterError` if `status` says that the pyramid of an image of `size` exceeds a limit."""
    if status == ERROR_LEVEL_COUNT:
        raise ParameterError(f"scale_factor={scale_factor} gives too many levels; the limit is {MAX_LEVEL_COUNT}")
    if status == ERROR_LEVEL_SIZE:
        raise ParameterError(
            f"min_size={min_size} enlarges the {size[0]}x{size[1]} image past {MAX_LEVEL_PIXELS} pixels"
        )
