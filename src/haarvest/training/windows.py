"""The windows of a scene that a cascade accepts: their boxes, their margins and their exact pixels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import CELL_SIZE, ChannelTables
from haarvest.detection.layout import Layout, create_layout
from haarvest.detection.merging import REFERENCE_SCALE_FACTOR
from haarvest.detection.scan import (
    HIT_COLUMN,
    HIT_LEVEL,
    HIT_ROW,
    HIT_SCORE,
    HIT_STAGE,
    ScanJob,
    count_windows,
    get_scanner,
    run_scan,
)
from haarvest.detection.tiles import COLUMN_COUNT, END_ROW, LEVEL_HEIGHT, LEVEL_WIDTH
from haarvest.imaging.resize import CHUNK_WIDTH, resize_region
from haarvest.jit import kernel, make_read_only
from haarvest.training.data import Geometry


@kernel
def _cut_windows(
    image: NDArray[np.uint8], rows: NDArray[np.int64], extent: tuple[int, int], samples: NDArray[np.uint8]
) -> None:
    """A row is (sample index, level width, level height, x, y)."""
    for i in range(len(rows)):
        region = rows[i, 3], rows[i, 4], extent[0], extent[1]
        resize_region(image, (rows[i, 1], rows[i, 2]), region, samples[rows[i, 0]])


class SceneWindows(NamedTuple):
    """Windows on the pyramid of one image.

    Attributes:
        layout: The step, the extent and the border of the windows.
        sources: The images that the levels are resized from: the scene, then its halvings.
        levels: As the scan takes them.
        source_indices: The source of each level.
        positions: (N, 3) rows of (level, row, column).
        margins: (N,) scores minus the threshold of the last stage.
    """

    layout: Layout
    sources: list[NDArray[np.uint8]]
    levels: NDArray[np.int64]
    source_indices: NDArray[np.intp]
    positions: NDArray[np.int64]
    margins: NDArray[np.float64]

    @property
    def scanned_count(self) -> int:
        return count_windows(self.levels)

    def select_rows(self, rows: NDArray[np.intp]) -> SceneWindows:
        return self._replace(positions=self.positions[rows], margins=self.margins[rows])

    def _get_placements(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each window's level size, and the top left corner of its extent on that level."""
        sizes = self.levels[self.positions[:, 0], LEVEL_WIDTH : LEVEL_HEIGHT + 1]
        return sizes, self.positions[:, :0:-1] * self.layout.step - self.layout.border

    def compute_boxes(self, object_size: tuple[float, float]) -> NDArray[np.float64]:
        """Return the box, in the scene, of the object that is centered in each window."""
        sizes, corners = self._get_placements()
        centers, radius = corners + np.array(self.layout.extent) / 2, np.array(object_size) / 2
        scales = self.sources[0].shape[::-1] / sizes
        return np.hstack([(centers - radius) * scales, (centers + radius) * scales])

    def cut_samples(self) -> NDArray[np.uint8]:
        """Return the (N, height, width) pixels that the scan reads for each window."""
        width, height = self.layout.extent
        samples = np.empty((len(self.positions), height, -(-width // CHUNK_WIDTH) * CHUNK_WIDTH), np.uint8)
        rows = np.column_stack([np.arange(len(samples)), *self._get_placements()])
        source_indices = self.source_indices[self.positions[:, 0]]
        for index, source in enumerate(self.sources):
            _cut_windows(make_read_only(source), rows[source_indices == index], self.layout.extent, samples)
        return np.ascontiguousarray(samples[:, :, :width])


def _create_pyramid(pixels: NDArray[np.uint8], layout: Layout, scale: float, halves_source: bool) -> SceneWindows:
    image_size = np.array(pixels.shape[::-1])
    min_level_size = np.array(layout.extent) - 2 * np.array(layout.border)
    level_count = math.floor(math.log(((image_size * scale + 0.49) / min_level_size).min(), REFERENCE_SCALE_FACTOR)) + 1
    scales = scale / REFERENCE_SCALE_FACTOR ** np.arange(level_count)
    sizes = np.maximum(np.rint(scales[:, None] * image_size).astype(np.int64), min_level_size)
    counts = (sizes - min_level_size) // layout.step + 1
    levels = np.column_stack([np.arange(len(sizes)), sizes, counts[:, 0], np.zeros(len(sizes), np.int64), counts[:, 1]])
    source_indices = np.floor(-np.log2(scales) * halves_source).clip(0).astype(np.intp)
    sources = [pixels]
    while len(sources) <= source_indices.max(initial=0):
        sources.append(np.asarray(Image.fromarray(sources[-1]).reduce(2)))
    return SceneWindows(layout, sources, levels, source_indices, np.empty((0, 3), np.int64), np.empty(0))


def find_windows(cascade: Cascade, pixels: NDArray[np.uint8], scale: float) -> SceneWindows:
    """Scan the pyramid whose first level is `pixels` enlarged by `scale`, and return the hits."""
    scanner = get_scanner(cascade, CELL_SIZE)
    pyramid = _create_pyramid(pixels, scanner.layout, scale, isinstance(cascade.classifiers, ChannelTables))
    hits = run_scan(
        [
            ScanJob(scanner, source, pyramid.levels[pyramid.source_indices == i])
            for i, source in enumerate(pyramid.sources)
        ]
    )
    margins = hits[:, HIT_SCORE] - cascade.stages.thresholds[hits[:, HIT_STAGE].astype(np.intp)]
    return pyramid._replace(positions=hits[:, [HIT_LEVEL, HIT_ROW, HIT_COLUMN]].astype(np.int64), margins=margins)


def draw_windows(
    geometry: Geometry, pixels: NDArray[np.uint8], scale: float, count: int, rng: np.random.Generator
) -> SceneWindows:
    """Return up to `count` distinct random windows of that pyramid, as the hits of a cascade with no stages."""
    layout = create_layout(CELL_SIZE, geometry.sample_size, (geometry.halo, geometry.halo))
    pyramid = _create_pyramid(pixels, layout, scale, geometry.halo > 0)
    starts = np.cumsum([0, *pyramid.levels[:, COLUMN_COUNT] * pyramid.levels[:, END_ROW]])
    indices = rng.choice(starts[-1], min(count, starts[-1]), replace=False)
    levels = starts.searchsorted(indices, "right") - 1
    positions = np.column_stack([levels, *np.divmod(indices - starts[levels], pyramid.levels[levels, COLUMN_COUNT])])
    return pyramid._replace(positions=positions, margins=np.zeros(len(positions)))
