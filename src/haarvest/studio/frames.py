"""`Frame`: the coordinate system of an image as displayed, and the mapping between two EXIF orientations."""

from pathlib import Path
from typing import Annotated, Self

import msgspec

from haarvest.imaging.files import read_image_orientation, read_image_size

type Point = tuple[float, float]

Orientation = Annotated[int, msgspec.Meta(ge=1, le=8)]
# From stored to displayed pixels: the axes are swapped first, and then mirrored.
_SWAPS_AXES, _MIRRORS_X, _MIRRORS_Y = {5, 6, 7, 8}, {2, 3, 6, 7}, {3, 4, 7, 8}


class Frame(msgspec.Struct, frozen=True):
    """The displayed (width, height), and the EXIF orientation. That is `None` for labels that do not record it."""

    size: tuple[int, int]
    orientation: Orientation | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(read_image_size(path), read_image_orientation(path))

    def matches(self, other: Frame) -> bool:
        return self.size == other.size and (self.orientation is None or other.orientation in (None, self.orientation))

    def is_reorientation_of(self, other: Frame) -> bool:
        """Return whether both orientations are known, and the stored pixels have the same size."""
        is_known = None not in (self.orientation, other.orientation)
        return is_known and self._swap_axes(self.size) == other._swap_axes(other.size)

    def convert_point(self, point: Point, target: Frame) -> Point:
        """Return the coordinates of `point` in `target`, a reorientation of this frame."""
        return target._mirror_axes(target._swap_axes(self._swap_axes(self._mirror_axes(point))))

    def _swap_axes(self, point: Point) -> Point:
        return point[::-1] if self.orientation in _SWAPS_AXES else point

    def _mirror_axes(self, point: Point) -> Point:
        (x, y), (width, height) = point, self.size
        return width - x if self.orientation in _MIRRORS_X else x, height - y if self.orientation in _MIRRORS_Y else y
