"""From a scan's hits to grouped candidates with confidences."""

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.detection.pyramid import Pyramid
from haarvest.detection.scan import HIT_SCORE, HIT_STAGE
lazy from haarvest.detection.grouping import Clusters, group_boxes
lazy from haarvest.detection.merging import apply_branch_sizes, compute_confidence, merge_hits

_EVEN_ODDS_NEIGHBOR_COUNT = 4


def group_opencv_hits(
    cascade: Cascade, pyramid: Pyramid, hits: NDArray[np.float64], min_neighbors: int, image_size: tuple[int, int]
) -> Clusters:
    """Return OpenCV's result for `hits`: grouped, and only then clipped to the image."""
    if len(hits) > 1 and not cascade.stages.is_chain:  # A window counts once, for the first branch that accepts it.
        hits = hits[np.diff(hits[:, :HIT_STAGE], axis=0, prepend=-1).any(axis=1)]
    clusters = group_boxes(pyramid.compute_boxes(hits), hits[:, HIT_SCORE], min_neighbors)
    np.minimum(clusters.xyxy[:, 2:], image_size, out=clusters.xyxy[:, 2:])
    return clusters


def create_candidates(
    cascade: Cascade,
    pyramid: Pyramid,
    hits: NDArray[np.float64],
    image_size: tuple[int, int],
    scale_factor: float,
    min_neighbors: int,
) -> Detections:
    """Group `hits`, best first. A native model's boxes may extend past the image."""
    if not len(hits):
        return Detections.create_empty()
    if isinstance(cascade.classifiers, ChannelTables):
        margins = hits[:, HIT_SCORE] - cascade.stages.thresholds[hits[:, HIT_STAGE].astype(np.intp)]
        groups = merge_hits(
            apply_branch_sizes(cascade, pyramid.compute_boxes(hits), hits[:, HIT_STAGE]), margins, scale_factor
        )
        is_kept = groups.hit_counts > min_neighbors
        xyxy = groups.xyxy[is_kept]
        confidence = compute_confidence(groups.scores[is_kept], cascade.classifiers.calibration)
    else:
        clusters = group_opencv_hits(cascade, pyramid, hits, min_neighbors, image_size)
        order = np.argsort(-clusters.counts, kind="stable")
        xyxy, counts = clusters.xyxy[order].astype(np.float32), clusters.counts[order]
        confidence = (counts / (counts + _EVEN_ODDS_NEIGHBOR_COUNT)).astype(np.float32)
    return Detections(xyxy, confidence, np.full(len(xyxy), cascade.label))
