"""Mosaics: scenes that are tiled from small backgrounds and from objects that come without a scene.

Objects among backgrounds supply the misaligned windows that must become negatives, or else parts of objects
would be detected. They also give a detector something to be validated on.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import LabelledImage
from haarvest.geometry.boxes import convert_to_xyxy
from haarvest.imaging.grayscale import convert_from_planes, convert_to_planes
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.training.data.loading import Geometry, Patches, TrainingData, create_scene

_SMALL_AREA_RATIO = 16  # A background of fewer windows than this is tiled, since few windows fit in it.
_TILES_PER_SIDE = 5
_SEPARATE_CELLS = ((1, 1), (3, 1), (1, 3), (3, 3))
_ADJACENT_CELLS = ((1, 1), (2, 1), (2, 3), (3, 3))
_TARGET_OBJECT_COUNT = 240


def _cut_tile(
    scene: LabelledImage, geometry: Geometry, size: tuple[int, int], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Return a random region of `size`, from an image that is first enlarged if it is too small."""
    image_size, pixels = np.array(scene.size), scene.read_pixels()
    if (scale := (image_size / size).min()) < 1:
        return warp_crops(
            convert_to_planes(pixels, geometry.is_color), create_crop_matrices(image_size / 2, scale, 0, size), size
        ).squeeze(0)
    x, y = rng.integers(image_size[0] - size[0] + 1), rng.integers(image_size[1] - size[1] + 1)
    return convert_to_planes(pixels[y : y + size[1], x : x + size[0]], geometry.is_color)


def _join_tiles(tiles: list[NDArray[np.uint8]], column_count: int) -> NDArray[np.uint8]:
    return convert_from_planes(np.block([list(row) for row in itertools.batched(tiles, column_count, strict=True)]))


def _tile_backgrounds(
    backgrounds: list[LabelledImage], geometry: Geometry, rng: np.random.Generator
) -> list[LabelledImage]:
    height, width = np.median([scene.size[::-1] for scene in backgrounds], axis=0).astype(int).tolist()
    tiles = [
        _cut_tile(backgrounds[index], geometry, (width, height), rng) for index in rng.permutation(len(backgrounds))
    ]
    mosaics = []
    while tiles:
        side = min(math.isqrt(len(tiles)), _TILES_PER_SIDE)
        mosaics.append(create_scene(_join_tiles([tiles.pop() for _ in range(side**2)], side)))
    return mosaics


def _tile_objects(
    objects: Patches, backgrounds: list[LabelledImage], geometry: Geometry, is_crowded: bool, rng: np.random.Generator
) -> LabelledImage:
    scales = geometry.compute_scales(objects.sizes)
    scale = float(np.clip(np.median(scales), 1.25, 1.5))
    size = round(geometry.window_size[0] * scale), round(geometry.window_size[1] * scale)
    tiles = [
        _cut_tile(backgrounds[i], geometry, size, rng) for i in rng.integers(len(backgrounds), size=_TILES_PER_SIDE**2)
    ]
    matrices = create_crop_matrices(objects.centers, scales[:, None] / scale * objects.signs, 0, size)
    cells = np.array(_ADJACENT_CELLS if is_crowded else _SEPARATE_CELLS)[: len(objects)]
    for (column, row), tile in zip(
        cells, warp_crops(objects.pixels, matrices, size, objects.pixel_indices), strict=True
    ):
        tiles[row * _TILES_PER_SIDE + column] = tile
    sizes = objects.sizes * (scale / scales[:, None])
    xyxy = convert_to_xyxy(np.hstack([(cells + 0.5) * size - sizes / 2, sizes])).astype(np.float32)
    return create_scene(_join_tiles(tiles, _TILES_PER_SIDE), xyxy)


def create_scenes(
    data: TrainingData, geometry: Geometry, rng: np.random.Generator, *, is_crowded: bool = False
) -> list[LabelledImage]:
    """Return the scenes to scan: small backgrounds are tiled, and objects are added if the scenes have few.

    With `is_crowded` the objects stand in pairs, so that the window between two neighbors becomes a negative.
    """
    backgrounds = [scene for scene in data.scenes.values() if len(scene.xyxy) + len(scene.ignored) == 0]
    small = [s for s in backgrounds if s.pixel_count < _SMALL_AREA_RATIO * math.prod(geometry.window_size)]
    tiled = set(small)
    scenes = [scene for scene in data.scenes.values() if scene not in tiled]
    if small:
        scenes += _tile_backgrounds(small, geometry, rng)
    if backgrounds:
        is_in_scene = data.is_in_scene
        count = max(_TARGET_OBJECT_COUNT - np.count_nonzero(is_in_scene), 0)
        for rows in itertools.batched(
            rng.permutation(np.flatnonzero(~is_in_scene))[:count], len(_SEPARATE_CELLS), strict=False
        ):
            scenes.append(_tile_objects(data.objects[np.array(rows)], backgrounds, geometry, is_crowded, rng))
    return scenes
