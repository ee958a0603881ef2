"""The verifier stage: rescore and classify candidates, refine their boxes and angles, and predict keypoints.

Pass 0 is the prefilter's. In pass 1 the network sees every remaining candidate. Plausible ones are cropped again around
the corrected box, for further passes.

The caller alternates between `advance_verification`, which is serial, and the tasks of a pass, which any threads may
run in any order. `section` is the address of a `NETWORK`; `state` and `scratch` are those of uninitialized memory.
"""

import math

import numpy as np

from haarvest.cascade.verifier import ANGLE_COLUMN, KEYPOINT_COLUMN, LOGIT_COLUMN
from haarvest.detection.verifier.flat import BOX_LOGIT, CASCADE_LOGIT, IS_ACTIVE, LOGIT, NETWORK, OUTPUTS, SCORE
from haarvest.detection.verifier.network import run_network
from haarvest.flat import CLASS_ID, CONFIDENCE, DEGREES, IMAGE, KEYPOINTS, define_struct
from haarvest.geometry.rotated import ANGLE
from haarvest.geometry.sorting import RANK_BYTES, rank_scores
from haarvest.geometry.suppression import SELECTION_BYTES, select_distinct_rows
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, align, copy_bytes, get_address, get_array, view_struct
from haarvest.jit.simd import Pointer, get_pointer

STATE = define_struct(
    **dict.fromkeys(["section", "image", "is_truncated", "row_size", "pass_index", "last_pass"], int),
    rows=int,  # float32: a row per candidate, which never moves
    order=int,  # int32: the indices of the `count` rows that remain
    count=int,
    pending=int,  # int32: the indices of the `pending_count` rows of the current pass
    pending_count=int,
    workspace=int,  # for suppression and sorting
)
MIN_AREA = 1e-6
MAX_CLASS_COUNT = 20
"""The most detections of one object."""

_STATE_SIZE = STATE.itemsize
_BOX_SIZE = ANGLE + 1
_SELECTION_BYTES, _RANK_BYTES = SELECTION_BYTES + 4 * (_BOX_SIZE + 2), RANK_BYTES + 16
_PREFILTER_BATCH_SIZE, _BATCH_SIZE = 16, 2  # A task takes about 0.1 ms.
_MIN_ACTIVE_LOGIT, _MIN_TRUNCATED_ACTIVE_LOGIT = -4.5, -1.5  # -4.5 is a confidence of 1%.
_MIN_PREFILTERED_ACTIVE_LOGIT = -2.5  # A box that a prefilter has corrected gains less from a further pass.
_MAX_LOG_SIZE = 3.0
_MERGED_OVERLAP = (0.7, 1.0)  # Candidates that a pass moves this close together continue as one.
_MAX_CONVERGED_CHANGE = 0.12  # of the center and the size in a pass, in box sizes
_MIN_OTHER_CLASS_PROBABILITY = 1 / MAX_CLASS_COUNT
_EPSILON = 1e-7


@inline
def _get_row_size(network: Struct) -> int:
    size: int = OUTPUTS + 2 * network.keypoint_count + network.class_count
    return size


@subroutine
def get_scratch_size(section: int) -> int:
    """Return the bytes of `scratch` that each thread needs."""
    network = view_struct(section, NETWORK)
    size: int = max(network.scratch_size, view_struct(section + network.prefilter, NETWORK).scratch_size)
    return size


@subroutine
def get_state_size(section: int, candidate_count: int) -> int:
    """Return the bytes of `state`."""
    network = view_struct(section, NETWORK)
    workspace_bytes = max(_SELECTION_BYTES, _RANK_BYTES * min(network.class_count, MAX_CLASS_COUNT))
    return (
        align(_STATE_SIZE)
        + align(candidate_count * (4 * _get_row_size(network) + 8))
        + align(candidate_count * workspace_bytes)
    )


@inline
def get_row(state: Struct, indices: int, position: int) -> Pointer:
    """Return the row at `position` of `indices`, which is `state.order` or `state.pending`."""
    return get_array(state.rows, 4 * state.row_size * get_array(indices, 0, np.int32)[position], np.float32)


@subroutine
def start_verification(
    section: int, address: int, image: Struct, candidates: Pointer, count: int, is_truncated: bool
) -> None:
    """Initialize the state at `address` with `count` detection rows without keypoints. The `IMAGE` must stay valid.

    Candidates with `is_truncated` skip the prefilter. In format version 1 they also skip the calibration, which relies
    on the cascade's confidence there.
    """
    state, network = view_struct(address, STATE), view_struct(section, NETWORK)
    state.section, state.image, state.is_truncated, state.count = section, get_address(image), is_truncated, count
    state.row_size, state.pass_index, state.last_pass = _get_row_size(network), -1, 3 if network.class_count else 2
    state.rows = address + align(_STATE_SIZE)
    state.order = state.rows + 4 * count * state.row_size
    state.pending, state.workspace = state.order + 4 * count, state.rows + align(4 * count * (state.row_size + 2))
    for index in range(count):
        get_array(state.order, 0, np.int32)[index] = index
        row, candidate = get_row(state, state.order, index), get_pointer(candidates, index * KEYPOINTS)
        for axis in range(2):
            row[axis], row[axis + 2] = (
                (candidate[axis] + candidate[axis + 2]) / 2,
                candidate[axis + 2] - candidate[axis],
            )
        row[ANGLE], row[IS_ACTIVE] = candidate[DEGREES] * (math.pi / 180), 1
        row[CASCADE_LOGIT] = math.log((candidate[CONFIDENCE] + _EPSILON) / (1 - candidate[CONFIDENCE] + _EPSILON))


@inline
def _get_network(state: Struct) -> Struct:
    """Return the network of the current pass."""
    return view_struct(
        state.section + (0 if state.pass_index else view_struct(state.section, NETWORK).prefilter), NETWORK
    )


@inline
def _compute_size_factor(log_size: float) -> float:
    return math.exp(min(max(log_size, -_MAX_LOG_SIZE), _MAX_LOG_SIZE))


@inline
def _correct_row(state: Struct, network: Struct, row: Pointer, scratch: int) -> None:
    """Run the network on the box of `row`, and map its outputs to the image."""
    x, y, angle = np.float64(row[0]), np.float64(row[1]), np.float64(row[ANGLE])
    width, height, cosine, sine = np.float64(row[2]), np.float64(row[3]), math.cos(angle), math.sin(angle)
    scale, ratio = math.sqrt(width * height), math.exp(network.stretch / 2 * math.log(width / height))
    x_unit, y_unit = scale * ratio, scale / ratio
    xx, xy, yx, yy = x_unit * cosine, x_unit * sine, -y_unit * sine, y_unit * cosine
    frame = x, y, xx * network.x_extent, xy * network.x_extent, yx * network.y_extent, yy * network.y_extent
    run_network(network, view_struct(state.image, IMAGE), frame, state.pass_index > 1, scratch)
    outputs = get_array(scratch, 0, np.float32)
    row[0], row[1] = x + outputs[1] * xx + outputs[2] * yx, y + outputs[1] * xy + outputs[2] * yy
    row[2], row[3] = x_unit * _compute_size_factor(outputs[3]), y_unit * _compute_size_factor(outputs[4])
    row[ANGLE] = angle + outputs[ANGLE_COLUMN]
    if state.pass_index:  # The row has no room for a prefilter's further outputs.
        coordinate_count = 2 * network.keypoint_count
        for index in range(0, coordinate_count, 2):
            u, v = outputs[KEYPOINT_COLUMN + index], outputs[KEYPOINT_COLUMN + index + 1]
            row[OUTPUTS + index], row[OUTPUTS + index + 1] = x + u * xx + v * yx, y + u * xy + v * yy
        for index in range(coordinate_count, coordinate_count + network.class_count):
            row[OUTPUTS + index] = outputs[KEYPOINT_COLUMN + index + 1]


@inline
def _multiply_logits(first: float, second: float) -> float:
    """Return the logit of the product of two probabilities."""
    lowest = min(first, second, first + second)
    return lowest - math.log(math.exp(lowest - first) + math.exp(lowest - second) + math.exp(lowest - (first + second)))


@subroutine
def _calibrate_logit(state: Struct, network: Struct, row: Pointer, logit: float) -> float:
    """Return the logit of the confidence."""
    if network.class_count or not state.is_truncated:
        logit = network.network_weight * logit + (network.cascade_weight * row[CASCADE_LOGIT] + network.intercept)
    area_ratio = network.prior_scale * network.prior_scale / max(row[2] * row[3], MIN_AREA)
    return logit - network.prior_weight * math.log(area_ratio) / 2 if area_ratio > 1 else logit


@inline
def _get_batch_size(state: Struct) -> int:
    return _BATCH_SIZE if state.pass_index else _PREFILTER_BATCH_SIZE


@subroutine
def run_verifier_task(address: int, task_index: int, scratch: int) -> None:
    """Run the current pass on one batch of rows. A row's result depends on no other row."""
    state, outputs = view_struct(address, STATE), get_array(scratch, 0, np.float32)
    network, batch_size = _get_network(state), _get_batch_size(state)
    min_logit = _MIN_PREFILTERED_ACTIVE_LOGIT if network.prefilter else _MIN_ACTIVE_LOGIT
    min_logit = _MIN_TRUNCATED_ACTIVE_LOGIT if state.is_truncated else min_logit
    for position in range(task_index * batch_size, min((task_index + 1) * batch_size, state.pending_count)):
        row = get_row(state, state.pending, position)
        x, y, width, height = row[0], row[1], row[2], row[3]
        _correct_row(state, network, row, scratch)
        logit: float = np.float64(outputs[LOGIT_COLUMN])
        if state.pass_index > 1:
            x_change = max(abs(row[0] - x), abs(row[2] - width)) / row[2]
            y_change = max(abs(row[1] - y), abs(row[3] - height)) / row[3]
            row[IS_ACTIVE] = max(x_change, y_change) > _MAX_CONVERGED_CHANGE and logit > min_logit
            logit = (logit + row[LOGIT]) / 2
        elif state.pass_index:
            row[IS_ACTIVE] = _calibrate_logit(state, network, row, logit) > min_logit
        row[LOGIT] = logit
        if state.pass_index and network.class_count:
            logit = _multiply_logits(logit, np.float64(outputs[KEYPOINT_COLUMN + 2 * network.keypoint_count]))
        row[BOX_LOGIT], row[SCORE] = logit, _calibrate_logit(state, network, row, logit)


@subroutine
def _suppress_duplicates(state: Struct, limits: tuple[float, float]) -> None:
    """Sort `state.order` best first, without the rows that a better one suppresses or that the prefilter rejects."""
    order, indices = get_array(state.order, 0, np.int32), get_array(state.pending, 0, np.int32)
    boxes, count = get_array(state.workspace, SELECTION_BYTES * state.count, np.float32), 0
    scores = get_pointer(boxes, _BOX_SIZE * state.count)
    kept = get_array(scores, 4 * state.count, np.int32)
    for position in range(state.count):
        row = get_row(state, state.order, position)
        copy_bytes(get_pointer(boxes, _BOX_SIZE * count), row, 4 * _BOX_SIZE)
        indices[count], scores[count] = order[position], row[SCORE]
        count += state.pass_index > 0 or row[SCORE] > 0
    if limits[1] >= 1:  # No coverage exceeds 1, but that of a nested box may after rounding.
        limits = limits[0], 2.0
    state.count = select_distinct_rows(boxes, _BOX_SIZE, scores, count, limits, kept, state.workspace)
    for position in range(state.count):
        order[position] = indices[kept[position]]


@subroutine
def advance_verification(address: int) -> int:
    """Finish the current pass, and return the number of tasks of the next one, or 0 after the last."""
    state = view_struct(address, STATE)
    while state.pass_index <= state.last_pass:
        network = _get_network(state)
        if state.pass_index == 0 or state.pass_index == state.last_pass:
            _suppress_duplicates(state, (network.max_iou, network.max_coverage))
        elif state.pass_index > 0 and network.class_count:
            _suppress_duplicates(state, _MERGED_OVERLAP)
        state.pass_index += 1 + (state.pass_index < 0 and (state.is_truncated or network.prefilter == 0))
        order, pending, count = get_array(state.order, 0, np.int32), get_array(state.pending, 0, np.int32), 0
        for position in range(state.count if state.pass_index <= state.last_pass else 0):
            pending[count] = order[position]
            count += get_row(state, state.order, position)[IS_ACTIVE] != 0
        state.pending_count = count
        if count:
            return (count - 1) // _get_batch_size(state) + 1
    return 0


@inline
def _list_classes(network: Struct, row: Pointer, class_ids: Pointer, confidences: Pointer) -> int:
    """Store each class that the object may belong to and the confidence in that, and return their number."""
    confidence = 1 / (1 + math.exp(-np.float64(row[SCORE])))
    class_ids[0], confidences[0] = 0, confidence
    if network.class_count <= 1:
        return 1
    logits = get_pointer(row, OUTPUTS + 2 * network.keypoint_count)
    highest, total, count = np.float64(logits[0]), 0.0, 0
    for index in range(network.class_count):
        highest = max(highest, logits[index])
    for index in range(network.class_count):
        total += math.exp(logits[index] - highest)
    for index in range(network.class_count):
        weight = math.exp(logits[index] - highest)
        if weight >= min(1.0, _MIN_OTHER_CLASS_PROBABILITY * total) and count < MAX_CLASS_COUNT:
            class_ids[count], confidences[count] = index, confidence * weight / total
            count += 1
    return count


@subroutine
def write_detections(address: int, rows: Pointer, capacity: int) -> int:
    """Write a detection row per object and plausible class, best first. Return their number, or -1 above `capacity`."""
    state = view_struct(address, STATE)
    network, count = view_struct(state.section, NETWORK), 0
    limit = state.count * min(max(network.class_count, 1), MAX_CLASS_COUNT)
    confidences = get_array(state.workspace, RANK_BYTES * limit, np.float32)
    class_ids = get_array(confidences, 4 * limit, np.int32)
    positions, ranking = get_pointer(class_ids, limit), get_pointer(class_ids, 2 * limit)
    for position in range(state.count):
        row = get_row(state, state.order, position)
        for _ in range(_list_classes(network, row, get_pointer(class_ids, count), get_pointer(confidences, count))):
            positions[count] = position
            count += 1
    if count > capacity:
        return -1
    rank_scores(confidences, 1, count, ranking, state.workspace)
    for rank in range(count):
        index, target = ranking[rank], get_pointer(rows, rank * (KEYPOINTS + 2 * network.keypoint_count))
        row = get_row(state, state.order, positions[index])
        for axis in range(2):
            target[axis], target[axis + 2] = row[axis] - row[axis + 2] / 2, row[axis] + row[axis + 2] / 2
        degrees = row[ANGLE] * (180 / math.pi)
        degrees = np.float32(degrees - 360 * np.floor(degrees / 360 + 0.5))
        target[CONFIDENCE], target[DEGREES] = confidences[index], degrees if degrees < 180 else -180
        get_array(target, 0, np.int32)[CLASS_ID] = class_ids[index]
        copy_bytes(get_pointer(target, KEYPOINTS), get_pointer(row, OUTPUTS), 8 * network.keypoint_count)
    return count
