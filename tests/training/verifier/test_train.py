"""Whole runs of the default trainer."""

import dataclasses
import functools
import logging

import numpy as np
import pytest
from msgspec.structs import replace

import haarvest
from haarvest.cascade.formats.json_format import encode_json
from haarvest.datasets import Dataset, LabelledImage
from haarvest.errors import DatasetError, ParameterError
from haarvest.geometry.boxes import compute_iou
from haarvest.training.data import loading
from haarvest.training.estimate import evaluate_classes
from haarvest.training.progress import TrainingInterrupted
from haarvest.training.verifier import calibrate_verifier, refine_keypoints, train_verifier
from tests.training import badges
from tests.training.disks import create_disks

CASCADE_OPTIONS = {"weak_count": 32, "positive_count": 800, "negative_count": 800, "mining_pixel_count": 400_000}


def train(dataset, update_count=120, log=None, **options):
    log = badges.ProgressLog() if log is None else log
    if options.get("verifier", True):
        options["verifier_step_count"] = update_count
    return haarvest.train_cascade(dataset, on_progress=log, cancel=log.cancel, **CASCADE_OPTIONS | options), log


def assert_finds_each_class(cascade, dataset, minimum):
    for label, evaluation in evaluate_classes(cascade, dataset.images, 1).items():
        assert min(evaluation.precision, evaluation.recall) >= minimum, (label, evaluation)


@functools.cache
def train_disks():
    return train(create_disks(40, weights=(0.6, 0.3, 0.1)), 150)


def test_colors_of_equal_brightness_are_told_apart_though_one_is_rare(tmp_path):
    train_disks()[0].save(tmp_path / "model.json")
    cascade = haarvest.Cascade.load(tmp_path / "model.json")
    assert cascade.labels == ("blue", "green", "red") and cascade.uses_color
    assert_finds_each_class(cascade, create_disks(50, seed=1), 0.99)
    detections = haarvest.Detector(cascade).detect(create_disks(50, seed=1).images[0].pixels)
    assert [cascade.labels[index] for index in detections.class_id] == detections.label.tolist()


def test_estimate_has_an_interval_for_each_class():
    lines = [line for line in train_disks()[1].messages.splitlines() if "average precision" in line.lower()]
    assert [line.split(":")[0].strip() for line in lines][-3:] == ["green", "red", "Mean average precision"]
    assert not any("(100% to 100%)" in line for line in lines)


def test_color_model_reports_a_gray_image(caplog):
    detector, pixels = haarvest.Detector(train_disks()[0]), create_disks(1).images[0].pixels
    with caplog.at_level(logging.WARNING):
        detector.detect(pixels)
        assert not caplog.records
        detector.detect(pixels[..., [0, 0, 0]])
    assert "relies on color" in caplog.text


@pytest.mark.parametrize(
    "options", [{"scaling": "window"}, {"rotations": [90]}, {"rotations": [45]}, {"min_size": 24, "threads": 2}]
)
def test_color_model_runs_with_every_kind_of_scan(options):
    image = create_disks(1).images[0]
    detections = haarvest.Detector(train_disks()[0], **options).detect(image.pixels)
    assert detections.label[detections.xyxy[:, 0].argsort()].tolist() == list(image.labels)


def test_several_classes_need_their_verifier():
    with pytest.raises(ParameterError, match="verify=False"):
        haarvest.Detector(train_disks()[0], verify=False)


def test_classes_that_are_mirror_images_are_told_apart():
    cascade, log = train(create_disks(30, labels=("left", "right")), 150)
    assert "flip=True" in log.messages and not cascade.uses_color
    assert_finds_each_class(cascade, create_disks(20, 1, ("left", "right")), 0.95)


def test_mirror_image_of_a_class_stays_background():
    labels = ("left", "right", "red")
    cascade, _ = train(create_disks(40, labels=labels), 600, label=["left", "red"])
    assert_finds_each_class(cascade, create_disks(20, 1, labels), 0.9)


def test_gray_negatives_do_not_turn_color_off():
    cascade, _ = train([create_disks(12), badges.create_backgrounds(60)], 40)
    assert cascade.uses_color and cascade.verifier.layers[0].weights[:, :, 1:].any()


def enlarge_images(dataset, factor):
    def enlarge(image):
        pixels = image.pixels.repeat(factor, axis=0).repeat(factor, axis=1)
        return LabelledImage.create(pixels, image.xyxy * factor, image.labels)

    return Dataset([enlarge(image) for image in dataset])


def test_large_photos_are_reduced_for_training_but_not_for_the_model(monkeypatch):
    monkeypatch.setattr(loading, "_MAX_SCENE_PIXELS", 168 * 96)
    cascade, log = train(enlarge_images(create_disks(30), 5))
    assert cascade.defaults.min_size[0] == pytest.approx(26 * 5 / 2, rel=0.05)
    assert cascade.verifier.size_prior[0] == pytest.approx(35 * 5, rel=0.1)
    assert "Mean average precision: 100%" in log.messages
    assert_finds_each_class(cascade, enlarge_images(create_disks(10, seed=1), 5), 0.9)


def test_cascade_alone_has_a_branch_per_selected_class():
    cascade, _ = train(create_disks(40), verifier=False, label=["red", "blue"], weak_count=64)
    assert cascade.verifier is None and cascade.labels == ("blue", "red")
    assert_finds_each_class(cascade, create_disks(30, seed=1), 0.9)


def test_unknown_label_and_several_classes_for_opencv_are_refused():
    with pytest.raises(DatasetError, match="no objects with the label 'pink'; there are 'blue', 'green', 'red'"):
        haarvest.train_cascade(create_disks(5), label=["red", "pink"])
    with pytest.raises(DatasetError, match="one class; choose it with `label`: 'blue', 'green', 'red'"):
        haarvest.train_cascade(create_disks(5), profile="opencv")


def test_resumed_run_gives_the_same_model_on_any_thread_count(tmp_path):
    dataset, checkpoint = create_disks(12), tmp_path / "state"
    expected, log = train(dataset, 20, threads=1)
    with pytest.raises(TrainingInterrupted, match="before it could tell the classes apart"):
        train(dataset, 20, badges.ProgressLog(2), checkpoint=checkpoint)
    for remaining_count in (12, 3):
        partial, _ = train(dataset, 20, badges.ProgressLog(log[-1].step_count - remaining_count), checkpoint=checkpoint)
        assert partial.labels == expected.labels and encode_json(partial) != encode_json(expected)
    cascade, resumed_log = train(dataset, 20, checkpoint=checkpoint, threads=3)
    assert f"Resuming after step {log[-1].step_count - 3} " in resumed_log.messages
    assert encode_json(cascade) == encode_json(expected) and not checkpoint.exists()


PREFILTER_OPTIONS = {"prefilter_step_count": 100, "hit_count": 800, "size_bias": 30}


def test_large_verifier_with_a_prefilter(tmp_path):
    options = {"verifier_size": "large", "verifier_context": 0.8, "border_cut": 0.1, **PREFILTER_OPTIONS}
    train(create_disks(30), 100, **options)[0].save(tmp_path / "model.json")
    cascade, dataset = haarvest.Cascade.load(tmp_path / "model.json"), create_disks(20, seed=1)
    verifier, prefilter = cascade.verifier, cascade.verifier.prefilter
    assert (verifier.input_size, verifier.extent, prefilter.input_size) == (48, (1.8, 1.8), 20)
    assert cascade.tables.size_bias == 30
    assert_finds_each_class(cascade, dataset, 0.9)
    unfiltered = cascade.replace(verifier=replace(verifier, prefilter=None))
    detectors = (haarvest.Detector(model, min_confidence=0) for model in (cascade, unfiltered))
    count, unfiltered_count = (sum(len(detector.detect(image.pixels)) for image in dataset) for detector in detectors)
    assert 2 * count < unfiltered_count


def test_run_resumes_within_and_after_the_prefilter(tmp_path):
    dataset, checkpoint = create_disks(12), tmp_path / "state"
    options = PREFILTER_OPTIONS | {"prefilter_step_count": 20, "prefilter_pass_rate": 0.3}
    expected, log = train(dataset, 20, threads=1, **options)
    fractions = [progress.fraction for progress in log if progress.fraction is not None]
    assert fractions == sorted(fractions)
    with pytest.raises(TrainingInterrupted, match="before it could tell the classes apart"):
        train(dataset, 20, badges.ProgressLog(log[-1].step_count - 30), checkpoint=checkpoint, **options)
    train(dataset, 20, badges.ProgressLog(log[-1].step_count - 5), checkpoint=checkpoint, **options)
    assert encode_json(train(dataset, 20, checkpoint=checkpoint, threads=3, **options)[0]) == encode_json(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verifier": False, "size_bias": 30}, "size_bias cannot apply with verifier=False"),
        ({"prefilter_pass_rate": 0.1}, "prefilter_pass_rate requires prefilter_step_count"),
        ({"verifier_size": "huge"}, "expected one of"),
    ],
)
def test_inapplicable_verifier_option_is_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        haarvest.train_cascade(create_disks(2), **options)


def test_time_limit_shortens_the_schedule():
    train_disks()  # Compile the kernels.
    cascade, log = train(create_disks(12), 1_000_000, time_limit=6)
    assert cascade.verifier is not None and "training is complete" in log.messages


def test_verifier_is_left_out_if_the_cascade_is_enough():
    negatives = badges.create_backgrounds(60)
    cascade, log = train(
        [badges.create_crops(600), negatives], weak_count=128, positive_count=2000, negative_count=2000
    )
    assert cascade.verifier is None and "needs no verifier" in log.messages


def create_scene(rng):
    """Return a gray texture with one dark box, whose two bright spots are its keypoints."""
    pixels = rng.integers(90, 170, (24, 24), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    size = int(rng.integers(26, 40))
    x, y = rng.integers(4, 92 - size, 2)
    pixels[y : y + size, x : x + size] = 30
    points = np.rint([x, y] + size * np.array([[0.25, 0.3], [0.75, 0.3]])).astype(int)
    for column, row in points:
        pixels[row - 3 : row + 3, column - 3 : column + 3] = 240
    return LabelledImage.create(pixels, [[x, y, x + size, y + size]], keypoints=[points])


def test_verifier_for_an_existing_cascade_predicts_keypoints():
    rng = np.random.default_rng(0)
    dataset, test = (Dataset([create_scene(rng) for _ in range(count)]) for count in (40, 5))
    cascade = train_verifier(train(dataset, verifier=False)[0], dataset, flip=True, step_count=120)
    detector = haarvest.Detector(calibrate_verifier(cascade, test))
    for scene in test:
        best = detector.detect(scene.pixels)[0]
        assert compute_iou(best.xyxy, scene.xyxy) > 0.7
        assert np.abs(best.keypoints - scene.keypoints).max() < 4
    assert cascade.verifier.mirror_order == (1, 0)
    # It was trained on gray images, so it must not respond to color.
    assert not cascade.verifier.layers[0].weights[:, :, 1:].any()


def test_refinement_moves_the_keypoints_and_no_box():
    rng = np.random.default_rng(0)
    dataset, test = (Dataset([create_scene(rng) for _ in range(count)]) for count in (40, 5))
    cascade, shift = train(dataset, 80)[0], np.array([0, 8], np.float32)
    shifted = [dataclasses.replace(scene, keypoints=scene.keypoints + shift) for scene in dataset]
    refined = refine_keypoints(cascade, shifted, step_count=100)
    for scene in test:
        before, after = (haarvest.Detector(model).detect(scene.pixels)[0] for model in (cascade, refined))
        np.testing.assert_allclose(after.xyxy, before.xyxy, atol=0.05)
        assert np.abs(after.keypoints - scene.keypoints - shift).max() < 3
    with pytest.raises(DatasetError, match="has the model's 2 keypoints"):
        refine_keypoints(cascade, create_disks(2))
    with pytest.raises(ParameterError, match="predicts keypoints"):
        refine_keypoints(cascade.remove_verifier(), dataset)
