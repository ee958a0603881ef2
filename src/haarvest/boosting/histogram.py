"""Weighted histograms of binned columns: the inner loop of every weak learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import inline, kernel, subroutine
from haarvest.jit.simd import Vector, concatenate, load_lanes, store_vector

BLOCK_WIDTH = 8
_MIN_UPDATES_PER_THREAD = 500_000
_PAIRED_WIDTH = 4  # The histograms of this many columns and both classes fill half of a 32 KB cache.


def split_columns(column_count: int, sample_count: int, thread_count: int, multiple: int) -> list[slice]:
    """Divide columns among as many threads as the work justifies, in slices that start at a `multiple`."""
    part_count = max(1, min(thread_count, column_count * sample_count // _MIN_UPDATES_PER_THREAD))
    step = -(-column_count // (part_count * multiple)) * multiple
    return [slice(start, start + step) for start in range(0, column_count, step)]


@subroutine
def accumulate_histograms(
    bins: NDArray[Any],
    first_column: int | np.intp,
    samples: NDArray[np.uint32],
    weights: NDArray[np.float64],
    histograms: NDArray[np.float64],
) -> None:
    """Add to `histograms[BLOCK_WIDTH * b + k]` the weight of the `samples` in bin b of column `first_column + k`.

    Eight columns share each load of a sample's index and weight, and their additions are independent even when
    consecutive samples share a bin. Interleaving them lets later passes vectorize across the block. Past the end
    of `bins`, the block repeats the last column.
    """
    last = len(bins) - 1
    column0, column1 = bins[first_column], bins[min(first_column + 1, last)]
    column2, column3 = bins[min(first_column + 2, last)], bins[min(first_column + 3, last)]
    column4, column5 = bins[min(first_column + 4, last)], bins[min(first_column + 5, last)]
    column6, column7 = bins[min(first_column + 6, last)], bins[min(first_column + 7, last)]
    for index in range(len(samples)):
        sample, weight = samples[index], weights[index]
        # All bins are loaded first: the compiler cannot move these loads above the stores, which might alias them.
        bin0, bin1, bin2, bin3 = column0[sample], column1[sample], column2[sample], column3[sample]
        bin4, bin5, bin6, bin7 = column4[sample], column5[sample], column6[sample], column7[sample]
        histograms[BLOCK_WIDTH * np.intp(bin0)] += weight
        histograms[BLOCK_WIDTH * np.intp(bin1) + 1] += weight
        histograms[BLOCK_WIDTH * np.intp(bin2) + 2] += weight
        histograms[BLOCK_WIDTH * np.intp(bin3) + 3] += weight
        histograms[BLOCK_WIDTH * np.intp(bin4) + 4] += weight
        histograms[BLOCK_WIDTH * np.intp(bin5) + 5] += weight
        histograms[BLOCK_WIDTH * np.intp(bin6) + 6] += weight
        histograms[BLOCK_WIDTH * np.intp(bin7) + 7] += weight


@inline
def _add_pair(pairs: NDArray[np.float64], bin_index: int, column: int, weights: Vector) -> None:
    offset = 2 * (_PAIRED_WIDTH * np.intp(bin_index) + column)
    store_vector(pairs, offset, load_lanes(pairs, offset, 2) + weights)


@kernel
def fill_paired_histograms(bins: NDArray[Any], weights: NDArray[np.float64], histograms: NDArray[np.float64]) -> None:
    """Set `histograms[block, class]`, in the layout of `accumulate_histograms`, from `weights[class, sample]`.

    There are two classes, and one vector addition serves both.
    """
    bin_count, last = histograms.shape[2] // BLOCK_WIDTH, len(bins) - 1
    pairs, negative, positive = np.empty((bin_count, _PAIRED_WIDTH, 2)), weights[0], weights[1]
    for first_column in range(0, len(bins), _PAIRED_WIDTH):
        column0, column1 = bins[first_column], bins[min(first_column + 1, last)]
        column2, column3 = bins[min(first_column + 2, last)], bins[min(first_column + 3, last)]
        pairs.fill(0.0)
        for sample in range(len(negative)):
            pair = concatenate(load_lanes(negative, sample, 1), load_lanes(positive, sample, 1))
            bin0, bin1, bin2, bin3 = column0[sample], column1[sample], column2[sample], column3[sample]
            _add_pair(pairs, bin0, 0, pair)
            _add_pair(pairs, bin1, 1, pair)
            _add_pair(pairs, bin2, 2, pair)
            _add_pair(pairs, bin3, 3, pair)
        for class_index in range(2):
            target = histograms[first_column // BLOCK_WIDTH, class_index, first_column % BLOCK_WIDTH :]
            for bin_index in range(bin_count):
                for column in range(_PAIRED_WIDTH):
                    target[np.uintp(BLOCK_WIDTH * bin_index + column)] = pairs[bin_index, column, class_index]
