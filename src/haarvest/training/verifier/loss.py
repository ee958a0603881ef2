"""The verifier's loss and its gradient.

The head has the columns of a `Verifier`, and then a further set of class logits for each symmetry but the identity.
That set is added to the class logits of a crop with that symmetry, and is dropped after training. So a class whose
mirror image is another class, such as an arrow, does no harm, and all classes still share what mirroring teaches.
"""

import numpy as np

from haarvest.cascade.verifier import KEYPOINT_COLUMN, LOGIT_COLUMN, Verifier
from haarvest.detection.verifier.passes import compute_sigmoid, compute_softmax
from haarvest.imaging.crops import Floats
from haarvest.training.data.mining import MAX_OBJECT_IOU
from haarvest.training.verifier.batches import SYMMETRIES, Batch

REGRESSION_SCALE = 0.25  # on the head's box and keypoint columns, whose values are small beside a logit
_MIN_OBJECT_IOU = 0.4  # Between `MAX_OBJECT_IOU` and this, a box is neither an object nor background.
_MIN_REGRESSION_IOU = 0.25
_BOX_WEIGHT, _KEYPOINT_WEIGHT = 2.0, 8.0  # per column, and for all keypoint columns together
_HUBER_LIMIT = 0.03
_EXTRA_LOGIT_SCALE = 0.25  # makes the shared class logits learn faster than those of one symmetry


def count_head_columns(verifier: Verifier) -> int:
    return verifier.column_count + (verifier.class_count > 1) * (len(SYMMETRIES) - 1) * verifier.class_count


def compute_loss(verifier: Verifier, outputs: Floats, batch: Batch) -> tuple[Floats, Floats, Floats]:
    """Return each row's loss, its part for deciding the class or background, and the gradient of the losses' sum."""
    gradient, quality_column = np.zeros_like(outputs), verifier.quality_column
    is_object, is_near = batch.ious > _MIN_OBJECT_IOU, batch.ious > _MIN_REGRESSION_IOU

    def add_cross_entropy(column: int, expected: Floats, weights: Floats) -> Floats:
        logits = outputs[:, column]
        gradient[:, column] = weights * (compute_sigmoid(logits) - expected)
        losses: Floats = weights * (np.logaddexp(0, logits) - expected * logits)
        return losses

    is_labelled = is_object | (batch.ious <= MAX_OBJECT_IOU)
    decision_losses = add_cross_entropy(LOGIT_COLUMN, is_object.astype(np.float32), is_labelled.astype(np.float32))
    if (class_count := verifier.class_count) > 1:
        rows, columns = np.arange(len(outputs)), quality_column + 1 + np.arange(class_count)
        extra = rows[:, None], columns + class_count * batch.symmetry_indices[:, None]
        extra_scales = _EXTRA_LOGIT_SCALE * (batch.symmetry_indices[:, None] > 0)
        errors = compute_softmax(outputs[:, columns] + extra_scales * outputs[extra])
        decision_losses -= is_object * np.log(errors[rows, batch.class_ids] + 1e-12)
        errors[rows, batch.class_ids] -= 1
        gradient[extra] = extra_scales * errors * is_object[:, None]
        gradient[:, columns] = errors * is_object[:, None]
    losses = decision_losses + add_cross_entropy(quality_column, batch.ious, np.ones_like(batch.ious))

    weights = np.full(quality_column, _BOX_WEIGHT, np.float32)
    weights[KEYPOINT_COLUMN:] = _KEYPOINT_WEIGHT / max(2 * verifier.keypoint_count, 1)
    errors = np.nan_to_num(REGRESSION_SCALE * outputs[:, :quality_column] - batch.targets) * is_near[:, None]
    slopes = (errors / _HUBER_LIMIT).clip(-1, 1)
    gradient[:, :quality_column] += REGRESSION_SCALE * weights * slopes
    losses += (weights * slopes * (errors - _HUBER_LIMIT / 2 * slopes)).sum(axis=1)
    return losses, decision_losses, gradient
