"""The classes of several models that run together."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from haarvest.detection.detector import Detector
from haarvest.detections import Detections


def join_labels(detectors: Iterable[Detector]) -> tuple[str, ...]:
    """Return the models' labels in order. Classes of the same name are one class."""
    return tuple(dict.fromkeys(label for detector in detectors for label in detector.cascade.labels))


def assign_class_ids(detections: Detections, labels: Sequence[str]) -> Detections:
    """Return `detections` with `class_id` as indices into `labels`."""
    class_ids = [labels.index(label) for label in detections.label.tolist()]
    return dataclasses.replace(detections, class_id=np.array(class_ids, np.int64))
