"""The search for the best stump of every column, shared among threads and reusing the previous round's work."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import BinnedColumns
from haarvest.boosting.histogram import BLOCK_WIDTH, fill_paired_histograms, split_columns
from haarvest.boosting.splitting import Criterion, WeightedSamples, Workspace, create_workspace, score_columns
from haarvest.jit import kernel
from haarvest.parallel import map_in_threads

_PROBE_COUNT = 15
_WEIGHT_TOLERANCE = 1e-13
_MAX_ERROR_GROWTH = 1000.0
_MIN_SAMPLES_PER_BIN = 8


@kernel
def _collect_changes(
    entries: WeightedSamples, previous: NDArray[np.float64], scales: NDArray[np.float64], changes: WeightedSamples
) -> int:
    """Store the entries' nonzero differences from `scales[class] * previous`, and update `previous`."""
    count = np.uintp(0)
    for class_index in range(len(scales)):
        changes.class_bounds[class_index], scale = count, scales[class_index]
        for index in range(
            np.uintp(entries.class_bounds[class_index]), np.uintp(entries.class_bounds[class_index + 1])
        ):
            weight = entries.weights[index]
            difference = weight - scale * previous[index]
            changes.samples[count], changes.weights[count], previous[index] = entries.samples[index], difference, weight
            count += np.uintp(abs(difference) > _WEIGHT_TOLERANCE * weight)
    changes.class_bounds[len(scales)] = count
    return int(count)


@kernel
def _score_part(
    bins: NDArray[Any], entries: WeightedSamples, total: float, criterion: int, workspace: Workspace
) -> None:
    score_columns(bins, entries, total, criterion, workspace)


class StumpSearch:
    """Finds the best split of each column of `candidates`.

    After a stump, the weights of each class change by one of two factors. With `is_incremental`, the search
    keeps its histograms, scales them by the commoner factor, and corrects them for the other samples only, which
    are about a quarter. Successive `entries` must then differ only in their weights. Under the Logit rule, every
    sample is in both classes and has its own factor; then one pass rebuilds the histograms of both classes.
    """

    def __init__(self, candidates: BinnedColumns, thread_count: int = 1, *, is_incremental: bool = False) -> None:
        self._bins, self._bin_count = np.ascontiguousarray(candidates.bins), candidates.bin_count
        self._thread_count = thread_count
        self._is_incremental = is_incremental and self._bins.shape[1] >= _MIN_SAMPLES_PER_BIN * self._bin_count
        self._parts = split_columns(len(self._bins), self._bins.shape[1], thread_count, BLOCK_WIDTH)
        self._workspaces: list[Workspace] = []

    def _allocate(self, entries: WeightedSamples) -> None:
        class_count = len(entries.class_bounds) - 1 if self._is_incremental else 0
        self._scales, self._error_growth = np.zeros(class_count), np.full(class_count, np.inf)
        # Parts start at a multiple of the block width, so they can store whole blocks in the same result arrays.
        self._impurities, self._best_bins = np.empty((2, len(self._bins) + BLOCK_WIDTH))
        self._workspaces = [
            create_workspace(len(self._bins[part]), self._bin_count, self._scales)._replace(
                impurities=self._impurities[part.start :], best_bins=self._best_bins[part.start :]
            )
            for part in self._parts
        ]
        self._is_paired = class_count == 2 and all(
            np.array_equal(samples, np.arange(self._bins.shape[1]))
            for samples in np.split(entries.samples, entries.class_bounds[1:2])
        )
        if self._is_paired:
            self._scales[:] = 1
        elif self._is_incremental:
            self._previous = entries.weights.copy()
            starts, sizes = entries.class_bounds[:-1, None], np.diff(entries.class_bounds)[:, None]
            self._probes = np.minimum(starts + sizes * np.arange(_PROBE_COUNT) // _PROBE_COUNT, len(self._previous) - 1)

    def _find_changes(self, entries: WeightedSamples) -> WeightedSamples:
        ratios = entries.weights[self._probes] / np.maximum(self._previous[self._probes], 1e-300)
        self._scales[:] = np.sort(ratios)[:, _PROBE_COUNT // 2]
        # Rounding errors are scaled along with the histograms. A scale of 0 rebuilds a class's histograms.
        self._error_growth = self._error_growth * np.maximum(self._scales, 1) + 1
        is_stale = self._error_growth > _MAX_ERROR_GROWTH
        self._scales[is_stale], self._error_growth[is_stale] = 0, 1
        changes = WeightedSamples(*map(np.empty_like, entries))
        count = _collect_changes(entries, self._previous, self._scales, changes)
        return WeightedSamples(changes.samples[:count], changes.weights[:count], changes.class_bounds)

    def compute_impurities(self, entries: WeightedSamples, criterion: Criterion) -> NDArray[np.float64]:
        """Return the impurity of each column's best split, or infinity if it has none. The lowest is the best."""
        if not self._workspaces:
            self._allocate(entries)
        total = float(entries.weights.sum())
        if self._is_paired:
            updates = WeightedSamples(entries.samples[:0], entries.weights[:0], np.zeros_like(entries.class_bounds))
        else:
            updates = self._find_changes(entries) if self._is_incremental else entries

        def score_part(index: int) -> None:
            bins, workspace = self._bins[self._parts[index]], self._workspaces[index]
            if self._is_paired:
                fill_paired_histograms(bins, entries.weights.reshape(2, -1), workspace.saved)
            _score_part(bins, updates, total, int(criterion), workspace)

        map_in_threads(score_part, range(len(self._parts)), self._thread_count)
        return self._impurities[:-BLOCK_WIDTH].copy()

    def find_split(self, entries: WeightedSamples, criterion: Criterion) -> tuple[int, int] | None:
        """Return the best column and the last bin of its left side, or `None` if no column has a split."""
        impurities = self.compute_impurities(entries, criterion)
        column = int(impurities.argmin())
        return (column, int(self._best_bins[column])) if impurities[column] < np.inf else None
