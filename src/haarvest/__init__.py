"""Viola-Jones object detection: Haar features, integral images, AdaBoost and cascades."""

lazy from haarvest.boxes import Detections
lazy from haarvest.errors import HaarvestError

__all__ = [
    "Detections",
    "HaarvestError",
]
