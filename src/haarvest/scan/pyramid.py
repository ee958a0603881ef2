"""`Pyramid`: the levels of an image, for callers that need the hits themselves, such as training."""

import dataclasses
import functools
import itertools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.imaging.resize import halve_planes
from haarvest.scan.hits import Hits
from haarvest.scan.levels import Search, Size, write_boxes, write_levels, write_part
from haarvest.scan.scanner import COLUMN_COUNT, END_ROW, FIRST_ROW, ScanJob, get_scanner, run_scan
from haarvest.scan.structs import LEVEL, check_level_status


@dataclasses.dataclass(frozen=True, eq=False)
class Pyramid:
    """The `LEVEL` structs of one image size, largest first."""

    records: NDArray[np.void]
    is_native: bool

    @functools.cached_property
    def levels(self) -> NDArray[np.int64]:
        """Rows of (index, width, height, column count, first row, end row)."""
        columns = (self.records[name] for name in ("width", "height", "column_count", "first_row", "end_row"))
        return np.column_stack([np.arange(len(self.records)), *columns])

    @property
    def steps(self) -> NDArray[np.int64]:
        """Level pixels between adjacent windows."""
        return self.records["step"].astype(np.int64)

    @property
    def octaves(self) -> NDArray[np.int64]:
        """A level is resized from the image after this many halvings."""
        return self.records["octave"].astype(np.int64)

    @functools.cached_property
    def scanned_levels(self) -> list[tuple[int, int, int, tuple[int, int]]]:
        """The (index, step, octave, window size) of each level that has a window."""
        rows: list[Any] = self.records[["step", "octave", "window_width", "window_height"]].tolist()
        window_counts = self.levels[:, COLUMN_COUNT] * (self.levels[:, END_ROW] - self.levels[:, FIRST_ROW])
        return [
            (index, rows[index][0], rows[index][1], rows[index][2:]) for index in np.flatnonzero(window_counts).tolist()
        ]

    def compute_boxes(self, hits: Hits) -> NDArray[Any]:
        """Return the unclipped (x0, y0, x1, y1) of `hits`: floats for a native model, and otherwise integers."""
        boxes, records = np.empty((len(hits), 4)), np.ascontiguousarray(hits.records)
        write_boxes(self.records.view(np.uint8), records.view(np.uint8), self.is_native, boxes)
        return boxes if self.is_native else boxes.astype(np.int64)

    def select_part(self, index: int, count: int) -> Self:
        """Return the `index`-th of `count` runs of window rows with about equal numbers of windows."""
        records = self.records.copy()
        write_part(records.view(np.uint8), len(records), index, count)
        return type(self)(records, self.is_native)

    def create_octaves(self, planes: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Return `planes` and the halvings of it that levels are resized from."""
        images = [planes]
        for _ in range(self.scanned_levels[-1][2] if self.scanned_levels else 0):
            images.append(halve_planes(images[-1]))
        return images

    def scan(
        self,
        cascade: Cascade,
        planes: NDArray[np.uint8],
        mask: NDArray[np.bool_] | None = None,
        thread_count: int = 1,
        *,
        reports_every_stage: bool = False,
    ) -> Hits:
        """Return the hits of `cascade` on `planes`, as `run_scan` does."""
        images, jobs = self.create_octaves(planes), []
        for (step, octave, size), run in itertools.groupby(self.scanned_levels, lambda level: level[1:]):
            scanner = get_scanner(cascade, step, size, reports_every_stage=reports_every_stage)
            indices = [level[0] for level in run]
            jobs.append(ScanJob(scanner, images[octave], self.levels[indices], self.records["initial_score"][indices]))
        return run_scan(jobs, mask, thread_count)


@functools.lru_cache(256)
def _create_pyramid(search: Search) -> Pyramid:
    count = write_levels(search, np.empty(0, np.uint8), 0)
    check_level_status(count, search.image_size, search.scale_factor, search.min_size)
    records = np.zeros(count, LEVEL)
    write_levels(search, records.view(np.uint8), count)
    return Pyramid(records, search.is_native)


def create_pyramid(
    cascade: Cascade,
    image_size: tuple[int, int],
    scale_factor: float,
    min_size: Size,
    max_size: Size = (math.inf, math.inf),
    scaling: str = "image",
) -> Pyramid:
    """Return the levels whose boxes are from `min_size` to `max_size`, or else the nearest one.

    Sizes are (width, height). A native model's first level has boxes of exactly `min_size`, and may enlarge the image.
    """
    box_size, min_size, max_size = ((float(x), float(y)) for x, y in (cascade.box_size, min_size, max_size))
    sizes = (
        cascade.window_size,
        box_size,
        cascade.tables.size_bias if cascade.is_native else 0,
        (int(image_size[0]), int(image_size[1])),
    )
    return _create_pyramid(
        Search(cascade.is_native, *sizes, float(scale_factor), min_size, max_size, scaling == "window")
    )
