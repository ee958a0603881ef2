"""The one scan: every window of some pyramid levels through a cascade, on several threads."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.trees import HaarTrees, LbpTrees, Trees
from haarvest.jit import make_read_only
from haarvest.parallel import map_in_threads
from haarvest.scan.layout import Layout, create_layout
from haarvest.scan.plan import Program, create_schedule
from haarvest.scan.survivors import create_workspace
from haarvest.scan.tiles import (
    COLUMN_COUNT,
    END_ROW,
    FIRST_ROW,
    HIT_COLUMN,
    HIT_LEVEL,
    HIT_ROW,
    HIT_SCORE,
    HIT_SIZE,
    HIT_STAGE,
    ScanState,
    create_scan_state,
    is_strictly_ordered,
    scan_bands,
)
lazy from haarvest.scan.evaluators.haar import compile_haar
lazy from haarvest.scan.evaluators.lbp import compile_lbp
lazy from haarvest.scan.evaluators.tables import compile_tables
lazy from haarvest.scan.evaluators.window_scaling import (
    EnlargedTableEvaluator,
    enlarge_haar,
    enlarge_lbp,
    enlarge_tables,
)

__all__ = [
    "HIT_COLUMN",
    "HIT_LEVEL",
    "HIT_ROW",
    "HIT_SCORE",
    "HIT_STAGE",
    "ScanJob",
    "count_useful_threads",
    "count_windows",
    "get_scanner",
    "run_scan",
]

_NO_MASK = make_read_only(np.empty((0, 0), np.bool_))
_MIN_WINDOWS_PER_THREAD = 10_000
_MAX_ROW_COUNT = 2.0**36


def _compile_cascade(cascade: Cascade, step: int, window_size: tuple[int, int]) -> tuple[Layout, Any, Program]:
    classifiers, sizes = cascade.classifiers, (cascade.window_size, window_size)
    is_enlarged, layout = window_size != cascade.window_size, create_layout(step, window_size)
    if isinstance(classifiers, HaarTrees):
        haar_trees = enlarge_haar(classifiers, *sizes) if is_enlarged else classifiers
        return layout, *compile_haar(haar_trees, cascade.stages, layout)
    if isinstance(classifiers, LbpTrees):
        lbp_trees = enlarge_lbp(classifiers, *sizes) if is_enlarged else classifiers
        return layout, *compile_lbp(lbp_trees, cascade.stages, layout)
    layout, evaluator, program = compile_tables(cascade, window_size)
    if is_enlarged:
        return layout, EnlargedTableEvaluator(evaluator), enlarge_tables(classifiers, *sizes, layout, program)
    return layout, evaluator, program


class Scanner:
    """A cascade compiled for one step and window size, with the memory of the threads that run it."""

    def __init__(self, cascade: Cascade, step: int, window_size: tuple[int, int], reports_every_stage: bool) -> None:
        self.layout, self.evaluator, self.program = _compile_cascade(cascade, step, window_size)
        self.schedule = create_schedule(
            self.program,
            cascade.stages,
            skips_after_rejection=isinstance(cascade.classifiers, Trees),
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
        hits = scan_bands(state, make_read_only(image), make_read_only(levels), mask, counter)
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
    """Return the number of threads above which starting one costs more than its share of `levels`."""
    return count_windows(levels) // _MIN_WINDOWS_PER_THREAD + 1


def _sort_hits(hits: NDArray[np.float64]) -> NDArray[np.float64]:
    """A window's hits come from one tile, in the order of their stages, which a stable sort keeps."""
    if is_strictly_ordered(hits):
        return hits
    # A complex key sorts by its real part first. The sort merges the runs that are in order already.
    keys = np.empty(len(hits), np.complex128)
    keys.real, keys.imag = hits[:, HIT_LEVEL] * _MAX_ROW_COUNT + hits[:, HIT_ROW], hits[:, HIT_COLUMN]
    return hits.take(keys.argsort(kind="stable"), axis=0)


def run_scan(
    jobs: Sequence[ScanJob], mask: NDArray[np.bool_] | None = None, thread_count: int = 1
) -> NDArray[np.float64]:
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
    parts = [hits for hits in parts if len(hits)]
    if not parts:
        return np.empty((0, HIT_SIZE))
    return _sort_hits(np.concatenate(parts) if len(parts) > 1 else parts[0])
