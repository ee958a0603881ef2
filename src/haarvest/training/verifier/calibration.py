"""Calibration of a verified detection's confidence, by logistic regression on labelled images."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import DEFAULT_CALIBRATION
from haarvest.datasets.model import LabelledImage
from haarvest.detection.detector import Detector
from haarvest.detection.verifier.passes import estimate_objects
from haarvest.detection.verifier.stage import MIN_AREA
from haarvest.errors import ParameterError
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.geometry.rotated import SIZE, RotatedBoxes, convert_to_unrotated
from haarvest.imaging.crops import Floats
from haarvest.parallel import map_in_threads, resolve_thread_count
from haarvest.training.native.calibration import fit_logistic_regression

_MIN_NETWORK_WEIGHT = 0.3
CALIBRATION_PRIOR, SIZE_WEIGHT_PRIOR = (1.0, 0.15, 0.5), 1.0
_PRIOR_PRECISIONS = (10.0, 40.0, 0.5, 2.0)  # With few detections, the weights stay near the default.


def compute_size_deficits(boxes: RotatedBoxes, scale: float) -> Floats:
    """Return the logarithm of the ratio by which each box is smaller than `scale`, or 0."""
    deficits: Floats = np.log((scale**2 / boxes[:, SIZE].prod(axis=1).clip(MIN_AREA)).clip(1)) / 2
    return deficits


def calibrate_verifier(cascade: Cascade, images: Iterable[LabelledImage], threads: int | None = None) -> Cascade:
    """Return `cascade` with a confidence that estimates the probability of a correct detection on `images`.

    Args:
        cascade: A model with a verifier.
        images: A `Dataset` or labelled images that the verifier was not trained on.
        threads: The number of threads, by default one per CPU.
    """
    verifier = cascade.verifier
    if verifier is None:
        raise ParameterError(f"cascade={cascade!r} has no verifier to calibrate")
    detector = Detector(cascade, threads=1)
    scale, size_weight = verifier.size_prior[0], SIZE_WEIGHT_PRIOR * (verifier.class_count > 0)
    prior = CALIBRATION_PRIOR if verifier.class_count else DEFAULT_CALIBRATION
    uncalibrated = msgspec.structs.replace(verifier, calibration=prior, size_prior=(scale, size_weight))

    def label_detections(image: LabelledImage) -> NDArray[np.float64]:
        """Return rows of (network logit, cascade logit, 1, minus the size deficit, is an object)."""
        pixels = image.read_pixels()
        estimates = estimate_objects(uncalibrated, pixels, detector.find_candidates(pixels))
        outcomes = match_detections(convert_to_unrotated(estimates.rows), image)
        rows = np.ones((len(outcomes), 5))
        rows[:, 0], rows[:, 1], rows[:, 4] = estimates.network_logits, estimates.cascade_logits, outcomes >= 0
        rows[:, 3] = -compute_size_deficits(estimates.rows, scale)
        return rows.compress(outcomes != IGNORED, axis=0)

    rows = np.concatenate([np.empty((0, 5)), *map_in_threads(label_detections, images, resolve_thread_count(threads))])
    weights = fit_logistic_regression(rows[:, :4], rows[:, 4] > 0, (*prior, size_weight), _PRIOR_PRECISIONS)
    network, *others, size_weight = weights.clip((_MIN_NETWORK_WEIGHT, 0, -np.inf, 0)).round(3).tolist()
    verifier = msgspec.structs.replace(verifier, calibration=(network, *others), size_prior=(scale, size_weight))
    return cascade.replace(verifier=verifier)
