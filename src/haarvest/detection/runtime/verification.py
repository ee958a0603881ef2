"""The steps that run the verifier: first on the scan's candidates, and then on those for truncated objects.

Truncated objects are close-ups, and large objects that an image border cuts. A cascade relies on an object's outline,
which these lack. A model with a verifier therefore gets a few more upright candidates: the whole image, and for
format version 1 the best windows on the border of a scan with lower thresholds.
"""

import math

import numpy as np

from haarvest.detection.runtime.common import (
    CANDIDATE_BYTES,
    append_candidate,
    get_candidate,
    get_model,
    get_status,
    request_scan,
    set_candidate_count,
    take_candidates,
)
from haarvest.detection.runtime.duplicates import suppress_duplicates
from haarvest.detection.runtime.structs import FINISH, JOB, RELAXED, RUN_VERIFIER, VERIFY_CANDIDATES
from haarvest.detection.verifier.stage import (
    advance_verification,
    get_scratch_size,
    get_state_size,
    run_verifier_task,
    start_verification,
    write_detections,
)
from haarvest.flat import CONFIDENCE, DEGREES, ERROR_WORKSPACE, KEYPOINTS
from haarvest.imaging.planes import get_plane
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import (
    Struct,
    add_atomically,
    align,
    allocate,
    copy_bytes,
    get_array,
    is_exhausted,
    view_struct,
)
from haarvest.jit.simd import Pointer, get_pointer

_START, _VERIFYING_SCAN, _SCANNING_BORDER, _VERIFYING_TRUNCATED = range(4)
_CLOSE_UP_FRACTION = 0.8  # of the candidate's scale, which the image covers
_MAX_ASPECT_FACTOR = 1.5  # between a close-up's aspect ratio and the object's
_MIN_CLOSE_UP_SIZE = 0.6  # times min_size; the scan finds objects somewhat below min_size too
_MIN_SIZE_FRACTION = 1 / 6  # of the image's scale, which makes the cost independent of the resolution
_MIN_BORDER_CONFIDENCE, _MAX_BORDER_CANDIDATE_COUNT = 0.5, 3
_MIN_TRUNCATED_CONFIDENCE, _MIN_UNCALIBRATED_CONFIDENCE = 0.8, 0.9  # The second applies to format version 1.


@inline
def _searches_truncated_objects(job: Struct) -> bool:
    """Return whether the search covers the whole upright image, or is the first part of one that does."""
    options = job.options
    is_upright = options.angle_count == 0
    for index in range(options.angle_count):
        is_upright |= get_array(options.angles, 0, np.float64)[index] == 0
    return bool(is_upright and not options.has_region and not (options.part_count and options.part_index))


@inline
def _append_close_up(job: Struct) -> None:
    """Append the box around the image, if it has about the object's shape and an allowed size."""
    model, options, image_width, image_height = get_model(job), job.options, job.planes.width, job.planes.height
    x_scale, y_scale = image_width / model.box_width, image_height / model.box_height
    scale = math.sqrt(x_scale * y_scale) / _CLOSE_UP_FRACTION
    width, height = model.box_width * scale, model.box_height * scale
    if (
        (width / _MIN_CLOSE_UP_SIZE >= options.min_width)
        & (height / _MIN_CLOSE_UP_SIZE >= options.min_height)
        & (width <= options.max_width)
        & (height <= options.max_height)
        & (1 / _MAX_ASPECT_FACTOR <= x_scale / y_scale <= _MAX_ASPECT_FACTOR)
    ):
        box = (
            (image_width - width) / 2,
            (image_height - height) / 2,
            (image_width + width) / 2,
            (image_height + height) / 2,
        )
        append_candidate(job, box, 1.0, 0.0, 0)


@inline
def _request_border_scan(job: Struct) -> bool:
    """Request a scan for large objects on the border, if the options allow their sizes."""
    model, options = get_model(job), job.options
    scale = _MIN_SIZE_FRACTION * math.sqrt(job.planes.width * job.planes.height / (model.box_width * model.box_height))
    job.min_width, job.min_height = (
        max(options.min_width, scale * model.box_width),
        max(options.min_height, scale * model.box_height),
    )
    # A cascade of format version 2 has low thresholds everywhere.
    if model.class_count or job.min_width > options.max_width or job.min_height > options.max_height:
        return False
    job.source = job.planes
    request_scan(job, RELAXED, VERIFY_CANDIDATES)
    return True


@inline
def _select_truncated_candidates(job: Struct, close_up_count: int) -> None:
    """Keep the close-up and the best candidates on the border, if their centers are in the mask."""
    mask, count = get_plane(job.mask, 0), 0
    for index in range(min(job.candidate_count, close_up_count + _MAX_BORDER_CANDIDATE_COUNT)):
        row = get_candidate(job, index)
        x = int(min(max((row[0] + row[2]) / 2 / job.planes.width, 0.0), 1 - 1e-6) * mask.width)
        y = int(min(max((row[1] + row[3]) / 2 / job.planes.height, 0.0), 1 - 1e-6) * mask.height)
        if row[CONFIDENCE] >= _MIN_BORDER_CONFIDENCE and (mask.width == 0 or mask.pixels[y * mask.stride + x]):
            row[CONFIDENCE] = 0.5
            copy_bytes(get_candidate(job, count), row, CANDIDATE_BYTES)
            count += 1
    set_candidate_count(job, count)


@inline
def _start_passes(job: Struct) -> None:
    """Give the candidates to the verifier."""
    section, arena, (candidates, count) = job.model + get_model(job).verifier, job.arena, take_candidates(job)
    job.verifier_state = allocate(arena, get_state_size(section, count))
    job.scan.scratch_size = align(get_scratch_size(section))
    job.scan.scratch = allocate(arena, min(job.options.thread_count, count) * job.scan.scratch_size)
    job.max_thread_count = min(job.options.thread_count, count)
    if not is_exhausted(arena):
        start_verification(section, job.verifier_state, job.image, candidates, count, job.phase == _VERIFYING_TRUNCATED)


@inline
def _collect_detections(job: Struct) -> None:
    """Append the verifier's detections to the results, which its state follows in the arena."""
    arena, size = job.arena, job.row_size
    arena.top = job.scan.scratch
    rows = get_array(arena.top, 0, np.float32)
    count, previous_count = (
        write_detections(job.verifier_state, rows, (arena.end - arena.top) // (4 * size)),
        job.result_count,
    )
    if count < 0:
        arena.top = arena.end + 1
        return
    min_confidence = _MIN_TRUNCATED_CONFIDENCE if get_model(job).class_count else _MIN_UNCALIBRATED_CONFIDENCE
    for index in range(count):
        row = get_pointer(rows, index * size)
        if job.phase == _VERIFYING_SCAN or row[CONFIDENCE] >= np.float32(min_confidence):
            row[DEGREES] *= job.options.angle_count > 0
            copy_bytes(job.results + 4 * size * job.result_count, row, 4 * size)
            job.result_count += 1
    arena.top = job.results + 4 * size * job.result_count
    if job.phase == _VERIFYING_TRUNCATED and job.result_count > previous_count:
        limits = get_model(job).duplicate_iou, get_model(job).duplicate_coverage
        suppress_duplicates(job, get_array(job.results, 0, np.float32), job.result_count, limits, True)


@subroutine
def verify_candidates(memory: Pointer, _thread_index: int) -> int:
    """Do the serial work up to the next pass of a network, the border scan, or the end."""
    job = view_struct(memory, JOB)
    while not is_exhausted(job.arena):
        if job.phase == _START:
            job.results, job.row_size = allocate(job.arena, 0), KEYPOINTS + 2 * get_model(job).keypoint_count
        elif job.phase == _SCANNING_BORDER:
            _select_truncated_candidates(job, job.close_up_count)
        elif job.verifier_state:
            job.task_count = advance_verification(job.verifier_state)
            if job.task_count:
                job.parallel_steps, job.thread_count = 1 << RUN_VERIFIER, min(job.max_thread_count, job.task_count)
                job.next_step = VERIFY_CANDIDATES
                return 0
            _collect_detections(job)
            job.verifier_state = 0
            continue
        elif job.phase == _VERIFYING_SCAN and _searches_truncated_objects(job):
            _append_close_up(job)
            job.phase, job.close_up_count = _SCANNING_BORDER, job.candidate_count
            if _request_border_scan(job):
                return get_status(job)
            continue
        else:
            job.next_step = FINISH
            return 0
        job.phase += 1
        if job.candidate_count:
            _start_passes(job)
    return ERROR_WORKSPACE


@subroutine
def run_verifier(memory: Pointer, thread_index: int) -> int:
    """Run the tasks of one pass that this thread draws."""
    job = view_struct(memory, JOB)
    task = add_atomically(job.scan, 1)
    while task < job.task_count:
        run_verifier_task(job.verifier_state, task, job.scan.scratch + thread_index * job.scan.scratch_size)
        task = add_atomically(job.scan, 1)
    return 0
