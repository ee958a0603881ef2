"""The structs of the runtime, and the steps of a detection."""

import numpy as np

from haarvest.flat import ARENA, IMAGE, PLANES, define_struct
from haarvest.scan.structs import SCAN, SCAN_ENTRIES

STEPS = (
    *SCAN_ENTRIES,
    "run_verifier",
    "plan_scan",
    "rotate_image",
    "group_opencv_hits",
    "group_native_hits",
    "verify_candidates",
)
"""The entries in the table that `detect` receives. A scan's index is its kind."""
RUN_VERIFIER, PLAN_SCAN, ROTATE_IMAGE, GROUP_OPENCV_HITS, GROUP_NATIVE_HITS, VERIFY_CANDIDATES, FINISH = range(
    len(SCAN_ENTRIES), len(STEPS) + 1
)

UPRIGHT, RELAXED = 1, 16
"""A scanner's *variant*: a bit per number of quarter turns at which it has a copy of the cascade, or `RELAXED`."""

MODEL = define_struct(
    lane_count=int, pixels_per_hit=int, is_native=int, plane_count=int, supports_rot90=int,
    window_width=int, window_height=int, box_width=float, box_height=float,
    # The offset of `stage_count` `STAGE` structs, and a native model's calibration and size bias.
    stages=int, stage_count=int, slope=float, intercept=float, size_bias=int,
    # The offset of the verifier's section, or 0, and its properties.
    verifier=int, keypoint_count=int, class_count=int,
    candidate_iou=float, candidate_coverage=float, duplicate_iou=float, duplicate_coverage=float,
    # The offset of `scanner_count` `SCANNER_KEY` structs, and that of as many `SCANNER` structs.
    scanner_keys=int, scanner_count=int, scanners=int,
)  # fmt: skip
"""The start of a flat model."""

STAGE = define_struct(x_factor=float, y_factor=float, class_id=int)
"""The size of the box that a leaf stage reports, relative to the model's, and its class."""

SCANNER_KEY = define_struct(variant=int, step=int, window_width=int, window_height=int)
"""What a scanner is for."""

DETECTIONS, CANDIDATES, PROPOSALS, CLUSTERS = range(4)
"""The values of `OPTIONS.output`. Proposals are the candidates, and the hits with a confidence of -1. Clusters are the
`CLUSTER` structs of an upright search with an OpenCV model."""

OPTIONS = define_struct(
    min_width=float, min_height=float, max_width=float, max_height=float, scale_factor=float, min_confidence=float,
    min_neighbors=np.int32, verify=np.int32, scales_window=np.int32, thread_count=np.int32,
    # From here on, zero turns an option off. `angles` is the address of float64 degrees.
    angles=int, angle_count=np.int32, output=np.int32, part_index=np.int32, part_count=np.int32,
    has_region=np.int32, left=np.int32, top=np.int32, right=np.int32, bottom=np.int32, mask=IMAGE,
)  # fmt: skip
"""The options of `Detector` and of its `detect`."""

JOB = define_struct(
    # The scan's entries receive the job as its first field. Its counter and scratch memory serve the verifier too.
    scan=SCAN,
    # The arguments of `detect`.
    model=int, steps=int, image=IMAGE, options=OPTIONS, rows=int, capacity=int, arena=ARENA,
    # The bits of `parallel_steps` run on `thread_count` threads, and then `next_step` runs. `step` is the current one.
    parallel_steps=int, thread_count=int, next_step=int, step=int,
    # The searched region of the image, and its mask.
    planes=PLANES, mask=PLANES,
    # The request to `plan_scan`: an image, a mask, the variant of the model, and the step that follows grouping.
    source=PLANES, source_mask=PLANES, variant=int, min_width=float, min_height=float, after_grouping=int,
    # The scan's memory starts at `view_start`, and grouping may overwrite it from `octaves` on.
    view_start=int, octaves=int, missing_scanner=SCANNER_KEY,
    # Candidates are appended at the end of the arena, in descending addresses.
    candidate_count=int, results=int, result_count=int, row_size=int,
    # The state of `rotate_image`.
    angle_index=int, base_angle=float, turns=int, pending_turns=int, view_turn=int, mapped_count=int,
    segment_index=int, segment_count=int, segment_offset=int, segment=PLANES, segment_mask=PLANES,
    canvas=PLANES, canvas_mask=PLANES, canvas_start=int, canvas_end=int,
    # The state of `verify_candidates`.
    phase=int, verifier_state=int, task_count=int, max_thread_count=int, close_up_count=int,
)  # fmt: skip
"""The state of one detection, at the start of its workspace."""

MAX_PART_COUNT = 2**20
MAX_THREAD_COUNT = 256
