"""The step that finds rotated objects with an upright model, by scanning rotated copies of the image.

Angles that differ by quarter turns share one interpolated *canvas* and its mask. If the model can be rotated instead of
the image, they share the pyramid and the channel integrals too. An elongated image is cut into overlapping *segments*,
since a canvas grows with its length squared. An angle is in degrees clockwise.
"""

import math

import numpy as np

from haarvest.cascade.verifier import DUPLICATE_OVERLAP
from haarvest.detection.runtime.common import (
    CANDIDATE_BYTES,
    crop_mask,
    crop_planes,
    get_candidate,
    get_model,
    get_status,
    request_scan,
    set_candidate_count,
    shift_candidates,
    take_candidates,
)
from haarvest.detection.runtime.duplicates import suppress_duplicates
from haarvest.detection.runtime.structs import DETECTIONS, FINISH, JOB, ROTATE_IMAGE, UPRIGHT, VERIFY_CANDIDATES
from haarvest.flat import DEGREES, ERROR_WORKSPACE
from haarvest.imaging.planes import Plane, allocate_planes, get_plane
from haarvest.imaging.warp import warp_plane
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, allocate, allocate_array, copy_bytes, get_array, is_exhausted, view_struct
from haarvest.jit.simd import Pointer, count_trailing_zeros, get_pointer

MASK_CELL_SIZE = 4  # pixels per side of a cell of a canvas's mask
SEGMENT_ASPECT_RATIO, MIN_SEGMENT_LENGTH = 6, 256


@inline
def _split_angle(job: Struct, index: int) -> tuple[float, int]:
    """Return the angle `index` as a base angle from 0 to 90, and a number of quarter turns."""
    angle = get_array(job.options.angles, 0, np.float64)[index]
    turn = math.floor(angle / 90)
    return angle - 90 * turn, turn & 3


@inline
def _select_next_angle(job: Struct) -> bool:
    """Set the next base angle that is new, and its turns. Return whether there is one."""
    while job.angle_index < job.options.angle_count:
        job.base_angle, job.turns, is_new = _split_angle(job, job.angle_index)[0], 0, True
        for index in range(job.options.angle_count):
            base_angle, turn = _split_angle(job, index)
            if base_angle == job.base_angle:
                job.turns, is_new = job.turns | 1 << turn, is_new and index >= job.angle_index
        job.angle_index += 1
        if is_new:
            return True
    return False


@inline
def _locate_segment(job: Struct) -> tuple[int, int, int, int]:
    """Return the axis along which the image is cut, the range of the current segment, and the image's breadth."""
    width, height = job.planes.width, job.planes.height
    length, index, count = max(width, height), job.segment_index, job.segment_count
    return int(height > width), index * length // count, (index + 1) * length // count, min(width, height)


@inline
def _select_segment(job: Struct) -> None:
    job.segment, job.segment_mask, job.segment_offset = job.planes, job.mask, 0
    if job.segment_count > 1:
        (axis, start, end, breadth), width, height = _locate_segment(job), job.planes.width, job.planes.height
        start, end = max(start - 2 * breadth, 0), min(end + 2 * breadth, max(width, height))
        region, job.segment_offset = (0, start, width, end) if axis else (start, 0, end, height), start
        crop_planes(job.planes, region, job.segment)
        crop_mask(job.arena, job.mask, (width, height), region, job.segment_mask)


@inline
def _create_matrix(source: Struct, angle: float, scale: int, target: Struct) -> tuple[float, ...]:
    """Return the matrix of `create_crop_matrices` that centers `source` in `target`."""
    cosine, sine = math.cos(math.radians(angle)) * scale, math.sin(math.radians(angle)) * scale
    x, y = target.width / 2, target.height / 2
    return (
        cosine,
        -sine,
        source.width / 2 - cosine * x + sine * y,
        sine,
        cosine,
        source.height / 2 - sine * x - cosine * y,
    )


@inline
def _pad_mask(mask: Plane, padded: Plane) -> None:
    """Fill `padded` with 255 where `mask` is set or absent, and with a border of 0, which the warp replicates."""
    for index in range(padded.height * padded.stride):
        padded.pixels[index] = 0
    for y in range(padded.height - 2):
        source, target = (
            get_pointer(mask.pixels, y * mask.stride),
            get_pointer(padded.pixels, (y + 1) * padded.stride + 1),
        )
        for x in range(padded.width - 2):
            target[x] = 255 if mask.width == 0 or source[x] else 0


@inline
def _create_canvas(job: Struct) -> None:
    """Rotate the segment and its mask counterclockwise by the base angle."""
    arena, segment, canvas, angle = job.arena, job.segment, job.canvas, job.base_angle
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    column_count = math.ceil((segment.width * cosine + segment.height * sine) / MASK_CELL_SIZE)
    row_count = math.ceil((segment.height * cosine + segment.width * sine) / MASK_CELL_SIZE)
    width, height = column_count * MASK_CELL_SIZE, row_count * MASK_CELL_SIZE
    allocate_planes(arena, canvas, width, height, width, segment.count)
    allocate_planes(arena, job.canvas_mask, column_count, row_count, column_count, 1)
    top, scratch, mask = arena.top, allocate_array(arena, 2 * width, np.uint32), get_plane(job.segment_mask, 0)
    width, height = (mask.width, mask.height) if mask.width else (segment.width, segment.height)
    padded = Plane(
        get_array(allocate(arena, (width + 2) * (height + 2)), 0, np.uint8), width + 2, height + 2, width + 2
    )
    if is_exhausted(arena):
        return
    for index in range(segment.count):
        warp_plane(
            get_plane(segment, index), _create_matrix(segment, angle, 1, canvas), get_plane(canvas, index), scratch
        )
    _pad_mask(mask, padded)
    m, x, y = (
        _create_matrix(segment, angle, MASK_CELL_SIZE, job.canvas_mask),
        width / segment.width,
        height / segment.height,
    )
    matrix = m[0] * x, m[1] * x, m[2] * x + 1, m[3] * y, m[4] * y, m[5] * y + 1
    warp_plane(padded, matrix, get_plane(job.canvas_mask, 0), scratch)
    arena.top = top


@subroutine
def _turn_planes(arena: Struct, planes: Struct, turn: int) -> None:
    """Point `planes` to a copy that is rotated counterclockwise by `turn` quarter turns, from 1 to 3."""
    (pixels, width, height, stride), plane_stride = get_plane(planes, 0), planes.plane_stride
    if turn == 1:
        start, x_step, y_step = width - 1, stride, -1
    elif turn == 2:
        start, x_step, y_step = (height - 1) * stride + width - 1, -1, -stride
    else:
        start, x_step, y_step = (height - 1) * stride, -stride, 1
    width, height = (height, width) if turn & 1 else (width, height)
    allocate_planes(arena, planes, width, height, width, planes.count)
    for index in range(0 if is_exhausted(arena) else planes.count):
        target = get_plane(planes, index).pixels
        for y in range(height):
            source, row = get_pointer(pixels, index * plane_stride + start + y * y_step), get_pointer(target, y * width)
            for x in range(width):
                row[x] = source[x * x_step]


@inline
def _map_candidates(job: Struct) -> None:
    """Move the centers of the last view's candidates to the image, and keep those that belong to its segment."""
    angle, (axis, start, end, breadth) = job.base_angle + 90 * job.view_turn, _locate_segment(job)
    cosine, sine, count = math.cos(math.radians(angle)), math.sin(math.radians(angle)), job.mapped_count
    for index in range(job.mapped_count, job.candidate_count):
        row = get_candidate(job, index)
        if angle:
            x, y = (row[0] + row[2] - job.source.width) / 2, (row[1] + row[3] - job.source.height) / 2
            x, y = x * cosine - y * sine + job.segment.width / 2, x * sine + y * cosine + job.segment.height / 2
            x_radius, y_radius = (row[2] - row[0]) / 2, (row[3] - row[1]) / 2
            row[0], row[1], row[2], row[3] = x - x_radius, y - y_radius, x + x_radius, y + y_radius
        degrees = angle + row[DEGREES]
        row[DEGREES] = degrees - 360 * (degrees >= 180)
        row[axis], row[axis + 2] = row[axis] + job.segment_offset, row[axis + 2] + job.segment_offset
        # The ranges overlap, so that an object between two segments is found. Suppression removes its duplicate.
        if job.segment_count == 1 or abs(row[axis] + row[axis + 2] - (start + end)) <= end - start + breadth:
            copy_bytes(get_candidate(job, count), row, CANDIDATE_BYTES)
            count += 1
    set_candidate_count(job, count)
    job.mapped_count = count


@inline
def _finish_rotations(job: Struct) -> int:
    """An object may have candidates at several angles. The verifier suppresses these itself."""
    options = job.options
    shift_candidates(job, 0, np.float32(options.left), np.float32(options.top))
    job.next_step = VERIFY_CANDIDATES if options.verify and options.output == DETECTIONS else FINISH
    if not options.verify and options.output == DETECTIONS:
        rows, count = take_candidates(job)
        suppress_duplicates(job, rows, count, DUPLICATE_OVERLAP, False)
    return get_status(job)


@subroutine
def rotate_image(memory: Pointer, _thread_index: int) -> int:
    """Collect the candidates of the last view, and request the scan of the next one."""
    job = view_struct(memory, JOB)
    if job.segment_count:
        _map_candidates(job)
    else:
        job.canvas_start = job.arena.top
    if not job.pending_turns:
        job.arena.top, job.segment_index = job.canvas_start, job.segment_index + 1
        if job.segment_index >= job.segment_count:
            if not _select_next_angle(job):
                return _finish_rotations(job)
            length, breadth = max(job.planes.width, job.planes.height), min(job.planes.width, job.planes.height)
            count = length // max(SEGMENT_ASPECT_RATIO * breadth, MIN_SEGMENT_LENGTH) if job.base_angle else 1
            job.segment_index, job.segment_count = 0, max(count, 1)
        _select_segment(job)
        job.canvas, job.canvas_mask = job.segment, job.segment_mask
        if job.base_angle:
            _create_canvas(job)
        job.pending_turns, job.canvas_end = job.turns, job.arena.top
    job.source, job.source_mask, job.arena.top = job.canvas, job.canvas_mask, job.canvas_end
    if is_exhausted(job.arena):
        return ERROR_WORKSPACE
    if get_model(job).supports_rot90:
        request_scan(job, job.pending_turns, ROTATE_IMAGE)
        job.pending_turns = 0
        return 0
    job.view_turn = count_trailing_zeros(job.pending_turns)
    job.pending_turns &= job.pending_turns - 1
    if job.view_turn:
        _turn_planes(job.arena, job.source, job.view_turn)
        if job.source_mask.width:
            _turn_planes(job.arena, job.source_mask, job.view_turn)
    request_scan(job, UPRIGHT, ROTATE_IMAGE)
    return get_status(job)
