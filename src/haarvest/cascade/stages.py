"""The stages of a cascade: which weak classifiers each one sums, and which stage follows it."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.validation import check_rows, check_shape, check_starts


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

    @classmethod
    def create_chain(cls, weak_counts: Sequence[int], thresholds: ArrayLike) -> Self:
        """Return a chain of stages with `weak_counts[s]` weak classifiers in stage s."""
        return cls(
            np.cumsum([0, *weak_counts], dtype=np.int32),
            np.asarray(thresholds, np.float32),
            np.arange(-1, len(weak_counts) - 1, dtype=np.int32),
        )

    @property
    def is_chain(self) -> bool:
        """Whether each stage follows the previous one."""
        return np.array_equal(self.parents, np.arange(-1, len(self) - 1))

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        """Whether each stage has no child, so that passing it accepts a window."""
        return ~np.isin(np.arange(len(self)), self.parents)

    def compute_depths(self) -> NDArray[np.int64]:
        """Return the number of stages from a root to each stage, inclusive."""
        depths = [0] * (len(self) + 1)  # The last entry is the depth of parent -1.
        for stage, parent in enumerate(self.parents.tolist()):
            depths[stage] = depths[parent] + 1
        return np.array(depths[:-1], np.int64)

    def __len__(self) -> int:
        return len(self.thresholds)

    def validate(self, weak_count: int) -> None:
        """Raise `ModelError` unless the stages are consistent and use `weak_count` weak classifiers."""
        check_starts("stages.weak_starts", self.weak_starts, weak_count)
        check_shape("stages.thresholds", self.thresholds, len(self.weak_starts) - 1)
        check_shape("stages.parents", self.parents, len(self))
        check_rows("stages.thresholds", self.thresholds, ~np.isnan(self.thresholds), "is not a number")
        is_ordered = np.ones(len(self), np.bool_)
        ancestors = [-1]
        for index, parent in enumerate(self.parents.tolist()):
            while ancestors and ancestors[-1] != parent:
                ancestors.pop()
            is_ordered[index] = bool(ancestors)
            ancestors.append(index)
        check_rows("stages.parents", self.parents, is_ordered, "breaks the depth-first order of stages")
