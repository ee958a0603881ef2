"""Measurement of detectors: accuracy against labelled images, and the structure and cost of a model."""

lazy from haarvest.evaluation.detectors import compare_detectors, evaluate_detector
lazy from haarvest.evaluation.inspection import Inspection, inspect_model
lazy from haarvest.evaluation.scoring import Evaluation, score_detections

__all__ = ["Evaluation", "Inspection", "compare_detectors", "evaluate_detector", "inspect_model", "score_detections"]
