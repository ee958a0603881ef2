"""Pruning: raise the thresholds of a trained chain as far as its detections allow.

Training keeps thresholds low, so that negatives last. A detector needs neither the many weak hits, which would
drown the groups' scores, nor the time spent on windows that cannot reach the last threshold.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from haarvest.parallel import map_in_threads
from haarvest.training.data import Geometry, Scene
from haarvest.training.mining import find_backgrounds
from haarvest.training.native.chain import Chain, join_chains
from haarvest.training.native.matrix import SampleMatrix
from haarvest.training.windows import scan_scene

_MIN_HIT_COUNT = 100
_MAX_SAMPLE_COUNT = 4000


def prune_chain(
    chain: Chain,
    scenes: Sequence[Scene],
    geometry: Geometry,
    scale: float,
    hit_rate: float,
    loss: float,
    thread_count: int,
) -> Chain:
    """Return `chain` with a last stage that accepts about `hit_rate` of the background windows of `scenes`.

    If `loss` is positive, each earlier threshold rises until that fraction of the remaining hits lies below it. These
    are mostly marginal false positives, so they stand in for unfamiliar objects better than the training objects do.
    """
    cascade = join_chains([chain], geometry)
    results = map_in_threads(lambda scene: scan_scene(cascade, scene.pixels, scale), scenes, thread_count)
    margins = np.concatenate(
        [
            hits.margins[find_backgrounds(hits.compute_boxes(), scene, geometry)]
            for hits, scene in zip(results, scenes, strict=True)
        ]
    )
    rank = max(int(hit_rate * sum(hits.scanned_count for hits in results)), _MIN_HIT_COUNT)
    if rank >= len(margins):
        return chain
    min_margin, stride = np.sort(margins)[-1 - rank], rank // _MAX_SAMPLE_COUNT + 1
    last_threshold = chain.thresholds[-1] + int(min_margin)
    if loss == 0:
        return msgspec.structs.replace(chain, thresholds=[*chain.thresholds[:-1], last_threshold])
    samples = [hits.select_rows(np.flatnonzero(hits.margins >= min_margin)[::stride]).cut_samples() for hits in results]
    bins = SampleMatrix(np.concatenate(samples), thread_count).compute_bins(chain.classifiers)
    scores, thresholds = np.zeros(bins.shape[1], np.int32), []
    for start, size, threshold in zip(chain.stages.weak_starts, chain.stage_sizes, chain.thresholds, strict=False):
        rows = slice(start, start + size)
        scores += np.take_along_axis(chain.classifiers.tables[rows], bins[rows], axis=1).sum(axis=0)
        thresholds.append(max(threshold, min(int(np.quantile(scores, loss)), 2**15 - 1)))
    return msgspec.structs.replace(chain, thresholds=[*thresholds[:-1], last_threshold])
