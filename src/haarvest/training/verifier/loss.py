"""The verifier's loss and its gradient.

The head has the columns of a `Verifier`. With several classes, each symmetry but the identity then has a further object
logit and further class logits. These are added to the shared ones for a crop with that symmetry, and are dropped after
training. So a class whose mirror image is another class or background, such as an arrow, does no harm, and all
classes still share what mirroring teaches.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import KEYPOINT_COLUMN, LOGIT_COLUMN, Verifier
from haarvest.imaging.crops import Floats
from haarvest.training.data.mining import MAX_OBJECT_IOU
from haarvest.training.native.calibration import compute_sigmoid
from haarvest.training.verifier.batches import SYMMETRIES, Batch

REGRESSION_SCALE = 0.25  # on the head's box and keypoint columns, whose values are small beside a logit
_MIN_OBJECT_IOU = 0.4  # Between `MAX_OBJECT_IOU` and this, a box is neither an object nor background.
_MIN_REGRESSION_IOU = 0.25
_BOX_WEIGHT, _KEYPOINT_WEIGHT = 2.0, 8.0  # per column, and for all keypoint columns together
_HUBER_LIMIT = 0.03
_EXTRA_LOGIT_SCALE = 0.25  # makes the shared logits learn faster than those of one symmetry


def _compute_softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)


def count_head_columns(verifier: Verifier) -> int:
    return verifier.column_count + (verifier.class_count > 1) * (len(SYMMETRIES) - 1) * (verifier.class_count + 1)


def _compute_cross_entropy(logits: Floats, expected: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return the losses and their derivatives."""
    return np.logaddexp(0, logits) - expected * logits, compute_sigmoid(logits) - expected


def compute_loss(verifier: Verifier, outputs: Floats, batch: Batch) -> tuple[Floats, Floats, Floats]:
    """Return each row's loss, its part for deciding the class or background, and the gradient of the losses' sum."""
    gradient, quality_column, class_count = np.zeros_like(outputs), verifier.quality_column, verifier.class_count
    is_object, is_near = batch.ious > _MIN_OBJECT_IOU, batch.ious > _MIN_REGRESSION_IOU
    is_labelled, rows = is_object | (batch.ious <= MAX_OBJECT_IOU), np.arange(len(outputs))
    columns = np.r_[LOGIT_COLUMN, quality_column + 1 : verifier.column_count]
    symmetry_indices = batch.symmetry_indices[:, None] * (class_count > 1)
    extra = rows[:, None], verifier.column_count + (symmetry_indices - 1) * len(columns) + np.arange(len(columns))
    extra_scales = _EXTRA_LOGIT_SCALE * (symmetry_indices > 0)
    logits = outputs[:, columns] + extra_scales * outputs[extra]

    object_losses, object_errors = _compute_cross_entropy(logits[:, 0], is_object)
    class_errors = _compute_softmax(logits[:, 1:])
    decision_losses = is_labelled * object_losses - is_object * np.log(class_errors[rows, batch.class_ids] + 1e-12)
    class_errors[rows, batch.class_ids] -= 1
    errors = np.column_stack([is_labelled * object_errors, is_object[:, None] * class_errors])
    gradient[extra] = extra_scales * errors
    gradient[:, columns] = errors
    quality_losses, gradient[:, quality_column] = _compute_cross_entropy(outputs[:, quality_column], batch.ious)
    losses = decision_losses + quality_losses

    weights = np.full(quality_column, _BOX_WEIGHT, np.float32)
    weights[KEYPOINT_COLUMN:] = _KEYPOINT_WEIGHT / max(2 * verifier.keypoint_count, 1)
    errors = np.nan_to_num(REGRESSION_SCALE * outputs[:, :quality_column] - batch.targets) * is_near[:, None]
    slopes = (errors / _HUBER_LIMIT).clip(-1, 1)
    gradient[:, :quality_column] += REGRESSION_SCALE * weights * slopes
    losses += (weights * slopes * (errors - _HUBER_LIMIT / 2 * slopes)).sum(axis=1)
    return losses, decision_losses, gradient
