"""Whether the color of the objects helps to find them."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.geometry.boxes import compute_iou, find_overlaps
from haarvest.imaging.grayscale import convert_to_planes, is_gray
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.parallel import map_in_threads
from haarvest.training.data.mining import MAX_OBJECT_IOU
from haarvest.training.data.sizes import collect_object_sizes, draw_random_boxes

_MAX_IMAGE_COUNT, _MAX_BOX_COUNT = 48, 24  # with objects and without; per image and kind
_MAX_GRAY_FRACTION = 0.2  # of the images with objects
_NEIGHBOR_COUNT, _MIN_CLASS_SIZE = 5, 10
_MIN_SEPARATION = 0.82  # Apples on a tree have 0.89, and aircraft on an apron 0.6.
_BACKGROUND = -1


def _measure_chroma(planes: NDArray[np.uint8], xyxy: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the mean of both chroma planes over the central half of each box."""
    matrices = create_crop_matrices((xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 8, 0, (4, 4))
    means: NDArray[np.float64] = warp_crops(planes[1:], matrices, (4, 4)).mean(axis=(2, 3))
    return means


def _measure_separation(
    chroma: NDArray[np.float64], is_object: NDArray[np.bool_], images: NDArray[np.float64]
) -> float:
    """Return the area under the ROC curve of a classifier by the distance to the nearest objects of other images."""
    distances = np.linalg.norm(chroma[:, None] - chroma[is_object], axis=2)
    distances[images[:, None] == images[is_object]] = np.inf
    scores = np.sort(distances, axis=1)[:, : min(_NEIGHBOR_COUNT, is_object.sum() // 2 + 1)].mean(axis=1)
    return float(np.mean(scores[is_object, None] < scores[~is_object]))


def measure_color_separability(dataset: Dataset, thread_count: int) -> float:
    """Return how well chroma alone tells the objects from the background, or one class from the others.

    The result is from 0.5 for chance to 1, or 0 if the images are gray.
    """
    kinds = [[image for image in dataset if bool(image.labels) == has_objects] for has_objects in (True, False)]
    images = [image for kind in kinds for image in kind[:: math.ceil(len(kind) / _MAX_IMAGE_COUNT) or 1]]
    sizes, labels = collect_object_sizes(dataset), dataset.labels

    def measure_image(index: int) -> NDArray[np.float64] | None:
        """Return rows of (two chroma values, class, image index)."""
        image: LabelledImage = images[index]
        if is_gray(pixels := image.read_pixels()):
            return None
        rng = np.random.default_rng(index)
        boxes = draw_random_boxes(image.size, rng.choice(sizes, _MAX_BOX_COUNT * image.is_complete), rng)
        rows, _, iou = find_overlaps(boxes, image.xyxy, compute_iou)
        boxes, objects = (
            np.delete(boxes, rows[iou > MAX_OBJECT_IOU], axis=0),
            rng.permutation(len(image.xyxy))[:_MAX_BOX_COUNT],
        )
        chroma = _measure_chroma(convert_to_planes(pixels, True), np.vstack([image.xyxy[objects], boxes]))
        classes = [labels.index(image.labels[row]) for row in objects] + [_BACKGROUND] * len(boxes)
        return np.column_stack([chroma, classes, np.full(len(chroma), index)])

    parts = map_in_threads(measure_image, range(len(images)), thread_count)
    if np.mean([part is None for part, image in zip(parts, images, strict=True) if image.labels]) > _MAX_GRAY_FRACTION:
        return 0.0
    rows = np.concatenate([part for part in parts if part is not None])
    classes = rows[:, 2]

    def compare_rows(is_object: NDArray[np.bool_], is_other: NDArray[np.bool_]) -> float:
        is_used = is_object | is_other
        return _measure_separation(rows[is_used, :2], is_object[is_used], rows[is_used, 3]) if is_other.any() else 0.5

    is_labelled = classes != _BACKGROUND
    if is_labelled.all():  # If only the objects had color, the cascade would learn nothing else.
        return 0.0
    indices, counts = np.unique_counts(classes[is_labelled])
    pairs = [(classes == index, is_labelled & (classes != index)) for index in indices[counts >= _MIN_CLASS_SIZE]]
    return max(0.5, *(compare_rows(*pair) for pair in [(is_labelled, ~is_labelled), *pairs]))


def is_color_useful(dataset: Dataset, thread_count: int, must_classify: bool) -> bool:
    """Return whether a cascade should see color. One that `must_classify` the objects itself uses any that there is."""
    separability = measure_color_separability(dataset, thread_count)
    return separability > 0 if must_classify else separability >= _MIN_SEPARATION
