"""Labelled images: one in-memory model, and readers and writers for the common annotation formats."""

lazy from haarvest.datasets.model import (
    AnnotatedImage,
    Dataset,
    LabelledImage,
    Problem,
    format_problems,
    raise_fatal_problems,
)
lazy from haarvest.datasets.reading import read_annotations, read_dataset, read_negatives
lazy from haarvest.datasets.writing import write_annotations, write_dataset

__all__ = [
    "AnnotatedImage",
    "Dataset",
    "LabelledImage",
    "Problem",
    "format_problems",
    "raise_fatal_problems",
    "read_annotations",
    "read_dataset",
    "read_negatives",
    "write_annotations",
    "write_dataset",
]
