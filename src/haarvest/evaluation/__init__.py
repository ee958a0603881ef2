"""Measurement of detectors: accuracy against labelled images, and the structure and cost of a model."""

lazy from haarvest.evaluation.scoring import Evaluation, score_detections

__all__ = ["Evaluation", "score_detections"]
