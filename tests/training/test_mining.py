import tracemalloc

import msgspec
import numpy as np
import pytest

from haarvest.progress import Monitor
from haarvest.training.data.loading import Geometry, create_scene
from haarvest.training.data.mining import MiningPolicy, find_backgrounds, mine_negatives, transform_scene
from haarvest.training.native.sample_matrix import REJECTED, SampleMatrix
from tests.scan.random_tables import create_random_cascade
from tests.training.badges import create_backgrounds

GEOMETRY = Geometry((16, 16), (16, 16), halo=1)
CASCADE = create_random_cascade((16, 16), np.random.default_rng(0))
ACCEPT_ALL = CASCADE.replace(stages=msgspec.structs.replace(CASCADE.stages, thresholds=np.full(6, -9999)))
NO_BOXES = np.empty((0, 4), np.float32)
SCENES = [create_scene(image.pixels, NO_BOXES, NO_BOXES) for image in create_backgrounds(10)]


def mine_scenes(cascade, scenes, count, thread_count=1, **policy):
    rng = np.random.default_rng(0)
    return mine_negatives(cascade, scenes, GEOMETRY, MiningPolicy(**policy), count, rng, thread_count, Monitor())


def score_samples(samples):
    return SampleMatrix(samples).compute_scores(CASCADE.classifiers, CASCADE.stages)


def create_marked_scene(is_ignored):
    """A dark scene with a white box."""
    pixels, box = np.random.default_rng(0).integers(0, 60, (90, 120), np.uint8), np.float32([[10, 20, 50, 60]])
    pixels[20:60, 10:50] = 255
    return create_scene(pixels, NO_BOXES, box) if is_ignored else create_scene(pixels, box, NO_BOXES)


def test_negatives_are_distinct_accepted_and_independent_of_thread_count():
    mined = mine_scenes(CASCADE, SCENES, 500)
    assert len(np.unique(mined.samples, axis=0)) == 500
    assert (score_samples(mined.samples) != REJECTED).all()
    assert 500 < mined.accepted_count < mined.scanned_count
    assert np.array_equal(mined.samples, mine_scenes(CASCADE, SCENES, 500, thread_count=2).samples)


def test_low_temperature_favors_high_scores():
    hard, uniform = (score_samples(mine_scenes(CASCADE, SCENES, 200, temperature=t).samples) for t in (1, np.inf))
    assert hard.min() > np.median(uniform)


@pytest.mark.parametrize("cascade", [None, ACCEPT_ALL])
def test_ignored_regions_supply_no_negatives(cascade):
    samples = mine_scenes(cascade, [create_marked_scene(True)], 4000, flips=(True, True)).samples
    assert len(samples) > 2000
    assert (samples[:, 1:-1, 1:-1] > 160).mean(axis=(1, 2)).max() < 0.25


def test_parts_of_objects_are_negatives_but_objects_are_not():
    samples = mine_scenes(ACCEPT_ALL, [create_marked_scene(False)], 100_000, max_pass_count=1).samples
    is_white = samples > 160
    assert (is_white.mean(axis=(1, 2)) > 0.6).any()
    is_enclosed = ~is_white[:, [0, -1]].any(axis=(1, 2)) & ~is_white[:, :, [0, -1]].any(axis=(1, 2))
    assert is_white[is_enclosed, 1:-1, 1:-1].mean(axis=(1, 2)).max() < 0.35


@pytest.mark.parametrize("cascade", [None, ACCEPT_ALL])
def test_exhausted_scenes_give_fewer_negatives(cascade):
    flat, tiny = (create_scene(np.zeros(shape, np.uint8), NO_BOXES, NO_BOXES) for shape in [(28, 66), (3, 2)])
    assert len(mine_scenes(cascade, [flat, tiny], 10_000).samples) == 1
    assert mine_scenes(cascade, [], 10).samples.shape == (0, 18, 18)


@pytest.mark.parametrize("seed", range(6))
def test_boxes_follow_a_transformed_scene(seed):
    scene = transform_scene(create_marked_scene(False), (True, True), True, np.random.default_rng(seed))
    rows, columns = np.nonzero(scene.pixels > 160)
    assert scene.xyxy.reshape(2, 2).mean(axis=0) == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=1)


def test_thousands_of_objects_are_not_compared_with_every_window():
    corners = 40 * np.indices((70, 72)).reshape(2, -1).T
    xyxy = np.hstack([corners, corners + 16]).astype(np.float32)
    scene = create_scene(np.zeros((1, 1), np.uint8), xyxy[::2], xyxy[1::2])
    tracemalloc.start()
    is_background = find_backgrounds(np.vstack([xyxy + 1, xyxy + 20]).astype(np.float64), scene, GEOMETRY)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert is_background.tolist() == [False] * 5040 + [True] * 5040
    assert peak_bytes < 10e6  # A matrix of all pairs takes 400 MB.
