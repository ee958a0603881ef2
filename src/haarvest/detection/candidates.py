"""From a scan's hits to grouped candidates with confidences."""

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import GROUP_OVERLAP
from haarvest.detection.options import DetectorOptions
from haarvest.detections import Detections
from haarvest.scan.hits import Hits
from haarvest.scan.pyramid import Pyramid
lazy from haarvest.detection.grouping import Clusters, group_boxes
lazy from haarvest.detection.merging import compute_confidence, merge_hits

_EVEN_ODDS_NEIGHBOR_COUNT = 4


def group_opencv_hits(pyramid: Pyramid, hits: Hits, min_neighbors: int, image_size: tuple[int, int]) -> Clusters:
    """Return OpenCV's result for `hits`: grouped, and only then clipped to the image."""
    hits = hits.select_distinct_windows()  # A window counts once, for the first branch that accepts it.
    return group_boxes(pyramid.compute_boxes(hits), hits.scores, min_neighbors, image_size=image_size)


def create_candidates(
    cascade: Cascade,
    pyramid: Pyramid,
    hits: Hits,
    image_size: tuple[int, int],
    options: DetectorOptions,
) -> Detections:
    """Group `hits`, best first. A native model's boxes may extend past the image."""
    if len(hits) <= (min_neighbors := options.min_neighbors):
        return Detections.create_empty()
    if cascade.is_native:
        boxes = cascade.apply_branch_sizes(pyramid.compute_boxes(hits), hits.stages)
        limits = cascade.verifier.candidate_overlap if cascade.verifier and options.verify else GROUP_OVERLAP
        groups = merge_hits(boxes, hits.compute_margins(cascade.stages), options.scale_factor, limits)
        is_kept = groups.hit_counts > min_neighbors
        xyxy = groups.xyxy[is_kept]
        confidence = compute_confidence(groups.scores[is_kept], cascade.tables.calibration)
        class_id = np.zeros(len(xyxy), np.int64)
        if len(cascade.labels) > 1 and cascade.verifier is None:
            class_id = cascade.find_branches(hits.stages[groups.best_hits[is_kept]]) % len(cascade.labels)
    else:
        clusters = group_opencv_hits(pyramid, hits, min_neighbors, image_size)
        if not len(clusters.counts):
            return Detections.create_empty()
        xyxy, counts = clusters.xyxy.astype(np.float32), clusters.counts.astype(np.float32)
        if len(counts) > 1:
            order = (-counts).argsort(kind="stable")
            xyxy, counts = xyxy.take(order, axis=0), counts.take(order)
        confidence, class_id = counts / (counts + _EVEN_ODDS_NEIGHBOR_COUNT), np.zeros(len(xyxy), np.int64)
    return Detections(xyxy, confidence, np.array(cascade.labels)[class_id], class_id=class_id)
