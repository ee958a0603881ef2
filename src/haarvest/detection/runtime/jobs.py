"""The entry `detect`, and the loop that runs a job's steps.

A serial step does its work, and names the steps that follow it. A parallel step may run on several threads at once,
which draw tasks from a counter. Steps are called through a table, so only those that a model needs are compiled.
"""

import numpy as np

from haarvest.detection.runtime.checks import check_arguments, has_valid_pixels
from haarvest.detection.runtime.common import crop_mask, get_model, get_status, request_scan, take_candidates
from haarvest.detection.runtime.structs import (
    DETECTIONS,
    FINISH,
    JOB,
    MODEL,
    OPTIONS,
    ROTATE_IMAGE,
    UPRIGHT,
    VERIFY_CANDIDATES,
)
from haarvest.flat import (
    ALIGNMENT,
    CONFIDENCE,
    ERROR_ARGUMENT,
    ERROR_CAPACITY,
    ERROR_IMAGE,
    ERROR_WORKSPACE,
    IMAGE,
    KEYPOINTS,
    MISSING_STEP,
    NEEDS_THREADS,
)
from haarvest.imaging.planes import Plane, allocate_planes, fill_planes, get_plane
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import (
    Struct,
    align,
    call_address,
    copy_bytes,
    get_address,
    get_array,
    is_exhausted,
    load_address,
    view_struct,
)
from haarvest.jit.simd import Pointer, count_trailing_zeros, get_pointer

_JOB_SIZE = JOB.itemsize


@inline
def _prepare_region(job: Struct) -> None:
    """Set `job.planes` and `job.mask` for the region of `job.options`. A gray image is not copied."""
    image, options, planes, plane_count = job.image, job.options, job.planes, get_model(job).plane_count
    width, height = options.right - options.left, options.bottom - options.top
    pixels = image.pixels + options.top * image.row_stride + options.left * image.channel_count
    if image.channel_count == 1 and plane_count == 1:
        planes.pixels, planes.width, planes.height, planes.row_stride, planes.count = (
            pixels,
            width,
            height,
            image.row_stride,
            1,
        )
    else:
        allocate_planes(job.arena, planes, width, height, width, plane_count)
        if not is_exhausted(job.arena):
            source = Plane(get_array(pixels, 0, np.uint8), width, height, image.row_stride)
            fill_planes(source, image.channel_count, image.is_bgr != 0, plane_count, get_plane(planes, 0).pixels)
    mask = options.mask
    job.mask.pixels, job.mask.width, job.mask.height = mask.pixels, mask.width, mask.height
    job.mask.row_stride, job.mask.count = mask.row_stride, 1
    if options.has_region:
        size = image.width, image.height
        left, top = options.left, options.top
        crop_mask(job.arena, job.mask, size, (left, top, left + width, top + height), job.mask)


@inline
def _start_job(job: Struct) -> int:
    """Normalize the options, convert the pixels, and choose the first step."""
    options, image = job.options, job.image
    if not options.has_region:
        options.left, options.top, options.right, options.bottom = 0, 0, image.width, image.height
    options.has_region = options.right - options.left < image.width or options.bottom - options.top < image.height
    options.verify = options.verify != 0 and get_model(job).verifier != 0
    job.min_width, job.min_height, job.row_size, job.next_step = (
        options.min_width,
        options.min_height,
        KEYPOINTS,
        FINISH,
    )
    if options.right == options.left or options.bottom == options.top:
        return 0
    _prepare_region(job)
    if options.angle_count:
        job.next_step = ROTATE_IMAGE
    else:
        job.source, job.source_mask = job.planes, job.mask
        request_scan(job, UPRIGHT, VERIFY_CANDIDATES if options.verify and options.output == DETECTIONS else FINISH)
    return get_status(job)


@inline
def _finish_job(job: Struct) -> int:
    """Clip the results, drop the weak ones, and copy the others to the caller's rows."""
    if not job.results:
        candidates, job.result_count = take_candidates(job)
        job.results = get_address(candidates)
    rows, size, count = get_array(job.results, 0, np.float32), job.row_size, job.result_count
    if job.options.output == DETECTIONS:
        count, width, height = 0, np.float32(job.image.width), np.float32(job.image.height)
        for index in range(job.result_count):
            row = get_pointer(rows, index * size)
            for column in range(0 if job.options.angle_count else 4):
                row[column] = min(max(row[column], np.float32(0)), height if column & 1 else width)
            if row[CONFIDENCE] >= np.float32(job.options.min_confidence):
                copy_bytes(get_pointer(rows, count * size), row, 4 * size)
                count += 1
    if job.rows:
        copy_bytes(job.rows, rows, 4 * size * min(count, job.capacity))
    return ERROR_CAPACITY if job.rows and count > job.capacity else int(count)


@subroutine
def resume(memory: Pointer) -> int:
    """Run the steps of the job at `memory`, and return what `detect` does.

    It continues a job after `MISSING_STEP`, once the table has `job.step`, or after `NEEDS_THREADS`, once the caller
    has run `job.step` with each thread index below `job.thread_count`.
    """
    job = view_struct(memory, JOB)
    while job.parallel_steps or job.next_step != FINISH:
        job.step = count_trailing_zeros(job.parallel_steps) if job.parallel_steps else job.next_step
        function = load_address(job.steps, job.step)
        if not function:
            return MISSING_STEP
        if job.parallel_steps:
            job.parallel_steps, job.scan.next_task = job.parallel_steps & job.parallel_steps - 1, 0
            if job.thread_count > 1:
                return NEEDS_THREADS
        status = call_address(function, job, 0)
        if status < 0:
            return int(status)
    return _finish_job(job)


@subroutine
def detect(
    model: Pointer,
    steps: Pointer,
    workspace: Pointer,
    workspace_size: int,
    image: Pointer,
    options: Pointer,
    rows: Pointer,
    capacity: int,
) -> int:
    """Write the detections in `image` to `rows`, best first. Return their number, or a negative status.

    Args:
        model: A flat model.
        steps: The addresses of the `STEPS`; null for those that are not available.
        workspace: Memory with any content and alignment.
        workspace_size: Its bytes.
        image: An `IMAGE`.
        options: `OPTIONS`.
        rows: Room for `capacity` detections. If it is null, they only remain in the workspace, at `job.results`.
        capacity: If there are more detections, the best are written and the result is `ERROR_CAPACITY`.
    """
    if capacity < 0 or not (
        get_address(model)
        and get_address(steps)
        and get_address(workspace)
        and get_address(image)
        and get_address(options)
    ):
        return ERROR_ARGUMENT
    status = check_arguments(view_struct(model, MODEL), view_struct(image, IMAGE), view_struct(options, OPTIONS))
    if status < 0 or not has_valid_pixels(view_struct(image, IMAGE)):
        return status if status < 0 else ERROR_IMAGE
    if workspace_size < _JOB_SIZE + 2 * ALIGNMENT:
        return ERROR_WORKSPACE
    memory = get_array(align(get_address(workspace)), 0, np.uint8)
    for index in range(_JOB_SIZE):
        memory[index] = 0
    job = view_struct(memory, JOB)
    job.model, job.steps, job.rows, job.capacity = get_address(model), get_address(steps), get_address(rows), capacity
    job.image, job.options = view_struct(image, IMAGE), view_struct(options, OPTIONS)
    job.arena.top, job.arena.end = get_address(job) + _JOB_SIZE, get_address(workspace) + workspace_size & -8
    status = _start_job(job)
    return status if status < 0 else resume(memory)
