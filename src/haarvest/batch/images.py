"""Detection in many images: streaming, in input order, on local threads or a Dask cluster."""

import functools
import io
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.batch.tasks import Failure, run_tasks
from haarvest.detection.detector import needs_color
from haarvest.detection.gray_inputs import lacks_color, log_gray_warning, mute_gray_warning
from haarvest.detection.labels import assign_class_ids, join_labels
from haarvest.detections import Detections
from haarvest.errors import ParameterError
from haarvest.files import PathLike
from haarvest.imaging.files import ImageLike, convert_to_array
from haarvest.imaging.listing import iterate_image_files
from haarvest.parallel import resolve_thread_count
lazy from haarvest.detection.detector import Detector

type MaskFunction = Callable[[NDArray[np.uint8]], NDArray[np.bool_] | None]
type Callback = Callable[[ImageLike, NDArray[np.uint8], Detections], None]


class ImageResult(NamedTuple):
    """The outcome for one image of a batch.

    Attributes:
        image: The input, as it was given.
        detections: The objects found; empty after an error.
        size: (width, height) as displayed; (0, 0) after an error.
        error: Why the image could not be processed, or `None`.
    """

    image: ImageLike
    detections: Detections
    size: tuple[int, int]
    error: str | None


def _detect_image(
    detectors: Sequence[Detector], compute_mask: MaskFunction | None, on_detected: Callback | None, image: ImageLike
) -> tuple[Detections, tuple[int, int]]:
    pixels = convert_to_array(image)
    mask = compute_mask(pixels) if compute_mask else None
    if needs_color(detectors) and lacks_color(pixels):
        log_gray_warning(image if isinstance(image, os.PathLike) else "an image")
    with mute_gray_warning():
        detections, *others = [detector.detect(pixels, mask=mask) for detector in detectors]
    if others:
        joined = Detections.concatenate([detections, *others]).sort_by_confidence()
        detections = assign_class_ids(joined, join_labels(detectors))
    if on_detected:
        on_detected(image, pixels, detections)
    return detections, (pixels.shape[1], pixels.shape[0])


def detect_many(
    detectors: Sequence[Detector],
    images: PathLike | Iterable[ImageLike],
    *,
    scheduler: str | None = None,
    compute_mask: MaskFunction | None = None,
    on_detected: Callback | None = None,
) -> Generator[ImageResult]:
    """Yield one `ImageResult` per image, in input order. A bad image gets an `error`, and the rest continue.

    Each thread decodes and scans whole images. Inputs are consumed a few images ahead of the results, so an
    iterator must not reuse an array.

    Args:
        detectors: One or more detectors, whose detections are merged. `class_id` indexes their distinct labels, in
            order. The first sets the thread count.
        images: A directory, or an iterable of paths, PIL images or arrays.
        scheduler: The address of a Dask scheduler whose workers see the same paths.
        compute_mask: Returns the `mask` of `Detector.detect` for an image's pixels.
        on_detected: Called in the worker with the image, its pixels and its detections.
    """
    if isinstance(images, str | os.PathLike):
        images = iterate_image_files(images) if Path(images).is_dir() else [images]
    elif isinstance(images, bytes | io.IOBase):  # Both are iterable, but not over images.
        raise ParameterError("images is the content of one file; pass a list of images, or call detect")
    elif isinstance(images, np.ndarray) and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))):
        raise ParameterError(f"images is one image of shape {images.shape}; pass a list of images, or call detect")
    elif not isinstance(images, Iterable):
        raise ParameterError(f"images is of type {type(images).__name__}; pass a list of images, or call detect")
    thread_count = resolve_thread_count(detectors[0].options.threads)
    remaining = iter(images)
    first_images = list(itertools.islice(remaining, thread_count))
    # With fewer images than threads, the spare threads work within each image.
    worker_count = max(1, len(first_images))
    threads_per_image = 1 if scheduler else thread_count // worker_count
    detectors = [detector.replace(threads=threads_per_image) for detector in detectors]
    task = functools.partial(_detect_image, detectors, compute_mask, on_detected)
    images = itertools.chain(first_images, remaining)
    with closing(run_tasks(task, images, threads=worker_count, scheduler=scheduler)) as results:
        for image, result in results:
            if isinstance(result, Failure):
                yield ImageResult(image, Detections.create_empty(), (0, 0), result.message)
            else:
                yield ImageResult(image, *result, None)
