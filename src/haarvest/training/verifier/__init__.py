"""Training and calibration of the verifier."""

lazy from haarvest.training.verifier.calibration import calibrate_verifier
lazy from haarvest.training.verifier.keypoints import refine_keypoints
lazy from haarvest.training.verifier.pipeline import train_verifier

__all__ = ["calibrate_verifier", "refine_keypoints", "train_verifier"]
