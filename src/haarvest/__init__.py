"""Viola-Jones object detection: Haar features, integral images, AdaBoost and cascades."""

lazy from importlib import metadata as _metadata

lazy from haarvest.cascade.model import Cascade
lazy from haarvest.datasets import read_dataset
lazy from haarvest.datasets.model import Dataset
lazy from haarvest.detection.detector import Detector
lazy from haarvest.detections import Detection, Detections
lazy from haarvest.errors import HaarvestError
lazy from haarvest.evaluation import evaluate_detector
lazy from haarvest.evaluation.inspection import inspect_model
lazy from haarvest.export.exporter import export_model
lazy from haarvest.imaging.drawing import draw_detections
lazy from haarvest.imaging.files import read_image, write_image
lazy from haarvest.imaging.object_crops import align_face, crop_detection
lazy from haarvest.tracking.tracker import Tracker
lazy from haarvest.training.train import train_cascade
lazy from haarvest.video.reader import read_video

__all__ = [
    "Cascade",
    "Dataset",
    "Detection",
    "Detections",
    "Detector",
    "HaarvestError",
    "Tracker",
    "align_face",
    "crop_detection",
    "draw_detections",
    "evaluate_detector",
    "export_model",
    "inspect_model",
    "read_dataset",
    "read_image",
    "read_video",
    "train_cascade",
    "write_image",
]


def __getattr__(name: str) -> str:
    """Read `__version__` on demand, since importing `importlib.metadata` is slow."""
    if name == "__version__":
        return _metadata.version("haarvest")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
