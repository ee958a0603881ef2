"""Candidate features. There are billions, so each search tries random ones and mutations of the last best."""

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.tables import CELL_SIZE, CHANNEL_COUNT, GRAY_CHANNEL_COUNT, MAX_WEIGHTED_AREA, ChannelTables
from haarvest.training.native.sample_matrix import create_untrained_tables

_GRADIENT_FRACTION = 0.75
_COLOR_FRACTION = 0.25
_EQUAL_SIZE_FRACTION = 0.6
_MUTATION_COUNT = 2  # per parent
_ADJACENT, _SEPARATE, _COINCIDENT = range(3)


def _is_color_mean(rectangles: NDArray[np.int_]) -> NDArray[np.bool_]:
    """Return which features are one color rectangle twice. These stand for its mean, not for a difference."""
    is_repeated: NDArray[np.bool_] = (rectangles[:, 0] == rectangles[:, 1]).all(axis=1)
    return is_repeated & (rectangles[:, 0, 0] >= GRAY_CHANNEL_COUNT)


def _draw_rectangles(
    count: int, grid_size: NDArray[np.int_], mixed_fraction: float, rng: np.random.Generator
) -> NDArray[np.int_]:
    """Return pairs that are adjacent as in Haar's features, separate, or coincident in two gradient channels."""
    max_sizes = np.maximum(grid_size * 0.6, 2)
    sizes = (max_sizes ** rng.random((count, 2, 2))).astype(int)
    sizes[:, 1] = np.where(rng.random((count, 1)) < _EQUAL_SIZE_FRACTION, sizes[:, 0], sizes[:, 1])
    origins = (rng.random((count, 2, 2)) * (grid_size - sizes + 1)).astype(int)
    is_gradient = rng.random(count) < _GRADIENT_FRACTION
    kinds = rng.integers(np.where(is_gradient, _COINCIDENT, _SEPARATE) + 1)
    steps = np.eye(2, dtype=int)[rng.integers(2, size=count)] * sizes[:, 0]
    origins[kinds == _ADJACENT, 1] = (origins[:, 0] + steps)[kinds == _ADJACENT]
    rectangles = np.dstack([rng.integers(1, GRAY_CHANNEL_COUNT, (count, 2)) * is_gradient[:, None], origins, sizes])
    rectangles[kinds == _COINCIDENT, 1, 1:] = rectangles[kinds == _COINCIDENT, 0, 1:]
    rectangles[is_gradient & (rng.random(count) < mixed_fraction), 1, 0] = 0
    return rectangles


def _convert_to_color(rectangles: NDArray[np.int_], rng: np.random.Generator) -> None:
    """Move some features to the color channels: a contrast within one, their difference, or one rectangle's mean."""
    rows = np.flatnonzero(rng.random(len(rectangles)) < _COLOR_FRACTION)
    rectangles[rows, :, 0] = rng.integers(GRAY_CHANNEL_COUNT, CHANNEL_COUNT, (len(rows), 1))
    rows = rows[: len(rows) * 2 // 3]
    rectangles[rows, 1, 1:] = rectangles[rows, 0, 1:]
    rectangles[rows[: len(rows) // 3], :, 0] = range(GRAY_CHANNEL_COUNT, CHANNEL_COUNT)


def _mutate_rectangles(parents: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int_]:
    children = np.tile(parents, (_MUTATION_COUNT, 1, 1)).astype(int)
    steps = np.array([-1, 0, 0, 0, 1])[rng.integers(5, size=children[..., 1:].shape)]
    steps[:, 1] = np.where(rng.random((len(steps), 1)) < 0.3, steps[:, 0], steps[:, 1])
    is_coincident = _is_color_mean(children)
    steps[is_coincident, 1] = steps[is_coincident, 0]
    children[..., 1:] += steps
    return children


def _compute_weights(rectangles: NDArray[np.int_]) -> NDArray[np.int16]:
    """Return weights that make a feature the difference of two means, as large as 16 bits allow.

    The difference is exact if the areas have a common multiple up to `MAX_WEIGHTED_AREA`, and otherwise approximate.
    """
    areas = rectangles[..., 3] * rectangles[..., 4]
    multiples = np.lcm(areas[:, 0], areas[:, 1])
    units = np.where(multiples <= MAX_WEIGHTED_AREA, multiples, areas.max(axis=1))
    weights: NDArray[np.int16] = ((MAX_WEIGHTED_AREA // units * units)[:, None] // areas * [1, -1]).astype(np.int16)
    weights[_is_color_mean(rectangles), 1] = 0
    return weights


def propose_features(
    window_size: tuple[int, int],
    parents: NDArray[np.int32],
    random_count: int,
    mixed_fraction: float,
    is_color: bool,
    rng: np.random.Generator,
) -> ChannelTables:
    """Return `random_count` random features, the (N, 2, 5) rectangles of `parents`, and mutations of those.

    In `mixed_fraction` of the gradient features the second rectangle is gray, which can reveal the absolute contrast.
    """
    grid_size = np.array(window_size) // CELL_SIZE
    rectangles = _draw_rectangles(random_count, grid_size, mixed_fraction, rng)
    if is_color:
        _convert_to_color(rectangles, rng)
    rectangles = np.concatenate([rectangles, parents, _mutate_rectangles(parents, rng)])
    origins, sizes = rectangles[..., 1:3], rectangles[..., 3:]
    sizes[:] = sizes.clip(1, grid_size)
    sizes[..., 1] = np.minimum(sizes[..., 1], MAX_WEIGHTED_AREA // sizes[..., 0])
    # A gray feature must be exactly zero on a flat patch, or it would depend on the brightness.
    is_inexact = (rectangles[:, 0, 0] == 0) & (np.lcm(*sizes.prod(axis=2).T) > MAX_WEIGHTED_AREA)
    sizes[is_inexact, 1] = sizes[is_inexact, 0]
    origins[:] = origins.clip(0, grid_size - sizes)
    return create_untrained_tables(rectangles.astype(np.int32), _compute_weights(rectangles))
