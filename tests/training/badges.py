"""A synthetic detection task: asymmetric badges among random shapes."""

import functools
import threading

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from haarvest.datasets import Dataset, LabelledImage, write_dataset

# Small enough to train in a fraction of a second.
QUICK_OPTIONS = {
    "positive_count": 300,
    "negative_count": 400,
    "candidate_count": 100,
    "subsample_size": 256,
    "mining_pixel_count": 400_000,
    "weak_count": 96,
    "verifier": False,
}


def format_flags(options):
    flags = {name.replace("_", "-"): value for name, value in options.items()}
    return [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in flags.items()]


QUICK_FLAGS = format_flags(QUICK_OPTIONS)


def draw_background(rng, size=(112, 96)):
    image = Image.fromarray(rng.integers(40, 216, (6, 7), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(14):
        corner = rng.uniform(-8, size)
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape([*corner, *corner + rng.uniform(4, 34, 2)], *rng.integers(0, 256, 2).tolist(), width=3)
    return image


def draw_badge(image, xyxy, rng):
    """A dark ring around a bright disk, with a dark bar on its left half."""
    draw, (x, y), side = ImageDraw.Draw(image), xyxy[:2], xyxy[2] - xyxy[0]
    dark, bright = int(rng.integers(0, 90)), int(rng.integers(160, 256))
    draw.ellipse(xyxy, bright, dark, width=round(side / 8))
    draw.rectangle([x + 0.25 * side, y + 0.25 * side, x + 0.45 * side, y + 0.75 * side], dark)


def add_noise(image, rng):
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.6)))
    return (pixels + rng.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8)


@functools.cache
def create_scenes(count, seed=0):
    """Return a dataset with one badge per image."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        image, side = draw_background(rng), int(rng.integers(26, 48))
        x, y = rng.integers(4, np.array(image.size) - side - 4).tolist()
        draw_badge(image, [x, y, x + side - 1, y + side - 1], rng)
        images.append(LabelledImage.create(add_noise(image, rng), [[x, y, x + side, y + side]], "badge"))
    return Dataset(images)


def create_crops(count, size=(24, 24), seed=0):
    crops = [
        Image.fromarray(image.pixels).resize(size, box=image.xyxy[0].tolist()) for image in create_scenes(count, seed)
    ]
    return Dataset([LabelledImage.create(np.asarray(crop), is_crop=True) for crop in crops])


def create_backgrounds(count, size=(112, 96), seed=1):
    rng = np.random.default_rng(seed)
    return Dataset([LabelledImage.create(add_noise(draw_background(rng, size), rng)) for _ in range(count)])


def write_images(dataset, directory):
    """Write the images as PNG files, and return the dataset of those files."""
    directory.mkdir(parents=True)
    images = []
    for index, image in enumerate(dataset):
        Image.fromarray(image.pixels).save(path := directory / f"{index:03}.png")
        images.append(LabelledImage.create(path, image.xyxy, image.labels, size=image.size))
    return Dataset(images)


def write_scenes(directory, count=30):
    """Write labelled scenes, and return the path of their COCO file."""
    write_dataset(write_images(create_scenes(count), directory), directory / "labels.json", "coco")
    return directory / "labels.json"


class ProgressLog(list):
    """An `on_progress` callback that keeps the reports, and sets `cancel` once `last_step` is complete."""

    def __init__(self, last_step=None):
        self.cancel, self._last_step = threading.Event(), last_step

    def __call__(self, report):
        self.append(report)
        if report.step_count == self._last_step:
            self.cancel.set()

    @property
    def messages(self):
        return "\n".join(report.message for report in self if report.message)
