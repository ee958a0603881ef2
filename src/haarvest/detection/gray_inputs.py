"""Gray inputs of color models. A caller that detects in patches or frames reports them once per file."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

lazy import numpy as np
lazy from numpy.typing import NDArray

lazy from haarvest.imaging.grayscale import is_gray

GRAY_MESSAGE = "is gray, but the model relies on color, so it will miss objects"
_MAX_BLANK_RANGE = 32  # of the pixel values, with the noise of a sensor or a codec

_is_muted = contextvars.ContextVar("is_muted", default=False)


@contextlib.contextmanager
def mute_gray_warning() -> Iterator[None]:
    """Suppress the warning of `Detector.detect` in this thread."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def is_blank(pixels: NDArray[np.uint8]) -> bool:
    """Return whether an image is empty or has nearly one value, as a black frame has."""
    return not pixels.size or int(np.ptp(np.atleast_3d(pixels)[..., :3])) <= _MAX_BLANK_RANGE


def lacks_color(pixels: NDArray[np.uint8]) -> bool:
    """Return whether an image is gray and not blank."""
    return bool(pixels.size) and is_gray(pixels) and not is_blank(pixels)


def log_gray_warning(source: object) -> None:
    """Warn that `source`, a file or a description, is gray."""
    logging.getLogger(__name__).warning("%s %s", source, GRAY_MESSAGE)


def warn_if_gray(pixels: NDArray[np.uint8], source: object) -> None:
    """Log the warning for an input of a color model, unless it has color or the warning is muted."""
    if not _is_muted.get() and lacks_color(pixels):
        log_gray_warning(source)
