"""JPEG previews. The browser never decodes a user's file, so it shows exactly the pixels that training reads."""

import io
from pathlib import Path

from PIL import Image

from haarvest.imaging.files import convert_to_rgb, open_image

_QUALITY = 90


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_QUALITY)
    return buffer.getvalue()


def render_preview(source: Path | bytes, max_side: int) -> bytes:
    """Return the image, reduced to at most `max_side` pixels a side."""
    with open_image(source) as file:
        file.draft(None, (max_side, max_side))
        image = Image.fromarray(convert_to_rgb(file))
    image.thumbnail((max_side, max_side))
    return _encode_jpeg(image)


def render_crop(path: Path, x: int, y: int, side: int, output_side: int) -> bytes:
    """Return the square of `side` pixels at (`x`, `y`), resized to `output_side`; black outside the image."""
    with open_image(path) as file:
        width, height = file.size
        draft = file.draft(None, (max(width * output_side // side, 1), max(height * output_side // side, 1)))
        image = Image.fromarray(convert_to_rgb(file))
    decoded_scale = draft[1][2] / width if draft else 1
    factor = max(1, int(side * decoded_scale / (2 * output_side)))  # Bounds the crop's memory for any `side`.
    scale = decoded_scale / factor
    crop = image.reduce(factor).crop((x * scale, y * scale, (x + side) * scale, (y + side) * scale))
    return _encode_jpeg(crop.resize((output_side, output_side), Image.Resampling.BICUBIC))
