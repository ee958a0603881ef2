"""Labelled images: one in-memory model, and readers and writers for the common annotation formats."""

from haarvest.datasets.model import Dataset, LabelledImage, Problem, format_problems, raise_fatal_problems

__all__ = ["Dataset", "LabelledImage", "Problem", "format_problems", "raise_fatal_problems"]
