"""Weighted histograms of binned columns: the inner loop of every weak learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.jit import subroutine

BLOCK_WIDTH = 8
_MIN_UPDATES_PER_THREAD = 500_000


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
