"""Inputs that several sections share. They come from WIDER FACE photos, which no other speed benchmark times."""

import functools
import itertools
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.common import create_mosaic, get_data_directory
from benchmarks.sweep.timing import Input
from haarvest import Dataset, Detector, read_dataset
from tests.video.clips import encode_clip

STOCK_MODEL = str(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt.xml"))
_temporary_directory = tempfile.TemporaryDirectory()
_path_numbers = itertools.count()


def create_path(suffix: str = "") -> Path:
    """Return a new path, which is deleted at exit."""
    return Path(_temporary_directory.name, f"{next(_path_numbers)}{suffix}")


@functools.cache
def load_detector(model: str = "face", **options: object) -> Detector:
    return Detector(model, threads=1, **options)


load_peer_classifier = functools.cache(cv2.CascadeClassifier)


@functools.cache
def read_training_photos() -> Dataset:
    return read_dataset(get_data_directory() / "faces/photos")


@functools.cache
def create_rgb(width: int, height: int) -> np.ndarray:
    return create_mosaic((image.read_pixels() for image in read_training_photos()), width, height)


@functools.cache
def create_gray(width: int, height: int) -> np.ndarray:
    return cv2.cvtColor(create_rgb(width, height), cv2.COLOR_RGB2GRAY)


def write_input_image(pixels: np.ndarray, suffix: str = ".jpg") -> Path:
    Image.fromarray(pixels).save(path := create_path(suffix), compress_level=1)
    return path


@functools.cache
def write_photos(count: int) -> Path:
    """Return a directory of `count` photos."""
    (directory := create_path()).mkdir()
    for image in read_training_photos().images[:count]:
        shutil.copy(image.path, directory)
    return directory


@functools.cache
def write_clip(frame_count: int, width: int, height: int) -> Path:
    """Return an H.264 file that pans across a mosaic of photos."""
    scene = create_rgb(width + 2 * frame_count, height)
    return encode_clip(create_path(".mp4"), [scene[:, 2 * index :][:, :width] for index in range(frame_count)])


def create_boxes(count: int, seed: int = 0) -> np.ndarray:
    """Return (x, y, width, height) rows in clusters of about five, at a density that does not depend on `count`."""
    rng = np.random.default_rng(seed)
    corners = np.random.default_rng(0).uniform(5, 5 + 40 * count**0.5, (count // 5, 2))
    boxes = np.hstack([corners, np.full_like(corners, 40)])[rng.integers(len(corners), size=count)]
    return (boxes + rng.normal(0, 1.5, boxes.shape)).astype(np.int32)


RGB = Input("{}x{}", create_rgb, (211, 157), (2999, 2003))
GRAY = RGB._replace(create=create_gray)
SCENE = Input("{}x{}", create_rgb, (211, 157), (1303, 977))
PHOTOS = Input("{} photos", write_photos, (2,), (20,))
CLIP = Input("{} frames of {}x{}", write_clip, (10, 214, 158), (50, 854, 482))
