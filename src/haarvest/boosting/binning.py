"""Binning: replace each value of a feature column by the index of its interval.

Matrices are indexed [column, sample]. A value's bin is the number of its column's edges that are at most
that value, so `bin <= b` is the same test as `value < edges[column, b]`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ParameterError
from haarvest.jit import inline, kernel

BYTE_BIN_COUNT = 256
_VALUES_PER_BATCH = 2**15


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


def generate_batches(values: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield contiguous float copies of a few columns at a time, so that short columns share NumPy's cost per call."""
    step = max(_VALUES_PER_BATCH // max(values.shape[1], 1), 1)
    for start in range(0, len(values), step):
        columns = slice(start, start + step)
        yield columns, np.array(values[columns], np.result_type(values, np.float32), order="C")


@inline
def _select_quantiles(ends: NDArray[np.intp], ranks: NDArray[np.intp], selected: NDArray[np.intp]) -> int:
    """Select the boundary nearest to each quantile, from the `ends` of the runs of equal values. Return the count.

    A value that fills many quantiles counts as two, so that it gets a bin of its own and a sparse column still uses
    most bins.
    """
    bin_count, total, start = len(selected) + 1, 0, 0
    max_length = 2 * ends[-1] // bin_count
    for run in range(len(ends)):
        total += min(ends[run] - start, max_length)
        ranks[run], start = total, ends[run]
    count = above = 0
    for index in range(1, bin_count):
        quantile = index * total // bin_count
        while ranks[above] < quantile:
            above += 1
        is_below_nearer = above > 0 and quantile - ranks[above - 1] < ranks[above] - quantile
        boundary = ends[min(above - is_below_nearer, len(ends) - 2)]
        if count == 0 or boundary != selected[count - 1]:
            selected[count] = boundary
            count += 1
    return count


@kernel
def _find_boundaries(
    ordered: NDArray[np.float64], scratch: NDArray[np.intp], boundaries: NDArray[np.intp], counts: NDArray[np.intp]
) -> None:
    """Store in `boundaries[column, : counts[column]]` the positions in `ordered[column]` at which a bin starts."""
    ends, ranks = scratch[0], scratch[1]
    for column in range(len(ordered)):
        values, count = ordered[column], 0
        for index in range(1, len(values)):
            ends[np.uintp(count)] = index
            count += values[np.uintp(index)] != values[np.uintp(index - 1)]
        ends[count] = len(values)
        if count > boundaries.shape[1]:
            counts[column] = _select_quantiles(ends[: count + 1], ranks, boundaries[column])
            continue
        counts[column] = count
        for index in range(count):
            boundaries[column, index] = ends[index]


@kernel
def _search_edges(
    values: NDArray[np.float64], edges: NDArray[np.float64], edge_counts: NDArray[np.intp], bins: NDArray[Any]
) -> None:
    """Binary search, one step at a time for a block of values, so that the loads overlap and nothing branches."""
    positions = np.empty(256, np.uint32)
    for column in range(len(values)):
        for start in range(0, values.shape[1], len(positions)):
            block, block_bins = values[column, start : start + len(positions)], bins[column, start:]
            for index in range(len(block)):
                positions[index] = 0
            remaining = edge_counts[column] + 1
            while remaining > 1:
                step = remaining // 2
                shifted_edges = edges[column, step - 1 :]
                for index in range(len(block)):
                    positions[index] += step * (shifted_edges[positions[index]] <= block[index])
                remaining -= step
            for index in range(len(block)):
                block_bins[index] = positions[index]


def bin_by_quantiles(values: NDArray[Any], bin_count: int | None = BYTE_BIN_COUNT) -> BinnedColumns:
    """Bin `values[column, sample]`, which must not be NaN, into intervals of about equal sample counts.

    A column with at most `bin_count` distinct values gets a bin for each, which makes the histogram search
    exact. `bin_count=None` does that for every column.
    """
    if values.ndim != 2 or values.size == 0:
        raise ParameterError(f"values has shape {values.shape}, expected (columns, samples) with at least one element")
    sample_count = values.shape[1]
    bin_count = bin_count or sample_count
    bins = np.empty(values.shape, np.uint8 if bin_count <= BYTE_BIN_COUNT else np.uint32)
    scratch, counts, batch_edges = np.empty((2, sample_count), np.intp), np.empty(len(values), np.intp), []
    for columns, batch in generate_batches(values):
        ordered = np.sort(batch).astype(np.float64, copy=False)
        boundaries = np.zeros((len(batch), min(bin_count, sample_count) - 1), np.intp)
        _find_boundaries(ordered, scratch, boundaries, counts[columns])
        boundaries = boundaries[:, : counts[columns].max()]
        midpoints = compute_midpoints(*(np.take_along_axis(ordered, boundaries - shift, 1) for shift in (1, 0)))
        batch_edges.append((columns, np.where(boundaries > 0, midpoints, np.inf)))
        _search_edges(batch.astype(np.float64, copy=False), batch_edges[-1][1], counts[columns], bins[columns])
    edges = np.full((len(values), counts.max(initial=1)), np.inf)
    for columns, found in batch_edges:
        edges[columns, : found.shape[1]] = found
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
