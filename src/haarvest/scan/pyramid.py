"""Image pyramids: which levels to scan, and where their windows lie in the image."""

import abc
import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import CELL_SIZE
from haarvest.errors import ParameterError
from haarvest.imaging.resize import halve_planes
from haarvest.jit import kernel, make_read_only
from haarvest.scan.hits import HIT_COLUMN, HIT_LEVEL, Hits
from haarvest.scan.scanner import (
    ScanJob,
    count_useful_threads,
    count_windows,
    get_scanner,
    run_scan,
)
from haarvest.scan.tiles import COLUMN_COUNT, END_ROW, FIRST_ROW, LEVEL_HEIGHT, LEVEL_WIDTH
lazy from haarvest.scan.evaluators.tables import compute_overhang

type Size = tuple[float, float]

MAX_LEVEL_COUNT = 10_000
MAX_LEVEL_PIXELS = 2**32
_STRIPE_WIDTH = 32


class _Run(NamedTuple):
    """Consecutive levels that share a scanner and a source image."""

    step: int
    octave: int
    window_size: tuple[int, int]
    levels: NDArray[np.int64]


@dataclasses.dataclass(frozen=True, eq=False)
class Pyramid(abc.ABC):
    """The levels of one image size, largest first.

    Attributes:
        levels: Rows of (index, width, height, column count, first row, end row).
        steps: Level pixels between adjacent windows.
        octaves: A level is resized from the image after this many halvings.
        window_sizes: (L, 2): the window on each level. It differs from the model's only for `scaling="window"`.
        scales: (L, 2) image pixels per level pixel, in x and y.
    """

    levels: NDArray[np.int64]
    steps: NDArray[np.int64]
    octaves: NDArray[np.int64]
    window_sizes: NDArray[np.int64]
    scales: NDArray[Any]

    @abc.abstractmethod
    def compute_boxes(self, hits: Hits) -> NDArray[Any]:
        """Return the unclipped (x0, y0, x1, y1) of `hits`."""

    @functools.cached_property
    def _runs(self) -> list[_Run]:
        keys = list(
            zip(self.steps.tolist(), self.octaves.tolist(), map(tuple, self.window_sizes.tolist()), strict=True)
        )
        starts = [index for index, key in enumerate(keys) if index == 0 or key != keys[index - 1]]
        levels, ends = make_read_only(self.levels), [*starts[1:], None]
        runs = [_Run(*keys[start], levels[start:end]) for start, end in zip(starts, ends, strict=False)]
        return [run for run in runs if count_windows(run.levels)]

    @functools.cached_property
    def _max_thread_count(self) -> int:
        return count_useful_threads(self.levels)

    @functools.lru_cache(256)  # noqa: B019 (pyramids are small, and cached themselves)
    def select_part(self, index: int, count: int) -> Self:
        """Return the `index`-th of `count` runs of window rows with about equal numbers of windows."""
        levels = self.levels.copy()
        column_counts, row_counts = levels[:, COLUMN_COUNT].clip(1), levels[:, END_ROW] - levels[:, FIRST_ROW]
        sizes = column_counts * row_counts
        bounds = np.array([[index], [index + 1]]) * sizes.sum() // count - (sizes.cumsum() - sizes)
        levels[:, FIRST_ROW:] = (levels[:, FIRST_ROW] + (bounds // column_counts).clip(0, row_counts)).T
        return dataclasses.replace(self, levels=levels)

    def create_octaves(self, planes: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Return `planes` and the halvings of it that levels are resized from."""
        images = [planes]
        for _ in range(self._runs[-1].octave if self._runs else 0):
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
        images = self.create_octaves(planes)
        jobs = [
            ScanJob(get_scanner(cascade, step, size, reports_every_stage=reports_every_stage), images[octave], levels)
            for step, octave, size, levels in self._runs
        ]
        return run_scan(jobs, mask, min(thread_count, self._max_thread_count))


@kernel
def _fill_opencv_boxes(
    hits: NDArray[np.float64],
    steps: NDArray[np.int64],
    window_sizes: NDArray[np.int64],
    scales: NDArray[np.float32],
    boxes: NDArray[np.int64],
) -> None:
    for index in range(len(hits)):
        level = int(hits[index, HIT_LEVEL])
        for axis in range(2):
            start = np.rint(np.float32(hits[index, HIT_COLUMN - axis] * steps[level]) * scales[level, axis])
            size = np.rint(np.float32(window_sizes[level, axis]) * scales[level, axis])
            boxes[index, axis], boxes[index, axis + 2] = start, int(start) + int(size)


@dataclasses.dataclass(frozen=True, eq=False)
class OpenCvPyramid(Pyramid):
    """The levels of `detectMultiScale`. Boxes are integers, rounded from float32 products with `scales`."""

    @override
    def compute_boxes(self, hits: Hits) -> NDArray[np.int64]:
        boxes = np.empty((len(hits), 4), np.int64)
        _fill_opencv_boxes(np.ascontiguousarray(hits.records), self.steps, self.window_sizes, self.scales, boxes)
        return boxes


@dataclasses.dataclass(frozen=True, eq=False)
class NativePyramid(Pyramid):
    """The levels of a native model, whose windows overhang the image and contain the reported box.

    Attributes:
        first_boxes: (L, 2, 2): the corners of the box of each level's first window, in level pixels.
    """

    first_boxes: NDArray[np.float64]

    @override
    def compute_boxes(self, hits: Hits) -> NDArray[np.float64]:
        levels, origins = hits.levels, hits.positions[:, None] * CELL_SIZE
        boxes: NDArray[np.float64] = (origins + self.first_boxes[levels]) * self.scales[levels, None]
        return boxes.reshape(-1, 4)


def _count_levels(size_ratio: float, scale_factor: float) -> int:
    """Return the number of powers of `scale_factor` from 1 to `size_ratio`."""
    count = max(math.floor(math.log(size_ratio) / math.log(scale_factor) + 1e-9) + 1, 0)
    if count > MAX_LEVEL_COUNT:
        raise ParameterError(f"scale_factor={scale_factor} gives {count} levels; the limit is {MAX_LEVEL_COUNT}")
    return count


def create_levels(sizes: NDArray[np.int64], window_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return levels in which every window is scanned. `sizes` and `window_counts` are rows of (x, y)."""
    levels = np.zeros((len(sizes), 6), np.int64)
    levels[:, 0], levels[:, LEVEL_WIDTH : LEVEL_HEIGHT + 1] = np.arange(len(sizes)), sizes
    levels[:, COLUMN_COUNT :: END_ROW - COLUMN_COUNT] = np.maximum(window_counts, 0)
    return levels


def _split_scales(
    scales: NDArray[Any], window_size: tuple[int, int], unit: int, scaling: str
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return each level's scale, and its window size in multiples of `unit`, whose product covers `scales`."""
    if scaling == "image" or not len(scales):
        return scales, np.tile(window_size, (len(scales), 1))
    base = min(scales[0], 1)
    level_scales = base * 2 ** np.floor(np.log2(scales / base))
    return level_scales, np.rint(np.outer(scales / level_scales, window_size) / unit).astype(np.int64) * unit


def _find_octaves(scales: NDArray[Any]) -> NDArray[np.int64]:
    """Choose the halvings that leave a reduction below 2, which bilinear interpolation does without aliasing."""
    octaves: NDArray[np.int64] = np.log2(np.maximum(scales, 1)).astype(np.int64)
    return octaves


@functools.lru_cache(256)
def _create_opencv_pyramid(
    window_size: tuple[int, int],
    image_size: tuple[int, int],
    scale_factor: float,
    min_size: Size,
    max_size: Size,
    scaling: str,
) -> OpenCvPyramid:
    (width, height), (window_width, window_height) = image_size, window_size
    _count_levels(min((width + 1) / window_width, (height + 1) / window_height), scale_factor)
    exact_scales, scale = [], 1.0
    while scale <= width and round(window_width * scale) <= width and round(window_height * scale) <= height:
        exact_scales.append(scale)
        scale *= scale_factor
    scales = np.array(exact_scales, np.float32)
    box_sizes = np.rint(scales[:, None] * np.array(window_size, np.float32))
    is_kept = ((box_sizes >= min_size) & (box_sizes <= np.minimum(max_size, image_size))).all(axis=1)
    if len(scales) and not is_kept.any():
        is_kept[np.square(box_sizes - min_size).sum(axis=1).argmin()] = True
    scales, window_sizes = _split_scales(scales[is_kept], window_size, 1, scaling)

    steps = 2 - ((scales >= 2) & (scaling == "image"))
    sizes = np.rint(np.array(image_size, np.float32) / scales[:, None]).astype(np.int64)
    spans = sizes - window_sizes
    window_counts = spans // steps[:, None] + 1
    if len(scales) and scaling == "image":  # OpenCV's division into stripes loses the last row when they fit exactly.
        stripe_count = max(-(-(spans[0, 0] + 1) // _STRIPE_WIDTH), 1)
        window_counts[:, 1] -= (steps == 2) & (spans[:, 1] > 0) & (spans[:, 1] % (2 * stripe_count) == 0)
    octaves = np.zeros_like(steps) if scaling == "image" else _find_octaves(scales)
    return OpenCvPyramid(create_levels(sizes, window_counts), steps, octaves, window_sizes, np.c_[scales, scales])


@functools.lru_cache(256)
def _create_native_pyramid(
    window_size: tuple[int, int],
    object_size: Size,
    image_size: tuple[int, int],
    scale_factor: float,
    min_size: Size,
    max_size: Size,
    scaling: str,
) -> NativePyramid:
    fitting_scale = np.divide(image_size, window_size - 2 * np.array(compute_overhang(window_size))).min()
    last_scale = np.divide(max_size, object_size).min()
    first_scale = min(np.divide(min_size, object_size).max(), last_scale)
    if image_size[0] * image_size[1] > MAX_LEVEL_PIXELS * first_scale**2:
        raise ParameterError(
            f"min_size={min_size} enlarges the {image_size[0]}x{image_size[1]} image past {MAX_LEVEL_PIXELS} pixels"
        )
    level_count = _count_levels(min(last_scale, fitting_scale) / first_scale, scale_factor) if fitting_scale else 0
    box_scales = first_scale * scale_factor ** np.arange(level_count)
    scales, window_sizes = _split_scales(box_scales, window_size, CELL_SIZE, scaling)
    overhangs = np.array([compute_overhang(size) for size in window_sizes.tolist()], np.int64).reshape(-1, 2)
    sizes = np.rint(image_size / scales[:, None]).astype(np.int64).clip(1)
    window_counts = (sizes + 2 * overhangs - window_sizes) // CELL_SIZE + 1
    centers, half_sizes = window_sizes / 2 - overhangs, window_sizes / window_size * object_size / 2
    return NativePyramid(
        create_levels(sizes, window_counts),
        np.full(level_count, CELL_SIZE),
        _find_octaves(scales),
        window_sizes,
        image_size / sizes,
        np.stack([centers - half_sizes, centers + half_sizes], axis=1),
    )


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
    request = (image_size, scale_factor, min_size, max_size, scaling)
    if cascade.is_native:
        return _create_native_pyramid(cascade.window_size, cascade.box_size, *request)
    return _create_opencv_pyramid(cascade.window_size, *request)
