"""`Cascade`: an immutable, validated model."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.cascade.validation import MAX_WINDOW_SIZE, freeze_arrays
from haarvest.cascade.verifier import Verifier
from haarvest.errors import ModelError
from haarvest.files import PathLike
lazy from haarvest.cascade.files import read_cascade, write_cascade

MIN_WINDOW_SIZE = 3
MAX_LABEL_LENGTH = 200
MAX_CLASS_COUNT = 1000


class Defaults(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A model's defaults for the `Detector` options of the same names. `None` leaves the choice to `Detector`."""

    min_size: int | float | tuple[int | float, int | float] | None = None
    scale_factor: float | None = None
    min_confidence: float | None = None
    min_neighbors: int | None = None
    scaling: str | None = None


def _check_labels(names: Iterable[str]) -> tuple[str, ...]:
    labels = tuple(names)
    if isinstance(names, str) or len(labels) > MAX_CLASS_COUNT or len(set(labels)) < len(labels):
        raise ModelError(f"labels must be a sequence of at most {MAX_CLASS_COUNT:,} distinct names")
    for label in labels:
        if not 0 < len(label) <= MAX_LABEL_LENGTH:
            raise ModelError(f"label has {len(label)} characters, expected 1 to {MAX_LABEL_LENGTH}")
        if label.encode(errors="replace").decode() != label:
            raise ModelError(f"label={label!r} is not valid Unicode")
    return labels


class Cascade(msgspec.Struct, frozen=True, eq=False, weakref=True, kw_only=True):
    """A boosted cascade, imported or trained.

    Construction copies each array to a read-only, C-contiguous array of its annotated dtype, and raises
    `ModelError` if an index or rectangle is invalid.

    Attributes:
        window_size: (width, height) in pixels.
        classifiers: The weak classifiers of all stages, in order.
        stages: The stages.
        labels: The names of the classes. With several and no verifier, each leaf stage reports one of them in turn.
        label: The name of the only class, or the names joined by commas. It sets `labels` if these are not given.
        defaults: Defaults for `Detector` options.
        verifier: A network that rescores the grouped candidates.
    """

    window_size: tuple[int, int]
    label: str = "object"
    labels: tuple[str, ...] = ()
    defaults: Defaults = Defaults()
    stages: Stages
    classifiers: HaarTrees | LbpTrees | ChannelTables
    verifier: Verifier | None = None

    def __post_init__(self) -> None:
        if len(self.window_size) != 2 or not all(
            isinstance(side, Integral) and MIN_WINDOW_SIZE <= int(side) <= MAX_WINDOW_SIZE for side in self.window_size
        ):
            raise ModelError(
                f"window_size={self.window_size} must be two integers from {MIN_WINDOW_SIZE} to {MAX_WINDOW_SIZE}"
            )
        labels = _check_labels(self.labels or (self.label,))
        force_setattr(self, "labels", labels)
        force_setattr(self, "label", ", ".join(labels))
        force_setattr(self, "window_size", tuple(map(int, self.window_size)))
        force_setattr(self, "classifiers", freeze_arrays(self.classifiers, "classifiers"))
        force_setattr(self, "stages", freeze_arrays(self.stages, "stages"))
        self.classifiers.validate(self.window_size)
        self.classifiers.validate_stages(self.stages)
        if self.verifier is not None:
            verifier = freeze_arrays(self.verifier, "verifier")
            verifier.validate()
            force_setattr(self, "verifier", verifier)
        class_count = np.count_nonzero(self.stages.is_leaf) if self.verifier is None else self.verifier.class_count or 1
        if self.verifier is None and self.is_native:
            is_consistent = class_count % len(self.labels) == 0
        else:
            is_consistent = len(self.labels) == (class_count if self.verifier else 1)
        if not is_consistent:
            raise ModelError(f"labels has {len(self.labels)} names, but the model cannot tell that many classes apart")

    @property
    def is_native(self) -> bool:
        """Whether the model has channel tables. Any other follows OpenCV's pyramid and grouping."""
        return isinstance(self.classifiers, ChannelTables)

    @property
    def tables(self) -> ChannelTables:
        """The `classifiers` of a native model."""
        if not isinstance(self.classifiers, ChannelTables):
            raise ModelError(f"{self!r} is not a native model")
        return self.classifiers

    @property
    def uses_color(self) -> bool:
        """Whether the model relies on color, and so misses objects in gray images."""
        return self.classifiers.uses_color

    @property
    def box_size(self) -> tuple[float, float]:
        """The (width, height) of the reported box, which is centered in the window."""
        return self.tables.object_size if self.is_native else self.window_size

    def find_branches(self, stages: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the index of each of the leaf `stages` among all leaves."""
        return np.flatnonzero(self.stages.is_leaf).searchsorted(stages)

    def apply_branch_sizes(self, xyxy: NDArray[Any], stages: NDArray[np.intp]) -> NDArray[Any]:
        """Return the boxes of hits, resized about their centers for the leaf `stages` that accepted them."""
        if not (self.is_native and self.tables.branch_sizes):
            return xyxy
        branches = self.find_branches(stages)
        factors = np.divide(self.tables.branch_sizes, self.box_size).take(branches, axis=0, mode="wrap")
        growth = (xyxy[:, 2:] - xyxy[:, :2]) / 2 * (factors - 1)
        resized: NDArray[Any] = xyxy + np.hstack([-growth, growth])
        return resized

    @staticmethod
    def load(source: PathLike) -> Cascade:
        """Read a bundled model by name, a haarvest JSON file, or an OpenCV XML file. Files may be gzipped."""
        return read_cascade(source)

    def save(self, path: PathLike) -> None:
        """Write the model atomically, in the format of the extension: .json, .xml, .json.gz or .xml.gz."""
        write_cascade(self, path)

    def replace(self, **fields: Any) -> Cascade:
        """Return a validated copy with `fields` changed, for example `cascade.replace(label="car")`."""
        labels: dict[str, Any] = {"labels": ()} if "label" in fields else {}
        return Cascade(**msgspec.structs.asdict(self) | labels | fields)

    def remove_verifier(self) -> Cascade:
        """Return the cascade alone. It does not tell classes apart, so several become the one class "object"."""
        if self.verifier is None:
            return self
        return self.replace(verifier=None, label=self.label if len(self.labels) == 1 else "object")

    def __repr__(self) -> str:
        return (
            f"<Cascade {self.label!r}: {self.window_size[0]}x{self.window_size[1]} window, {len(self.stages)} stages, "
            f"{len(self.classifiers)} weak classifiers ({type(self.classifiers).__name__})"
            f"{'' if self.verifier is None else ', verifier'}>"
        )
