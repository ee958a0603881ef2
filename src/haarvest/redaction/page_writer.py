"""Writing redacted pages or animation frames, with the timing, looping and color tags of their source."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from haarvest.imaging.files import write_image
from haarvest.redaction.page_reader import ImageHeader, Page

MULTI_FRAME_SUFFIXES = (".avif", ".gif", ".png", ".tif", ".tiff", ".webp")
_GIF_TRANSPARENT_INDEX = 255
_GIF_RESTORE_BACKGROUND = 2  # A disposal method.


def _convert_to_palette(image: Image.Image) -> Image.Image:
    """Return an RGBA `image` for GIF. Pillow's own conversion changes colors even if the palette could hold all."""
    result = image.convert("RGB").quantize(_GIF_TRANSPARENT_INDEX, Image.Quantize.MEDIANCUT)
    result.putpalette(bytes(result.getpalette() or ()).ljust(3 * 256, b"\0"))
    result.paste(_GIF_TRANSPARENT_INDEX, mask=Image.fromarray(np.asarray(image.getchannel("A")) < 128))
    result.info["transparency"] = _GIF_TRANSPARENT_INDEX
    return result


def _convert_page(page: Page, suffix: str, has_alpha: bool) -> Image.Image:
    image = Image.fromarray(page.pixels)
    if has_alpha and suffix == ".gif":
        image = _convert_to_palette(image.convert("RGBA"))
    image.encoderinfo = {"icc_profile": page.icc_profile}  # Each page of a TIFF has its own.
    return image


def _create_sequence_options(suffix: str, play_count: int, has_alpha: bool) -> dict[str, Any]:
    if suffix != ".gif":
        return {"loop": play_count}
    options: dict[str, Any] = {} if play_count == 1 else {"loop": max(play_count - 1, 0)}
    # Without disposal, a transparent pixel would show the previous frame.
    return options | ({"disposal": _GIF_RESTORE_BACKGROUND, "optimize": False} if has_alpha else {})


def write_pages(
    path: Path, pages: Iterable[Page], header: ImageHeader, milliseconds: Sequence[float], *, has_alpha: bool
) -> None:
    """Write `pages` atomically. `milliseconds` has the duration of each, and `has_alpha` is whether any is RGBA."""
    suffix, remaining = path.suffix.lower(), iter(pages)
    first = next(remaining)
    options = header.color_tags.create_save_options(suffix)
    options |= {name: value for name, value in (("icc_profile", first.icc_profile), ("exif", first.exif)) if value}
    if len(milliseconds) > 1:
        images = (_convert_page(page, suffix, has_alpha) for page in remaining)
        options |= {"save_all": True, "duration": list(milliseconds)}
        options |= {"append_images": images if suffix == ".gif" else list(images)}  # Only GIF's encoder streams.
        options |= _create_sequence_options(suffix, header.play_count, has_alpha)
    write_image(path, _convert_page(first, suffix, has_alpha), signed_by="redact", **options)
