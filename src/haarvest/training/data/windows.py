"""The windows of a scene that a cascade accepts: their boxes, their margins and their exact pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.detection.merging import REFERENCE_SCALE_FACTOR, apply_branch_sizes
from haarvest.imaging.resize import CHUNK_WIDTH, resize_region
from haarvest.jit import kernel, make_read_only
from haarvest.scan.pyramid import Pyramid, create_pyramid
from haarvest.scan.scanner import HIT_COLUMN, HIT_LEVEL, HIT_ROW, HIT_SCORE, HIT_STAGE, count_windows, get_scanner
from haarvest.scan.tiles import LEVEL_HEIGHT, LEVEL_WIDTH


@kernel
def _cut_windows(
    image: NDArray[np.uint8], rows: NDArray[np.int64], extent: tuple[int, int], samples: NDArray[np.uint8]
) -> None:
    """A row is (sample index, level width, level height, x, y)."""
    for i in range(len(rows)):
        region = rows[i, 3], rows[i, 4], extent[0], extent[1]
        resize_region(image, (rows[i, 1], rows[i, 2]), region, samples[rows[i, 0]])


class SceneHits(NamedTuple):
    """The `hits` of `cascade` on the `pyramid` of the gray image `pixels`, as the scan returns them."""

    cascade: Cascade
    pixels: NDArray[np.uint8]
    pyramid: Pyramid
    hits: NDArray[np.float64]

    @property
    def scanned_count(self) -> int:
        return count_windows(self.pyramid.levels)

    @property
    def stages(self) -> NDArray[np.intp]:
        """The leaf stage that accepted each hit."""
        return self.hits[:, HIT_STAGE].astype(np.intp)

    @property
    def margins(self) -> NDArray[np.float64]:
        """Each hit's score minus the threshold of its leaf stage."""
        return self.hits[:, HIT_SCORE] - self.cascade.stages.thresholds[self.stages]

    def select_rows(self, rows: NDArray[np.intp]) -> SceneHits:
        return self._replace(hits=self.hits[rows])

    def compute_boxes(self) -> NDArray[np.float64]:
        return apply_branch_sizes(self.cascade, self.pyramid.compute_boxes(self.hits), self.stages).astype(np.float64)

    def cut_samples(self) -> NDArray[np.uint8]:
        """Return the (N, height, width) pixels that the scan read for each hit."""
        pyramid, layout = self.pyramid, get_scanner(self.cascade, 2).layout
        (width, height), levels = layout.extent, self.hits[:, HIT_LEVEL].astype(np.intp)
        samples = np.empty((len(levels), height, -(-width // CHUNK_WIDTH) * CHUNK_WIDTH), np.uint8)
        corners = self.hits[:, [HIT_COLUMN, HIT_ROW]].astype(np.int64) * pyramid.steps[levels, None] - layout.border
        rows = np.column_stack(
            [np.arange(len(levels)), pyramid.levels[levels, LEVEL_WIDTH : LEVEL_HEIGHT + 1], corners]
        )
        for octave, source in enumerate(pyramid.create_octaves(self.pixels) if len(levels) else []):
            _cut_windows(make_read_only(source), rows[pyramid.octaves[levels] == octave], layout.extent, samples)
        return np.ascontiguousarray(samples[:, :, :width])


def scan_scene(
    cascade: Cascade,
    pixels: NDArray[np.uint8],
    scale: float,
    scale_factor: float = REFERENCE_SCALE_FACTOR,
    mask: NDArray[np.bool_] | None = None,
) -> SceneHits:
    """Scan `pixels` from an enlargement by `scale` down. The pyramid of an OpenCV model never enlarges."""
    classifiers = cascade.classifiers
    width, height = classifiers.object_size if isinstance(classifiers, ChannelTables) else (1, 1)
    pyramid = create_pyramid(cascade, (pixels.shape[1], pixels.shape[0]), scale_factor, (width / scale, height / scale))
    return SceneHits(cascade, pixels, pyramid, pyramid.scan(cascade, pixels, mask))
