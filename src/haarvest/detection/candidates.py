"""From a scan's hits to grouped candidates with confidences."""

import numpy as np
from numpy.typing import NDArray

from haarvest.boxes import Detections
from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.scan.pyramid import Pyramid
from haarvest.scan.scanner import HIT_SCORE, HIT_STAGE
from haarvest.scan.tiles import is_strictly_ordered
lazy from haarvest.detection.grouping import Clusters, group_boxes
lazy from haarvest.detection.merging import apply_branch_sizes, compute_confidence, merge_hits

_EVEN_ODDS_NEIGHBOR_COUNT = 4


def group_opencv_hits(
    pyramid: Pyramid, hits: NDArray[np.float64], min_neighbors: int, image_size: tuple[int, int]
) -> Clusters:
    """Return OpenCV's result for `hits`: grouped, and only then clipped to the image."""
    if not is_strictly_ordered(hits):  # A window counts once, for the first branch that accepts it.
        hits = hits[np.diff(hits[:, :HIT_STAGE], axis=0, prepend=-1).any(axis=1)]
    return group_boxes(pyramid.compute_boxes(hits), hits[:, HIT_SCORE], min_neighbors, image_size=image_size)


def create_candidates(
    cascade: Cascade,
    pyramid: Pyramid,
    hits: NDArray[np.float64],
    image_size: tuple[int, int],
    scale_factor: float,
    min_neighbors: int,
) -> Detections:
    """Group `hits`, best first. A native model's boxes may extend past the image."""
    if len(hits) <= min_neighbors:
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
        clusters = group_opencv_hits(pyramid, hits, min_neighbors, image_size)
        if not len(clusters.counts):
            return Detections.create_empty()
        xyxy, counts = clusters.xyxy.astype(np.float32), clusters.counts.astype(np.float32)
        if len(counts) > 1:
            order = (-counts).argsort(kind="stable")
            xyxy, counts = xyxy.take(order, axis=0), counts.take(order)
        confidence = counts / (counts + _EVEN_ODDS_NEIGHBOR_COUNT)
    return Detections(xyxy, confidence, np.full(len(xyxy), cascade.label))
