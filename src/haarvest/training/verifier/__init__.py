"""Training of the verifier with PyTorch, and its calibration, which needs no PyTorch."""

lazy from haarvest.training.verifier.calibration import calibrate_verifier
lazy from haarvest.training.verifier.pipeline import train_verifier

__all__ = ["calibrate_verifier", "train_verifier"]
