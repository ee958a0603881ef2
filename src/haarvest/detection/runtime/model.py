"""The flat model: all that the runtime needs of a `Cascade`, as bytes without addresses. It needs only NumPy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.rotation import combine_rotations, supports_rot90
from haarvest.cascade.tables import CELL_SIZE, SCORE_SCALE
from haarvest.detection.options import DetectorOptions
from haarvest.detection.runtime.structs import (
    MAX_THREAD_COUNT,
    MODEL,
    OPTIONS,
    RELAXED,
    SCANNER_KEY,
    STAGE,
    STEPS,
    UPRIGHT,
)
from haarvest.flat import Target, pack_section, pack_sections
from haarvest.scan.sections import describe_scanner
from haarvest.scan.structs import SCAN_ENTRIES, SCANNER
lazy from haarvest.detection.verifier.flat import pack_verifier

_THRESHOLD_DECREASE = 0.08 * SCORE_SCALE  # times the square root of the number of weak classifiers so far


class ScannerKey(NamedTuple):
    """The fields of `SCANNER_KEY` that identify a scanner."""

    variant: int
    step: int
    window_width: int
    window_height: int


def _lower_thresholds(cascade: Cascade) -> Cascade:
    stages = cascade.stages
    weak_counts = np.diff(stages.weak_starts)
    for stage, parent in enumerate(stages.parents.tolist()):
        weak_counts[stage] += weak_counts[parent] if parent >= 0 else 0
    thresholds = np.rint(stages.thresholds - _THRESHOLD_DECREASE * np.sqrt(weak_counts)).clip(-(2**15))
    return cascade.remove_verifier().replace(stages=msgspec.structs.replace(stages, thresholds=thresholds))


def describe_variant(cascade: Cascade, key: ScannerKey, target: Target) -> dict[str, Any]:
    """Return the fields of the scanner for `key`."""
    if key.variant == RELAXED:
        cascade = _lower_thresholds(cascade)
    elif key.variant != UPRIGHT:
        cascade = combine_rotations(cascade, tuple(turn for turn in range(4) if key.variant >> turn & 1))
    return describe_scanner(cascade, key.step, (key.window_width, key.window_height), target)


def _describe_stages(cascade: Cascade) -> NDArray[np.void]:
    stages, branches = np.zeros(len(cascade.stages), STAGE), cascade.find_branches(np.arange(len(cascade.stages)))
    sizes = (cascade.is_native and cascade.tables.branch_sizes) or [cascade.box_size]
    stages["x_factor"], stages["y_factor"] = np.divide(sizes, cascade.box_size).take(branches, axis=0, mode="wrap").T
    stages["class_id"] = branches % len(cascade.labels) if cascade.verifier is None else 0
    return stages


def describe_model(cascade: Cascade, target: Target) -> dict[str, Any]:
    """Return the fields of `MODEL`, except for the scanners."""
    fields: dict[str, Any] = {}
    if cascade.is_native:
        fields["slope"], fields["intercept"] = cascade.tables.calibration
        fields["size_bias"] = cascade.tables.size_bias
    if (verifier := cascade.verifier) is not None:
        fields |= {"keypoint_count": verifier.keypoint_count, "class_count": verifier.class_count}
        fields["candidate_iou"], fields["candidate_coverage"] = verifier.candidate_overlap
        fields["duplicate_iou"], fields["duplicate_coverage"] = verifier.duplicate_overlap
        fields["verifier"] = pack_verifier(verifier)
    return dict(
        lane_count=target.lane_count,
        pixels_per_hit=target.pixels_per_hit,
        is_native=cascade.is_native,
        plane_count=3 if cascade.uses_color else 1,
        supports_rot90=supports_rot90(cascade),
        window_width=cascade.window_size[0],
        window_height=cascade.window_size[1],
        box_width=cascade.box_size[0],
        box_height=cascade.box_size[1],
        stages=_describe_stages(cascade),
        stage_count=len(cascade.stages),
        **fields,
    )


def pack_model(fields: Mapping[str, Any], scanners: Mapping[ScannerKey, dict[str, Any]]) -> bytes:
    """Return the flat model with the results of `describe_model` and `describe_variant`."""
    keys, sections = np.array(list(scanners), SCANNER_KEY), pack_sections(SCANNER, list(scanners.values()))
    return pack_section(MODEL, **fields, scanner_keys=keys, scanner_count=len(keys), scanners=sections)


def _list_scanner_keys(cascade: Cascade, options: DetectorOptions) -> list[ScannerKey]:
    """Return the scanners that an image of any size may need with these rotations, scaling and verifier."""
    turns: dict[float, int] = {}
    for angle in options.rotations or ():
        turns[angle % 90] = turns.get(angle % 90, 0) | 1 << int(angle // 90) % 4
    variants = {UPRIGHT, *turns.values()} if supports_rot90(cascade) else {UPRIGHT}
    steps, sizes = [CELL_SIZE] if cascade.is_native else [2, 1], {cascade.window_size}
    if options.scaling == "window":  # The sides grow in steps of `unit`, at scales that are multiples of 1 / `count`.
        unit, count = CELL_SIZE if cascade.is_native else 1, 4 * cascade.window_size[0] * cascade.window_size[1]
        scaled = np.outer(1 + np.arange(count + 1) / count, cascade.window_size)
        sizes |= set(map(tuple, np.unique(np.rint(scaled / unit).astype(int) * unit, axis=0).tolist()))
    keys = {ScannerKey(variant, 2, *size) for variant in variants for size in sizes}
    has_border_scan = options.verify and cascade.verifier is not None and not cascade.verifier.class_count
    variants |= {RELAXED} if has_border_scan else set()
    return sorted(keys | {ScannerKey(variant, step, *cascade.window_size) for variant in variants for step in steps})


def create_flat_model(cascade: Cascade, target: Target, options: DetectorOptions) -> bytes:
    """Return a flat model with every scanner that `options` need. Their sizes and thresholds may change later."""
    return pack_model(
        describe_model(cascade, target),
        {key: describe_variant(cascade, key, target) for key in _list_scanner_keys(cascade, options)},
    )


def list_steps(cascade: Cascade, target: Target, options: DetectorOptions) -> list[str]:
    """Return the `STEPS` that run the result of `create_flat_model`."""
    scanners = (describe_variant(cascade, key, target) for key in _list_scanner_keys(cascade, options))
    steps = {SCAN_ENTRIES[scanner["kind"]] for scanner in scanners}
    steps |= {"plan_scan", "group_native_hits" if cascade.is_native else "group_opencv_hits"}
    steps |= {"rotate_image"} if options.rotations else set()
    steps |= {"verify_candidates", "run_verifier"} if options.verify else set()
    return [step for step in STEPS if step in steps]


def pack_options(options: DetectorOptions, thread_count: int = 1) -> np.void:
    """Return `options` as `OPTIONS`. With rotations, the caller must set the address `angles`."""
    struct: np.void = np.zeros(1, OPTIONS)[0]
    (struct["min_width"], struct["min_height"]), (struct["max_width"], struct["max_height"]) = (
        options.min_size,
        options.max_size,
    )
    for name in ("scale_factor", "min_confidence", "min_neighbors", "verify"):
        struct[name] = getattr(options, name)
    struct["scales_window"], struct["angle_count"] = options.scaling == "window", len(options.rotations or ())
    struct["thread_count"] = min(thread_count, MAX_THREAD_COUNT)
    return struct
