"""Search masks. A mask has any resolution, and is stretched over its image."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.errors import ParameterError

type Mask = NDArray[np.bool_]


def check_mask(mask: ArrayLike, width: int, height: int) -> Mask:
    """Return `mask` as a boolean array, or raise `ParameterError` if it does not fit the image."""
    array = np.asarray(mask)
    # Each side of a reduced copy is within one pixel of the exact ratio.
    if array.ndim != 2 or not array.size or abs(array.shape[0] * width - array.shape[1] * height) > width + height:
        raise ParameterError(f"mask has shape {array.shape}, expected {(height, width)} or the same aspect ratio")
    return array.astype(np.bool_, copy=False)


def crop_mask(mask: Mask | None, image_size: tuple[int, int], region: tuple[int, int, int, int]) -> Mask | None:
    """Return the mask of the `region` (x0, y0, x1, y1) of an image, at the image's resolution."""
    if mask is None:
        return None
    left, top, right, bottom = region
    rows = (np.arange(top, bottom) + 0.5) * (mask.shape[0] / image_size[1])
    columns = (np.arange(left, right) + 0.5) * (mask.shape[1] / image_size[0])
    return mask[np.ix_(rows.astype(np.intp), columns.astype(np.intp))]
