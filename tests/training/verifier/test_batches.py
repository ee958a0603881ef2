import numpy as np
import pytest

from haarvest.cascade.verifier import ANGLE_COLUMN, KEYPOINT_COLUMN, LOG_SIZE_COLUMNS, OFFSET_COLUMNS
from haarvest.imaging.crops import prepare_pixels
from haarvest.training.verifier import batches
from haarvest.training.verifier.augmentation import augment_crops
from haarvest.training.verifier.batches import BatchSampler, Samples, find_mirror_order

SIZE, EXTENT = 48, 2.0
FRAMES = np.float32([[50, 50, 30, 0]])
POINTS = np.float32([[[42, 44], [58, 44], [50, 59]]])


def create_objects(points):
    """Return one object whose keypoints are a red, a green and a blue spot."""
    y, x = np.mgrid[:100, :100, :1][:2] + 0.5
    pixels = 255 * np.exp(-((x - points[0, :, 0]) ** 2 + (y - points[0, :, 1]) ** 2) / 8)
    return Samples([prepare_pixels(pixels.astype(np.uint8))], FRAMES, np.float32([[25, 36]]), points)


def create_sampler(flip, background_count=1):
    images = [prepare_pixels(np.zeros((100, 100), np.uint8))] * background_count
    backgrounds = Samples(images, FRAMES.repeat(background_count, axis=0))
    rng = np.random.default_rng(0)
    return BatchSampler(create_objects(POINTS), backgrounds, SIZE, (EXTENT, EXTENT), 40, flip, True, rng)


def test_mirror_order_pairs_symmetric_keypoints():
    assert find_mirror_order(create_objects(POINTS)).tolist() == [1, 0, 2]
    assert find_mirror_order(create_objects(POINTS + np.float32([[0, 0], [0, 0], [9, 0]]))) is None


@pytest.mark.parametrize("flip", [False, True])
def test_targets_describe_the_crops(monkeypatch, flip):
    crops = []
    monkeypatch.setattr(batches, "augment_crops", lambda array, *_: crops.append(array))
    batch = create_sampler(flip).draw_batch()
    count = len(batch.object_indices)
    assert batch.targets[:, 0].tolist() == [1] * count + [0] * (40 - count)
    assert np.isnan(batch.targets[count:, 1:]).all()

    weights, targets = crops[0][:count, :, :, :3], batch.targets[:count]
    grid = (np.mgrid[:SIZE, :SIZE][::-1] + 0.5 - SIZE / 2) * EXTENT / SIZE
    spots = np.einsum("nyxc,dyx->ncd", weights, grid) / weights.sum(axis=(1, 2))[..., None]
    is_mirrored = spots[:, 0, 0] > spots[:, 1, 0]
    assert is_mirrored.any() == flip
    spots[is_mirrored] = spots[is_mirrored][:, [1, 0, 2]]
    np.testing.assert_allclose(targets[:, KEYPOINT_COLUMN:], spots.reshape(count, 6), atol=0.01)
    np.testing.assert_allclose(targets[:, OFFSET_COLUMNS], np.array([0.3, 0.3, 0.4]) @ spots, atol=0.01)
    dx, dy = (spots[:, 1] - spots[:, 0]).T
    np.testing.assert_allclose(targets[:, ANGLE_COLUMN], np.arctan2(dy, dx), atol=0.06)
    np.testing.assert_allclose(np.exp(targets[:, LOG_SIZE_COLUMNS][:, 0]), np.hypot(dx, dy) * 25 / 16, rtol=0.04)


def test_hard_backgrounds_are_drawn_more_often():
    sampler = create_sampler(False, background_count=10)
    for _ in range(40):
        batch = sampler.draw_batch()
        sampler.record_errors(batch, np.float32([1] * len(batch.object_indices) + list(batch.background_indices == 3)))
    assert (batch.background_indices == 3).mean() > 0.6


@pytest.mark.parametrize("is_color", [False, True])
def test_augmentation_stays_in_range(is_color):
    rng = np.random.default_rng(0)
    original = rng.uniform(0, 255, (64, 12, 12, 4)).astype(np.float32)
    crops = original.copy()
    augment_crops(crops, np.arange(64) < 32, is_color, rng)
    assert 0 <= crops.min() < crops.max() <= 255
    assert (crops != original).any(axis=(1, 2, 3)).all()
    assert np.ptp(crops[..., :3], axis=3).any() == is_color
