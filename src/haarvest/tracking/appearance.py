"""The interface of appearance models, which follow an object between detections."""

import functools
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ImageError
from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.files import convert_to_rgb
from haarvest.imaging.grayscale import convert_to_gray


class Pixels(Protocol):
    """A frame's uint8 (H, W) luma and (H, W, 3) colors. Reading `rgb` may cost a conversion."""

    @property
    def gray(self) -> NDArray[np.uint8]: ...

    @property
    def rgb(self) -> NDArray[np.uint8]: ...


class ArrayPixels:
    """The `Pixels` of an array."""

    def __init__(self, array: NDArray[np.uint8]) -> None:
        if not array.size:
            raise ImageError(f"the frame has shape {array.shape}, which holds no pixel")
        self.array = array
        self.gray = np.ascontiguousarray(convert_to_gray(array))

    @functools.cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The array as RGB."""
        return self.array if self.array.shape[2:] == (3,) else convert_to_rgb(self.array)


class Match(NamedTuple):
    """Where an appearance model found its object. Similarities are at most 1.

    Attributes:
        similarity: Of the whole box to the model.
        part_similarity: Of the part that agrees best; it stays high under partial occlusion.
    """

    box: RotatedBox
    similarity: float
    part_similarity: float


class AppearanceModel(Protocol):
    """A model of one object, created from its first box."""

    min_similarity: float

    def __init__(self, pixels: Pixels, box: RotatedBox) -> None: ...

    def locate(self, pixels: Pixels, box: RotatedBox, *, is_scale_known: bool) -> Match:
        """Return the best match near `box`. Unless `is_scale_known`, also estimate a change of size."""
        ...

    def learn(self, pixels: Pixels, box: RotatedBox, rate: float) -> None:
        """Move the model toward the object at `box` by the fraction `rate`."""
        ...
