"""The held-out split."""

import math
import zlib

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.training.data.loading import TrainingData

_VALIDATION_PERIOD = 5  # One complete image in this many is held out.
_MIN_VALIDATION_OBJECT_COUNT = 4  # With fewer objects the metrics have too much variance, so none is held out.
MIN_DECISIVE_COUNT = 40  # Fewer held-out objects cannot show that a model is good enough.
_RUN_COUNT = 5


def draw_held_out(members: NDArray[np.intp], fraction: float, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a random `fraction` of `members`, rounded up, but never all of them."""
    return rng.permutation(members)[: min(math.ceil(fraction * len(members)), len(members) - 1)]


def _draw_runs(
    data: TrainingData, images: NDArray[np.intp], fraction: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Like `draw_held_out`, in runs of consecutive `images`, and leaving most objects of each class to training.

    Consecutive images are often nearly equal, as in a video. Held out one by one, they would overstate the accuracy.
    """
    count, objects = math.ceil(fraction * len(images)), data.objects
    run_length = max(math.ceil(count / _RUN_COUNT), min(count, 2), 1)
    runs = np.array_split(images, max(math.ceil(len(images) / run_length), 1))
    totals, held = np.bincount(objects.class_ids), images[:0]
    for index in rng.permutation(len(runs)):
        extended = np.append(held, runs[index])
        held_counts = np.bincount(objects.class_ids[np.isin(objects.image_indices, extended)], minlength=len(totals))
        if len(held) < count and len(extended) < len(images) and (2 * held_counts <= totals).all():
            held = extended
    return held


def split_training_data(
    data: TrainingData, fraction: float, rng: np.random.Generator, *, in_runs: bool = False
) -> tuple[TrainingData, TrainingData]:
    """Return the training part and a validation part of about `fraction`.

    A scene stays together with its objects. The scenes with objects, the other scenes and the other objects are
    split separately, and a kind with a single member goes to training.
    """
    scene_indices = np.array(list(data.scenes), np.intp)
    has_objects = np.isin(scene_indices, data.objects.image_indices)
    held_images = np.concatenate(
        [
            _draw_runs(data, scene_indices[has_objects], fraction, rng)
            if in_runs
            else draw_held_out(scene_indices[has_objects], fraction, rng),
            draw_held_out(scene_indices[~has_objects], fraction, rng),
        ]
    )
    is_held_object = np.isin(data.objects.image_indices, held_images)
    if not in_runs:
        is_held_object[draw_held_out(np.flatnonzero(~data.is_in_scene), fraction, rng)] = True
    elif np.count_nonzero(is_held_object) < MIN_DECISIVE_COUNT:  # Only scenes show false positives around objects.
        others = np.unique(data.objects.image_indices[~data.is_in_scene])
        is_held_object |= np.isin(data.objects.image_indices, _draw_runs(data, others, fraction, rng))
    class_ids = data.objects.class_ids
    is_held_object &= data.is_in_scene | np.isin(class_ids, class_ids[~is_held_object])  # Training needs every class.
    is_held_rejected = np.isin(data.rejected.image_indices, held_images)
    held_indices = set(held_images.tolist())
    training, validation = (
        TrainingData(
            data.objects[is_held_object == is_held],
            data.rejected[is_held_rejected == is_held],
            {index: scene for index, scene in data.scenes.items() if (index in held_indices) == is_held},
        )
        for is_held in (False, True)
    )
    return training, validation


def split_dataset(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Return (training, validation). Imported validation images stay such, and test images are in neither.

    Without imported validation images, the choice follows a hash of the file name, so new images change it little.
    """
    validation = [image for image in dataset if image.split == "val" and image.is_complete]
    dataset = Dataset([image for image in dataset if image.split not in ("val", "test")], dataset.problems)
    if validation:
        return dataset, Dataset(validation)

    def hash_name(image: LabelledImage) -> int:
        return zlib.crc32(image.path.name.encode() if image.path else b"")

    for has_objects in (True, False):
        images = [image for image in dataset if image.is_complete and bool(image.labels) == has_objects]
        validation += sorted(images, key=hash_name)[: len(images) // _VALIDATION_PERIOD]
    if Dataset(validation).object_count < _MIN_VALIDATION_OBJECT_COUNT:
        validation = []
    held_out = set(validation)
    return Dataset([image for image in dataset if image not in held_out], dataset.problems), Dataset(validation)
