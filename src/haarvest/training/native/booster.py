"""Boosting: add stages of lookup tables to a soft cascade, given fixed samples."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.tables import compute_z_scores, fit_table
from haarvest.boosting.weighting import compute_logistic_weights, sample_by_weight
from haarvest.cascade.tables import SCORE_SCALE, ChannelTables
from haarvest.training.native.candidates import propose_features
from haarvest.training.native.chain import Chain, select_tables
from haarvest.training.native.sample_matrix import REJECTED, SampleMatrix
from haarvest.training.options import TrainingOptions

MIN_NEGATIVE_COUNT = 20
_TOP_CANDIDATE_COUNT = 64  # of a search, which are ranked again on all samples
_MAX_SEARCH_INTERVAL = 4  # rounds
_MIN_STAGE_SIZE, _MAX_STAGE_SIZE = 4, 32
_PARENT_DIVISOR = 6  # The best 1/6 of the candidates return in the next search, with two mutations each.
_EARLY_WEAK_COUNT, _EARLY_LEARNING_RATE = 32, 0.7  # Early stages decide the speed, so they learn faster.


def _choose_stage_size(weak_count: int) -> int:
    """Few windows reach a late stage, so a longer one costs little and saves threshold tests."""
    return min(max(2 ** (weak_count // 8).bit_length() // 2, _MIN_STAGE_SIZE), _MAX_STAGE_SIZE)


class SoftBooster:
    """The scores and weights of one set of samples, of which the first `positive_count` are positive."""

    def __init__(
        self,
        chain: Chain,
        samples: NDArray[np.uint8],
        positive_count: int,
        settings: TrainingOptions,
        rng: np.random.Generator,
        thread_count: int,
    ) -> None:
        self.chain = chain
        self._samples, self._positive_count = samples, positive_count
        self._settings, self._rng, self._thread_count = settings, rng, thread_count
        self._matrix = SampleMatrix(samples, thread_count)
        scores = self._matrix.compute_scores(chain.classifiers, chain.stages)
        self.is_active = scores != REJECTED
        self._scores = np.where(self.is_active, scores, 0).astype(np.int32)
        self._intercept = chain.thresholds[-1] / SCORE_SCALE if chain.thresholds else 0.0
        self._parents = chain.classifiers.rectangles[-(settings["candidate_count"] // _PARENT_DIVISOR) :]
        self._update_weights()

    def _update_weights(self) -> None:
        scores = np.multiply(self._scores, 1 / SCORE_SCALE, dtype=np.float32)
        self._weights, self._intercept = compute_logistic_weights(
            scores, self._positive_count, self.is_active, self._intercept
        )
        if (exponent := self._settings["weight_exponent"]) < 1:
            positives = self._weights[: self._positive_count]
            np.power(positives, np.float32(exponent), out=positives)
            positives *= 0.5 / positives.sum()

    def _add_table(self, feature: ChannelTables, bins: NDArray[np.uint8], learning_rate: float) -> ChannelTables:
        """Fit the table of one feature to the `bins` of all samples, and update their scores."""
        outputs = fit_table(bins, self._weights, self._positive_count, smoothing=self._settings["smoothing"])
        table = np.rint(outputs * (learning_rate * SCORE_SCALE)).clip(-127, 127).astype(np.int8)
        self._scores += table.take(bins)
        self._update_weights()
        return msgspec.structs.replace(feature, tables=table[None])

    def _find_top_candidates(self) -> ChannelTables:
        """Rank a pool of candidates on a subsample that is drawn by weight, and return the best."""
        settings = self._settings
        drawn = sample_by_weight(self._weights, settings["subsample_size"], self._rng)
        rows, repeat_counts = np.unique(drawn, return_counts=True)
        matrix = SampleMatrix(self._samples[rows], self._thread_count)
        candidates = propose_features(
            settings["window_size"],
            self._parents,
            settings["candidate_count"] // 2,
            settings["mixed_fraction"],
            settings["color"],
            self._rng,
        )
        candidates = matrix.fit_ranges(candidates)
        positive_count = int(rows.searchsorted(self._positive_count))
        z_scores = compute_z_scores(matrix.compute_bins(candidates), repeat_counts, positive_count, self._thread_count)
        order = np.argsort(z_scores, kind="stable")
        self._parents = candidates.rectangles[order[: settings["candidate_count"] // _PARENT_DIVISOR]]
        return select_tables(candidates, order[:_TOP_CANDIDATE_COUNT])

    def _search_tables(self, round_count: int, learning_rate: float) -> list[ChannelTables]:
        """Run `round_count` rounds on one set of candidates. A subsample is too noisy to choose among those."""
        candidates, tables = self._find_top_candidates(), []
        bins = self._matrix.compute_bins(candidates)
        for _ in range(round_count):
            best = compute_z_scores(bins, self._weights, self._positive_count, self._thread_count).argmin()
            tables.append(self._add_table(select_tables(candidates, [best]), bins[best], learning_rate))
        return tables

    def _choose_threshold(self, start: int, stop: int) -> int:
        """Return the threshold of the stage of the weak classifiers `start:stop`."""
        scores = self._scores[: self._positive_count][self.is_active[: self._positive_count]]
        rank = int(len(scores) * min(self._settings["miss_rate"] * math.log2(stop / max(start, stop / 2)), 0.5))
        threshold = np.partition(scores, rank)[rank] - self._settings["threshold_margin"] * scores.std()
        return int(np.clip(threshold, REJECTED + 1, -REJECTED - 1))

    def extend_chain(self, weak_count: int) -> Iterator[int]:
        """Add stages until the chain has `weak_count` weak classifiers, or few negatives pass. Yield each length."""
        while (start := len(self.chain)) < weak_count:
            stop, learning_rate = min(start + _choose_stage_size(start), weak_count), self._settings["learning_rate"]
            if start < _EARLY_WEAK_COUNT:
                learning_rate = max(learning_rate, _EARLY_LEARNING_RATE)
            tables: list[ChannelTables] = []
            while (remaining := stop - start - len(tables)) > 0:
                tables += self._search_tables(min(remaining, max(start // 8, 1), _MAX_SEARCH_INTERVAL), learning_rate)
            tables.sort(key=lambda table: table.uses_color)
            self.chain = self.chain.append_stage(tables, self._choose_threshold(start, stop))
            self.is_active &= self._scores >= self.chain.thresholds[-1]
            yield stop
            if np.count_nonzero(self.is_active[self._positive_count :]) < MIN_NEGATIVE_COUNT:
                break
            self._update_weights()
