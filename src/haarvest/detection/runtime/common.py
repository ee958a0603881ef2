"""What several steps do with a `JOB`."""

import numpy as np

from haarvest.detection.runtime.structs import MODEL, PLAN_SCAN
from haarvest.flat import CLASS_ID, CONFIDENCE, DEGREES, ERROR_WORKSPACE, KEYPOINTS
from haarvest.imaging.planes import allocate_planes, get_plane
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, get_array, is_exhausted, view_struct
from haarvest.jit.simd import Pointer, get_pointer
from haarvest.scan.levels import Search

CANDIDATE_BYTES = 4 * KEYPOINTS


@inline
def get_model(job: Struct) -> Struct:
    """Return the `MODEL` of `job`."""
    return view_struct(job.model, MODEL)


@inline
def create_search(
    model: Struct, options: Struct, size: tuple[int, int], min_size: tuple[float, float], scales_window: bool
) -> Search:
    """Return the search of an image of `size`."""
    window_size, box_size = (model.window_width, model.window_height), (model.box_width, model.box_height)
    max_size = options.max_width, options.max_height
    return Search(
        model.is_native != 0,
        window_size,
        box_size,
        model.size_bias,
        size,
        options.scale_factor,
        min_size,
        max_size,
        scales_window,
    )


@inline
def request_scan(job: Struct, variant: int, after_grouping: int) -> None:
    """Scan `job.source` next, append its candidates, and continue with the step `after_grouping`."""
    job.variant, job.after_grouping, job.next_step = variant, after_grouping, PLAN_SCAN


@inline
def get_candidate(job: Struct, index: int) -> Pointer:
    """Return the row of a candidate that `take_candidates` has not taken yet."""
    return get_array(job.arena.end, (job.candidate_count - 1 - index) * CANDIDATE_BYTES, np.float32)


@inline
def set_candidate_count(job: Struct, count: int) -> None:
    """Append uninitialized candidates, or drop the last ones."""
    job.arena.end += (job.candidate_count - count) * CANDIDATE_BYTES
    job.candidate_count = count


@subroutine
def append_candidate(job: Struct, box: tuple[float, ...], confidence: float, degrees: float, class_id: int) -> None:
    """Append a candidate, unless that exhausts the arena."""
    set_candidate_count(job, job.candidate_count + 1)
    if not is_exhausted(job.arena):
        row = get_array(job.arena.end, 0, np.float32)
        row[0], row[1], row[2], row[3] = box
        row[CONFIDENCE], row[DEGREES], get_array(row, 0, np.int32)[CLASS_ID] = confidence, degrees, class_id


@inline
def take_candidates(job: Struct) -> tuple[Pointer, int]:
    """Return the candidates as rows in ascending addresses, and their number. A new list starts empty."""
    words, count = get_array(job.arena.end, 0, np.int32), job.candidate_count
    for index in range(count // 2):
        first, last = get_pointer(words, index * KEYPOINTS), get_pointer(words, (count - 1 - index) * KEYPOINTS)
        for column in range(KEYPOINTS):
            first[column], last[column] = last[column], first[column]
    job.candidate_count = 0
    return get_array(words, 0, np.float32), count


@inline
def crop_planes(source: Struct, region: tuple[int, int, int, int], target: Struct) -> None:
    """Point the `PLANES` `target` to the `region` (x0, y0, x1, y1) of `source`."""
    left, top, right, bottom = region
    target.pixels, target.width, target.height = (
        source.pixels + top * source.row_stride + left,
        right - left,
        bottom - top,
    )
    target.row_stride, target.plane_stride, target.count = source.row_stride, source.plane_stride, source.count


@subroutine
def crop_mask(
    arena: Struct, mask: Struct, size: tuple[int, int], region: tuple[int, int, int, int], target: Struct
) -> None:
    """Make `target`, which may be `mask`, the mask of the `region` of an image of `size`, at the image's resolution."""
    source, (left, top, right, bottom) = get_plane(mask, 0), region
    if source.width == 0:
        target.width = 0
        return
    allocate_planes(arena, target, right - left, bottom - top, right - left, 1)
    if is_exhausted(arena):
        return
    pixels, x_scale, y_scale = get_plane(target, 0).pixels, source.width / size[0], source.height / size[1]
    for y in range(top, bottom):
        row = get_pointer(source.pixels, int((y + 0.5) * y_scale) * source.stride)
        for x in range(left, right):
            pixels[(y - top) * (right - left) + x - left] = row[int((x + 0.5) * x_scale)]


@inline
def get_status(job: Struct) -> int:
    """Return the result of a step that has done all that the arena allowed."""
    return ERROR_WORKSPACE if is_exhausted(job.arena) else 0


@inline
def shift_candidates(job: Struct, start: int, x: np.float32, y: np.float32) -> None:
    """Move the candidates from the index `start` on."""
    for index in range(start, job.candidate_count):
        row = get_candidate(job, index)
        row[0], row[1], row[2], row[3] = row[0] + x, row[1] + y, row[2] + x, row[3] + y
