"""The one scan: every window of some pyramid levels through a cascade, on several threads."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.jit import make_read_only
from haarvest.parallel import map_in_threads
from haarvest.scan.evaluators import compile_cascade
from haarvest.scan.hits import Hits
from haarvest.scan.plan import create_schedule
from haarvest.scan.survivors import create_workspace
from haarvest.scan.tiles import COLUMN_COUNT, END_ROW, FIRST_ROW, ScanState, create_scan_state, scan_bands

_NO_MASK = make_read_only(np.empty((0, 0), np.bool_))
_MIN_WINDOWS_PER_THREAD = 10_000


class Scanner:
    """A cascade compiled for one step and window size, with the memory of the threads that run it."""

    def __init__(self, cascade: Cascade, step: int, window_size: tuple[int, int], reports_every_stage: bool) -> None:
        self.layout, self.evaluator, self.program = compile_cascade(cascade, step, window_size)
        self.schedule = create_schedule(
            self.program,
            cascade.stages,
            skips_after_rejection=not cascade.is_native,
            reports_every_stage=reports_every_stage,
        )
        self._idle_states: list[ScanState] = []

    def scan_bands(
        self, image: NDArray[np.uint8], levels: NDArray[np.int64], mask: NDArray[np.bool_], counter: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Call the kernel with an idle workspace."""
        try:
            state = self._idle_states.pop()
        except IndexError:
            workspace = create_workspace(self.layout, self.program, self.schedule)
            state = create_scan_state(self.evaluator, self.layout, self.schedule, workspace)
        planes = make_read_only(image).reshape(-1, *image.shape[-2:])
        assert len(planes) >= self.program.image_plane_count
        hits = scan_bands(state, planes, make_read_only(levels), mask, counter)
        self._idle_states.append(state)
        return hits


_scanners: weakref.WeakKeyDictionary[Cascade, dict[object, Scanner]] = weakref.WeakKeyDictionary()


def get_scanner(
    cascade: Cascade, step: int, window_size: tuple[int, int] | None = None, *, reports_every_stage: bool = False
) -> Scanner:
    """Return the cached scanner. With `reports_every_stage`, a window is a hit once per stage that it passes.

    `window_size` enlarges the model's window, by a factor of up to 2.
    """
    key = (step, window_size or cascade.window_size, reports_every_stage)
    scanners = _scanners.get(cascade) or _scanners.setdefault(cascade, {})
    return scanners.get(key) or scanners.setdefault(key, Scanner(cascade, *key))


class ScanJob(NamedTuple):
    """Levels that share a scanner and are resized from one gray image.

    A level is a row of (index, width, height, column count, first row, end row).
    """

    scanner: Scanner
    image: NDArray[np.uint8]
    levels: NDArray[np.int64]


def count_windows(levels: NDArray[np.int64]) -> int:
    """Return the number of windows on `levels`."""
    return int(levels[:, COLUMN_COUNT] @ (levels[:, END_ROW] - levels[:, FIRST_ROW]))


def count_useful_threads(levels: NDArray[np.int64]) -> int:
    """Return the number of threads above which starting one costs more than its part of `levels`."""
    return count_windows(levels) // _MIN_WINDOWS_PER_THREAD + 1


def run_scan(jobs: Sequence[ScanJob], mask: NDArray[np.bool_] | None = None, thread_count: int = 1) -> Hits:
    """Return the hits of `jobs`, sorted by level, row, column and stage.

    A window is a hit once for each leaf stage that it passes. Only windows whose centers are in `mask`, stretched
    over the image, are scanned.
    """
    mask = _NO_MASK if mask is None else make_read_only(mask)
    if thread_count == 1:
        parts = [scanner.scan_bands(image, levels, mask, np.zeros(1, np.int64)) for scanner, image, levels in jobs]
    else:
        counters = np.zeros((len(jobs), 1), np.int64)

        def scan_jobs(_: int) -> list[NDArray[np.float64]]:
            return [job.scanner.scan_bands(job.image, job.levels, mask, counters[i]) for i, job in enumerate(jobs)]

        parts = [hits for part in map_in_threads(scan_jobs, range(thread_count), thread_count) for hits in part]
    return Hits.join_sorted(parts)
