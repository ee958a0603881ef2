"""Binning: replace each value of a feature column by the index of its interval.

Matrices are indexed [column, sample]. A value's bin is the number of its column's edges that are at most
that value, so `bin <= b` is the same test as `value < edges[column, b]`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ParameterError
from haarvest.jit import inline, kernel

BYTE_BIN_COUNT = 256


class BinnedColumns(NamedTuple):
    """`bins[column, sample]`, and ascending `edges[column, bin_count - 1]` padded with infinity."""

    bins: NDArray[np.unsignedinteger[Any]]
    edges: NDArray[np.floating[Any]]

    @property
    def bin_count(self) -> int:
        return int(self.edges.shape[1]) + 1


def compute_midpoints(lower: NDArray[np.float64], upper: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return thresholds with `lower < threshold <= upper`, also between adjacent floats and beside infinities."""
    with np.errstate(invalid="ignore", over="ignore"):
        midpoints = lower / 2 + upper / 2
        return np.where(midpoints > lower, midpoints, np.nextafter(lower, np.inf))


def _find_quantile_edges(ordered: NDArray[Any], bin_count: int) -> NDArray[np.float64]:
    boundaries = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(boundaries) >= bin_count:
        # A value that fills many quantiles counts as two, so that a sparse column still uses most bins.
        # Each quantile takes the nearest boundary, which gives such a value a bin of its own.
        counts = np.diff(boundaries, prepend=0, append=len(ordered))
        ranks = np.minimum(counts, 2 * len(ordered) // bin_count).cumsum()
        quantiles = np.arange(1, bin_count) * ranks[-1] // bin_count
        above = np.searchsorted(ranks, quantiles)
        nearest = above - (quantiles - ranks[above - 1] < ranks[above] - quantiles)
        boundaries = np.unique(boundaries[nearest.clip(0, len(boundaries) - 1)])
    return compute_midpoints(ordered[boundaries - 1].astype(np.float64), ordered[boundaries].astype(np.float64))


@kernel
def _search_edges(values: NDArray[np.float64], edges: NDArray[np.float64], bins: NDArray[Any]) -> None:
    """Binary search, one step at a time for a block of values, so that the loads overlap and nothing branches."""
    positions = np.empty(256, np.uint32)
    for start in range(0, len(values), len(positions)):
        block = values[start : start + len(positions)]
        for index in range(len(block)):
            positions[index] = 0
        remaining = len(edges) + 1
        while remaining > 1:
            step = remaining // 2
            shifted_edges = edges[step - 1 :]
            for index in range(len(block)):
                positions[index] += step * (shifted_edges[positions[index]] <= block[index])
            remaining -= step
        for index in range(len(block)):
            bins[np.uintp(start + index)] = positions[index]


def bin_by_quantiles(values: NDArray[Any], bin_count: int | None = BYTE_BIN_COUNT) -> BinnedColumns:
    """Bin `values[column, sample]`, which must not be NaN, into intervals of about equal sample counts.

    A column with at most `bin_count` distinct values gets a bin for each, which makes the histogram search
    exact. `bin_count=None` does that for every column.
    """
    bin_count = bin_count or values.shape[1]
    bins = np.empty(values.shape, np.uint8 if bin_count <= BYTE_BIN_COUNT else np.uint32)
    column_edges = []
    for column, column_bins in zip(values, bins, strict=True):
        column = np.array(column, np.result_type(column, np.float32))
        column_edges.append(_find_quantile_edges(np.sort(column), bin_count))
        _search_edges(column.astype(np.float64, copy=False), column_edges[-1], column_bins)
    edges = np.full((len(values), max(1, *map(len, column_edges))), np.inf)
    for row, found in zip(edges, column_edges, strict=True):
        row[: len(found)] = found
    return BinnedColumns(bins, edges)


@inline
def _compute_edge(low: np.float32, step: np.float32, index: np.int32) -> np.float32:
    return low + step * np.float32(index)


@kernel
def _fill_uniform_bins(
    values: NDArray[np.float32],
    lows: NDArray[np.float32],
    steps: NDArray[np.float32],
    bins: NDArray[np.uint8],
    edges: NDArray[np.float32],
) -> None:
    last_bin = edges.shape[1]
    for column in range(len(values)):
        low, step, row, row_bins = lows[column], steps[column], values[column], bins[column]
        for index in range(last_bin):
            edges[column, index] = _compute_edge(low, step, np.int32(index + 1))
        gain = np.float32(1) / step
        for index in range(len(row)):
            # Comparing with the nearest edge keeps bins and edges consistent despite rounding.
            position = (row[index] - low) * gain + np.float32(0.5)
            position = position if position > np.float32(1) else np.float32(1)
            position = position if position < np.float32(last_bin) else np.float32(last_bin)
            nearest = np.int32(position)
            row_bins[index] = nearest - (row[index] < _compute_edge(low, step, nearest))


def bin_uniformly(values: NDArray[Any], bin_count: int = 64) -> BinnedColumns:
    """Bin finite `values[column, sample]`, as float32, into equal intervals between each column's extremes.

    This is vectorized and needs no sort, so it suits candidates that are used for a few rounds only.
    """
    if not 2 <= bin_count <= BYTE_BIN_COUNT:
        raise ParameterError(f"bin_count={bin_count!r} must be between 2 and {BYTE_BIN_COUNT}")
    values = np.ascontiguousarray(values, np.float32)
    lows, highs = values.min(axis=1), values.max(axis=1)
    min_steps = np.maximum(np.maximum(-lows, highs) * 1e-5, 1e-30)  # Far above float32's resolution.
    steps = np.maximum(highs / bin_count - lows / bin_count, min_steps)
    bins, edges = np.empty(values.shape, np.uint8), np.empty((len(values), bin_count - 1), np.float32)
    _fill_uniform_bins(values, lows, steps, bins, edges)
    return BinnedColumns(bins, edges)
