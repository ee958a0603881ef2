"""Lookup-table weak classifiers: Real AdaBoost with one output for each of a column's 16 bins.

Throughout, the first `positive_count` samples are positive and the rest are negative.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.histogram import BLOCK_WIDTH, accumulate_histograms, split_columns
from haarvest.boosting.rules import compute_real_outputs
from haarvest.jit import inline, kernel
from haarvest.jit.simd import broadcast_like, compute_square_root, load_lanes, store_vector
from haarvest.parallel import map_in_threads

TABLE_SIZE = 16
_GROUP_WIDTH = 2 * BLOCK_WIDTH


@inline
def _sum_joint_bins(histograms: NDArray[np.float64], first_bin: int, stride: int) -> Any:
    total = load_lanes(histograms, BLOCK_WIDTH * first_bin, BLOCK_WIDTH)
    for step in range(1, TABLE_SIZE):
        total += load_lanes(histograms, BLOCK_WIDTH * (first_bin + step * stride), BLOCK_WIDTH)
    return total


@kernel
def _fill_z_scores(
    bins: NDArray[np.uint8],
    samples: NDArray[np.uint32],
    weights: NDArray[np.float64],
    positive_count: int,
    pairs: NDArray[np.uint8],
    histograms: NDArray[np.float64],
    z_scores: NDArray[np.float64],
) -> None:
    """Two 4-bit columns share a byte, so that one joint histogram update serves both."""
    positive, negative, last = histograms[0], histograms[1], len(bins) - 1
    for first_column in range(0, len(bins), _GROUP_WIDTH):
        for lane in range(BLOCK_WIDTH):
            low, high = bins[min(first_column + lane, last)], bins[min(first_column + BLOCK_WIDTH + lane, last)]
            pair = pairs[lane]
            for index in range(len(pair)):
                pair[index] = low[index] | (high[index] << 4)
        for index in range(len(positive)):
            positive[index] = negative[index] = 0.0
        accumulate_histograms(pairs, np.intp(0), samples[:positive_count], weights[:positive_count], positive)
        accumulate_histograms(pairs, np.intp(0), samples[positive_count:], weights[positive_count:], negative)
        for half in range(2):
            bin_stride, other_stride = (TABLE_SIZE, 1) if half else (1, TABLE_SIZE)
            total = broadcast_like(load_lanes(positive, 0, BLOCK_WIDTH), 0.0)
            for first_bin in range(0, TABLE_SIZE * bin_stride, bin_stride):
                total += compute_square_root(
                    _sum_joint_bins(positive, first_bin, other_stride)
                    * _sum_joint_bins(negative, first_bin, other_stride)
                )
            store_vector(z_scores, first_column + half * BLOCK_WIDTH, total * 2.0)


def compute_z_scores(
    bins: NDArray[np.uint8], weights: NDArray[Any], positive_count: int, thread_count: int = 1
) -> NDArray[np.float64]:
    """Return Z = 2 Σ sqrt(W⁺W⁻) over the bins of each column of `bins[column, sample]`. The lowest is the best."""
    bins, weights = np.ascontiguousarray(bins, np.uint8), np.ascontiguousarray(weights, np.float64)
    samples = np.arange(bins.shape[1], dtype=np.uint32)
    weights = weights.reshape(samples.shape)
    z_scores = np.empty(len(bins) + _GROUP_WIDTH)

    def score_part(part: slice) -> None:
        pairs = np.empty((BLOCK_WIDTH, len(samples)), np.uint8)
        histograms = np.empty((2, BLOCK_WIDTH * TABLE_SIZE**2))
        _fill_z_scores(bins[part], samples, weights, int(positive_count), pairs, histograms, z_scores[part.start :])

    map_in_threads(score_part, split_columns(len(bins), len(samples), thread_count, _GROUP_WIDTH), thread_count)
    return z_scores[: len(bins)]


@kernel
def _accumulate_column(bins: NDArray[np.uint8], weights: NDArray[np.float32], histograms: NDArray[np.float64]) -> None:
    """Consecutive samples use different copies of the histogram, so that their additions overlap."""
    for index in range(len(bins)):
        histograms[np.uintp(BLOCK_WIDTH * (bins[index] % TABLE_SIZE) + index % BLOCK_WIDTH)] += weights[index]


def fit_table(
    bins: NDArray[np.uint8], weights: NDArray[Any], positive_count: int, *, smoothing: float = 1e-3
) -> NDArray[np.float64]:
    """Return the 16 outputs ½ ln(W⁺/W⁻) for one column, given weights that sum to 1.

    Each histogram is blurred with the kernel (¼, ½, ¼), and `smoothing` is added to each of its bins.
    """
    bins, weights = np.ascontiguousarray(bins, np.uint8), np.ascontiguousarray(weights, np.float32).reshape(len(bins))
    copies = np.zeros((2, TABLE_SIZE + 2, BLOCK_WIDTH))
    _accumulate_column(bins[positive_count:], weights[positive_count:], copies[0, 1:].ravel())
    _accumulate_column(bins[:positive_count], weights[:positive_count], copies[1, 1:].ravel())
    padded = copies.sum(axis=2)
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    negative, positive = (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4
    return compute_real_outputs(negative, positive, smoothing)
