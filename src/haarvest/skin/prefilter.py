"""The skin pre-filter: a mask of the positions where a face's center can be, for `Detector.detect(mask=...)`."""

import functools

import numpy as np
from numpy.typing import NDArray

from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.skin.model import SkinModel

SAMPLING_STEP = 4
_MAX_GRAY_SPREAD = 8  # An image whose channels never differ by more than this has no color.


@functools.cache
def _get_range_model() -> SkinModel:
    return SkinModel.from_range()


def compute_search_mask(pixels: ImageLike, step: int = SAMPLING_STEP) -> NDArray[np.bool_] | None:
    """Return a mask of every `step`-th pixel that is true near skin, or `None` for an image without color."""
    pixels = convert_to_array(pixels)
    if pixels.ndim == 2 or pixels.size == 0:
        return None
    sampled = np.ascontiguousarray(pixels[::step, ::step, :3])
    mask = _get_range_model().compute_mask(sampled)
    if not mask.any() and np.abs(np.diff(sampled.astype(np.int16))).max() <= _MAX_GRAY_SPREAD:
        return None
    # The center of a face can fall on glasses, a shadow or a highlight: dilate by two samples.
    for axis in (mask, mask.T) * 2:
        axis[1:] |= axis[:-1]
        axis[:-1] |= axis[1:]
    return mask
