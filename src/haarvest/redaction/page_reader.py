"""The pages or animation frames that an image file displays, without previews, masks and fallback images."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence

from haarvest.errors import ImageError
from haarvest.imaging.files import convert_to_array, is_preview_or_mask, open_image, read_exif
from haarvest.redaction.color_tags import ColorTags
from haarvest.redaction.fill import erase_hidden_pixels

_DATE_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeOriginal)
_MAX_PREVIEW_SCALE = 0.9
_MAX_ASPECT_ERROR = 0.05
_MIN_PREVIEW_CORRELATION = 0.95


class Page(NamedTuple):
    """One page or frame, upright and with its hidden pixels erased."""

    pixels: NDArray[np.uint8]
    milliseconds: float
    icc_profile: bytes | None
    exif: bytes  # Only the time of capture.

    @property
    def has_alpha(self) -> bool:
        """Whether `pixels` is RGBA."""
        return self.pixels.shape[2:] == (4,)


class ImageHeader(NamedTuple):
    """What applies to all pages. `play_count` is 0 for an endless loop."""

    is_animation: bool
    play_count: int
    color_tags: ColorTags


def read_header(path: Path) -> ImageHeader:
    """Return the header of the image file `path`."""
    with open_image(path) as image:
        is_animation = image.format in ("AVIF", "GIF", "PNG", "WEBP") and getattr(image, "is_animated", False)
        play_count = image.info.get("loop", 0)
        if image.format == "GIF":  # It counts the repetitions, and states none to play once.
            play_count = play_count + (play_count > 0) if "loop" in image.info else 1
        return ImageHeader(is_animation, play_count, ColorTags.read(image, path))


def _select_dates(frame: Image.Image) -> bytes:
    with contextlib.suppress(Exception):  # Pillow raises many types for malformed EXIF data.
        tags = read_exif(frame).get_ifd(ExifTags.IFD.Exif)
        if dates := {int(tag): tags[tag] for tag in _DATE_TAGS if isinstance(tags.get(tag), str)}:
            exif = Image.Exif()
            exif.get_ifd(ExifTags.IFD.Exif).update(dates)
            return exif.tobytes()
    return b""


def read_pages(path: Path) -> Iterator[Page]:
    """Yield the pages or frames of the image file `path`, at least one, without marked previews and masks."""
    with open_image(path) as image:
        page_count = 0
        # The other images of a JPEG or a HEIF file are previews, depth maps or bursts.
        for frame in [image] if image.format in ("MPO", "HEIF") else ImageSequence.Iterator(image):
            is_fallback = frame.tell() == 0 and frame.info.get("default_image")  # An APNG's still image.
            if not (is_fallback or is_preview_or_mask(frame)):
                pixels = erase_hidden_pixels(convert_to_array(frame))
                # A profile holds only while the color model does: CMYK and gray with alpha become RGB.
                keeps_profile = pixels.ndim == 2 or frame.mode in ("RGB", "RGBA", "P")
                profile = frame.info.get("icc_profile") if keeps_profile else None
                yield Page(pixels, frame.info.get("duration", 0), profile, _select_dates(frame))
                page_count += 1
        if not page_count:
            raise ImageError("its only readable pages are previews")


def _is_preview(small: NDArray[np.uint8], large: NDArray[np.uint8]) -> bool:
    """Return whether `small` is a reduced copy of `large`."""
    height, width = small.shape[:2]
    scale = width / large.shape[1]
    if scale > _MAX_PREVIEW_SCALE or abs(height - scale * large.shape[0]) > 1 + _MAX_ASPECT_ERROR * height:
        return False
    size = max(width // 2, 1), max(height // 2, 1)  # At half the size, the method of reduction matters little.
    first, second = (np.array(Image.fromarray(item).convert("L").resize(size), np.float32) for item in (small, large))
    first, second = first - first.mean(), second - second.mean()
    return bool(np.vdot(first, second) > _MIN_PREVIEW_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))


def drop_previews(pages: Sequence[Page]) -> list[Page]:
    """Return `pages` without the reduced copies of an adjacent page or of the largest. Many files do not mark them."""
    largest = max(pages, key=lambda page: page.pixels.shape[1])
    return [
        page
        for index, page in enumerate(pages)
        if not any(_is_preview(page.pixels, other.pixels) for other in (*pages[max(index - 1, 0) : index + 2], largest))
    ]
