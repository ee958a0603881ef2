import tracemalloc

import cv2
import numpy as np
import pytest

from haarvest import Cascade, Dataset, Detector, evaluate_detector, train_cascade
from haarvest.boosting import fit_stump
from haarvest.cascade import count_features, enumerate_features, evaluate_features
from haarvest.cascade.formats.json_format import encode_json
from haarvest.cascade.stages import Stages
from haarvest.datasets import LabelledImage
from haarvest.errors import DatasetError
from haarvest.opencv import CascadeClassifier
from haarvest.progress import Monitor
from haarvest.scan.windows import classify_windows
from haarvest.training.classic.sampler import WindowSampler
from haarvest.training.classic.stage import StageBooster, join_trees
from haarvest.training.classic.trainer import ClassicTrainer
from haarvest.training.data.loading import Geometry, load_training_data
from haarvest.training.options import check_options
from tests.training.badges import QUICK_OPTIONS, ProgressLog, create_backgrounds, create_crops, create_scenes


def train_quickly(*sources, **options):
    return train_cascade(*sources or [create_scenes(30)], profile="opencv", threads=1, **QUICK_OPTIONS | options)


def create_trainer(dataset, **options):
    return ClassicTrainer(dataset, check_options("opencv", {**QUICK_OPTIONS, **options}), 1, Monitor())


def create_overlapping_windows(side, count=150):
    """Return positives and negatives that no small stage separates."""
    positives, negatives = np.random.default_rng(0).integers(0, 230, (2, count, side, side), np.uint8)
    positives[:, : side // 2, 1 : side // 2] += 25
    return positives, negatives


@pytest.mark.parametrize("options", [{"final_stage_rate": 0.01}, {"feature_set": "all", "depth": 3}])
def test_exported_model_finds_new_objects_and_gives_same_boxes_in_opencv(tmp_path, options):
    path, scenes = tmp_path / "model.xml", create_scenes(20, seed=9)
    options = {"positive_count": 1000, "negative_count": 1000, "mining_pixel_count": 2_000_000, **options}
    cascade = train_quickly(output=path, weak_count=256, **options)
    assert cascade.classifiers.is_tilted.any() == ("feature_set" in options)
    evaluation = evaluate_detector(Detector(path), scenes)
    assert evaluation.recall >= 0.9
    assert evaluation.precision >= 0.8
    for image in scenes:
        actual, expected = (
            sorted(map(tuple, create(str(path)).detectMultiScale(image.pixels, 1.1, 0)))
            for create in (CascadeClassifier, cv2.CascadeClassifier)
        )
        assert actual == expected


@pytest.mark.parametrize("depth", range(1, 6))
@pytest.mark.parametrize("rule", ["discrete", "real", "gentle", "logit"])
def test_stage_sums_equal_the_scan_and_stay_finite(tmp_path, rule, depth):
    settings = create_trainer(create_scenes(30), window_size=(10, 10), boosting=rule, threshold_margin=0).settings
    positives, negatives = create_overlapping_windows(10)
    separable = positives // 2
    separable[:, :5] += 128
    for windows in (positives, separable):
        booster = StageBooster(windows, negatives, settings, np.random.default_rng(0), 1, Monitor())
        assert all(booster.add_tree(depth) for _ in range(4))
        threshold = booster.compute_threshold(0.9)
        build_stage(booster, threshold, (10, 10)).save(tmp_path / "stage.xml")
        cascade = Cascade.load(tmp_path / "stage.xml")
        assert np.isfinite(cascade.classifiers.leaves).all()
        assert np.diff(cascade.classifiers.node_starts).max() < 2**depth
        assert np.mean(classify_windows(cascade, windows).margins >= 0) >= 0.9
        is_accepted = classify_windows(cascade, negatives).margins >= 0
        np.testing.assert_array_equal(is_accepted, booster.negative_scores >= threshold)
        assert is_accepted.mean() < (0.05 if windows is separable else 0.8)


def build_stage(booster, threshold, window_size):
    stages = Stages.create_chain([len(booster.trees)], [threshold])
    return Cascade(window_size=window_size, classifiers=join_trees(booster.trees), stages=stages)


@pytest.mark.parametrize("max_pool_values", [1 << 25, 1 << 19])
def test_exhaustive_exact_search_finds_the_best_stump(monkeypatch, max_pool_values):
    monkeypatch.setattr("haarvest.training.classic.search._MAX_POOL_VALUES", max_pool_values)
    options = {"window_size": (6, 6), "boosting": "discrete", "feature_set": "viola-jones", "split_search": "exact"}
    settings = create_trainer(create_scenes(30), candidate_count=count_features((6, 6)), **options).settings
    positives, negatives = create_overlapping_windows(6)
    values = evaluate_features(enumerate_features((6, 6)), np.concatenate([positives, negatives]))
    expected = fit_stump(values.T, np.repeat([1, -1], len(positives)))
    booster = StageBooster(positives, negatives, settings, np.random.default_rng(0), 1, Monitor())
    booster.add_tree(1)
    alpha = 0.5 * np.log((1 - expected.error) / expected.error)
    np.testing.assert_allclose(np.sort(booster.trees[0].leaves), [-alpha, alpha], rtol=1e-6)


def test_stages_meet_their_targets():
    rates = {"stage_detection_rate": 0.98, "stage_false_positive_rate": 0.3, "false_positive_rate": 0.005}
    cascade = train_quickly(positive_count=1000, negative_count=1000, on_progress=(log := ProgressLog()), **rates)
    assert "reached false_positive_rate=0.005" in log.messages
    assert 1 < len(cascade.stages) <= 6
    shape = cascade.window_size[::-1]
    windows = np.concatenate(
        [
            np.lib.stride_tricks.sliding_window_view(image.pixels, shape)[::3, ::3].reshape(-1, *shape)
            for image in create_backgrounds(20, seed=7)
        ]
    )
    assert np.mean(classify_windows(cascade, windows).margins >= 0) < 0.01


def test_hundred_positives_last_for_ten_stages():
    options = {"stage_count": 10, "stage_false_positive_rate": 0.9, "stage_detection_rate": 0.97, "jitter": 0}
    crops = Dataset([LabelledImage.create(crop, is_crop=True) for crop in create_overlapping_windows(16, 100)[0]])
    noise = Dataset([LabelledImage.create(np.random.default_rng(1).integers(0, 230, (200, 200), np.uint8))])
    assert len(train_quickly(crops, noise, positive_count=100, threshold_margin=0.5, **options).stages) == 10


def test_negatives_are_distinct():
    dataset = Dataset.concatenate([create_crops(20), create_backgrounds(1, (66, 28))])
    settings, rng = create_trainer(dataset, negative_count=10_000).settings, np.random.default_rng(0)
    data = load_training_data(dataset, Geometry(settings["window_size"], settings["object_size"]), rng, 1, Monitor())
    supply = WindowSampler(data, settings, rng, 1)
    first = supply.mine_negatives(None, np.empty((0, 24, 24), np.uint8), 1, np.random.default_rng(1), Monitor()).windows
    second = supply.mine_negatives(None, first[:3000], 1, np.random.default_rng(1), Monitor()).windows
    assert len({window.tobytes() for window in second}) == len(second) > 1000


def test_large_window_trains_in_bounded_memory():
    assert count_features((80, 40), "all") > 7.7e6
    options = {
        "window_size": (80, 40),
        "feature_set": "all",
        "stage_count": 1,
        "threshold_margin": 0,
        "profile": "opencv",
        "threads": 1,
    }
    crops, backgrounds = create_crops(60, (80, 40)), create_backgrounds(4, (320, 240))
    train_quickly(stage_count=1)  # Compilation under tracemalloc is slow.
    tracemalloc.start()
    try:
        cascade = train_cascade(crops, backgrounds, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert cascade.window_size == (80, 40)
    assert peak_bytes < 600e6  # The interpreter and its libraries take less than the remaining 400 MB.


def test_flat_objects_are_refused_with_the_reason():
    flat = Dataset(
        [LabelledImage.create(np.full((24, 24), 100 + index, np.uint8), is_crop=True) for index in range(20)]
    )
    with pytest.raises(DatasetError, match="standard deviation above 10"):
        train_quickly(flat, create_backgrounds(4), lighting=0)


@pytest.mark.parametrize(
    "option",
    [
        {"positive_count": 200},
        {"negative_count": 200},
        {"mining_pixel_count": 20_000},
        {"flip": True},
        {"flip_vertical": False},
        {"learning_rate": 0.5},
        {"candidate_count": 50},
        {"subsample_size": 64},
        {"jitter": 0},
        {"rotation": 20},
        {"lighting": 0},
        {"object_size": (20, 20)},
        {"threshold_margin": 3},
        {"boosting": "real"},
        {"depth": 3},
        {"feature_set": "lienhart"},
        {"split_search": "exact"},
        {"stage_detection_rate": 1},
        {"first_detection_rate": 1},
        {"stage_false_positive_rate": 0.02},
        {"false_positive_rate": 0.5},
        {"final_stage_rate": 0},
        {"final_depth": 1},
        {"final_learning_rate": 1},
        {"stage_count": 1},
        {"validation_fraction": 0.3},
    ],
    ids=lambda option: next(iter(option)),
)
def test_option_changes_model(option):
    base = {"weak_count": 14, "final_stage_rate": 0.4, "window_size": (24, 24)}
    assert encode_json(train_quickly(**base | option)) != encode_json(train_quickly(**base))
