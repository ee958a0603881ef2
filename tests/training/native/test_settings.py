import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from haarvest.datasets import Dataset, LabelledImage
from haarvest.progress import Monitor
from haarvest.training.data.loading import load_training_data
from haarvest.training.native.settings import derive_geometry, derive_min_size, derive_settings

PIXELS = np.full((80, 80), 128, np.uint8)


def derive_defaults(images, verifier=False):
    dataset, options = Dataset(images), {"verifier": verifier}
    geometry = derive_geometry(dataset, options)
    data = load_training_data(dataset, geometry, np.random.default_rng(0), 1, Monitor())
    settings = derive_settings(dataset, data, geometry, options)
    return SimpleNamespace(**settings, min_size=derive_min_size(dataset, geometry, settings))


def create_scenes(sides):
    return [LabelledImage.create(PIXELS, [(5, 5, 5 + side, 5 + side)]) for side in sides]


@pytest.mark.parametrize(
    ("sides", "expected"), [([15], 0.75), ([15] * 8, 0.95), (15 * 1.1 ** np.arange(8), 1.1**-1.5), ([10, 20, 35], 0.75)]
)
def test_size_margin_of_tiny_objects_follows_the_gaps_between_the_smallest(sides, expected):
    assert derive_defaults(create_scenes(sides)).size_margin == pytest.approx(expected)


@pytest.mark.parametrize("verifier", [False, True])
@pytest.mark.parametrize(("side", "expected"), [(24, 16), (32, 16), (44, 22), (70, 35)])
def test_min_size_is_half_the_smallest_object_and_at_least_16(side, expected, verifier):
    assert derive_defaults(create_scenes([side] * 8 + [74]), verifier).min_size == pytest.approx(
        (expected,) * 2, abs=0.01
    )


def test_objects_in_incomplete_images_count_as_scenes_and_crops_do_not():
    scenes = create_scenes([30] * 20)
    incomplete = [dataclasses.replace(image, is_complete=False) for image in scenes[2:]]
    marked = derive_defaults(scenes[:2] + incomplete)
    assert (marked.mixed_fraction, marked.weak_count) == (0.15, 640)
    cropped = derive_defaults([LabelledImage.create(PIXELS, is_crop=True)] * 20)
    assert (cropped.mixed_fraction, cropped.weak_count) == (0, 256)
