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
