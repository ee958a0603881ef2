"""Image pyramids: which levels to scan, and where their windows lie in the image."""

import abc
import dataclasses
import functools
import math
from typing import Any, Self, override

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import CELL_SIZE, ChannelTables
from haarvest.detection.scan import HIT_COLUMN, HIT_LEVEL, ScanJob, get_scanner, run_scan
from haarvest.detection.tiles import COLUMN_COUNT, END_ROW, FIRST_ROW, LEVEL_HEIGHT, LEVEL_WIDTH
from haarvest.errors import ParameterError
from haarvest.imaging.resize import resize_image
lazy from haarvest.detection.tables import compute_overhang

type Size = tuple[float, float]

MAX_LEVEL_COUNT = 10_000
MAX_LEVEL_PIXELS = 2**32
_STRIPE_WIDTH = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Pyramid(abc.ABC):
    """The levels of one image size, largest first.

    Attributes:
        levels: Rows of (index, width, height, column count, first row, end row).
        steps: Level pixels between adjacent windows.
        octaves: A level is resized from the image after this many halvings.
    """

    levels: NDArray[np.int64]
    steps: NDArray[np.int64]
    octaves: NDArray[np.int64]

    @abc.abstractmethod
    def compute_boxes(self, hits: NDArray[np.float64]) -> NDArray[Any]:
        """Return the unclipped (x0, y0, x1, y1) of `hits`, whose rows start with (level, row, column)."""

    @functools.cached_property
    def _runs(self) -> list[tuple[int, int, NDArray[np.int64]]]:
        """The (step, octave, levels) of each run of levels that share both."""
        keys = list(zip(self.steps.tolist(), self.octaves.tolist(), strict=True))
        starts = [index for index, key in enumerate(keys) if index == 0 or key != keys[index - 1]]
        runs = [(*keys[start], self.levels[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=False)]
        return [run for run in runs if (run[2][:, END_ROW] > run[2][:, FIRST_ROW]).any()]

    def select_part(self, index: int, count: int) -> Self:
        """Return the `index`-th of `count` runs of window rows with about equal numbers of windows."""
        levels = self.levels.copy()
        column_counts, row_counts = levels[:, COLUMN_COUNT].clip(1), levels[:, END_ROW] - levels[:, FIRST_ROW]
        sizes = column_counts * row_counts
        bounds = np.array([[index], [index + 1]]) * sizes.sum() // count - (sizes.cumsum() - sizes)
        levels[:, FIRST_ROW:] = (levels[:, FIRST_ROW] + (bounds // column_counts).clip(0, row_counts)).T
        return dataclasses.replace(self, levels=levels)

    def create_octaves(self, gray: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Return `gray` and the halvings of it that levels are resized from."""
        images = [gray]
        for _ in range(self._runs[-1][1] if self._runs else 0):
            height, width = images[-1].shape
            images.append(resize_image(images[-1], ((width + 1) // 2, (height + 1) // 2)))
        return images

    def scan(
        self,
        cascade: Cascade,
        gray: NDArray[np.uint8],
        mask: NDArray[np.bool_] | None = None,
        thread_count: int = 1,
        *,
        reports_every_stage: bool = False,
    ) -> NDArray[np.float64]:
        """Return the hits of `cascade` on `gray`, as `run_scan` does."""
        images = self.create_octaves(gray)
        jobs = [
            ScanJob(get_scanner(cascade, step, reports_every_stage=reports_every_stage), images[octave], levels)
            for step, octave, levels in self._runs
        ]
        return run_scan(jobs, mask, thread_count)


@dataclasses.dataclass(frozen=True, eq=False)
class OpenCvPyramid(Pyramid):
    """The levels of `detectMultiScale`. Boxes are integers, rounded from float32 products with `scales`."""

    scales: NDArray[np.float32]
    window_size: tuple[int, int]

    @override
    def compute_boxes(self, hits: NDArray[np.float64]) -> NDArray[np.int64]:
        levels = hits[:, HIT_LEVEL].astype(np.intp)
        xywh = np.empty((len(hits), 4), np.float32)
        xywh[:, :2], xywh[:, 2:] = hits[:, HIT_COLUMN:HIT_LEVEL:-1] * self.steps[levels, None], self.window_size
        boxes = np.rint(xywh * self.scales[levels, None]).astype(np.int64)
        boxes[:, 2:] += boxes[:, :2]
        return boxes


@dataclasses.dataclass(frozen=True, eq=False)
class NativePyramid(Pyramid):
    """The levels of a native model, whose windows overhang the image and contain the reported box.

    Attributes:
        scales: (L, 2) image pixels per level pixel, in x and y.
        first_box: The (x0, y0, x1, y1) of a level's first window, in level pixels.
    """

    scales: NDArray[np.float64]
    first_box: NDArray[np.float64]

    @override
    def compute_boxes(self, hits: NDArray[np.float64]) -> NDArray[np.float64]:
        origins = hits[:, None, HIT_COLUMN:HIT_LEVEL:-1] * CELL_SIZE
        scales = self.scales[hits[:, HIT_LEVEL].astype(np.intp), None]
        return ((origins + self.first_box.reshape(2, 2)) * scales).reshape(-1, 4)


def _count_levels(size_ratio: float, scale_factor: float) -> int:
    """Return the number of powers of `scale_factor` from 1 to `size_ratio`."""
    count = max(math.floor(math.log(size_ratio) / math.log(scale_factor) + 1e-9) + 1, 0)
    if count > MAX_LEVEL_COUNT:
        raise ParameterError(f"scale_factor={scale_factor} gives {count} levels; the limit is {MAX_LEVEL_COUNT}")
    return count


def _create_levels(sizes: NDArray[np.int64], window_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """`sizes` and `window_counts` are rows of (x, y)."""
    levels = np.zeros((len(sizes), 6), np.int64)
    levels[:, 0], levels[:, LEVEL_WIDTH : LEVEL_HEIGHT + 1] = np.arange(len(sizes)), sizes
    levels[:, COLUMN_COUNT :: END_ROW - COLUMN_COUNT] = np.maximum(window_counts, 0)
    return levels


@functools.lru_cache(256)
def _create_opencv_pyramid(
    window_size: tuple[int, int], image_size: tuple[int, int], scale_factor: float, min_size: Size, max_size: Size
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
    scales = scales[is_kept]

    steps = 2 - (scales >= 2)
    sizes = np.rint(np.array(image_size, np.float32) / scales[:, None]).astype(np.int64)
    spans = sizes - window_size
    window_counts = spans // steps[:, None] + 1
    if len(scales):  # OpenCV's division into stripes loses the last row when they fit exactly.
        stripe_count = max(-(-(spans[0, 0] + 1) // _STRIPE_WIDTH), 1)
        window_counts[:, 1] -= (steps == 2) & (spans[:, 1] > 0) & (spans[:, 1] % (2 * stripe_count) == 0)
    return OpenCvPyramid(_create_levels(sizes, window_counts), steps, np.zeros_like(steps), scales, window_size)


@functools.lru_cache(256)
def _create_native_pyramid(
    window_size: tuple[int, int],
    object_size: Size,
    image_size: tuple[int, int],
    scale_factor: float,
    min_size: Size,
    max_size: Size,
) -> NativePyramid:
    overhang = np.array(compute_overhang(window_size))
    fitting_scale = (np.divide(image_size, window_size - 2 * overhang)).min()
    last_scale = np.divide(max_size, object_size).min()
    first_scale = min(np.divide(min_size, object_size).max(), last_scale)
    if image_size[0] * image_size[1] > MAX_LEVEL_PIXELS * first_scale**2:
        raise ParameterError(
            f"min_size={min_size} enlarges the {image_size[0]}x{image_size[1]} image past {MAX_LEVEL_PIXELS} pixels"
        )
    level_count = _count_levels(min(last_scale, fitting_scale) / first_scale, scale_factor) if fitting_scale else 0
    scales = first_scale * scale_factor ** np.arange(level_count)
    sizes = np.rint(image_size / scales[:, None]).astype(np.int64)
    window_counts = (sizes + 2 * overhang - window_size) // CELL_SIZE + 1
    center = np.divide(window_size, 2) - overhang
    return NativePyramid(
        _create_levels(sizes, window_counts),
        np.full(level_count, CELL_SIZE),
        np.log2(np.maximum(scales, 1)).astype(np.int64),  # Bilinear reduction by less than 2 does not alias.
        image_size / sizes,
        np.concatenate([center - np.divide(object_size, 2), center + np.divide(object_size, 2)]),
    )


def create_pyramid(
    cascade: Cascade,
    image_size: tuple[int, int],
    scale_factor: float,
    min_size: Size,
    max_size: Size = (math.inf, math.inf),
) -> Pyramid:
    """Return the levels whose boxes are from `min_size` to `max_size`, or else the nearest one.

    Sizes are (width, height). A native model's first level has boxes of exactly `min_size`, and may enlarge the image.
    """
    if isinstance(cascade.classifiers, ChannelTables):
        object_size = cascade.classifiers.object_size
        return _create_native_pyramid(cascade.window_size, object_size, image_size, scale_factor, min_size, max_size)
    return _create_opencv_pyramid(cascade.window_size, image_size, scale_factor, min_size, max_size)
