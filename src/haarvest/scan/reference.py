"""The attentional cascade of Viola and Jones (2001), short and slow. The tests compare every evaluator with it.

Each function handles all windows of one image at once: the last two axes of an array are a window's rows and columns.
The roundings are those of OpenCV, and of `ChannelTables`.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import BIN_COUNT, CELL_SIZE, ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees

type Array = NDArray[Any]

_CLOCKWISE_CELLS = ((0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1))


def compute_integrals(windows: Array) -> Array:
    """The integral image (section 2.1): entry (y, x) is the sum of the pixels above and to the left of it."""
    return np.pad(windows.astype(np.int64).cumsum(-1).cumsum(-2), [(0, 0)] * (windows.ndim - 2) + [(1, 0), (1, 0)])


def sum_rectangle(integrals: Array, x: int, y: int, width: int, height: int) -> Any:
    """Any rectangle's sum takes four entries of the integral image (figure 2)."""
    right, bottom = x + width, y + height
    return integrals[:, bottom, right] - integrals[:, y, right] - integrals[:, bottom, x] + integrals[:, y, x]


def sum_tilted_rectangle(windows: Array, x: int, y: int, width: int, height: int) -> Any:
    """The rectangle of Lienhart and Maydt (2002), rotated by 45° about its top corner (x, y)."""
    rows, columns = np.indices(windows.shape[1:])
    along, across = (rows - y) + (columns - x + 1), (rows - y) - (columns - x + 1)
    return windows[:, (along >= 0) & (along < 2 * width) & (across >= 0) & (across < 2 * height)].sum(1, np.int64)


def compute_variance_norms(windows: Array) -> tuple[Array, Array]:
    """Variance normalization (section 5): return 1 / (area * deviation), and whether the deviation is above 10."""
    inner = windows[:, 1:-1, 1:-1].reshape(len(windows), -1).astype(np.int64)
    norms = (1 / np.sqrt(inner.shape[1] * (inner**2).sum(axis=1) - inner.sum(axis=1) ** 2)).astype(np.float32)
    return norms, inner.shape[1] * norms.astype(np.float64) < 0.1


def evaluate_trees(trees: HaarTrees | LbpTrees, windows: Array) -> Iterator[Array]:
    """Yield each weak classifier's output (section 3): a threshold on one feature, or a tree of such tests."""
    integrals, (norms, _) = compute_integrals(windows), compute_variance_norms(windows)

    def branches_left(node: int) -> Any:
        if isinstance(trees, HaarTrees):  # A feature is a weighted sum of rectangles (section 2).
            add, source = (sum_tilted_rectangle, windows) if trees.is_tilted[node] else (sum_rectangle, integrals)
            sums = np.array([add(source, *rectangle) for rectangle in trees.rectangles[node]], np.float32)
            first, second, third = trees.weights[node, :, None] * sums
            return (first + second + third) * norms < trees.thresholds[node]
        x, y, width, height = trees.cells[node]  # A local binary pattern compares eight cells with the central one.
        center, pattern = sum_rectangle(integrals, x + width, y + height, width, height), 0
        for column, row in _CLOCKWISE_CELLS:
            cell = sum_rectangle(integrals, x + column * width, y + row * height, width, height)
            pattern = 2 * pattern + (cell >= center)
        return trees.subsets[node, pattern >> 5] >> (pattern & 31) & 1

    def evaluate_node(tree: int, node: int) -> Array:
        root = trees.node_starts[tree]
        left, right = (
            evaluate_node(tree, child) if child > 0 else trees.leaves[root + tree - child]
            for child in trees.children[root + node]
        )
        return np.where(branches_left(root + node), left, right).astype(np.float64)

    return (evaluate_node(tree, 0) for tree in range(len(trees)))


def compute_channels(windows: Array) -> Array:
    """Return the (N, channel, row, column) cells of windows with a border of one pixel, gray or as three planes."""
    planes = windows.astype(np.int64).reshape(len(windows), -1, *windows.shape[-2:])
    gray, chroma = planes[:, 0], planes[:, 1:, 1:-1, 1:-1]
    dx, dy = gray[:, 1:-1, 2:] - gray[:, 1:-1, :-2], gray[:, 2:, 1:-1] - gray[:, :-2, 1:-1]
    common = np.minimum(abs(dx), abs(dy))
    gradients = 2 * (abs(dx) - common), 2 * (abs(dy) - common), 3 * common * (dx * dy > 0), 3 * common * (dx * dy < 0)
    maps = np.hstack([np.stack([gray[:, 1:-1, 1:-1], *gradients], axis=1), chroma])
    sums = maps.reshape(*maps.shape[:2], -1, CELL_SIZE, maps.shape[3] // CELL_SIZE, CELL_SIZE).sum(axis=(3, 5))
    cells: Array = np.minimum((sums + 2) // 4, 255)
    return cells


def compute_bins(tables: ChannelTables, windows: Array) -> Iterator[Array]:
    """Yield the bin of each feature of a native model, whose norm is that of the window's mean gradient."""
    cells = compute_channels(windows)
    integrals, (top, left) = compute_integrals(cells), np.array(cells.shape[2:]) // 8
    gradients = cells[:, 1:5, top : cells.shape[2] - top, left : cells.shape[3] - left]
    area = gradients[0, 0].size
    norms = np.float32(2**17 * area) / (gradients.sum(axis=(1, 2, 3)) + 2 * area).astype(np.float32)
    norms = np.minimum(norms.astype(np.int64), 2**15 - 1)
    for index, rectangles in enumerate(tables.rectangles):
        sums = [sum_rectangle(integrals[:, channel], *rectangle) for channel, *rectangle in rectangles]
        values = tables.weights[index] @ sums * (2**15 - 1 if tables.is_color_feature[index] else norms) >> 16
        yield ((values * tables.gains[index] >> 16) + tables.biases[index]).clip(0, BIN_COUNT - 1)


def run_cascade(
    cascade: Cascade, windows: Array, column_count: int = 1, initial_score: int = 0
) -> Iterator[tuple[Array, Array]]:
    """The cascade (section 4): yield each stage's sums, and which windows have passed it and all stages before it.

    A stage is a strong classifier, a threshold on the sum of its weak classifiers. A native model's stages continue
    one sum. `windows` are in rows of `column_count`, since OpenCV skips the one after a rejection by the first stage.
    """
    classifiers, stages = cascade.classifiers, cascade.stages
    if isinstance(classifiers, ChannelTables):
        outputs = map(np.take, classifiers.tables.astype(np.int64), compute_bins(classifiers, windows), strict=True)
    else:
        outputs = map(np.asarray, evaluate_trees(classifiers, windows))
    is_textured = compute_variance_norms(windows)[1] if classifiers.rejects_flat_windows else True
    results = {-1: (np.full(len(windows), float(initial_score)), np.full(len(windows), is_textured))}
    for stage, (count, parent) in enumerate(zip(np.diff(stages.weak_starts), stages.parents, strict=True)):
        previous_sums, has_entered = results[parent]
        sums = sum(itertools.islice(outputs, count), previous_sums if cascade.is_native else np.zeros(len(windows)))
        has_passed = has_entered & ~(sums < stages.thresholds[stage] - np.float32(1e-5))
        if stage == 0 and not cascade.is_native and np.count_nonzero(stages.parents < 0) == 1:
            is_rejected = has_entered & ~has_passed
            for index in range(1, len(windows)):
                if is_rejected[index - 1] and index % column_count:
                    is_rejected[index] = has_passed[index] = False
        results[stage] = sums, has_passed
        yield results[stage]


def scan_level(cascade: Cascade, image: Array, step: int, initial_score: int = 0) -> Array:
    """Scan one level of the pyramid (section 5). Return rows of (row, column, stage, sum) for each accepted window."""
    width, height = np.add(cascade.window_size, 2 * cascade.is_native)
    grid = np.lib.stride_tricks.sliding_window_view(image, (height, width), (-2, -1))[..., ::step, ::step, :, :]
    grid = np.moveaxis(grid, (-4, -3), (0, 1))
    with np.errstate(all="ignore"):
        results = list(run_cascade(cascade, grid.reshape(-1, *grid.shape[2:]), grid.shape[1], initial_score))
    hits = [
        (*divmod(index, grid.shape[1]), stage, results[stage][0][index])
        for stage in np.flatnonzero(cascade.stages.is_leaf)
        for index in np.flatnonzero(results[stage][1])
    ]
    return np.reshape(sorted(hits), (-1, 4))
