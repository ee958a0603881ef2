"""`Classifiers`: what every kind of weak classifier provides."""

from typing import ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages


class Rectangle(NamedTuple):
    """A rectangle of a feature, in window pixels. A tilted one is rotated by 45° clockwise about (x, y)."""

    x: int
    y: int
    width: int
    height: int
    weight: float
    is_tilted: bool = False
    channel: str = ""


class Classifiers(msgspec.Struct, frozen=True, eq=False):
    """The weak classifiers of a model, as parallel arrays.

    Attributes:
        score_scale: Units of a stage's score per unit of the boosted sum.
        rejects_flat_windows: Whether a window of low variance is rejected before the first stage.
    """

    score_scale: ClassVar[int] = 1
    rejects_flat_windows: ClassVar[bool] = False

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def uses_color(self) -> bool:
        """Whether a feature reads the image's chroma."""
        return False

    def validate(self, window_size: tuple[int, int]) -> None:
        """Raise `ModelError` unless the kernels can run these classifiers in a window of `window_size` pixels."""
        raise NotImplementedError

    def validate_stages(self, stages: Stages) -> None:
        """Raise `ModelError` unless these classifiers can form `stages`."""
        stages.validate(len(self))

    def describe_kind(self) -> str:
        """Return the kind of weak classifier, in words."""
        raise NotImplementedError

    def list_feature_starts(self) -> NDArray[np.int32]:
        """Return the index of each classifier's first feature, and then the number of features."""
        return np.arange(len(self) + 1, dtype=np.int32)

    def count_rectangles(self) -> NDArray[np.intp]:
        """Return the number of rectangle sums of each feature."""
        raise NotImplementedError

    def list_rectangles(self) -> list[list[Rectangle]]:
        """Return the rectangles of each feature."""
        raise NotImplementedError
