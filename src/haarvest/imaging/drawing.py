"""Draw detections on an image."""

import colorsys
import functools
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
lazy from matplotlib.font_manager import findfont

from haarvest.detections import Detection, Detections, list_rows
from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.files import ImageLike, flatten_alpha

# Bright colors, on which black text is legible.
_COLORS = ("#00e676", "#ffd600", "#40c4ff", "#ff80ab", "#ff9100", "#b388ff", "#18ffff", "#c6ff00")
_CLASS_COLORS = (*_COLORS[:6], "#ff5252", "#ffffff", "#84ffff", "#e040fb", "#bcaaa4", "#9e9d24", "#26a69a", "#ffe0b2")
_HUE_STEP = 0.381966  # The golden angle keeps any number of hues apart.


@functools.lru_cache(maxsize=16)
def _load_font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font lacks most other letters, and Matplotlib's is slow to locate."""
    return ImageFont.load_default(size) if is_ascii else ImageFont.truetype(findfont("DejaVu Sans"), size)


def _get_class_color(class_id: int) -> str:
    if class_id < len(_CLASS_COLORS):
        return _CLASS_COLORS[class_id]
    channels = colorsys.hsv_to_rgb(class_id * _HUE_STEP % 1, 0.4 + 0.2 * (class_id % 3), 1)
    return "#" + bytes(round(255 * value) for value in channels).hex()


def _select_colors(rows: list[Detection], color_by_class: bool) -> list[str]:
    """A track or a class has the same color in every image. Labels decide where `class_id` does not identify them."""
    has_class_ids = len({(row.class_id, row.label) for row in rows}) == len({row.class_id for row in rows})

    def select_color(row: Detection) -> str:
        if row.track_id is not None and not color_by_class:
            return _COLORS[row.track_id % len(_COLORS)]
        if row.class_id is not None and has_class_ids:
            return _get_class_color(row.class_id)
        return _COLORS[zlib.crc32(row.label.encode()) % len(_COLORS)]

    return list(map(select_color, rows))


def _draw_shape(draw: ImageDraw.ImageDraw, detection: Detection, color: str, line_width: int) -> None:
    x0, y0, x1, y1 = detection.xyxy
    width = max(1, min(line_width, int(min(x1 - x0, y1 - y0) / 12)) // (2 if detection.is_detected is False else 1))
    if detection.angle:
        corners = RotatedBox.from_xyxy(detection.xyxy, detection.angle).compute_corners()
        draw.line(corners[[0, 1, 2, 3, 0, 1]].ravel().tolist(), color, width, joint="curve")
        top = corners[:2].mean(axis=0)  # A tick on the top edge shows the orientation.
        draw.line([*top, *(top + 0.1 * (corners[3] - corners[0]))], color, width)
    else:
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=color, width=width)
    for x, y in detection.keypoints or []:
        if np.isfinite(x + y):
            draw.circle((x, y), width, color)


def _draw_caption(
    draw: ImageDraw.ImageDraw, detection: Detection, color: str, font_size: int, image_size: tuple[int, int]
) -> None:
    corners = RotatedBox.from_xyxy(detection.xyxy, detection.angle).compute_corners()
    top = corners[:, 1].min()
    left = corners[corners[:, 1] <= top + font_size, 0].min()  # The caption touches a rotated box too.
    font = _load_font(font_size, detection.label.isascii())
    prefix = "" if detection.track_id is None else f"#{detection.track_id}: "
    score = "" if np.isnan(detection.confidence) else f"{detection.confidence:.2f}"
    text = " ".join(f"{prefix}{detection.label} {score}".split())
    max_width = 2 * np.ptp(corners[:, 0])  # Full captions would hide a crowd of small objects.
    if font.getlength(text) > max_width:
        name = " ".join(f"{prefix}{detection.label}".split())
        text = name if font.getlength(name) <= max_width else prefix.rstrip(": ") or score or text
    padding = font_size // 5
    width, height = font.getlength(text) + 2 * padding, font_size + padding
    x, y = max(0, min(left, image_size[0] - width)), max(0, top - height)
    draw.rectangle((x, y, x + width, y + height - 1), color)
    draw.text((round(x + padding), round(y + height / 2)), text, "black", font, anchor="lm")


def draw_detections(
    image: ImageLike, detections: Detections | Detection | Iterable[Detection], *, color_by_class: bool = False
) -> NDArray[np.uint8]:
    """Return a uint8 RGB copy of `image` with boxes, labels, confidences, keypoints and track ids.

    Each class has its own color, and so has each track unless `color_by_class` is set.
    A tracked box that the detector did not confirm is drawn thinner. Transparent pixels become black.
    """
    canvas = Image.fromarray(flatten_alpha(image))
    draw = ImageDraw.Draw(canvas)
    scale = max(canvas.size)
    rows = list_rows("detections", detections)[::-1]  # The best detection is drawn last, on top.
    colored = list(zip(rows, _select_colors(rows, color_by_class), strict=True))
    for detection, color in colored:
        _draw_shape(draw, detection, color, max(2, round(scale / 400)))
    for detection, color in colored:
        _draw_caption(draw, detection, color, max(11, round(scale / 65)), canvas.size)
    return np.array(canvas)
