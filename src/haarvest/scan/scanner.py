"""The scan from Python: every window of some pyramid levels through a cascade, on several threads."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.entries import get_lane_count, load_entry
from haarvest.flat import PLANES, Target, align_size, pack_section
from haarvest.scan.hits import Hits
from haarvest.scan.levels import SORT_BYTES, write_order
from haarvest.scan.memory import Memory, acquire_workspace, copy_to_memory, release_workspace, run_in_threads
from haarvest.scan.sections import describe_scanner
from haarvest.scan.structs import HIT, LEVEL, MAX_HIT_COUNT, MIN_WINDOWS_PER_THREAD, SCAN, SCAN_ENTRIES, SCANNER

LEVEL_INDEX, LEVEL_WIDTH, LEVEL_HEIGHT, COLUMN_COUNT, FIRST_ROW, END_ROW = range(6)
"""The columns of a level: its index for the caller, its size in pixels, and the windows to scan."""
_MAX_INITIAL_HIT_COUNT = 2**22


class Scanner:
    """A `SCANNER` in memory.

    Attributes:
        extent: (width, height) of the pixels that a window reads.
        border: (x, y) by which the first window's extent starts before the level.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields, self.memory = fields, copy_to_memory(pack_section(SCANNER, **fields))
        self.extent: tuple[int, int] = self.fields["extent_width"], self.fields["extent_height"]
        self.border: tuple[int, int] = self.fields["border_x"], self.fields["border_y"]


_scanners: weakref.WeakKeyDictionary[Cascade, dict[object, Scanner]] = weakref.WeakKeyDictionary()


def get_scanner(
    cascade: Cascade, step: int, window_size: tuple[int, int] | None = None, *, reports_every_stage: bool = False
) -> Scanner:
    """Return the cached result of `describe_scanner` for this machine."""
    size = window_size or cascade.window_size
    scanners = _scanners.get(cascade) or _scanners.setdefault(cascade, {})
    if (key := (step, size, reports_every_stage)) not in scanners:
        fields = describe_scanner(
            cascade, step, size, Target(get_lane_count()), reports_every_stage=reports_every_stage
        )
        scanners.setdefault(key, Scanner(fields))
    return scanners[key]


class ScanJob(NamedTuple):
    """Levels that share a scanner and are resized from one gray image, or its planes.

    A level is a row of (index, width, height, column count, first row, end row).
    """

    scanner: Scanner
    image: NDArray[np.uint8]
    levels: NDArray[np.int64]
    initial_scores: NDArray[Any] | int = 0


def create_levels(sizes: NDArray[np.int64], window_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return levels in which every window is scanned. `sizes` and `window_counts` are rows of (x, y)."""
    levels = np.zeros((len(sizes), 6), np.int64)
    levels[:, 0], levels[:, LEVEL_WIDTH : LEVEL_HEIGHT + 1] = np.arange(len(sizes)), sizes
    levels[:, COLUMN_COUNT :: END_ROW - COLUMN_COUNT] = np.maximum(window_counts, 0)
    return levels


def count_windows(levels: NDArray[np.int64]) -> int:
    """Return the number of windows on `levels`."""
    return int(levels[:, COLUMN_COUNT] @ (levels[:, END_ROW] - levels[:, FIRST_ROW]))


def _describe_planes(array: NDArray[np.uint8] | NDArray[np.bool_]) -> NDArray[np.void]:
    """Return the `PLANES` of a C-contiguous (H, W) or (P, H, W) array."""
    height, width = array.shape[-2:]
    return np.array((array.ctypes.data, width, height, width, width * height, array.size // (width * height)), PLANES)


def _find_hits(
    jobs: Sequence[ScanJob], levels: NDArray[np.void], thread_count: int, capacity: int
) -> tuple[Memory, NDArray[np.void] | None]:
    """Return a workspace and the unsorted hits in it, or `None` if they exceed `capacity`."""
    scratch_size = max(job.scanner.fields["scratch_size"] for job in jobs)
    start = align_size(SCAN.itemsize) + thread_count * scratch_size
    workspace = acquire_workspace(start + capacity * HIT.itemsize)
    scan, hits = workspace.bytes[: SCAN.itemsize].view(SCAN), workspace.address + start
    scan[0] = 0, 0, hits, capacity, levels.ctypes.data, len(levels), hits - thread_count * scratch_size, scratch_size
    for kind in {job.scanner.fields["kind"] for job in jobs}:
        scan["next_task"] = 0
        run_in_threads(load_entry(SCAN_ENTRIES[kind]), workspace, thread_count, (jobs, levels))
    count = int(scan["hit_count"][0])
    return workspace, workspace.bytes[start:][: count * HIT.itemsize].view(HIT) if count <= capacity else None


def run_scan(jobs: Sequence[ScanJob], mask: NDArray[np.bool_] | None = None, thread_count: int = 1) -> Hits:
    """Return the hits of `jobs`, sorted by level, row, column and stage. The jobs' levels are in ascending order.

    A window is a hit once for each leaf stage that it passes. Only windows whose centers are in `mask`, stretched
    over the image, are scanned.
    """
    if not jobs:
        return Hits(np.empty(0, HIT))
    jobs = [job._replace(image=np.ascontiguousarray(job.image)) for job in jobs]
    rows = np.concatenate([job.levels for job in jobs])
    levels, start = np.zeros(len(rows), LEVEL), 0
    for name, column in zip(("width", "height", "column_count", "first_row", "end_row"), rows.T[1:], strict=True):
        levels[name] = column
    for scanner, image, job_levels, initial_scores in jobs:
        run, source, start = levels[start : start + len(job_levels)], _describe_planes(image), start + len(job_levels)
        assert source["count"] >= scanner.fields["pixel_plane_count"]
        run["scanner"], run["source"], run["initial_score"] = scanner.memory.address, source, initial_scores
    if mask is not None:
        levels["mask"] = _describe_planes(mask := np.ascontiguousarray(mask))
    thread_count = min(thread_count, count_windows(rows) // MIN_WINDOWS_PER_THREAD + 1)
    capacity = min(count_windows(rows) * jobs[0].scanner.fields["segment_count"], _MAX_INITIAL_HIT_COUNT)
    while True:
        workspace, hits = _find_hits(jobs, levels, thread_count, capacity)
        if hits is not None:
            break
        if (capacity := 4 * capacity) > MAX_HIT_COUNT:
            raise MemoryError(f"the scan has more than {MAX_HIT_COUNT} hits")
    order, scratch = np.empty(len(hits), np.int32), np.empty(len(hits) * SORT_BYTES, np.uint8)
    write_order(levels.view(np.uint8), hits.view(np.uint8), order, scratch)
    records = hits.take(order)
    release_workspace(workspace)
    records["level"] = rows[records["level"], LEVEL_INDEX]
    return Hits(records)
