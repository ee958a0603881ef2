"""Weak classifiers that OpenCV can run: decision trees over Haar or LBP features. A stump is a tree of one node."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.classifiers import Classifiers, Rectangle
from haarvest.cascade.validation import check_rows, check_shape, check_starts

MAX_WEIGHT = 1e18  # so that a weighted sum fits float32, also in an enlarged window


class Trees(Classifiers, frozen=True, eq=False):
    """T trees with N nodes in total, each node with its own feature.

    Attributes:
        node_starts: (T + 1,). Tree t owns the nodes `node_starts[t]:node_starts[t + 1]`; the first is its root.
        children: (N, 2), left and right. A value c > 0 is node c of the same tree, and comes after its
            parent; c <= 0 is leaf -c of the same tree.
        leaves: (N + T,). The leaves of tree t start at `node_starts[t] + t`. NaN passes the stage.
    """

    node_starts: NDArray[np.int32]
    children: NDArray[np.int32]
    leaves: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.node_starts) - 1

    def describe_kind(self) -> str:
        node_count = np.diff(self.node_starts).max()
        return "stumps" if node_count == 1 else f"trees of up to {node_count} nodes"

    def list_feature_starts(self) -> NDArray[np.int32]:
        return self.node_starts

    def validate(self, window_size: tuple[int, int]) -> None:
        """Raise `ModelError` unless each tree reaches each of its nodes and leaves by exactly one path."""
        check_shape("classifiers.children", self.children, None, 2)
        node_count = len(self.children)
        check_starts("classifiers.node_starts", self.node_starts, node_count)
        check_shape("classifiers.leaves", self.leaves, node_count + len(self))

        sizes = np.diff(self.node_starts)
        size = np.repeat(sizes, sizes)[:, None]
        root = np.repeat(self.node_starts[:-1], sizes)[:, None]
        is_later_node = (self.children > np.arange(node_count)[:, None] - root) & (self.children < size)
        is_leaf = (self.children <= 0) & (self.children >= -size)
        problem = "is neither a later node nor a leaf of its tree"
        check_rows("classifiers.children", self.children, is_later_node | is_leaf, problem)
        # The 2k children of a tree of k nodes are a permutation of range(-k, k).
        slots = 2 * root + size + self.children
        is_unique = np.bincount(slots.ravel())[slots] == 1
        check_rows("classifiers.children", self.children, is_unique, "occurs more than once in its tree")


class HaarTrees(Trees, frozen=True, eq=False, tag="haar"):
    """A node branches left if its weighted rectangle sums, times the window's norm, are below its threshold.

    Attributes:
        rectangles: (N, 3, 4) rows of (x, y, width, height). Unused rectangles and their weights are zero.
        weights: (N, 3).
        is_tilted: (N,). A tilted rectangle is rotated by 45 degrees clockwise about its top corner (x, y).
        thresholds: (N,).
    """

    rectangles: NDArray[np.int32]
    weights: NDArray[np.float32]
    is_tilted: NDArray[np.bool_]
    thresholds: NDArray[np.float32]
    rejects_flat_windows: ClassVar[bool] = True

    def describe_kind(self) -> str:
        count = np.count_nonzero(self.is_tilted)
        return f"{super().describe_kind()} over Haar features" + (f", {count:,} of them tilted" if count else "")

    def count_rectangles(self) -> NDArray[np.intp]:
        return np.asarray(np.count_nonzero(self.weights, axis=1))

    def list_rectangles(self) -> list[list[Rectangle]]:
        nodes = zip(self.rectangles.tolist(), self.weights.tolist(), self.is_tilted.tolist(), strict=True)
        return [
            [
                Rectangle(x, y, w, h, weight, is_tilted)
                for (x, y, w, h), weight in zip(rows, weights, strict=True)
                if weight
            ]
            for rows, weights, is_tilted in nodes
        ]

    def validate(self, window_size: tuple[int, int]) -> None:
        """Raise `ModelError` unless the trees are valid and each rectangle is inside the window."""
        super().validate(window_size)
        node_count = len(self.children)
        check_shape("classifiers.rectangles", self.rectangles, node_count, 3, 4)
        check_shape("classifiers.weights", self.weights, node_count, 3)
        check_shape("classifiers.is_tilted", self.is_tilted, node_count)
        check_shape("classifiers.thresholds", self.thresholds, node_count)
        check_rows("classifiers.weights", self.weights, np.isfinite(self.weights), "is not finite")
        problem = f"must be below {MAX_WEIGHT:g} in magnitude"
        check_rows("classifiers.weights", self.weights, abs(self.weights) < MAX_WEIGHT, problem)
        check_rows("classifiers.thresholds", self.thresholds, ~np.isnan(self.thresholds), "is not a number")

        x, y, width, height = np.moveaxis(self.rectangles.astype(np.int64), -1, 0)
        is_tilted = self.is_tilted[:, None]
        is_inside = (
            (np.minimum(width, height) >= 0)
            & (x >= is_tilted * height)
            & (y >= 0)
            & (x + width <= window_size[0])
            & (y + height + is_tilted * width <= window_size[1])
        )
        problem = f"is outside the {window_size[0]}x{window_size[1]} window"
        check_rows("classifiers.rectangles", self.rectangles, is_inside | is_tilted, problem)
        check_rows("classifiers.rectangles", self.rectangles, is_inside, f"is tilted and {problem}")


class LbpTrees(Trees, frozen=True, eq=False, tag="lbp"):
    """A node branches left if the local binary pattern of its 3x3 grid of cells is in its subset.

    Attributes:
        cells: (N, 4) rows of (x, y, width, height): the top left cell.
        subsets: (N, 8). Pattern p is in the subset if bit `p & 31` of word `p >> 5` is set.
    """

    cells: NDArray[np.int32]
    subsets: NDArray[np.int32]

    def describe_kind(self) -> str:
        return f"{super().describe_kind()} over LBP features"

    def count_rectangles(self) -> NDArray[np.intp]:
        return np.full(len(self.cells), 9)

    def list_rectangles(self) -> list[list[Rectangle]]:
        return [
            [Rectangle(x + i % 3 * w, y + i // 3 * h, w, h, -1 if i == 4 else 1) for i in range(9)]
            for x, y, w, h in self.cells.tolist()
        ]

    def validate(self, window_size: tuple[int, int]) -> None:
        """Raise `ModelError` unless the trees are valid and each grid of cells is inside the window."""
        super().validate(window_size)
        check_shape("classifiers.cells", self.cells, len(self.children), 4)
        check_shape("classifiers.subsets", self.subsets, len(self.children), 8)
        cells = self.cells.astype(np.int64)
        is_inside = (cells >= 0).all(axis=1) & (cells[:, :2] + 3 * cells[:, 2:] <= window_size).all(axis=1)
        problem = f"starts a 3x3 grid of cells outside the {window_size[0]}x{window_size[1]} window"
        check_rows("classifiers.cells", self.cells, is_inside, problem)
