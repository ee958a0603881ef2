"""The feature search: which few of a window's many features a boosting round should choose from.

No matrix of all feature values exists. A pool of candidates is evaluated on a subsample that is drawn by weight, and
serves several rounds. The pool holds random features, the best earlier ones, and mutations of those.
"""

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import BYTE_BIN_COUNT, BinnedColumns, bin_by_quantiles, bin_uniformly
from haarvest.boosting.booster import Booster, Subsample
from haarvest.boosting.rules import select_criterion
from haarvest.boosting.trees import grow_tree
from haarvest.cascade.features import FeatureSpace, convert_to_rectangles
from haarvest.cascade.windows import WindowIntegrals
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.classic.settings import TILTED_FEATURE_SETS
from haarvest.training.options import TrainingOptions

_POOL_BIN_COUNT = 32
_MAX_POOL_VALUES = 1 << 25  # More candidates are ranked in batches, and only the best stay in the pool.
_CHUNK_VALUES = 1 << 17  # float32 values that stay in the cache between evaluation and binning
_MAX_ROUNDS_PER_POOL = 8
_PARENT_FRACTION = 0.06  # of the candidates
_MUTATIONS_PER_PARENT = 4
_GENERATION_COUNT = 2
_TOP_CANDIDATE_COUNT = 12


class FeatureSearch:
    """The search for one stage, on the uint8 (N, H, W) `windows` that `booster` weights."""

    def __init__(
        self,
        windows: NDArray[np.uint8],
        booster: Booster,
        settings: TrainingOptions,
        rng: np.random.Generator,
        thread_count: int,
        monitor: Monitor,
    ) -> None:
        self._windows, self._booster, self._settings, self._rng = windows, booster, settings, rng
        self._thread_count, self._monitor = thread_count, monitor
        self._space = FeatureSpace(settings["window_size"], settings["feature_set"])
        self._has_tilted = settings["feature_set"] in TILTED_FEATURE_SETS
        self._is_exact = settings["split_search"] == "exact"
        self._is_exhaustive = settings["candidate_count"] >= len(self._space)
        self._integrals = WindowIntegrals(windows, has_tilted=self._has_tilted)
        self._parents = np.empty((0, 5), np.int32)
        self._round_count = self._pool_expiry = 0

    def find_candidates(self, depth: int) -> tuple[NDArray[np.int32], BinnedColumns]:
        """Return the most promising features for the next tree, and their binned values on all windows."""
        if self._round_count == self._pool_expiry:
            impurities = self._draw_pool()
            # The weights change most in the first rounds.
            self._pool_expiry += 1 if self._is_exhaustive else min(self._round_count + 2, _MAX_ROUNDS_PER_POOL)
        else:
            impurities = self._compute_impurities(self._pool)
        self._round_count += 1
        columns = np.argsort(impurities, kind="stable")[:_TOP_CANDIDATE_COUNT]
        if depth > 1:  # A good feature below the root need not be a good stump.
            entries = self._booster.select_entries(self._subsample)
            criterion = select_criterion(self._booster.rule, depth, 2)
            tree, _ = grow_tree(self._pool, entries, criterion=criterion, max_depth=depth)
            columns = np.union1d(columns[: _TOP_CANDIDATE_COUNT // 3], tree.columns[tree.columns >= 0])
        features = self._features[columns]
        self._parents = np.concatenate([features, self._parents])[: self._parent_count]
        return features, self._bin_features(features, self._integrals, BYTE_BIN_COUNT)

    @property
    def _parent_count(self) -> int:
        return int(_PARENT_FRACTION * min(self._settings["candidate_count"], 10_000)) + 1

    def _bin_features(self, features: NDArray[np.int32], integrals: WindowIntegrals, bin_count: int) -> BinnedColumns:
        rectangles, weights, is_tilted = convert_to_rectangles(features)
        if self._is_exact:
            return bin_by_quantiles(integrals.evaluate(rectangles, weights, is_tilted), None)

        def bin_chunk(start: int) -> BinnedColumns:
            rows = slice(start, start + size)
            return bin_uniformly(integrals.evaluate(rectangles[rows], weights[rows], is_tilted[rows]), bin_count)

        size = max(_CHUNK_VALUES // len(integrals), _TOP_CANDIDATE_COUNT)
        return _join_columns(map_in_threads(bin_chunk, range(0, len(features), size), self._thread_count))

    def _compute_impurities(self, columns: BinnedColumns) -> NDArray[np.float64]:
        return self._booster.compute_impurities(columns, self._subsample, self._thread_count)

    def _draw_pool(self) -> NDArray[np.float64]:
        """Replace the subsample and the pool. Return the impurity of each candidate's best stump."""
        settings, rng = self._settings, self._rng
        if self._is_exact or settings["subsample_size"] >= len(self._windows):
            self._subsample = Subsample(np.arange(len(self._windows)), np.ones(len(self._windows)))
            integrals = self._integrals
        else:
            self._subsample = self._booster.draw_subsample(settings["subsample_size"], rng)
            integrals = WindowIntegrals(self._windows[self._subsample.samples], has_tilted=self._has_tilted)
        capacity = max(_MAX_POOL_VALUES // (len(integrals) * (16 if self._is_exact else 1)), _TOP_CANDIDATE_COUNT)
        features, parts, impurities = np.empty((0, 5), np.int32), [], np.empty(0)

        def add_candidates(candidates: NDArray[np.int32]) -> None:
            nonlocal features, parts, impurities
            if len(candidates) == 0:
                return
            self._monitor.raise_if_cancelled()
            parts.append(self._bin_features(candidates, integrals, _POOL_BIN_COUNT))
            features = np.concatenate([features, candidates])
            impurities = np.concatenate([impurities, self._compute_impurities(parts[-1])])
            if len(features) > 2 * capacity:
                best = np.argsort(impurities, kind="stable")[:capacity]
                bins, edges = _join_columns(parts)
                features, parts, impurities = features[best], [BinnedColumns(bins[best], edges[best])], impurities[best]

        total = min(settings["candidate_count"], len(self._space))
        for start in range(0, total, capacity):
            indices = np.arange(start, min(start + capacity, total))
            add_candidates(
                self._space.get_features(
                    indices if self._is_exhaustive else rng.integers(len(self._space), size=len(indices))
                )
            )
        if not self._is_exhaustive:
            add_candidates(self._parents)
            for _ in range(_GENERATION_COUNT):
                parents = features[np.argsort(impurities, kind="stable")[: self._parent_count]]
                add_candidates(self._space.mutate_features(parents.repeat(_MUTATIONS_PER_PARENT, axis=0), rng))
        self._features, self._pool = features, _join_columns(parts)
        return impurities


def _join_columns(parts: list[BinnedColumns]) -> BinnedColumns:
    if len(parts) == 1:
        return parts[0]
    edges = np.full((sum(len(part.edges) for part in parts), max(part.edges.shape[1] for part in parts)), np.inf)
    start = 0
    for part in parts:
        edges[start : start + len(part.edges), : part.edges.shape[1]] = part.edges
        start += len(part.edges)
    return BinnedColumns(np.concatenate([part.bins for part in parts]), edges)
