"""What a case of the sweep is, and how it is timed."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_MIN_SECONDS = 0.1
_MAX_CALL_COUNT = 200


class Input(NamedTuple):
    """`create(*size)` builds the input, and `description.format(*size)` names it. Its amount is `prod(size)`."""

    description: str
    create: Callable[..., Any]
    small: tuple[int, ...]
    large: tuple[int, ...]

    @property
    def growth(self) -> float:
        return math.prod(self.large) / math.prod(self.small)

    def derive(self, convert: Callable[[Any], Any]) -> Input:
        """Return this input after `convert`, which is not timed."""
        return self._replace(create=lambda *size: convert(self.create(*size)))


class Case(NamedTuple):
    """`run` and `run_peer` take the created input."""

    name: str
    input: Input
    run: Callable[[Any], object]
    peer_name: str
    run_peer: Callable[[Any], object]


def read_cpu_time() -> float:
    """Return the CPU seconds of this process and of its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_calls(functions: Sequence[Callable], argument: object, clock: Callable[[], float]) -> list[float]:
    """Return the seconds of each function's fastest call. The calls are interleaved.

    The first function is called at least twice, because its first call may compile kernels.
    """
    durations = [[] for _ in functions]
    for call_index in range(_MAX_CALL_COUNT):
        for function, own in zip(functions, durations, strict=True):
            if sum(own[1:]) < _MIN_SECONDS and (function is functions[0] or not call_index or own[0] < 1):
                start = clock()
                function(argument)
                own.append(clock() - start)
    return [min(own) for own in durations]


def time_case(case: Case, clock: Callable[[], float]) -> list[list[float]]:
    """Return the seconds of haarvest and of the peer: on the small input, then on the large."""
    functions = [case.run, case.run_peer]
    return [time_calls(functions, case.input.create(*size), clock) for size in (case.input.small, case.input.large)]
