"""The native method end to end, on synthetic scenes."""

import dataclasses
import functools

import numpy as np
import pytest
from PIL import Image, ImageDraw

from haarvest import Cascade, Detector, evaluate_detector, train_cascade
from haarvest.datasets import Dataset, LabelledImage
from haarvest.errors import ParameterError
from haarvest.training.native.calibration import fit_logistic_regression
from haarvest.training.native.clustering import count_shapes
from haarvest.training.native.settings import derive_geometry
from haarvest.training.options import check_options
from tests.training import badges

OPTIONS = {**badges.QUICK_OPTIONS, "positive_count": 800, "negative_count": 1200, "mining_pixel_count": 600_000}


@functools.cache
def train_on_scenes():
    return train_cascade(badges.create_scenes(20), **OPTIONS)


def resize_dataset(dataset, factor):
    def resize_image(image):
        size = round(image.size[0] * factor), round(image.size[1] * factor)
        pixels = np.asarray(Image.fromarray(image.pixels).resize(size))
        return LabelledImage.create(pixels, image.xyxy * factor, image.labels)

    return Dataset([resize_image(image) for image in dataset])


def mirror_dataset(dataset):
    return Dataset([LabelledImage.create(image.pixels[:, ::-1].copy()) for image in dataset])


def count_detections(cascade, dataset):
    return sum(len(Detector(cascade).detect(image.pixels)) for image in dataset)


def create_bars(count, seed):
    """Striped bars that either stand or lie."""
    rng, images = np.random.default_rng(seed), []
    for index in range(count):
        image, size = (
            badges.draw_background(rng),
            (np.array([1, 3])[:: (-1) ** index] * rng.uniform(16, 22)).astype(int),
        )
        corner = rng.integers(4, image.size - size - 4)
        for inset, fill in ((0, 20), (3, 235), (7, 20)):
            ImageDraw.Draw(image).rectangle([*corner + inset, *corner + size - 1 - inset], fill)
        images.append(LabelledImage.create(badges.add_noise(image, rng), [[*corner, *corner + size]]))
    return Dataset(images)


@pytest.mark.parametrize("factor", [1, 1.6, 4])
def test_twenty_examples_give_a_useful_default_threshold_at_any_size(factor, tmp_path):
    train_on_scenes().save(tmp_path / "model.json")
    test = resize_dataset(badges.create_scenes(40, seed=5), factor)
    result = evaluate_detector(Detector(Cascade.load(tmp_path / "model.json")), test)
    assert result.precision >= 0.9 and result.recall >= 0.9


def test_mirror_image_of_asymmetric_object_is_learned_as_background():
    backgrounds = mirror_dataset(badges.create_scenes(20, seed=2))
    cascade, test = train_cascade(badges.create_scenes(20), backgrounds, **OPTIONS), badges.create_scenes(40, seed=5)
    assert count_detections(cascade, test) >= 36
    assert count_detections(cascade, mirror_dataset(test)) <= 4


def add_dots(dataset):
    """Return badges with a dark dot beside the bar, as rejected boxes in incomplete images."""
    images = []
    for image in dataset:
        pixels, (x0, y0, x1, y1) = image.pixels.copy(), image.xyxy[0]
        x, y, radius = int(0.35 * x0 + 0.65 * x1), int(y0 + y1) // 2, int(x1 - x0) // 10
        pixels[y - radius : y + radius, x - radius : x + radius] = 30
        images.append(LabelledImage.create(pixels, rejected=image.xyxy, is_complete=False))
    return images


def test_rejected_boxes_become_negatives():
    dataset = Dataset([*badges.create_scenes(20), *add_dots(badges.create_scenes(20, seed=2))])
    cascade, test = train_cascade(dataset, **OPTIONS), badges.create_scenes(40, seed=5)
    assert count_detections(train_on_scenes(), add_dots(test)) >= 30
    assert count_detections(cascade, add_dots(test)) <= 10
    assert count_detections(cascade, test) >= 36


def test_tight_crops_find_objects_in_scenes():
    cascade = train_cascade(badges.create_crops(60, (48, 48)), badges.create_backgrounds(30), label="badge", **OPTIONS)
    result = evaluate_detector(Detector(cascade), resize_dataset(badges.create_scenes(40, seed=5), 1.5))
    assert result.average_precision >= 0.9


def test_objects_below_the_window_size_lower_min_size():
    cascade = train_cascade(resize_dataset(badges.create_scenes(20), 0.5), **OPTIONS)
    assert 9 < cascade.defaults.min_size[1] <= 13
    result = evaluate_detector(Detector(cascade), resize_dataset(badges.create_scenes(40, seed=5), 0.5))
    assert result.average_precision >= 0.9


def test_objects_of_half_the_training_size_are_found():
    cascade = train_cascade(resize_dataset(badges.create_scenes(20), 1.3), **OPTIONS)
    result = evaluate_detector(Detector(cascade), resize_dataset(badges.create_scenes(40, seed=5), 0.65))
    assert result.recall >= 0.95
    assert result.precision >= 0.9


def test_mixed_aspect_ratios_get_a_branch_and_a_box_each():
    cascade = train_cascade(create_bars(40, 0), **OPTIONS)
    assert sorted(width / height for width, height in cascade.classifiers.branch_sizes) == pytest.approx(
        [1 / 3, 3], 0.1
    )
    assert evaluate_detector(Detector(cascade), create_bars(40, 1), min_iou=0.6).average_precision >= 0.9


def test_branches_share_the_first_stages_and_survive_a_resume(tmp_path):
    options = {
        **badges.QUICK_OPTIONS,
        "threshold_margin": 20,
        "branch_count": 2,
        "shared_weak_count": 8,
        "weak_count": 24,
    }
    train_cascade(badges.create_scenes(20), output=tmp_path / "whole.json", threads=1, **options)
    log = badges.ProgressLog(last_step=4)
    train_cascade(
        badges.create_scenes(20), output=tmp_path / "resumed.json", on_progress=log, cancel=log.cancel, **options
    )
    cascade = train_cascade(badges.create_scenes(20), output=tmp_path / "resumed.json", threads=2, **options)
    assert cascade.stages.parents.tolist() == [-1, 0, 1, 2, 3, 4, 1, 6, 7, 8]
    assert (tmp_path / "resumed.json").read_bytes() == (tmp_path / "whole.json").read_bytes()


def test_single_image_trains_with_a_warning():
    with pytest.warns(UserWarning, match="too few images"):
        cascade = train_cascade(badges.create_scenes(1), **OPTIONS)
    assert count_detections(cascade, badges.create_scenes(1)) == 1


@pytest.mark.parametrize(
    ("box_size", "options", "window_size", "object_size"),
    [
        ((100, 40), {}, (76, 36), (68.31, 27.32)),
        ((10, 10), {}, (28, 28), (24, 24)),
        ((2000, 10), {}, (122, 16), (115.2, 9.6)),
        ((40, 40), {"window_size": (48, 24)}, (48, 24), (20, 20)),
        ((40, 40), {"window_size": (32, 32), "object_size": (22, 28)}, (32, 32), (22, 28)),
    ],
)
def test_geometry_follows_boxes_and_options(box_size, options, window_size, object_size):
    image = dataclasses.replace(badges.create_scenes(1).images[0], xyxy=np.float32([[0, 0, *box_size]]))
    assert derive_geometry(Dataset([image]), options | {"verifier": False})[:2] == (window_size, object_size)


@pytest.mark.parametrize("options", [{"window_size": (25, 24)}, {"window_size": (24, 24), "object_size": (26, 20)}])
def test_impossible_geometry_is_refused(options):
    with pytest.raises(ParameterError, match="window_size"):
        derive_geometry(badges.create_scenes(1), check_options("native", options))


def test_outlier_boxes_add_no_shape():
    ratios = np.r_[np.random.default_rng(0).lognormal(0, 0.15, 97), 4, 5, 0.2]
    assert count_shapes(np.column_stack([ratios, np.ones(100)])) == 1


def test_logistic_regression_recovers_weights_and_stays_finite_if_separable():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(2, 2, 20_000), np.ones(20_000)])
    is_object = rng.logistic(size=len(inputs)) < inputs @ [1.5, -6]
    assert fit_logistic_regression(inputs, is_object, (2, 0), (1, 0.01)) == pytest.approx([1.5, -6], rel=0.05)
    slope, intercept = fit_logistic_regression(inputs, inputs[:, 0] > 3, (2, 0), (1, 0.01))
    assert -intercept / slope == pytest.approx(3, abs=0.05)


def test_held_out_quality_tells_a_useful_model_from_a_useless_one():
    useful, useless = badges.ProgressLog(), badges.ProgressLog()
    train_cascade(badges.create_scenes(20), on_progress=useful, **OPTIONS)
    crops = [LabelledImage.create(image.pixels[:40, :40], is_crop=True) for image in badges.create_backgrounds(20)]
    train_cascade(Dataset(crops), badges.create_backgrounds(20, seed=2), on_progress=useless, **OPTIONS)
    for log in useful, useless:
        assert "Training again" in log.messages
        assert "On held-out data" in log.messages
    assert ["average precision is below 50%" in log.messages for log in (useful, useless)] == [False, True]
    assert ["read as crops" in log.messages for log in (useful, useless)] == [False, True]
