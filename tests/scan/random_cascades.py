"""Seeded random cascades and images that exercise every form of feature, tree and stage."""

import cv2
import numpy as np

from haarvest import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees, LbpTrees

# Prototypes: the size in cells, and the (x, y, width, height, weight) of the inner rectangles.
PROTOTYPES = [
    ((2, 1), [(1, 0, 1, 1, 2)]),
    ((2, 1), [(0, 0, 1, 1, 2)]),
    ((1, 2), [(0, 1, 1, 1, 2)]),
    ((1, 2), [(0, 0, 1, 1, 2)]),
    ((3, 1), [(1, 0, 1, 1, 3)]),
    ((1, 4), [(0, 1, 1, 2, 2)]),
    ((3, 3), [(1, 1, 1, 1, 9)]),
    ((2, 2), [(0, 0, 1, 1, 2), (1, 1, 1, 1, 2)]),
]


def draw_image(rng, width, height):
    """Smooth noise with saturated blocks, which reach the extremes of a feature's range, and a flat block."""
    coarse = rng.integers(0, 256, (height // 6 + 2, width // 6 + 2), np.uint8)
    image = cv2.resize(coarse, (width, height)) // 8 * 7 + rng.integers(0, 32, (height, width), np.uint8)
    for value in (0, 255, 0, 255, 128):
        x, y = rng.integers(0, (width, height))
        image[y : y + height // 3, x : x + width // 3] = value
    return image


def draw_haar_feature(rng, window_size, weight_kind):
    while True:
        (column_count, row_count), inner = PROTOTYPES[rng.integers(len(PROTOTYPES))]
        is_tilted = rng.random() < 0.3
        cell_width, cell_height = np.exp(rng.uniform(0, np.log(window_size) + 0.1)).astype(int)
        width, height = column_count * cell_width, row_count * cell_height
        extent = (width + height,) * 2 if is_tilted else (width, height)
        if extent[0] <= window_size[0] and extent[1] <= window_size[1]:
            break
    x, y = rng.integers(0, np.subtract(window_size, extent) + 1)
    x += height * is_tilted
    rectangles, weights = np.zeros((3, 4), int), np.zeros(3)
    for index, (column, row, *size, weight) in enumerate([(0, 0, column_count, row_count, -1), *inner]):
        dx, dy = column * cell_width, row * cell_height
        origin = (x + dx - dy, y + dx + dy) if is_tilted else (x + dx, y + dy)
        rectangles[index], weights[index] = (*origin, size[0] * cell_width, size[1] * cell_height), weight
    factors = {"usual": 1, "integer": rng.choice([-1, 1, 1, 2], 3), "real": rng.uniform(0.9, 1.1, 3)}
    return rectangles, weights * factors[weight_kind], is_tilted


def draw_children(rng, node_count):
    children, open_sides = np.zeros((node_count, 2), int), [(0, 0), (0, 1)]
    for node in range(1, node_count):
        children[open_sides.pop(rng.integers(len(open_sides)))] = node
        open_sides += [(node, 0), (node, 1)]
    for leaf, side in enumerate(open_sides):
        children[side] = -leaf
    return children


def draw_cascade(
    rng,
    kind,
    window_size,
    *,
    parents=(-1, 0, 1, 2, 3, 4),
    max_node_count=7,
    special_leaves=(),
    tree_count_range=(2, 12),
):
    """`kind` is "lbp", or the kind of Haar weights: "usual", "integer" or "real"."""
    tree_counts = rng.integers(*tree_count_range, len(parents))
    sizes = rng.choice([1, 1, *range(1, max_node_count + 1)], tree_counts.sum())
    leaves = rng.integers(-8, 9, sizes.sum() + len(sizes)) / 7  # Coarse leaves make sums tie with thresholds.
    leaves[rng.choice(len(leaves), len(special_leaves), replace=False)] = special_leaves
    trees = np.r_[0, sizes.cumsum()], np.concatenate([draw_children(rng, size) for size in sizes]), leaves
    if kind == "lbp":
        cell_sizes = rng.integers(1, np.floor_divide(window_size, 3) + 1, (sizes.sum(), 2))
        cells = np.c_[rng.integers(0, window_size - 3 * cell_sizes + 1), cell_sizes]
        classifiers = LbpTrees(*trees, cells, rng.integers(-(2**31), 2**31, (sizes.sum(), 8)))
    else:
        features = zip(*(draw_haar_feature(rng, window_size, kind) for _ in range(sizes.sum())), strict=True)
        thresholds = rng.normal(0, 0.02, sizes.sum()) * rng.choice([0, 1, 1, 1], sizes.sum())
        classifiers = HaarTrees(*trees, *map(np.array, features), thresholds)
    thresholds = rng.integers(-7, 0, len(parents)) / 7 + 1e-5
    stages = Stages(np.r_[0, tree_counts.cumsum()], thresholds, np.array(parents))
    return Cascade(window_size=window_size, classifiers=classifiers, stages=stages)


def create_accepting_cascade(window_size=(24, 24)):
    """An LBP cascade that accepts every window."""
    classifiers = LbpTrees([0, 1], [[0, -1]], [1.0, 1.0], [[0, 0, 1, 1]], np.zeros((1, 8), int))
    return Cascade(window_size=window_size, classifiers=classifiers, stages=Stages.create_chain([1], [0.0]))
