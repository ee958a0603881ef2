"""Which mirror images and rotations of the objects are objects too."""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.training.data.loading import Geometry, Patches
from haarvest.training.options import TrainingOptions

_MAX_SYMMETRY_SAMPLES, _MIN_IMAGE_COUNT = 1000, 5
_MAX_ROT90_ASPECT_RATIO, _MIN_ROTATED_FRACTION = 1.35, 0.25
_MAX_ASYMMETRY = 0.11  # Faces have about 0.5 from top to bottom, and blood cells 0.01.


def describe_appearance(objects: Patches, geometry: Geometry, angle: float = 0) -> NDArray[np.float32]:
    """Return a vector per object: its brightness and gradient orientations on a coarse grid, contrast-normalized."""
    grid_side, cell_side = 8, 3
    size = (grid_side * cell_side + 2,) * 2
    scales = geometry.compute_scales(objects.sizes)[:, None] * geometry.object_size / size * objects.signs
    matrices = create_crop_matrices(objects.centers, scales, angle, size)
    crops = warp_crops(objects.pixels, matrices, size, objects.pixel_indices)
    crops = (crops[:, 0] if geometry.is_color else crops).astype(np.float32)
    dx, dy = crops[:, 1:-1, 2:] - crops[:, 1:-1, :-2], crops[:, 2:, 1:-1] - crops[:, :-2, 1:-1]
    maps = np.stack([crops[:, 1:-1, 1:-1], abs(dx), abs(dy), abs(dx + dy), abs(dx - dy)], axis=1)
    cells = maps.reshape(len(crops), -1, grid_side, cell_side, grid_side, cell_side).sum(axis=3).sum(axis=4)
    cells -= cells.mean(axis=(2, 3), keepdims=True)
    for group in (cells[:, :1], cells[:, 1:]):
        group /= group.std(axis=(1, 2, 3), keepdims=True) + cell_side**2
    return cells.reshape(len(crops), -1)


def _sum_pair_products(vectors: NDArray[np.float64]) -> float:
    """Return the sum of the dot products of all distinct pairs: the energy that `vectors` share."""
    return float(np.square(vectors.sum(axis=0)).sum() - np.square(vectors).sum())


def is_flip_safe(objects: Patches, geometry: Geometry, axis: int = 0) -> bool:
    """Return whether the objects, as a set, look the same when mirrored along `axis`, where 0 is x.

    A linear classifier tries to tell each object from its mirror image, given the objects of other images. Mirroring is
    safe if its accuracy is near chance: the objects are symmetric, or they occur in both orientations.

    With few objects that test is weak. Few classes are symmetric from top to bottom, so along y the objects' common
    appearance must be nearly symmetric too.
    """
    subset = objects[:: math.ceil(len(objects) / _MAX_SYMMETRY_SAMPLES)]
    vectors = describe_appearance(subset.add_mirrored(axis), geometry).astype(np.float64)
    differences, sums = vectors[::2] - vectors[1::2], vectors[::2] + vectors[1::2]
    if axis == 1 and _sum_pair_products(differences) >= _MAX_ASYMMETRY * _sum_pair_products(sums):
        return False
    differences /= np.sqrt(np.square(differences).mean(axis=0)) + 0.05
    images, groups = np.unique_inverse(subset.image_indices)
    excluded = differences
    if len(images) >= _MIN_IMAGE_COUNT:  # The objects of one image often share an orientation.
        excluded = np.array([differences[groups == index].sum(axis=0) for index in range(len(images))])[groups]
    is_correct = (differences * (differences.sum(axis=0) - excluded)).sum(axis=1) > 0
    return bool(is_correct.mean() < min(0.7 + 0.8 / math.sqrt(len(subset)), 0.95))


def derive_flips(objects: Patches, geometry: Geometry, options: TrainingOptions) -> TrainingOptions:
    """Return `flip` and `flip_vertical`, from `options` or else from the objects."""
    return {
        "flip": options["flip"] if "flip" in options else is_flip_safe(objects, geometry, 0),
        "flip_vertical": options["flip_vertical"] if "flip_vertical" in options else is_flip_safe(objects, geometry, 1),
    }


def is_rot90_safe(objects: Patches, geometry: Geometry) -> bool:
    """Return whether the objects occur in any orientation, so that a rotation by 90° gives another object.

    If they do, they pass the test for mirroring from top to bottom. Also, the most similar object of the same class in
    another image is then a rotated copy in two cases of three.
    """
    subset = objects[:: math.ceil(len(objects) / _MAX_SYMMETRY_SAMPLES)]
    if abs(np.median(np.log(subset.sizes[:, 0] / subset.sizes[:, 1]))) > math.log(_MAX_ROT90_ASPECT_RATIO):
        return False
    if not is_flip_safe(objects, geometry, 1):
        return False
    upright, *rotated = (describe_appearance(subset, geometry, angle) for angle in (0, 90, -90))
    is_comparable = (subset.image_indices[:, None] != subset.image_indices) & (
        subset.class_ids[:, None] == subset.class_ids
    )
    plain, *others = (
        np.where(
            is_comparable, np.square(copies).sum(axis=1) - 2 * np.einsum("ik,jk->ij", upright, copies), np.inf
        ).min(axis=1)
        for copies in (upright, *rotated)
    )
    return bool(np.mean(np.minimum(*others) < plain) >= _MIN_ROTATED_FRACTION)
