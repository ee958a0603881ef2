"""Pruning: raise the thresholds of a trained chain as far as its detections allow.

Training keeps thresholds low, so that negatives last. A detector needs neither the many weak hits, which would
dominate the groups' scores, nor the time spent on windows that cannot reach the last threshold.
"""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import LabelledImage
from haarvest.parallel import map_in_threads
from haarvest.training.data.loading import Geometry
from haarvest.training.data.mining import find_backgrounds
from haarvest.training.data.windows import SceneHits, scan_scene
from haarvest.training.native.chain import Chain, join_chains
from haarvest.training.native.sample_matrix import SampleMatrix

_MIN_HIT_COUNT = 100
_MAX_SAMPLE_COUNT = 4000


def _find_top_margins(hits: SceneHits, scene: LabelledImage, geometry: Geometry, count: int) -> NDArray[np.float64]:
    """Return the margins of the background hits, or of at least the best `count`: a scene can have millions."""
    margins, tested_count = hits.margins, 2 * count
    while True:
        min_margin = np.partition(margins, -tested_count)[-tested_count] if tested_count < len(margins) else -np.inf
        rows = np.flatnonzero(margins >= min_margin)
        found = margins[rows[find_backgrounds(hits.select_rows(rows).compute_boxes(), scene, geometry)]]
        if len(found) >= count or len(rows) == len(margins):
            return found
        tested_count *= 4


def prune_chain(
    chain: Chain,
    scenes: Sequence[LabelledImage],
    geometry: Geometry,
    scale: float,
    max_hit_count: Callable[[int], float],
    loss: float,
    thread_count: int,
) -> Chain:
    """Return `chain` with a last stage that accepts about `max_hit_count(window count)` backgrounds of `scenes`.

    If `loss` is positive, each earlier threshold rises until that fraction of the remaining hits lies below it. These
    are mostly marginal false positives, so they stand in for unfamiliar objects better than the training objects do.
    """
    cascade = join_chains([chain], geometry)
    results = map_in_threads(lambda scene: scan_scene(cascade, scene.read_pixels(), scale), scenes, thread_count)
    rank = max(int(max_hit_count(sum(hits.scanned_count for hits in results))), _MIN_HIT_COUNT)
    margins = np.concatenate(
        map_in_threads(
            lambda i: _find_top_margins(results[i], scenes[i], geometry, rank + 1), range(len(scenes)), thread_count
        )
    )
    if rank >= len(margins):
        return chain
    min_margin, stride = np.sort(margins)[-1 - rank], rank // _MAX_SAMPLE_COUNT + 1
    last_threshold = chain.thresholds[-1] + int(min_margin)
    if loss == 0:
        return msgspec.structs.replace(chain, thresholds=[*chain.thresholds[:-1], last_threshold])
    samples = [
        hits.select_rows(np.flatnonzero(hits.margins >= min_margin)[::stride]).cut_samples(geometry.is_color)
        for hits in results
    ]
    bins = SampleMatrix(np.concatenate(samples), thread_count).compute_bins(chain.classifiers)
    scores, thresholds = np.zeros(bins.shape[1], np.int32), []
    for start, size, threshold in zip(chain.stages.weak_starts, chain.stage_sizes, chain.thresholds, strict=False):
        rows = slice(start, start + size)
        scores += np.take_along_axis(chain.classifiers.tables[rows], bins[rows], axis=1).sum(axis=0)
        thresholds.append(max(threshold, min(int(np.quantile(scores, loss)), 2**15 - 1)))
    return msgspec.structs.replace(chain, thresholds=[*thresholds[:-1], last_threshold])
