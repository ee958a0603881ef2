"""Cutouts: the surroundings of single objects whose images are not kept as scenes."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import NO_BOXES, Dataset, LabelledImage
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.loading import TrainingData, extract_region
from haarvest.training.data.sizes import collect_object_sizes, find_smallest_scale

_MARGIN = 0.7  # on each side of the box, as a fraction of the geometric mean of its sides
_MIN_SIDE = 28  # A larger box is reduced by an integer factor, until that mean is at least this many pixels.


def measure_reduction(dataset: Dataset, data: TrainingData) -> float:
    """Return the factor by which the smallest objects of `dataset` exceed those in its scenes and cutouts."""
    sides = np.sqrt(collect_object_sizes(dataset).prod(axis=1), dtype=np.float64)
    factors = np.floor(sides / _MIN_SIDE).clip(1)
    scene_factors = {
        index: round(dataset.images[index].size[0] / scene.size[0]) for index, scene in data.scenes.items()
    }
    factors[data.is_in_scene] = [scene_factors[index] for index in data.objects.image_indices[data.is_in_scene]]
    return find_smallest_scale(sides) / find_smallest_scale(sides / factors)


def _cut_box(image: LabelledImage, pixels: NDArray[np.uint8], box: NDArray[np.float32]) -> LabelledImage:
    side = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    margin = math.ceil(_MARGIN * side)
    if image.is_crop:  # A replicated border would mark the objects; a reflected one has natural statistics.
        origin = np.array([-margin, -margin])
        region = np.pad(pixels, [(margin, margin), (margin, margin), (0, 0)][: pixels.ndim], "symmetric")
    else:
        origin = (box[:2] - margin).astype(int).clip(0, np.subtract(image.size, 1))
        right, bottom = np.maximum((box[2:] + margin).astype(int), origin + 1)
        region = pixels[origin[1] : bottom, origin[0] : right]
    return extract_region(image, region, origin, max(int(side / _MIN_SIDE), 1))


def collect_images(dataset: Dataset, data: TrainingData, thread_count: int, monitor: Monitor) -> list[LabelledImage]:
    """Return the scenes of `data`, and an incomplete image in memory for each other object or rejected box."""
    starts = np.cumsum([0, *(len(image.xyxy) for image in dataset)])
    object_rows: dict[int, list[int]] = {index: [] for index in data.rejected.image_indices.tolist()}
    for index, number in zip(data.objects.image_indices.tolist(), data.objects.pixel_indices, strict=True):
        object_rows.setdefault(index, []).append(int(number - starts[index]))
    has_rejected = set(data.rejected.image_indices.tolist())

    def cut_image(index: int) -> list[LabelledImage]:
        monitor.raise_if_cancelled()
        source = dataset.images[index]
        pixels = source.read_pixels()
        pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
        image = dataclasses.replace(source, ignored=NO_BOXES, rejected=NO_BOXES, is_complete=False)
        cutouts = [
            _cut_box(image if image.is_crop else image.select_rows([row]), pixels, image.xyxy[row])
            for row in object_rows[index]
        ]
        for box in source.rejected if index in has_rejected else ():
            cutouts.append(
                _cut_box(dataclasses.replace(image.select_rows([]), rejected=box[None], is_complete=False), pixels, box)
            )
        return cutouts

    parts = map_in_threads(cut_image, sorted(object_rows.keys() - data.scenes.keys()), thread_count)
    return [*data.scenes.values(), *(cutout for part in parts for cutout in part)]
