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
from haarvest.errors import ParameterError
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.parallel import map_in_threads, resolve_thread_count
from haarvest.training.native.calibration import fit_logistic_regression

_PRIOR_PRECISIONS = (10.0, 10.0, 0.5)  # With few detections, the weights stay near the default.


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
    detector = Detector(cascade, min_confidence=0, verify=False, threads=1)
    uncalibrated = msgspec.structs.replace(verifier, calibration=DEFAULT_CALIBRATION)

    def label_detections(image: LabelledImage) -> NDArray[np.float64]:
        """Return rows of (network logit, cascade logit, 1, is an object)."""
        pixels = image.read_pixels()
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        estimates = estimate_objects(uncalibrated, pixels, detector.detect(pixels))
        outcomes = match_detections(estimates.detections.xyxy, image)
        rows = np.ones((len(outcomes), 4))
        rows[:, 0], rows[:, 1], rows[:, 3] = estimates.network_logits, estimates.cascade_logits, outcomes >= 0
        return rows.compress(outcomes != IGNORED, axis=0)

    rows = np.concatenate([np.empty((0, 4)), *map_in_threads(label_detections, images, resolve_thread_count(threads))])
    weights = fit_logistic_regression(rows[:, :3], rows[:, 3] > 0, DEFAULT_CALIBRATION, _PRIOR_PRECISIONS)
    return cascade.replace(verifier=msgspec.structs.replace(verifier, calibration=tuple(weights.round(3).tolist())))
