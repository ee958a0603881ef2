"""Synthetic scenes: faces cut from photos, moving over a background. The video benchmark uses them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from haarvest.geometry.boxes import compute_iou

PLAIN = np.full((120, 160, 3), 170, np.uint8)
_HEAD_EXTENT = 1.6  # times the face's box


class Actor(NamedTuple):
    """A head, and a function from the frame index to its (x, y, height, angle), or to None while it is absent."""

    head: Image.Image
    get_state: Callable


def cut_head(photo, xyxy):
    """Return the head around the face box `xyxy` as a square RGBA image, faded out toward an ellipse."""
    left, top, right, bottom = map(float, xyxy)
    x, y, radius = (left + right) / 2, (top + bottom) / 2, (bottom - top) * _HEAD_EXTENT / 2
    head = Image.fromarray(photo).crop((x - radius, y - radius, x + radius, y + radius)).resize((256, 256))
    axis = np.linspace(-1, 1, 256)
    alpha = np.clip((1 - np.hypot(axis / 0.8, axis[:, None])) * 6, 0, 1)
    head.putalpha(Image.fromarray((255 * alpha).astype(np.uint8)))
    return head


def render_frames(background, actors, count, *, noise=2.0, draw_foreground=None):
    """Yield (RGB frame, {actor index: square face box}). Later actors are in front.

    `background` is an array or a function of the frame index. `draw_foreground(index, pixels, boxes)` edits a frame.
    """
    rng, noise_field = np.random.default_rng(0), None
    for index in range(count):
        canvas, boxes = Image.fromarray(background(index) if callable(background) else background), {}
        for key, actor in enumerate(actors):
            if (state := actor.get_state(index)) is not None:
                x, y, size, angle = state
                side = max(round(size * _HEAD_EXTENT), 1)
                head = actor.head.resize((side, side)).rotate(-angle, Image.Resampling.BILINEAR)
                canvas.paste(head, (round(x - side / 2), round(y - side / 2)), head)
                boxes[key] = np.array([x - size / 2, y - size / 2, x + size / 2, y + size / 2])
        pixels = np.array(canvas)
        if draw_foreground:
            draw_foreground(index, pixels, boxes)
        if noise:
            if noise_field is None:
                noise_field = np.rint(rng.normal(0, noise, pixels.size + 100_000)).astype(np.int16)
            start = rng.integers(100_000)
            pixels = (pixels + noise_field[start : start + pixels.size].reshape(pixels.shape)).clip(0, 255)
        yield pixels.astype(np.uint8), boxes


def find_track_id(detections, box, min_iou=0.3):
    """Return the id of the detection that overlaps `box` most, or None if none reaches `min_iou`."""
    overlaps = compute_iou(detections.xyxy, np.reshape(box, (1, 4)))[:, 0]
    return int(detections.track_id[overlaps.argmax()]) if len(overlaps) and overlaps.max() >= min_iou else None


def is_covered(pixels, box):
    left, top, right, bottom = np.maximum(box, 0).astype(int)
    return bool((abs(pixels[top:bottom, left:right, :3] - np.array([0, 255, 0])) < 30).all())


def find_covered_frames(frames, box):
    """Return the indices of the `frames` in which `box` has the green fill."""
    return [frame.index for frame in frames if is_covered(frame.rgb, box)]
