"""The stages of a cascade: which weak classifiers each one sums, and which stage follows it."""

import msgspec
import numpy as np
from numpy.typing import NDArray


class Stages(msgspec.Struct, frozen=True, eq=False):
    """S stages that form a chain or a tree. A window is accepted if it passes every stage from a root to a leaf.

    Attributes:
        weak_starts: (S + 1,). Stage s sums the weak classifiers `weak_starts[s]:weak_starts[s + 1]`.
        thresholds: (S,). For decision trees, OpenCV's `stageThreshold`: the stage rejects a sum below
            `threshold - 1e-5`.
        parents: (S,). The stage that a window passed before this one, or -1 for a root. Stages are in
            depth-first order, so a chain has `parents[s] == s - 1`.
    """

    weak_starts: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    parents: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.thresholds)
