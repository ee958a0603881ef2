"""The reports that `train_cascade` passes to `on_progress`, and the error of a run that ends without a model."""

from haarvest.progress import Progress, TrainingInterrupted

__all__ = ["Progress", "TrainingInterrupted"]
