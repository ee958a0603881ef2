"""`Monitor`: the progress reports, messages, cancellation and time limit of any long operation."""

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from pathlib import Path

import msgspec

from haarvest.errors import HaarvestError, ParameterError

_PACKAGE_DIRECTORY = str(Path(__file__).parent)
_REPORT_INTERVAL_SECONDS = 0.1
_REFRESH_INTERVAL_SECONDS = 1.0  # keeps the times current in a phase that reports no fraction
_MIN_ESTIMATED_FRACTION = 0.02


class CancellationError(HaarvestError):
    """An operation was cancelled through its `Monitor`."""


class TrainingInterrupted(CancellationError):  # noqa: N818
    """Training was cancelled or reached its time limit. `train_cascade` raises it only if there is no model yet."""


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """One report to `on_progress`.

    Attributes:
        phase: The current activity, such as "mining".
        fraction: The estimated fraction of a training run that is complete; it never decreases.
        elapsed_seconds: The time since this run started or resumed.
        remaining_seconds: An estimate; `None` early in the run.
        step_count: The number of complete steps; the next three figures change with it.
        weak_count: The number of weak classifiers in the model so far.
        recall: The fraction of the validation objects that pass; `None` if not measured.
        false_positive_rate: The fraction of the background windows that pass; `None` if not measured.
        completed_count: The number of images or frames that this phase has finished, outside training.
        total_count: The number of those in all; `None` if unknown.
        message: Text for the user, in one report only: input problems, the settings, the reason for stopping.
        is_warning: Whether `message` describes a problem.
    """

    phase: str = "reading"
    fraction: float = 0.0
    elapsed_seconds: float = 0.0
    remaining_seconds: float | None = None
    step_count: int = 0
    weak_count: int = 0
    recall: float | None = None
    false_positive_rate: float | None = None
    completed_count: int = 0
    total_count: int | None = None
    message: str | None = None
    is_warning: bool = False


def check_time_limit(time_limit: float | None) -> float | None:
    """Return `time_limit`, or raise `ParameterError` unless it is `None` or a positive number."""
    if time_limit is not None and not (isinstance(time_limit, Real) and 0 < time_limit < math.inf):
        raise ParameterError(f"time_limit={time_limit!r} must be a positive number of seconds")
    return time_limit


class Monitor:
    """Passes progress to a callback, and stops the operation on request. Any thread may call it.

    `Monitor()` reports nothing and never interrupts.
    """

    def __init__(
        self,
        on_progress: Callable[[Progress], None] | None = None,
        cancel: threading.Event | None = None,
        time_limit: float | None = None,
    ) -> None:
        self._on_progress = on_progress
        self._cancel = cancel
        self._is_cancelled = False
        self._time_limit = time_limit
        self._start_time = time.monotonic()
        self._lock = threading.RLock()
        self._progress = Progress()
        self._report_time = -_REPORT_INTERVAL_SECONDS
        self._step_range = (0.0, 0.0)
        self._origin: tuple[float, float] | None = None  # (time, fraction) from which the speed is measured

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_time_limit(self) -> float | None:
        """The seconds until the time limit, or `None` without one."""
        return None if self._time_limit is None else self._time_limit - self.elapsed_seconds

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or (self._cancel is not None and self._cancel.is_set())

    def cancel(self) -> None:
        self._is_cancelled = True

    def raise_if_cancelled(self, time_fraction: float = 1.0) -> None:
        """Raise `TrainingInterrupted` if the run is cancelled, or has used `time_fraction` of its time limit."""
        if self.is_cancelled:
            raise TrainingInterrupted("training was cancelled")
        if self._time_limit is not None and self.elapsed_seconds >= time_fraction * self._time_limit:
            raise TrainingInterrupted(f"training reached time_limit={self._time_limit:g} s")
        if self.elapsed_seconds - self._report_time >= _REFRESH_INTERVAL_SECONDS:
            self.update()

    def begin_step(self, start_fraction: float, end_fraction: float) -> None:
        """Declare the part of the whole run that the following calls of `report` refer to."""
        with self._lock:
            self._step_range = (start_fraction, end_fraction)
            if self._origin is None and start_fraction > 0:  # The first step may include compilation.
                self._origin = self.elapsed_seconds, start_fraction

    def report(self, phase: str, fraction: float = 0.0) -> None:
        """Report that `fraction` of the current step is complete. Frequent calls within one phase are dropped."""
        with self._lock:
            if phase != self._progress.phase or self.elapsed_seconds - self._report_time >= _REPORT_INTERVAL_SECONDS:
                start, end = self._step_range
                self.update(phase=phase, fraction=start + (end - start) * min(fraction, 1.0))

    def track[T](self, items: Iterable[T], phase: str, total: int | None, completed: int = 0) -> Iterator[T]:
        """Yield `items` and report their count, starting at `completed`. Raise `CancellationError` if cancelled."""
        self.update(phase=phase, completed_count=completed, total_count=total)
        for count, item in enumerate(items, completed + 1):
            if self.is_cancelled:
                raise CancellationError(f"cancelled after {count - 1:,} items")
            yield item
            if count == total or self.elapsed_seconds - self._report_time >= _REPORT_INTERVAL_SECONDS:
                self.update(completed_count=count)

    def update(
        self,
        *,
        fraction: float = 0.0,
        message: str | None = None,
        is_warning: bool = False,
        **fields: str | float | None,
    ) -> None:
        """Report new values of `Progress` fields."""
        with self._lock:
            self._report_time = elapsed = self.elapsed_seconds
            fraction = max(float(fraction), self._progress.fraction)
            self._progress = msgspec.structs.replace(
                self._progress,
                fraction=fraction,
                elapsed_seconds=elapsed,
                remaining_seconds=self._estimate_remaining_seconds(elapsed, fraction),
                message=message,
                is_warning=is_warning,
                **fields,
            )
            if self._on_progress is not None:
                self._on_progress(self._progress)

    def warn(self, message: str) -> None:
        """Report `message`, or issue it as a warning if there is no callback."""
        if self._on_progress is None:
            warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)
        self.update(message=message, is_warning=True)

    def _estimate_remaining_seconds(self, elapsed: float, fraction: float) -> float | None:
        if fraction >= 1:
            return 0.0
        if self._origin is None or fraction - self._origin[1] < _MIN_ESTIMATED_FRACTION:
            return None
        remaining = (elapsed - self._origin[0]) * (1 - fraction) / (fraction - self._origin[1])
        return remaining if self._time_limit is None else max(0.0, min(remaining, self._time_limit - elapsed))
