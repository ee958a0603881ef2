"""Classification of single windows. They are tiled into one image, of which the scan visits only their positions."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.errors import ImageError
from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.scan.scanner import ScanJob, create_levels, get_scanner, run_scan

_STEP = 2
_SHEET_PIXELS = 2**22


class WindowResults(NamedTuple):
    """What a cascade makes of N windows.

    Attributes:
        depths: (N,) numbers of stages passed, along the deepest branch.
        margins: (N,) the last stage's sum minus its threshold, along the best branch; -inf if rejected.
    """

    depths: NDArray[np.int64]
    margins: NDArray[np.float64]


def classify_windows(cascade: Cascade, windows: NDArray[np.uint8], thread_count: int = 1) -> WindowResults:
    """Run `cascade` on (N, height, width) `windows` of the scanner's extent, or (N, 3, height, width) planes."""
    scanner, stages = get_scanner(cascade, _STEP, reports_every_stage=True), cascade.stages
    (width, height), (left, top) = scanner.extent, scanner.border
    stage_depths, is_leaf = stages.compute_depths(), stages.is_leaf

    # Each cell starts where a window's extent does, which is `border` before a multiple of the step.
    cell_width, cell_height = width + left % _STEP, height + top % _STEP
    cell_width, cell_height = cell_width + cell_width % _STEP, cell_height + cell_height % _STEP
    x, y = left % _STEP, top % _STEP
    results = WindowResults(np.zeros(len(windows), np.int64), np.full(len(windows), -np.inf))
    side = max(math.isqrt(min(len(windows), _SHEET_PIXELS // (cell_width * cell_height))), 1)
    for start in range(0, len(windows), side * side):
        batch = windows[start : start + side * side]
        rows, columns = np.divmod(np.arange(len(batch)), side)
        sheet = np.zeros((*batch.shape[1:-2], rows[-1] + 1, cell_height, side, cell_width), np.uint8)
        sheet[..., rows, y : y + height, columns, x : x + width] = batch
        mask = np.zeros(sheet.shape[-4:], np.bool_)
        mask[rows, y + height // 2, columns, x + width // 2] = True
        shape = (len(mask) * cell_height, side * cell_width)
        sizes = np.array([shape[::-1]])
        levels = create_levels(sizes, (sizes - (width - left, height - top)) // _STEP + 1)
        job = ScanJob(scanner, sheet.reshape(-1, *shape), levels)
        hits = run_scan([job], mask.reshape(shape), thread_count)
        columns, rows = ((hits.positions * _STEP - (left, top)) // (cell_width, cell_height)).T
        indices, is_final = start + rows * side + columns, is_leaf[hits.stages]
        np.maximum.at(results.depths, indices, stage_depths[hits.stages])
        margins = hits[is_final].compute_margins(stages) / cascade.classifiers.score_scale
        np.maximum.at(results.margins, indices[is_final], np.fmax(margins, 0))
    return results


def score_crops(cascade: Cascade, crops: Iterable[ImageLike], thread_count: int) -> NDArray[np.float32]:
    """See `Detector.score_windows`."""
    extent = get_scanner(cascade, _STEP, reports_every_stage=True).extent

    def resize_crops(stack: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if 0 in stack.shape[1:]:
            raise ImageError(f"a crop of shape {stack.shape[1:]} is empty")
        sizes = np.tile(stack.shape[:-3:-1], (len(stack), 1))
        matrices = create_crop_matrices(sizes / 2, sizes / cascade.box_size, 0, extent)
        return warp_crops(stack, matrices, extent, np.arange(len(stack)))

    if isinstance(crops, np.ndarray) and crops.ndim == 3 and crops.dtype == np.uint8 and crops.shape[2] > 4:
        if cascade.uses_color:
            raise ImageError("crops is a stack of gray images, but the model relies on color")
        windows = resize_crops(crops)
    elif isinstance(crops, str) or not isinstance(crops, Iterable) or getattr(crops, "ndim", 4) < 4:
        raise ImageError("crops must be a sequence of images or a uint8 stack of them; put a single crop in a list")
    else:
        stacks = [resize_crops(convert_to_planes(convert_to_array(crop), cascade.uses_color)[None]) for crop in crops]
        windows = np.concatenate(stacks or [np.empty((0, extent[1], extent[0]), np.uint8)])
    depths, margins = classify_windows(cascade, windows, thread_count)
    odds = np.minimum(margins.clip(0), 1e9)
    return (np.where(margins >= 0, 1 + odds / (odds + 1), depths / len(cascade.stages)) / 2).astype(np.float32)
