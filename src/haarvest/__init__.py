"""Viola-Jones object detection: Haar features, integral images, AdaBoost and cascades."""

lazy from haarvest.boxes import Detections
lazy from haarvest.cascade.model import Cascade
lazy from haarvest.datasets import read_dataset
lazy from haarvest.datasets.model import Dataset
lazy from haarvest.detection.detector import Detector
lazy from haarvest.errors import HaarvestError
lazy from haarvest.evaluation import evaluate_detector
lazy from haarvest.evaluation.inspection import inspect_model
lazy from haarvest.imaging.files import read_image
lazy from haarvest.training.train import train_cascade
lazy from haarvest.video.reader import read_video
lazy from haarvest.video.tracker import Tracker

__all__ = [
    "Cascade",
    "Dataset",
    "Detections",
    "Detector",
    "HaarvestError",
    "Tracker",
    "evaluate_detector",
    "inspect_model",
    "read_dataset",
    "read_image",
    "read_video",
    "train_cascade",
]
