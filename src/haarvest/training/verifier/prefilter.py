"""A trained prefilter's threshold, and the candidates that it leaves for the verifier to learn from."""

import numpy as np
from msgspec.structs import replace

from haarvest.cascade.verifier import LOG_SIZE_COLUMNS, LOGIT_COLUMN, OFFSET_COLUMNS, Verifier
from haarvest.geometry.rotated import ANGLE, CENTER, SIZE, compute_axes, convert_to_rotated, convert_to_unrotated
from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.mining import MAX_OBJECT_IOU
from haarvest.training.verifier.calibration import compute_size_deficits
from haarvest.training.verifier.inputs import compute_units, convert_to_inputs
from haarvest.training.verifier.network import run_layers
from haarvest.training.verifier.samples import MAX_CANDIDATE_COUNT, Boxes, Samples

MAX_PREFILTER_CANDIDATE_COUNT = 8 * MAX_CANDIDATE_COUNT
_PASS_RATE = 0.08  # of the background candidates
_REJECTED_PERIOD = 100  # The verifier also learns from one in this many others, since a close-up skips the prefilter.
_MAX_THRESHOLD = -2.0  # a logit; it applies if the backgrounds are so hard that that rate would drop objects
_DUPLICATE_OVERLAP = (0.5, 1.0)
_CHUNK_SIZE, _MAX_LOG_SIZE = 128, 1.0


def _run_prefilter(prefilter: Verifier, samples: Samples, rows: slice) -> tuple[Floats, Floats]:
    """Return the logits and the corrected boxes of some candidates."""
    boxes, size = convert_to_rotated(samples.candidates.xyxy[rows]), prefilter.input_size
    units = compute_units(boxes[:, SIZE], prefilter.stretch)
    spans = compute_axes(boxes[:, ANGLE], units * np.array(prefilter.extent, np.float32))
    crops = np.empty((len(boxes), size, size, PIXEL_LANES), np.float32)
    samples.sample_crops(samples.candidates.image_indices[rows], boxes[:, CENTER].copy(), spans, crops)
    outputs = run_layers(prefilter.layers, convert_to_inputs(crops, prefilter.brightness_gain))
    boxes[:, CENTER] += outputs[:, OFFSET_COLUMNS] * units
    boxes[:, SIZE] = units * np.exp(outputs[:, LOG_SIZE_COLUMNS].clip(-_MAX_LOG_SIZE, _MAX_LOG_SIZE))
    scale, weight = prefilter.size_prior
    return outputs[:, LOGIT_COLUMN] - weight * compute_size_deficits(boxes, scale), convert_to_unrotated(boxes)


def apply_prefilter(
    prefilter: Verifier, samples: Samples, pass_rate: float | None, thread_count: int, monitor: Monitor
) -> tuple[Verifier, Samples]:
    """Return `prefilter` with its threshold, and `samples` with the candidates that it passes."""

    def run_chunk(start: int) -> tuple[Floats, Floats]:
        monitor.raise_if_cancelled()
        return _run_prefilter(prefilter, samples, slice(start, start + _CHUNK_SIZE))

    chunks = map_in_threads(run_chunk, range(0, len(samples.candidates.xyxy), _CHUNK_SIZE), thread_count)
    logits, xyxy = map(np.concatenate, zip(*chunks, strict=True))
    is_background = samples.match_boxes(samples.candidates)[1] <= MAX_OBJECT_IOU
    background_logits = logits[is_background] if is_background.any() else logits
    threshold = np.quantile(background_logits, 1 - (pass_rate or _PASS_RATE))
    threshold = threshold if pass_rate else min(threshold, _MAX_THRESHOLD)
    is_kept = logits >= threshold
    is_kept[::_REJECTED_PERIOD] = True
    prefilter = replace(
        prefilter,
        calibration=(1.0, 0.0, -round(float(threshold), 2)),
        duplicate_overlap=_DUPLICATE_OVERLAP,
    )
    return prefilter, samples.replace_candidates(Boxes(xyxy[is_kept], samples.candidates.image_indices[is_kept]))
