"""Rotations by multiples of 90° of a native model, which share one pyramid and one set of integrals."""

import functools

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import CELL_SIZE, CHANNEL_NAMES

_ROTATED_NAMES = ("gray", "vertical", "horizontal", "antidiagonal", "diagonal", "red", "blue")
_ROTATED_CHANNELS = np.array([CHANNEL_NAMES.index(name) for name in _ROTATED_NAMES])


def supports_rot90(cascade: Cascade) -> bool:
    """Return whether `combine_rotations` accepts `cascade`: it is a native model with a square window."""
    return cascade.is_native and cascade.window_size[0] == cascade.window_size[1]


def _rotate_rectangles(rectangles: NDArray[np.int32], side: int, turn_count: int) -> NDArray[np.int32]:
    for _ in range(turn_count):
        channel, x, y, width, height = np.moveaxis(rectangles, -1, 0)
        rectangles = np.stack([_ROTATED_CHANNELS[channel], side - y - height, x, height, width], axis=-1)
    return rectangles


@functools.lru_cache(8)
def combine_rotations(cascade: Cascade, turn_counts: tuple[int, ...]) -> Cascade:
    """Return a tree with a copy of `cascade` for objects at each number of clockwise quarter turns, from 0 to 3.

    Stage s of copy i is stage `i * len(cascade.stages) + s`.
    """
    tables, stages, count = cascade.tables, cascade.stages, len(turn_counts)
    arrays = {
        name: np.concatenate([value] * count)
        for name, value in msgspec.structs.asdict(tables).items()
        if isinstance(value, np.ndarray)
    }
    side = cascade.window_size[0] // CELL_SIZE
    arrays["rectangles"] = np.concatenate([_rotate_rectangles(tables.rectangles, side, turns) for turns in turn_counts])
    copies = np.arange(count)[:, None]
    combined_stages = Stages(
        np.append(stages.weak_starts[:-1] + copies * len(tables), count * len(tables)),
        np.tile(stages.thresholds, count),
        np.where(stages.parents < 0, -1, stages.parents + copies * len(stages)).ravel(),
    )
    return cascade.remove_verifier().replace(
        classifiers=msgspec.structs.replace(tables, **arrays), stages=combined_stages
    )
