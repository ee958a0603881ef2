"""The interface between `train_cascade` and a trainer.

Training is a sequence of steps. A step is a pure function of the previous state and a random generator, so a run
that resumes from a saved state gives the same model as one that was never interrupted.
"""

from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.progress import Monitor
from haarvest.training.options import TrainingOptions


class Status(NamedTuple):
    """What a state has achieved.

    Attributes:
        weak_count: The number of weak classifiers.
        fraction: The estimated fraction of the total training time that is complete.
        recall: The fraction of the validation objects that pass; `None` if not measured.
        false_positive_rate: The fraction of the background windows that pass; `None` if not measured.
        stop_reason: Why no further step follows; `None` while training continues.
        next_fraction: The expected `fraction` after the next step.
        can_classify: Whether the model so far can tell all classes apart. Until then, there is none to save.
    """

    weak_count: int
    fraction: float
    recall: float | None = None
    false_positive_rate: float | None = None
    stop_reason: str | None = None
    next_fraction: float | None = None
    can_classify: bool = True


class Trainer[S: msgspec.Struct](Protocol):
    """A training algorithm bound to its data. The state `S` holds arrays, scalars, lists and other Structs."""

    @property
    def settings(self) -> TrainingOptions:
        """Every setting in effect, given or derived."""

    @property
    def state_type(self) -> type[S]: ...

    def create_state(self) -> S: ...

    def run_step(self, state: S, rng: np.random.Generator, monitor: Monitor) -> S:
        """Return the next state, leaving `state` unchanged."""

    def get_status(self, state: S) -> Status: ...

    def build_cascade(self, state: S) -> Cascade:
        """Return the model of a state that has at least one weak classifier."""
