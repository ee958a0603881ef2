"""`Chain`: a soft cascade under construction, and the joining of chains into a tree of stages."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.training.data.loading import Geometry
from haarvest.training.native.sample_matrix import NO_TABLES

_ARRAY_FIELDS = ("rectangles", "weights", "gains", "biases", "tables")


def select_tables(classifiers: ChannelTables, rows: Any) -> ChannelTables:
    """Return the weak classifiers at `rows`, a slice or a sequence of indices."""
    return msgspec.structs.replace(classifiers, **{name: getattr(classifiers, name)[rows] for name in _ARRAY_FIELDS})


def concatenate_tables(parts: Sequence[ChannelTables]) -> ChannelTables:
    """Return the weak classifiers of all `parts`, in order."""
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS}
    return msgspec.structs.replace(parts[0], **arrays)


class Chain(msgspec.Struct, frozen=True, eq=False):
    """Weak classifiers, and the size and rejection threshold of each stage. Unlike a `Cascade`, it may be empty."""

    classifiers: ChannelTables
    stage_sizes: list[int]
    thresholds: list[int]

    @classmethod
    def create_empty(cls) -> Self:
        return cls(NO_TABLES, [], [])

    @property
    def stages(self) -> Stages:
        return Stages.create_chain(self.stage_sizes, self.thresholds)

    def __len__(self) -> int:
        return len(self.classifiers)

    def append_stage(self, classifiers: Sequence[ChannelTables], threshold: int) -> Self:
        """Return the chain with one more stage."""
        joined = concatenate_tables([self.classifiers, *classifiers])
        return type(self)(joined, [*self.stage_sizes, len(joined) - len(self)], [*self.thresholds, threshold])


def join_chains(
    chains: Sequence[Chain], geometry: Geometry, branch_sizes: Sequence[tuple[float, float]] = ()
) -> Cascade:
    """Return the tree whose trunk is the first chain. The others begin with its stages, and become its branches."""
    trunk, *branches = chains
    parts, sizes, thresholds = [trunk.classifiers], list(trunk.stage_sizes), list(trunk.thresholds)
    shared_count = len(sizes)
    parents = list(range(-1, shared_count - 1))
    for branch in branches:
        parts.append(select_tables(branch.classifiers, slice(len(trunk), None)))
        parents += [shared_count - 1, *range(len(sizes), len(sizes) + len(branch.stage_sizes) - shared_count - 1)]
        sizes += branch.stage_sizes[shared_count:]
        thresholds += branch.thresholds[shared_count:]
    stages = msgspec.structs.replace(Stages.create_chain(sizes, thresholds), parents=np.array(parents, np.int32))
    classifiers = msgspec.structs.replace(
        concatenate_tables(parts), object_size=geometry.object_size, branch_sizes=tuple(branch_sizes)
    )
    return Cascade(window_size=geometry.window_size, classifiers=classifiers, stages=stages)
