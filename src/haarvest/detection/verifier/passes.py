"""The verifier stage on arrays, for callers that have their own candidates. `stage.py` describes the passes."""

import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import Verifier
from haarvest.detection.arrays import describe_image
from haarvest.detection.verifier.flat import BOX_LOGIT, CASCADE_LOGIT, OUTPUTS, SCORE, pack_verifier
from haarvest.detection.verifier.stage import (
    MAX_CLASS_COUNT,
    STATE,
    advance_verification,
    get_row,
    get_scratch_size,
    get_state_size,
    run_verifier_task,
    start_verification,
    write_detections,
)
from haarvest.detections import Detections
from haarvest.flat import ALIGNMENT, CONFIDENCE, DEGREES, IMAGE, KEYPOINTS
from haarvest.imaging.crops import Floats
from haarvest.jit import kernel
from haarvest.jit.memory import align, copy_bytes, get_address, view_struct
from haarvest.jit.simd import get_pointer, keep_alive
from haarvest.scan.layout import allocate_aligned

_sections: weakref.WeakKeyDictionary[Verifier, NDArray[np.uint8]] = weakref.WeakKeyDictionary()


class Estimates(NamedTuple):
    """The verified objects, best first.

    Attributes:
        rows: Each object's rotated box, and the other columns that `flat.py` lists before `OUTPUTS`.
        detection_rows: The result of `write_detections`.
    """

    rows: Floats
    detection_rows: Floats

    @property
    def network_logits(self) -> Floats:
        """The log odds, by the network, that each box is correct."""
        return self.rows[:, BOX_LOGIT]

    @property
    def cascade_logits(self) -> Floats:
        """The log odds of each object's candidate."""
        return self.rows[:, CASCADE_LOGIT]

    @property
    def logits(self) -> Floats:
        """The log odds of each object's confidence."""
        return self.rows[:, SCORE]


@kernel
def _verify_candidates(
    section: NDArray[np.uint8],
    image: NDArray[np.uint8],
    candidates: Floats,
    is_truncated: bool,
    refines: bool,
    rows: Floats,
    detection_rows: Floats,
) -> tuple[int, int]:
    """Fill the arrays of `Estimates`, and return the number of rows in each. `image` has the bytes of an `IMAGE`."""
    network, count = get_address(section), len(candidates)
    memory = np.empty(get_scratch_size(network) + get_state_size(network, count) + ALIGNMENT, np.uint8)
    scratch = align(get_address(memory))
    address = scratch + get_scratch_size(network)
    start_verification(network, address, view_struct(image, IMAGE), get_pointer(candidates, 0), count, is_truncated)
    state = view_struct(address, STATE)
    if not refines:
        state.last_pass = 1
    task_count = advance_verification(address)
    while task_count:
        for task in range(task_count):
            run_verifier_task(address, task, scratch)
        task_count = advance_verification(address)
    for position in range(state.count):
        copy_bytes(rows[position], get_row(state, state.order, position), 4 * OUTPUTS)
    counts = state.count, write_detections(address, get_pointer(detection_rows, 0), len(detection_rows))
    keep_alive(memory)
    return counts


def estimate_objects(
    verifier: Verifier,
    pixels: NDArray[np.uint8],
    candidates: Detections,
    *,
    is_truncated: bool = False,
    refines: bool = True,
) -> Estimates:
    """Run the passes on `candidates`, and suppress duplicates. Without `refines`, the network runs only once."""
    if (section := _sections.get(verifier)) is None:
        packed = np.frombuffer(pack_verifier(verifier), np.uint8)
        section = allocate_aligned(packed.size, packed.dtype)
        section[:] = packed
        _sections[verifier] = section
    (description, pixels), count = describe_image(pixels), len(candidates)  # `pixels` keeps a copy alive.
    image = np.frombuffer(description, np.uint8)
    inputs = np.empty((count, KEYPOINTS), np.float32)
    inputs[:, :CONFIDENCE], inputs[:, CONFIDENCE] = candidates.xyxy, candidates.confidence
    inputs[:, DEGREES] = 0 if candidates.angle is None else candidates.angle
    capacity = count * min(max(verifier.class_count, 1), MAX_CLASS_COUNT)
    rows = np.empty((count, OUTPUTS), np.float32)
    detection_rows = np.empty((capacity, KEYPOINTS + 2 * verifier.keypoint_count), np.float32)
    counts = _verify_candidates(section, image, inputs, is_truncated, refines, rows, detection_rows)
    return Estimates(rows[: counts[0]], detection_rows[: counts[1]])
