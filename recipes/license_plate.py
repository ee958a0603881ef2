"""Train the bundled `license-plate` model: python -m recipes.license_plate [OUTPUT]

It reads the data under `HAARVEST_DATA`.
"""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import haarvest
from haarvest.datasets import Dataset, LabelledImage
from haarvest.progress import Progress
from haarvest.training.verifier import calibrate_verifier

DEFAULT_OUTPUT = Path(__file__).parents[1] / "src/haarvest/models/license-plate.json"
VALIDATION_PATH, TEST_PATH = "objects/plates/train/truth.json", "objects/plates/test/truth.json"
LABEL = "license_plate"
MIN_SIZE = (16, 7.2)
OPTIONS = {
    "seed": 0,
    "window_size": (28, 16),
    "object_size": (20, 9),
    "branch_count": 1,
    "weak_count": 512,
    "positive_count": 24_000,
    "negative_count": 24_000,
    "mining_pixel_count": 60_000_000,
    "rotation": 6,
    "min_contrast": 0.4,
    "border_cut": 0.04,
    "size_margin": 1.3,  # The narrowest training plates times this are about `MIN_SIZE`.
    "size_bias": 20,
    "color": False,  # Plates have many colors, and night cameras have none.
    "flip": True,
    "flip_vertical": False,
    "rot90": False,
    "verifier": True,
    "hit_count": 2500,
    "prefilter_step_count": 6000,
    "prefilter_pass_rate": 0.06,
    "verifier_size": "large",
    "verifier_context": 2.0,  # The vehicle around a plate distinguishes it from a sign.
    "verifier_step_count": 10_000,
}

_THUMBNAIL_SIDE = 16
_MAX_CORRELATION = 0.7  # Resized copies have over 0.95, and unrelated photos under 0.8.
_MIN_PLATE_WIDTH = 12  # Narrower plates become ignored regions.
_MEDIAN_WIDTH_RANGE, _PHOTO_SIDE_RANGE = (20, 70), (224, 560)  # pixels; the side is a geometric mean
_STRETCH_DEVIATION = 0.16  # of the logarithm of the aspect ratio
_MOTION_BLUR_RATE, _DARKENING_RATE, _COMPRESSION_RATE = 0.15, 0.15, 0.5
_BACKGROUND_SIDE, _BACKGROUND_STEP = 320, 8


def compute_thumbnails(images: Sequence[LabelledImage]) -> NDArray[np.float32]:
    """Return unit-length gray thumbnails without their row and column means, in which any two landscapes agree."""
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    thumbnails = np.empty((len(images), *size), np.float32)
    for thumbnail, image in zip(thumbnails, images, strict=True):
        with Image.open(image.path) as photo:
            photo.draft("L", (2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
            thumbnail[:] = photo.convert("L").resize(size, Image.Resampling.BOX)
    for axis in (1, 2):
        thumbnails -= thumbnails.mean(axis=axis, keepdims=True)
    return thumbnails / np.linalg.norm(thumbnails, axis=(1, 2), keepdims=True).clip(1e-6)


def remove_duplicates(images: Sequence[LabelledImage], held_out: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return the `images` that resemble none of `held_out`, at any size, aspect ratio or mirroring."""
    references = compute_thumbnails(held_out)
    references = np.concatenate([references, references[:, :, ::-1]])
    correlations = np.tensordot(compute_thumbnails(images), references, ((1, 2), (1, 2))).max(axis=1)
    return [image for image, value in zip(images, correlations, strict=True) if value <= _MAX_CORRELATION]


def ignore_narrow_plates(image: LabelledImage, min_width: float) -> LabelledImage:
    return image.ignore_objects(np.flatnonzero(image.xyxy[:, 2] - image.xyxy[:, 0] < min_width).tolist())


def degrade_pixels(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Randomly imitate a dashboard camera: motion blur, underexposure with noise, and strong compression."""
    if rng.random() < _MOTION_BLUR_RATE:
        angle, radius = rng.normal(0, 0.6), rng.integers(1, 3)
        shifts = np.rint(np.outer(np.arange(-radius, radius + 1), (np.sin(angle), np.cos(angle)))).astype(int)
        pixels = np.mean([np.roll(pixels, shift, (0, 1)) for shift in shifts], axis=0, dtype=np.float32)
    if rng.random() < _DARKENING_RATE:
        noise = rng.uniform(1, 4) * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        pixels = 255 * rng.uniform(0.25, 0.7) * (pixels / np.float32(255)) ** rng.uniform(1, 1.8) + noise
    pixels = pixels.clip(0, 255).astype(np.uint8)
    if rng.random() < _COMPRESSION_RATE:
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 85)))
        pixels = np.array(Image.open(buffer))
    return pixels


def create_scene(image: LabelledImage, rng: np.random.Generator) -> LabelledImage:
    """Return `image` in memory: stretched, degraded, and reduced to a random median plate width."""
    photo_side, side = np.sqrt(image.pixel_count), _BACKGROUND_SIDE
    if image.labels:
        factor = np.exp(rng.uniform(*np.log(_MEDIAN_WIDTH_RANGE))) / np.median(image.xyxy[:, 2] - image.xyxy[:, 0])
        side = np.clip(factor * photo_side, *_PHOTO_SIDE_RANGE)
    stretch = rng.lognormal(0, _STRETCH_DEVIATION) ** np.array([0.5, -0.5])
    size = tuple(np.rint(min(side / photo_side, 1) * stretch * image.size).astype(int).tolist())
    with Image.open(image.path) as photo:
        photo.draft("RGB", size)
        pixels = np.array(photo.convert("RGB").resize(size, Image.Resampling.BICUBIC))
    xyxy = image.xyxy * np.tile(np.divide(size, image.size), 2)
    return ignore_narrow_plates(LabelledImage.create(degrade_pixels(pixels, rng), xyxy, LABEL), _MIN_PLATE_WIDTH)


def read_training_data(data_directory: Path) -> Dataset:
    """Return the scenes. `plates/open_images` includes the validation and test photos, which are removed."""
    paths = sorted((data_directory / "plates/backgrounds").glob("*.jpg"))
    paths += sorted((data_directory / "faces/open_images").glob("*.jpg"))[::_BACKGROUND_STEP]
    photos = [
        *haarvest.read_dataset(data_directory / "plates/open_images/truth.json"),
        *map(LabelledImage.create, paths),
    ]
    held_out = [
        image for path in (VALIDATION_PATH, TEST_PATH) for image in haarvest.read_dataset(data_directory / path)
    ]
    rng = np.random.default_rng(OPTIONS["seed"])
    return Dataset([create_scene(photo, rng) for photo in remove_duplicates(photos, held_out)])


def choose_defaults(cascade: haarvest.Cascade, validation: Dataset) -> haarvest.Cascade:
    """Calibrate the confidence, and choose the threshold with the highest F1 score."""
    validation = Dataset([ignore_narrow_plates(image, _MIN_PLATE_WIDTH) for image in validation])
    defaults = msgspec.structs.replace(cascade.defaults, min_size=MIN_SIZE)
    cascade = calibrate_verifier(cascade.replace(defaults=defaults), validation)
    curve = haarvest.evaluate_detector(haarvest.Detector(cascade), validation).curve
    f1_scores = 2 * curve.true_positives / (curve.true_positives + curve.false_positives + curve.object_count)
    threshold = round(float(curve.thresholds[f1_scores.argmax()]), 2)
    return cascade.replace(defaults=msgspec.structs.replace(defaults, min_confidence=threshold))


def print_message(progress: Progress) -> None:
    if progress.message:
        print(f"{progress.elapsed_seconds:.0f} s: {progress.message}", file=sys.stderr)


def main() -> None:
    data_directory = Path(os.environ["HAARVEST_DATA"])
    cascade = haarvest.train_cascade(read_training_data(data_directory), on_progress=print_message, **OPTIONS)
    cascade = choose_defaults(cascade, haarvest.read_dataset(data_directory / VALIDATION_PATH))
    cascade.save(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_OUTPUT)


if __name__ == "__main__":
    main()
