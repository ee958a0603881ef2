"""A synthetic task of several classes: disks that differ only in color, and arrows that are mirror images."""

import functools

import numpy as np
from PIL import Image, ImageDraw

from haarvest.datasets import Dataset, LabelledImage
from tests.training.badges import add_noise, draw_background

COLORS = {"red": (204, 90, 90), "green": (60, 164, 84), "blue": (100, 112, 248)}  # Each has a luma of 124.
ARROW = np.array([(0.1, 0.5), (0.5, 0.15), (0.5, 0.4), (0.9, 0.4), (0.9, 0.6), (0.5, 0.6), (0.5, 0.85)])


def _draw_object(draw, xyxy, label):
    draw.ellipse(xyxy.tolist(), COLORS.get(label, (240, 240, 240)))
    if label not in COLORS:
        points = ARROW if label == "left" else [1, 0] + [-1, 1] * ARROW
        draw.polygon((xyxy[:2] + points * (xyxy[2:] - xyxy[:2])).ravel().tolist(), (20, 20, 20))


@functools.cache
def create_disks(count, seed=0, labels=tuple(COLORS), weights=None):
    """Return `count` images with three disks each, on gray clutter."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        image = Image.merge("RGB", [draw_background(rng, (168, 96))] * 3)
        sides = rng.integers(26, 44, (3, 1))
        corners = np.array([(0, 0), (56, 0), (112, 0)]) + rng.integers(2, [54, 94] - sides)
        xyxy, names = np.hstack([corners, corners + sides]), rng.choice(labels, 3, p=weights).tolist()
        for box, name in zip(xyxy, names, strict=True):
            _draw_object(ImageDraw.Draw(image), box, name)
        images.append(LabelledImage.create(add_noise(image, rng), xyxy, names))
    return Dataset(images)
