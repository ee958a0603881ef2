"""The held-out split."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.training.data.loading import TrainingData


def draw_held_out(members: NDArray[np.intp], fraction: float, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a random `fraction` of `members`, rounded up, but never all of them."""
    return rng.permutation(members)[: min(math.ceil(fraction * len(members)), len(members) - 1)]


def split_training_data(
    data: TrainingData, fraction: float, rng: np.random.Generator
) -> tuple[TrainingData, TrainingData]:
    """Return the training part and a validation part of about `fraction`.

    A scene stays together with its objects. The scenes with objects, the other scenes and the other objects are
    split separately, and a kind with a single member goes to training.
    """
    scene_indices = np.array(list(data.scenes), np.intp)
    has_objects = np.isin(scene_indices, data.objects.image_indices)
    held_images = np.concatenate(
        [
            draw_held_out(scene_indices[has_objects], fraction, rng),
            draw_held_out(scene_indices[~has_objects], fraction, rng),
        ]
    )
    is_held_object = np.isin(data.objects.image_indices, held_images)
    is_held_object[draw_held_out(np.flatnonzero(~data.is_in_scene), fraction, rng)] = True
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
