"""Naive definitions of the scan of one level, and of grouping. They sum pixels and compare all pairs."""

import itertools

import numpy as np

from haarvest.cascade.trees import HaarTrees

CLOCKWISE_CELLS = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]


def sum_rectangle(windows, x, y, width, height, is_tilted=False):
    rows, columns = np.indices(windows.shape[1:])
    if is_tilted:
        along, across = (columns - x + 1) + (rows - y), (rows - y) - (columns - x + 1)
        is_inside = (along >= 0) & (along < 2 * width) & (across >= 0) & (across < 2 * height)
    else:
        is_inside = (columns >= x) & (columns < x + width) & (rows >= y) & (rows < y + height)
    return windows[:, is_inside].sum(axis=1, dtype=np.int64)


def branches_left(trees, node, windows, norms):
    if isinstance(trees, HaarTrees):
        sums = [sum_rectangle(windows, *rectangle, trees.is_tilted[node]) for rectangle in trees.rectangles[node]]
        terms = trees.weights[node, :, None] * np.float32(sums)
        return (terms[0] + terms[1] + terms[2]) * norms < trees.thresholds[node]
    x, y, width, height = trees.cells[node]
    center = sum_rectangle(windows, x + width, y + height, width, height)
    codes = 0
    for row, column in CLOCKWISE_CELLS:
        codes = 2 * codes + (sum_rectangle(windows, x + column * width, y + row * height, width, height) >= center)
    return trees.subsets[node, codes >> 5] >> (codes & 31) & 1 == 1


def evaluate_tree(trees, tree, node, windows, norms):
    root = trees.node_starts[tree]
    values = [
        evaluate_tree(trees, tree, child, windows, norms) if child > 0 else trees.leaves[root + tree - child]
        for child in trees.children[root + node]
    ]
    return np.where(branches_left(trees, root + node, windows, norms), *values).astype(np.float64)


def scan_level(cascade, image, step):
    """Return rows of (row, column, stage, sum) for each window and each leaf stage that accepts it."""
    trees, stages = cascade.classifiers, cascade.stages
    grid = np.lib.stride_tricks.sliding_window_view(image, cascade.window_size[::-1])[::step, ::step]
    windows = grid.reshape(-1, *grid.shape[2:])
    inner = windows[:, 1:-1, 1:-1].reshape(len(windows), -1).astype(np.int64)
    with np.errstate(all="ignore"):
        norms = np.float32(1 / np.sqrt(inner.shape[1] * (inner**2).sum(axis=1) - inner.sum(axis=1) ** 2))
        passed = {-1: (inner.shape[1] * np.float64(norms) < 0.1) | (not isinstance(trees, HaarTrees))}
        hits = []
        for stage, (start, end) in enumerate(itertools.pairwise(stages.weak_starts)):
            sums = sum(evaluate_tree(trees, tree, 0, windows, norms) for tree in range(start, end))
            passed[stage] = passed[stages.parents[stage]] & ~(sums < stages.thresholds[stage] - np.float32(1e-5))
            if stage == 0 and (stages.parents < 0).sum() == 1:
                is_rejected = passed[-1] & ~passed[0]
                for index in range(len(windows)):
                    if is_rejected[index] and (index + 1) % grid.shape[1]:
                        is_rejected[index + 1] = passed[0][index + 1] = False
            if stage not in stages.parents:
                hits += [(*divmod(i, grid.shape[1]), stage, sums[i]) for i in np.flatnonzero(passed[stage])]
    return np.reshape(sorted(hits), (-1, 4))


def count_cluster_members(xywh, tolerance):
    """Return the sizes of the connected components of similar boxes, in order of their first members."""
    edges = np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]
    limits = tolerance * np.minimum(xywh[:, None, 2:], xywh[:, 2:]).sum(axis=2) * 0.5
    is_similar = abs(edges[:, None] - edges).max(axis=2) <= limits
    labels = np.arange(len(xywh))
    while (labels != (merged := np.where(is_similar, labels, len(xywh)).min(axis=1))).any():
        labels = merged
    return np.unique_counts(labels).counts
