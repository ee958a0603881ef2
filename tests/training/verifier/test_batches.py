"""Batches, their loss, and what is derived from the labels."""

import numpy as np
import pytest
from msgspec.structs import replace

from haarvest.cascade.verifier import ANGLE_COLUMN, KEYPOINT_COLUMN, LOG_SIZE_COLUMNS, OFFSET_COLUMNS, Verifier
from haarvest.datasets import Dataset, LabelledImage
from haarvest.progress import Monitor
from haarvest.training.verifier.augmentation import augment_crops
from haarvest.training.verifier.batches import BatchSampler
from haarvest.training.verifier.design import derive_overlap_limits, find_mirror_order
from haarvest.training.verifier.loss import compute_loss, count_head_columns
from haarvest.training.verifier.samples import Samples
from tests.scan.random_tables import create_random_cascade

SIZE, EXTENT = 96, 3.0
VERIFIER = Verifier(SIZE, (EXTENT, EXTENT), (), class_count=1, stretch=0.5)
BOX, POINTS = [35, 30, 65, 70], np.float32([[[42, 44], [58, 44], [50, 59]]])
BLACK = np.zeros((100, 100), np.uint8)


def create_samples(images, training_count=None):
    cascade = create_random_cascade((24, 24), np.random.default_rng(0))
    return Samples(images, training_count or len(images), Dataset(images).labels, cascade, 1, Monitor())


def create_spots(points):
    """Return one object whose keypoints are a red, a green and a blue spot."""
    y, x = np.mgrid[:100, :100, :1][:2] + 0.5
    pixels = 255 * np.exp(-((x - points[0, :, 0]) ** 2 + (y - points[0, :, 1]) ** 2) / 8)
    return create_samples([LabelledImage.create(pixels.astype(np.uint8), [BOX], keypoints=points)])


def draw_batch(samples, verifier, symmetry_indices, count=200, losses=None):
    sampler = BatchSampler(samples, verifier, symmetry_indices)
    losses = np.ones(len(sampler), np.float32) if losses is None else losses
    return sampler.draw_batch(losses, count, samples.training_count, np.random.default_rng(0))


def sample_crops(samples, batch):
    crops = np.empty((len(batch.ious), SIZE, SIZE, 4), np.float32)
    samples.sample_crops(batch.image_indices, batch.centers, batch.spans, crops)
    return crops[..., :3]


def find_centroids(crops):
    """Return each channel's (x, y), in the units of the network's outputs."""
    steps, totals = ((np.arange(SIZE) + 0.5) / SIZE - 0.5) * EXTENT, crops.sum(axis=(1, 2))
    return np.stack([np.einsum(f"nyxc,{axis}->nc", crops, steps) / totals for axis in "xy"], axis=2)


def test_mirror_order_pairs_symmetric_keypoints():
    assert find_mirror_order(create_spots(POINTS)).tolist() == [1, 0, 2]
    assert find_mirror_order(create_spots(POINTS + np.float32([[0, 0], [0, 0], [9, 0]]))) is None


@pytest.mark.parametrize(("symmetry_index", "order"), [(0, [0, 1, 2]), (1, [1, 0, 2])])
def test_keypoint_and_angle_targets_describe_the_crops(symmetry_index, order):
    samples = create_spots(POINTS)
    batch = draw_batch(samples, replace(VERIFIER, keypoint_count=3, stretch=0.0), [symmetry_index])
    rows = batch.ious > 0.5
    spots = find_centroids(sample_crops(samples, batch)[rows])[:, order]
    assert rows.sum() > 50
    np.testing.assert_allclose(batch.targets[rows, KEYPOINT_COLUMN:], spots.reshape(-1, 6), atol=0.02)
    dx, dy = (spots[:, 1] - spots[:, 0]).T
    np.testing.assert_allclose(batch.targets[rows, ANGLE_COLUMN], np.arctan2(dy, dx), rtol=0.35, atol=0.02)


@pytest.mark.parametrize("symmetry_index", range(8))
def test_box_targets_describe_the_crops(symmetry_index):
    pixels = BLACK.copy()
    pixels[30:70, 35:65] = 255
    samples = create_samples([LabelledImage.create(pixels, [BOX])])
    batch = draw_batch(samples, VERIFIER, [symmetry_index])
    rows = batch.ious > 0.5
    crops, targets = sample_crops(samples, batch)[rows], batch.targets[rows]
    assert rows.sum() > 25
    np.testing.assert_allclose(targets[:, OFFSET_COLUMNS], find_centroids(crops)[:, 0], atol=0.02)
    sizes = np.stack([crops[..., 0].sum(axis=axis).max(axis=1) for axis in (2, 1)], axis=1) / 255 * EXTENT / SIZE
    np.testing.assert_allclose(np.exp(targets[:, LOG_SIZE_COLUMNS]), sizes, rtol=0.04)


def test_rare_classes_and_high_losses_are_drawn_more_often_and_held_out_images_never():
    images = [LabelledImage.create(BLACK, [BOX], "rare" if index == 0 else "common") for index in range(20)]
    samples = create_samples(images, training_count=17)
    losses = np.zeros(20 + len(samples.candidates.xyxy), np.float32)
    losses[20] = 1
    batch = draw_batch(samples, replace(VERIFIER, class_count=2), [0], 20_000, losses)
    counts = np.bincount(batch.sample_indices)
    assert batch.image_indices.max() == 16
    assert counts[0] == pytest.approx(19**0.5 * counts[1:17].mean(), rel=0.1)
    assert counts[20] > 10 * counts[21:100].mean()


def test_loss_gradient_matches_finite_differences():
    images = [LabelledImage.create(BLACK, [BOX], label, keypoints=POINTS) for label in "abc"]
    verifier = replace(VERIFIER, class_count=3, keypoint_count=3)
    batch = draw_batch(create_samples(images), verifier, [0, 1, 6], 40)
    outputs = np.random.default_rng(1).standard_normal((40, count_head_columns(verifier)))
    _, _, gradient = compute_loss(verifier, outputs, batch)
    for column, step in enumerate(1e-3 * np.eye(outputs.shape[1])):
        above, below = (compute_loss(verifier, outputs + sign * step, batch)[0] for sign in (1, -1))
        np.testing.assert_allclose(gradient[:, column], (above - below) / 2e-3, atol=5e-3)
    assert np.count_nonzero(abs(gradient).max(axis=0)) == verifier.column_count + 2 * 4


@pytest.mark.parametrize(
    ("other", "expected"),
    [([70, 70, 99, 99], (0.4, 0.8)), ([45, 30, 75, 70], (0.6, 0.8)), ([40, 40, 55, 55], (0.4, 1))],
)
def test_overlap_limits_keep_the_labelled_objects(other, expected):
    assert derive_overlap_limits(create_samples([LabelledImage.create(BLACK, [BOX, other])])) == expected


@pytest.mark.parametrize("gray_rate", [0, 1])
def test_augmentation_stays_in_range_and_removes_color_on_request(gray_rate):
    original = np.random.default_rng(0).uniform(0, 255, (50, 16, 16, 4)).astype(np.float32)
    augment_crops(crops := original.copy(), 0, gray_rate, np.random.default_rng(0))
    assert crops.min() >= 0 and crops.max() <= 255 and (crops != original).any(axis=(1, 2, 3)).all()
    assert ((np.ptp(crops[..., :3], axis=3).max(axis=(1, 2)) == 0) == gray_rate).all()
