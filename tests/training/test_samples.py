import dataclasses

import numpy as np
import pytest

from haarvest.datasets import Dataset, LabelledImage, read_dataset
from haarvest.progress import Monitor
from haarvest.training.data.augmentation import Augmentation, sample_positives
from haarvest.training.data.loading import Geometry, load_training_data, select_scenes
from haarvest.training.data.mosaics import create_scenes
from haarvest.training.data.split import split_training_data
from haarvest.training.data.symmetry import is_flip_safe
from tests.training import badges
from tests.training.disks import create_disks

GEOMETRY = Geometry((24, 24), (24, 24))


def load_images(*parts, geometry=GEOMETRY):
    dataset = Dataset([image for part in parts for image in part])
    return load_training_data(dataset, geometry, np.random.default_rng(0), 2, Monitor())


def draw_samples(objects, augmentation, count, thread_count=1):
    return sample_positives(objects, GEOMETRY, augmentation, count, np.random.default_rng(0), thread_count)


@pytest.mark.parametrize("factor", [1, 2, 4, 16])
def test_sample_without_augmentation_is_the_object(factor):
    pixels = badges.create_backgrounds(1).images[0].pixels
    image = LabelledImage.create(pixels.repeat(factor, 0).repeat(factor, 1), [np.array([31, 20, 55, 44]) * factor])
    samples = draw_samples(load_images([image]).objects.add_mirrored(0), Augmentation(), 2)
    expected = pixels[20:44, 31:55]
    assert {sample.tobytes() for sample in samples} == {expected.tobytes(), expected[:, ::-1].tobytes()}


@pytest.mark.parametrize("name", Augmentation._fields)
def test_each_augmentation_changes_samples_at_any_thread_count(name):
    objects, augmentation = load_images(badges.create_crops(5)).objects, Augmentation(**{name: 0.5})
    samples = draw_samples(objects, augmentation, 1100)
    assert np.array_equal(samples, draw_samples(objects, augmentation, 1100, thread_count=2))
    assert len(np.unique(samples, axis=0)) > 20


@pytest.mark.parametrize("count", [12, 40])
def test_flip_is_safe_only_along_an_axis_of_symmetry(count):
    objects = load_images(badges.create_scenes(count)).objects
    assert not is_flip_safe(objects, GEOMETRY, axis=0)
    assert is_flip_safe(objects, GEOMETRY, axis=1)


def test_few_photographed_faces_are_rarely_turned_upside_down(data_directory):
    images = [image for image in read_dataset(data_directory / "faces/photos").images[::3] if len(image.xyxy)]
    objects = load_images(images).objects
    decisions = [is_flip_safe(objects[start : start + 12], GEOMETRY, axis=1) for start in range(0, 600, 12)]
    assert np.mean(decisions) < 0.15  # The linear classifier alone allows about 0.7.


def test_flip_is_safe_if_both_orientations_occur():
    crops = [image.pixels[:, :: (-1) ** index] for index, image in enumerate(badges.create_crops(40))]
    assert is_flip_safe(load_images(LabelledImage.create(crop, is_crop=True) for crop in crops).objects, GEOMETRY)


def test_split_keeps_objects_with_their_scenes():
    data = load_images(badges.create_scenes(20), badges.create_crops(10), badges.create_backgrounds(10))
    training, validation = split_training_data(data, 0.2, np.random.default_rng(0))
    assert [(len(part.objects), len(part.scenes)) for part in (training, validation)] == [(24, 24), (6, 6)]
    assert not {*training.scenes} & {*validation.objects.image_indices}
    assert not {*validation.scenes} & {*training.objects.image_indices}


def test_only_complete_images_are_scenes_and_large_ones_are_reduced_as_far_as_objects_allow():
    large = np.zeros((3000, 4000), np.uint8)
    images = [
        LabelledImage.create(large),
        LabelledImage.create(large, [[0, 0, 50, 50]]),
        LabelledImage.create(large, is_complete=False),
        LabelledImage.create(large, ignored=[[0, 0, 4000, 3000]]),
    ]
    assert select_scenes(Dataset(images), GEOMETRY, np.random.default_rng(0)) == {0: 4, 1: 2}


def test_mosaics_mark_each_crop_where_it_is():
    crops = [LabelledImage.create(np.full((30, 30), 255, np.uint8), is_crop=True)] * 6
    backgrounds = [LabelledImage.create(np.zeros((10, 12), np.uint8))] * 30
    scenes = create_scenes(load_images(crops, backgrounds), GEOMETRY, np.random.default_rng(0))
    assert sum(len(scene.xyxy) for scene in scenes) == 6
    assert sum(scene.pixels.size for scene in scenes if not len(scene.xyxy)) == 30 * 120
    for scene in scenes:
        expected = np.zeros_like(scene.pixels)
        for x0, y0, x1, y1 in scene.xyxy.round().astype(int):
            expected[y0:y1, x0:x1] = 255
        assert np.array_equal(scene.pixels, expected)


def test_split_in_runs_never_divides_an_image_that_is_not_a_scene():
    images = [dataclasses.replace(image, is_complete=index < 2) for index, image in enumerate(create_disks(40))]
    training, validation = split_training_data(load_images(images), 0.15, np.random.default_rng(0), in_runs=True)
    held_images = set(validation.objects.image_indices.tolist())
    assert 6 <= len(held_images) <= 9 and not held_images & set(training.objects.image_indices.tolist())
    assert all({index - 1, index + 1} & held_images for index in held_images if index >= 2)
