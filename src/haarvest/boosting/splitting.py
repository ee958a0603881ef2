"""The histogram search for the best split of a set of weighted samples."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.histogram import BLOCK_WIDTH, accumulate_histograms
from haarvest.jit import inline, subroutine
from haarvest.jit.simd import (
    Vector,
    broadcast_like,
    compute_square_root,
    convert,
    count_trailing_zeros,
    load_lanes,
    maximum,
    minimum,
    select,
    store_vector,
)


class Criterion(IntEnum):
    """The impurity that a split minimizes, summed over its two sides. P sums the products of class weight pairs."""

    ERROR = 0
    """The weight outside the majority class."""
    GINI = 1
    """P divided by the total weight; for two classes, proportional to the weighted squared error."""
    Z_SCORE = 2
    """The square root of P; for two classes, half of Real AdaBoost's normalizer Z."""


_ERROR, _GINI = int(Criterion.ERROR), int(Criterion.GINI)
# Each candidate split has four vectors of statistics: a total and a mixture for each side.
_LEFT, _RIGHT, _MIXTURE, _STATISTICS_SIZE = 0, 2 * BLOCK_WIDTH, BLOCK_WIDTH, 4 * BLOCK_WIDTH


class WeightedSamples(NamedTuple):
    """Sample indices and their weights, grouped by class: class k is `class_bounds[k]:class_bounds[k + 1]`.

    A sample may appear in several classes, which expresses a fractional label.
    """

    samples: NDArray[np.uint32]
    weights: NDArray[np.float64]
    class_bounds: NDArray[np.intp]


def group_by_class(classes: NDArray[Any], weights: NDArray[Any], class_count: int) -> WeightedSamples:
    """Group samples, given each sample's class index and weight."""
    samples = np.argsort(classes.astype(np.min_scalar_type(class_count)), kind="stable")
    class_bounds = np.concatenate([[0], np.bincount(classes, minlength=class_count).cumsum()])
    return WeightedSamples(samples.astype(np.uint32), weights[samples].astype(np.float64), class_bounds)


class Workspace(NamedTuple):
    """Scratch arrays. The first three are zero between searches.

    If there are `scales`, a search adds its entries to `saved[block, class]` times `scales[class]`.
    """

    histograms: NDArray[np.float64]
    statistics: NDArray[np.float64]
    occupancy_bits: NDArray[np.int64]
    occupied_bins: NDArray[np.intp]
    impurities: NDArray[np.float64]
    best_bins: NDArray[np.float64]
    saved: NDArray[np.float64]
    scales: NDArray[np.float64]


def create_workspace(column_count: int, bin_count: int, scales: NDArray[np.float64]) -> Workspace:
    return Workspace(
        np.zeros(bin_count * BLOCK_WIDTH),
        np.zeros(bin_count * _STATISTICS_SIZE),
        np.zeros(bin_count // 64 + 1, np.int64),
        np.empty(bin_count, np.intp),
        np.empty(column_count + BLOCK_WIDTH),
        np.empty(column_count + BLOCK_WIDTH),
        np.zeros((-(-column_count // BLOCK_WIDTH), len(scales), bin_count * BLOCK_WIDTH)),
        scales,
    )


@inline
def _list_occupied_bins(
    bins: NDArray[Any], first_column: int, samples: NDArray[np.uint32], workspace: Workspace
) -> int:
    """List the bins to scan and return their count, so that a small node costs no more than its samples."""
    occupied, bits = workspace.occupied_bins, workspace.occupancy_bits
    if len(workspace.scales) or BLOCK_WIDTH * len(samples) > len(occupied):
        for index in range(len(occupied)):
            occupied[index] = index
        return len(occupied)
    for column in range(first_column, min(first_column + BLOCK_WIDTH, len(bins))):
        for index in range(len(samples)):
            bin_index = np.intp(bins[column, samples[index]])
            bits[bin_index >> 6] |= 1 << (bin_index & 63)
    count = 0
    for word_index in range(len(bits)):
        word, bits[word_index] = bits[word_index], 0
        while word:
            occupied[count] = 64 * word_index + count_trailing_zeros(word)
            word &= word - 1
            count += 1
    return count


@inline
def _add_class(criterion: int, weights: Vector, statistics: NDArray[np.float64], offset: int) -> None:
    """Merge one class into a side's statistics, with no subtraction, so that tiny weights keep their precision."""
    weights = maximum(weights, 0.0)  # Rounding can make an incrementally updated sum negative.
    total, mixture = load_lanes(statistics, offset, BLOCK_WIDTH), load_lanes(statistics, offset + _MIXTURE, BLOCK_WIDTH)
    if criterion == _ERROR:
        total, mixture = maximum(total, weights), mixture + minimum(total, weights)
    else:
        total, mixture = total + weights, mixture + total * weights
    store_vector(statistics, offset, total)
    store_vector(statistics, offset + _MIXTURE, mixture)


@inline
def _drain_histograms(criterion: int, bin_count: int, histograms: NDArray[np.float64], workspace: Workspace) -> None:
    """Add one class's cumulative weights to the statistics of every split, and clear `workspace.histograms`."""
    occupied = workspace.occupied_bins
    left = right = zero = broadcast_like(load_lanes(histograms, 0, BLOCK_WIDTH), 0.0)
    for index in range(bin_count - 1, -1, -1):
        _add_class(criterion, right, workspace.statistics, index * _STATISTICS_SIZE + _RIGHT)
        right += load_lanes(histograms, BLOCK_WIDTH * occupied[index], BLOCK_WIDTH)
    for index in range(bin_count):
        left += load_lanes(histograms, BLOCK_WIDTH * occupied[index], BLOCK_WIDTH)
        store_vector(workspace.histograms, BLOCK_WIDTH * occupied[index], zero)
        _add_class(criterion, left, workspace.statistics, index * _STATISTICS_SIZE + _LEFT)


@inline
def _drain_statistics(criterion: int, first_column: int, bin_count: int, scale: float, workspace: Workspace) -> None:
    """Store each column's least impurity and its bin in the workspace, and clear the statistics."""
    statistics = workspace.statistics
    best_bins = zero = broadcast_like(load_lanes(statistics, 0, BLOCK_WIDTH), 0.0)
    best = broadcast_like(zero, np.inf)
    for index in range(bin_count):
        offset = index * _STATISTICS_SIZE
        left_total = load_lanes(statistics, offset + _LEFT, BLOCK_WIDTH)
        left_mixture = load_lanes(statistics, offset + _LEFT + _MIXTURE, BLOCK_WIDTH)
        right_total = load_lanes(statistics, offset + _RIGHT, BLOCK_WIDTH)
        right_mixture = load_lanes(statistics, offset + _RIGHT + _MIXTURE, BLOCK_WIDTH)
        for part in range(0, _STATISTICS_SIZE, BLOCK_WIDTH):
            store_vector(statistics, offset + part, zero)
        product = left_total * right_total
        if criterion == _ERROR:
            impurity = left_mixture + right_mixture
        elif criterion == _GINI:
            impurity = (left_mixture * right_total + right_mixture * left_total) / product
        else:
            impurity = compute_square_root(left_mixture) + compute_square_root(right_mixture)
        impurity = select(product > 0.0, convert(convert(impurity * scale, np.float32), np.float64), np.inf)
        best_bins = select(impurity < best, workspace.occupied_bins[index], best_bins)
        best = minimum(impurity, best)
    store_vector(workspace.impurities, first_column, best)
    store_vector(workspace.best_bins, first_column, best_bins)


@subroutine
def score_columns(
    bins: NDArray[Any], entries: WeightedSamples, total_weight: float, criterion: int, workspace: Workspace
) -> None:
    """Store each column's least impurity per unit of weight, and the last bin of that split's left side.

    The impurity is infinite if no split has weight on both sides. It is rounded to float32, so that the order of
    summation does not break ties, and ties go to the first bin.
    """
    histograms, is_incremental = workspace.histograms, len(workspace.scales) > 0
    for first_column in range(0, len(bins), BLOCK_WIDTH):
        bin_count = _list_occupied_bins(bins, first_column, entries.samples, workspace)
        for class_index in range(len(entries.class_bounds) - 1):
            start, stop = entries.class_bounds[class_index], entries.class_bounds[class_index + 1]
            if is_incremental:
                histograms, scale = (
                    workspace.saved[first_column // BLOCK_WIDTH, class_index],
                    workspace.scales[class_index],
                )
                for index in range(len(histograms)):
                    histograms[index] *= scale
            samples, weights = entries.samples[start:stop], entries.weights[start:stop]
            accumulate_histograms(bins, first_column, samples, weights, histograms)
            _drain_histograms(criterion, bin_count, histograms, workspace)
        _drain_statistics(criterion, first_column, bin_count, 1 / total_weight, workspace)
