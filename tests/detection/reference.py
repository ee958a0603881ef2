"""A naive definition of OpenCV's grouping, which compares all pairs."""

import numpy as np


def count_cluster_members(xywh, tolerance):
    """Return the sizes of the connected components of similar boxes, in order of their first members."""
    edges = np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]
    limits = tolerance * np.minimum(xywh[:, None, 2:], xywh[:, 2:]).sum(axis=2) * 0.5
    is_similar = abs(edges[:, None] - edges).max(axis=2) <= limits
    labels = np.arange(len(xywh))
    while (labels != (merged := np.where(is_similar, labels, len(xywh)).min(axis=1))).any():
        labels = merged
    return np.unique_counts(labels).counts
