"""`Hits`: the windows that a scan accepts."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.stages import Stages
from haarvest.scan.structs import HIT


class Hits:
    """A `HIT` per window and stage that accepted it. Indexing selects rows."""

    __slots__ = ("records",)

    def __init__(self, records: NDArray[np.void]) -> None:
        self.records = records

    @classmethod
    def create(cls, levels: ArrayLike, positions: ArrayLike) -> Self:
        """Return the windows at (N, 2) `positions` of (column, row), with a stage and a score of 0."""
        columns, rows = np.atleast_2d(positions).T
        records = np.zeros(len(rows), HIT)
        records["level"], records["column"], records["row"] = levels, columns, rows
        return cls(records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(self.records[rows])

    @property
    def levels(self) -> NDArray[np.intp]:
        """The index of each window's pyramid level."""
        return self.records["level"].astype(np.intp)

    @property
    def positions(self) -> NDArray[np.int64]:
        """Each window's (column, row). Its extent starts at `position * step - border` on its level."""
        return np.stack([self.records["column"], self.records["row"]], axis=1, dtype=np.int64)

    @property
    def stages(self) -> NDArray[np.intp]:
        return self.records["stage"].astype(np.intp)

    @property
    def scores(self) -> NDArray[np.float64]:
        """The sum that each window reached in its stage."""
        return self.records["score"].astype(np.float64)

    def compute_margins(self, stages: Stages) -> NDArray[np.float64]:
        """Return each score minus its stage's threshold."""
        return self.scores - stages.thresholds[self.stages]

    def select_distinct_windows(self) -> Self:
        """Return the first row of each window of sorted hits."""
        return self[np.diff(np.c_[self.levels, self.positions], axis=0, prepend=-1).any(axis=1)]
