"""`Hits`: the windows that a scan accepts."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.stages import Stages
from haarvest.jit import kernel

HIT_LEVEL, HIT_ROW, HIT_COLUMN, HIT_STAGE, HIT_SCORE = range(5)
"""The columns of the records that the scan's kernel writes."""
HIT_SIZE = 5
_MAX_ROW_COUNT = 2.0**36


@kernel
def _is_strictly_ordered(hits: NDArray[np.float64]) -> bool:
    """Return whether the windows of `hits` are distinct, and sorted by level, row and column."""
    for index in range(1, len(hits)):
        key = HIT_LEVEL
        while key < HIT_COLUMN and hits[index, key] == hits[index - 1, key]:
            key += 1
        if hits[index, key] <= hits[index - 1, key]:
            return False
    return True


class Hits:
    """A row per window and stage that accepted it. Indexing selects rows."""

    __slots__ = ("records",)

    def __init__(self, records: NDArray[np.float64]) -> None:
        self.records = records

    @classmethod
    def create(cls, levels: ArrayLike, positions: ArrayLike) -> Self:
        """Return the windows at (N, 2) `positions` of (column, row), with a stage and a score of 0."""
        records = np.zeros((len(np.atleast_2d(positions)), HIT_SIZE))
        records[:, HIT_LEVEL], records[:, HIT_COLUMN:HIT_LEVEL:-1] = levels, positions
        return cls(records)

    @classmethod
    def join_sorted(cls, parts: list[NDArray[np.float64]]) -> Self:
        """Return the records of `parts` sorted by level, row and column. Those of one window keep their order."""
        parts = [part for part in parts if len(part)] or [np.empty((0, HIT_SIZE))]
        records = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if _is_strictly_ordered(records):
            return cls(records)
        # A complex key sorts by its real part first. The sort merges the runs that are in order already.
        keys = np.empty(len(records), np.complex128)
        keys.real, keys.imag = records[:, HIT_LEVEL] * _MAX_ROW_COUNT + records[:, HIT_ROW], records[:, HIT_COLUMN]
        return cls(records.take(keys.argsort(kind="stable"), axis=0))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(self.records[rows])

    @property
    def levels(self) -> NDArray[np.intp]:
        """The index of each window's pyramid level."""
        return self.records[:, HIT_LEVEL].astype(np.intp)

    @property
    def positions(self) -> NDArray[np.int64]:
        """Each window's (column, row). Its extent starts at `position * step - border` on its level."""
        return self.records[:, HIT_COLUMN:HIT_LEVEL:-1].astype(np.int64)

    @property
    def stages(self) -> NDArray[np.intp]:
        return self.records[:, HIT_STAGE].astype(np.intp)

    @property
    def scores(self) -> NDArray[np.float64]:
        """The sum that each window reached in its stage."""
        return self.records[:, HIT_SCORE]

    def compute_margins(self, stages: Stages) -> NDArray[np.float64]:
        """Return each score minus its stage's threshold."""
        return self.scores - stages.thresholds[self.stages]

    def replace_stages(self, stages: ArrayLike) -> Self:
        records = self.records.copy()
        records[:, HIT_STAGE] = stages
        return type(self)(records)

    def select_distinct_windows(self) -> Self:
        """Return the first row of each window of sorted hits."""
        if _is_strictly_ordered(self.records):
            return self
        return self[np.diff(self.records[:, :HIT_STAGE], axis=0, prepend=-1).any(axis=1)]
