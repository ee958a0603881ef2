"""A scan that records how far each window gets in the cascade."""

import dataclasses
import math
from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.scan.hits import Hits
from haarvest.scan.pyramid import Pyramid, create_pyramid
from haarvest.scan.scanner import count_windows

# Each window yields a hit per passed stage, so the scan runs in parts of at most this many (window, stage) pairs.
_MAX_PART_PAIRS = 4_000_000
_MAX_MAP_SIDE = 400


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """What a detector does on one image. In a tree of stages, a window enters every child of a stage that it passes.

    Attributes:
        pixels: the image.
        window_count: the windows on all pyramid levels.
        flat_count: the windows that a Haar cascade rejects for low variance, before its first stage.
        entered_counts: per stage, the windows that reach it.
        passed_counts: per stage, the windows that pass it. With OpenCV's models, a window that the first stage
            rejects also rejects its right neighbor.
        accepted_count: the windows that pass a last stage.
        depth_map: for each square of `cell_size` pixels, the most stages that its nearest windows passed.
        cell_size: the side of a cell of `depth_map`, in pixels.
        candidate_count: the groups of accepted windows, which are the verifier's input.
        detections: the detector's result.
    """

    pixels: NDArray[np.uint8]
    window_count: int
    flat_count: int
    entered_counts: NDArray[np.int64]
    passed_counts: NDArray[np.int64]
    accepted_count: int
    depth_map: NDArray[np.int64]
    cell_size: int
    candidate_count: int
    detections: Detections

    @property
    def rejected_counts(self) -> NDArray[np.int64]:
        """Per stage, the windows that it rejects."""
        return self.entered_counts - self.passed_counts


def _scan_in_parts(cascade: Cascade, pyramid: Pyramid, planes: NDArray[np.uint8], thread_count: int) -> Iterator[Hits]:
    # Few windows pass many stages, so long cascades need no smaller parts.
    part_count = math.ceil(count_windows(pyramid.levels) * min(len(cascade.stages), 32) / _MAX_PART_PAIRS)
    for index in range(part_count):
        yield pyramid.select_part(index, part_count).scan(cascade, planes, None, thread_count, reports_every_stage=True)


def _count_textured_windows(cascade: Cascade, pyramid: Pyramid, planes: NDArray[np.uint8], thread_count: int) -> int:
    """Count the windows that reach the first stage, with a copy in which that stage alone passes every window."""
    thresholds = np.where(np.arange(len(cascade.stages)) == 0, -np.inf, np.inf)
    probe = cascade.replace(stages=msgspec.structs.replace(cascade.stages, thresholds=thresholds))
    return sum(int((hits.stages == 0).sum()) for hits in _scan_in_parts(probe, pyramid, planes, thread_count))


def _paint_depths(
    depth_map: NDArray[np.int64], cell_size: int, pyramid: Pyramid, hits: Hits, depths: NDArray[np.int64]
) -> None:
    """Raise `depth_map` to `depths` around the centers of `hits`, which are on one level, up to half a step away."""
    origin, far = pyramid.compute_boxes(Hits.create(hits.levels[0], [(0, 0), (1000, 1000)]))
    spacing = (far[:2] - origin[:2]) / 1000
    radius = np.maximum(spacing / cell_size - 1, 0) / 2
    centers = ((origin[:2] + origin[2:]) / 2 + hits.positions * spacing) / cell_size
    first, last = (centers - radius).astype(np.intp), (centers + radius).astype(np.intp)
    for offset in np.ndindex(*((last - first).max(axis=0) + 1)):
        x, y = np.minimum(first + offset, last).T
        np.maximum.at(depth_map.ravel(), np.ravel_multi_index((y, x), depth_map.shape, "clip"), depths)


def trace_detector(detector: Detector, image: ImageLike) -> Trace:
    """Scan the upright `image` with the options of `detector`."""
    cascade, options, pixels = detector.cascade, detector.options, convert_to_array(image)
    planes, parents = convert_to_planes(pixels, cascade.uses_color), cascade.stages.parents
    height, width = pixels.shape[:2]
    pyramid = create_pyramid(
        cascade, (width, height), options.scale_factor, options.min_size, options.max_size, options.scaling
    )
    window_count = textured_count = count_windows(pyramid.levels)
    if cascade.classifiers.rejects_flat_windows:
        textured_count = _count_textured_windows(cascade, pyramid, planes, options.threads)

    cell_size = max(math.ceil(max(width, height) / _MAX_MAP_SIDE), 1)
    depth_map = np.zeros((math.ceil(height / cell_size), math.ceil(width / cell_size)), np.int64)
    depths, is_last = cascade.stages.compute_depths(), cascade.stages.is_leaf
    passed_counts, accepted_count = np.zeros(len(parents), np.int64), 0
    for hits in _scan_in_parts(cascade, pyramid, planes, options.threads):
        stages = hits.stages
        passed_counts += np.bincount(stages, minlength=len(parents))
        accepted_count += len(hits[is_last[stages]].select_distinct_windows())
        for level in np.unique(hits.levels):
            is_on_level = hits.levels == level
            _paint_depths(depth_map, cell_size, pyramid, hits[is_on_level], depths[stages[is_on_level]])
    return Trace(
        pixels,
        window_count,
        window_count - textured_count,
        np.append(passed_counts, textured_count)[parents],
        passed_counts,
        accepted_count,
        depth_map,
        cell_size,
        len(detector.find_candidates(pixels)),
        detector.detect(pixels),
    )
