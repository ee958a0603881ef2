"""The windows of a scene that a cascade accepts: their boxes, their margins and their exact pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.detection.merging import REFERENCE_SCALE_FACTOR
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.imaging.resize import resize_regions
from haarvest.scan.hits import Hits
from haarvest.scan.pyramid import Pyramid, create_pyramid
from haarvest.scan.scanner import LEVEL_HEIGHT, LEVEL_WIDTH, count_windows, get_scanner


class SceneHits(NamedTuple):
    """The `hits` of `cascade` on the `pyramid` of the gray or RGB image `pixels`, as the scan returns them."""

    cascade: Cascade
    pixels: NDArray[np.uint8]
    pyramid: Pyramid
    hits: Hits

    @property
    def scanned_count(self) -> int:
        return count_windows(self.pyramid.levels)

    @property
    def margins(self) -> NDArray[np.float64]:
        """Each hit's score minus the threshold of its leaf stage."""
        return self.hits.compute_margins(self.cascade.stages)

    def select_rows(self, rows: NDArray[np.intp]) -> SceneHits:
        return self._replace(hits=self.hits[rows])

    def compute_boxes(self) -> NDArray[np.float64]:
        return self.cascade.apply_branch_sizes(self.pyramid.compute_boxes(self.hits), self.hits.stages).astype(
            np.float64
        )

    def cut_samples(self, is_color: bool = False) -> NDArray[np.uint8]:
        """Return the window that the scan read for each hit, as `convert_to_planes` gives it."""
        pyramid, scanner = self.pyramid, get_scanner(self.cascade, 2)
        levels = self.hits.levels
        sizes = pyramid.levels[levels, LEVEL_WIDTH : LEVEL_HEIGHT + 1]
        corners = self.hits.positions * pyramid.steps[levels, None] - scanner.border
        planes = convert_to_planes(self.pixels, is_color)
        samples = np.empty((len(levels), *planes.shape[:-2], *scanner.extent[::-1]), np.uint8)
        for octave, source in enumerate(pyramid.create_octaves(planes) if len(levels) else []):
            rows = pyramid.octaves[levels] == octave
            samples[rows] = resize_regions(source, sizes[rows], corners[rows], scanner.extent)
        return samples


def scan_scene(
    cascade: Cascade,
    pixels: NDArray[np.uint8],
    scale: float,
    scale_factor: float = REFERENCE_SCALE_FACTOR,
    mask: NDArray[np.bool_] | None = None,
) -> SceneHits:
    """Scan `pixels` from an enlargement by `scale` down. The pyramid of an OpenCV model never enlarges."""
    width, height = cascade.box_size if cascade.is_native else (1, 1)
    pyramid = create_pyramid(cascade, (pixels.shape[1], pixels.shape[0]), scale_factor, (width / scale, height / scale))
    return SceneHits(
        cascade, pixels, pyramid, pyramid.scan(cascade, convert_to_planes(pixels, cascade.uses_color), mask)
    )
