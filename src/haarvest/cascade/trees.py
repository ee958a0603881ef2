"""Weak classifiers that OpenCV can run: decision trees over Haar or LBP features. A stump is a tree of one node."""

import msgspec
import numpy as np
from numpy.typing import NDArray


class Trees(msgspec.Struct, frozen=True, eq=False):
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


class LbpTrees(Trees, frozen=True, eq=False, tag="lbp"):
    """A node branches left if the local binary pattern of its 3x3 grid of cells is in its subset.

    Attributes:
        cells: (N, 4) rows of (x, y, width, height): the top left cell.
        subsets: (N, 8). Pattern p is in the subset if bit `p & 31` of word `p >> 5` is set.
    """

    cells: NDArray[np.int32]
    subsets: NDArray[np.int32]
