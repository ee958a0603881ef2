import dataclasses
import errno
import os
import struct
import threading
import time

import numpy as np
import pytest

from haarvest import Cascade, Dataset, Detector, train_cascade
from haarvest.cascade.formats.json_format import encode_json
from haarvest.datasets import LabelledImage
from haarvest.errors import DatasetError, OutputError, ParameterError
from haarvest.training.classic.settings import derive_geometry
from haarvest.training.data.inputs import read_inputs
from haarvest.training.progress import TrainingInterrupted
from tests.training.badges import (
    QUICK_OPTIONS,
    ProgressLog,
    create_backgrounds,
    create_crops,
    create_scenes,
    write_images,
    write_scenes,
)

each_profile = pytest.mark.parametrize("profile", ["native", "opencv"])


def train_quickly(*sources, **options):
    return train_cascade(*sources or [create_scenes(30)], **{"profile": "opencv", **QUICK_OPTIONS, **options})


def write_vec(path, crops):
    records = b"".join(b"\0" + crop.pixels.astype("<i2").tobytes() for crop in crops)
    path.write_bytes(struct.pack("<ii4x", len(crops), crops.images[0].pixels.size) + records)
    return path


@each_profile
def test_model_depends_on_seed_and_not_on_thread_count(profile):
    first, second, third = (
        encode_json(train_quickly(profile=profile, seed=seed, threads=threads))
        for seed, threads in [(0, 1), (0, 3), (1, 1)]
    )
    assert first == second != third


@each_profile
def test_progress_is_monotonic_and_has_validation_figures(profile):
    cascade = train_quickly(create_scenes(60), profile=profile, on_progress=(log := ProgressLog()))
    fractions = [report.fraction for report in log]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert {"reading", "mining", "boosting", "done"} <= {report.phase for report in log}
    assert any(report.remaining_seconds for report in log)
    assert log[-1].weak_count == len(cascade.classifiers)
    assert log[-1].recall > 0.5
    assert log[-1].false_positive_rate < 0.05
    assert "60 objects of class 'badge'" in log.messages
    assert "Stopped: " in log.messages
    assert cascade.label == "badge"


def test_output_directory_is_created_and_extension_selects_profile(tmp_path):
    output = tmp_path / "new" / "Mačka 顔" / "model.xml"
    cascade = train_quickly(output=output, profile=None)
    assert encode_json(Cascade.load(output)) == encode_json(cascade)
    assert list(output.parent.iterdir()) == [output]


def test_time_limit_returns_model_so_far():
    def wait_after_first_step(report):
        if report.step_count == 1:
            time.sleep(max(0, time_limit - report.elapsed_seconds))

    start_time = time.monotonic()
    complete = train_quickly()
    time_limit = 1 + time.monotonic() - start_time
    limited = train_quickly(time_limit=time_limit, on_progress=wait_after_first_step)
    assert len(limited.stages) == 1 < len(complete.stages)


def test_cancellation_before_first_step_leaves_output_unchanged(tmp_path):
    (output := tmp_path / "model.xml").write_text("earlier")
    (cancel := threading.Event()).set()
    with pytest.raises(TrainingInterrupted, match="cancelled"):
        train_quickly(output=output, cancel=cancel)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_keyboard_interrupt_saves_model_and_keeps_earlier_one(tmp_path):
    def interrupt_second_step(report):
        if (report.step_count, report.phase) == (1, "mining") and report.message is None:
            raise KeyboardInterrupt

    (output := tmp_path / "model.xml").write_text("earlier")
    cascade = train_quickly(output=output, on_progress=interrupt_second_step)
    assert len(Cascade.load(output).stages) == len(cascade.stages) == 1
    assert (tmp_path / "model.xml.1.bak").read_text() == "earlier"
    assert (tmp_path / "model.xml.checkpoint").exists()


def test_invalid_options_are_reported_together():
    with pytest.raises(ParameterError) as caught:
        train_cascade(
            "missing", seed=-1, depth=2, learning_rate=float("nan"), window=24, verifier=False, verifier_step_count=5
        )
    assert [line.split()[0] for line in str(caught.value).splitlines()] == [
        "seed=-1",
        "learning_rate=nan",
        "window",
        "depth",
        "verifier_step_count",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "model.txt"}, "must end in .json"),
        ({"output": "model.xml", "profile": "native"}, "OpenCV cannot run profile='native'"),
        ({"output": "model.xml", "checkpoint": "./model.xml"}, "the same file"),
        ({"verifier": True}, "requires profile='native'"),
        ({"boosting": "hard"}, "boosting='hard' is invalid: expected one of discrete, gentle, logit, real"),
        ({"time_limit": 0}, "time_limit=0"),
        ({"threads": 0}, "threads=0"),
        ({"label": ""}, "label=''"),
        ({"window_size": (20, 20), "object_size": (24, 24)}, "must fit in"),
        ({"window_size": (256, 256), "positive_count": 10**7}, "GB"),
        ({"negatives": [np.zeros((50, 50), np.uint8)]}, "negatives holds a ndarray"),
    ],
)
def test_invalid_argument_is_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        train_quickly(**options)


def test_input_problems_are_reported_together_before_training(tmp_path):
    whole = write_vec(tmp_path / "whole.vec", create_crops(20))
    (truncated := tmp_path / "truncated.vec").write_bytes(whole.read_bytes()[:-100])
    (output := tmp_path / "model.xml").mkdir()
    with pytest.raises(DatasetError) as caught:
        train_quickly([whole, truncated], tmp_path / "absent", window_size=(20, 20), output=output)
    lines = str(caught.value).splitlines()
    assert len(lines) == 4
    assert lines[0] == f"{output}: cannot be written: it is not a regular file"
    assert lines[1].endswith("(24x24), but window_size is 20x20")
    assert lines[2].startswith(f"{truncated}: is truncated")
    assert lines[3].startswith(str(tmp_path / "absent"))


def test_crops_need_negatives():
    with pytest.raises(DatasetError, match="with `negatives`"):
        train_quickly(create_crops(20))


def test_crops_are_not_their_own_negatives(tmp_path):
    write_images(create_crops(20), tmp_path / "crops")
    with pytest.raises(DatasetError, match=r"(?s)20 images are read as crops.*skipped 20 that are also positives"):
        train_quickly(tmp_path / "crops", tmp_path / "crops/../crops")


def test_class_is_chosen_across_sources():
    others = Dataset([dataclasses.replace(image, labels=("coin",)) for image in create_scenes(30)])
    with pytest.raises(DatasetError, match="choose it with `label`: 'badge', 'coin'"):
        train_quickly([create_scenes(30), others])
    assert train_quickly([create_crops(20), others], weak_count=2).label == "coin"
    assert train_quickly(create_crops(20), create_backgrounds(4), label="medal", weak_count=2).label == "medal"


def test_a_class_that_is_named_object_stays_a_class():
    images = [
        dataclasses.replace(image, labels=(["object", "coin"][i % 2],)) for i, image in enumerate(create_scenes(30))
    ]
    assert read_inputs(Dataset(images), None, None, None).labels == ["coin", "object"]
    with pytest.raises(DatasetError, match="no class names, so it cannot join several classes"):
        train_cascade([Dataset(images), create_crops(20)])


def test_defective_entries_are_reported_and_the_rest_trains(tmp_path):
    scenes = write_images(create_scenes(30), tmp_path / "positive images")
    rows = [
        f"{image.path.name} 1 {x} {y} {right - x} {bottom - y}"
        for image in scenes
        for x, y, right, bottom in image.xyxy.astype(int)
    ]
    rows[1], rows[2] = "001.png 1 10 10 0 20", "002.png 1 100 10 40 40"
    (info := tmp_path / "positive images" / "info.txt").write_text("\n".join(rows))
    backgrounds = write_images(create_backgrounds(3), tmp_path / "background images")
    truncated = backgrounds.images[2].path
    truncated.write_bytes(truncated.read_bytes()[:2000])
    entries = ["background images\\000.png", "", str(backgrounds.images[1].path), "absent.png", str(truncated)]
    (tmp_path / "bg.txt").write_text("\r\n".join(entries), encoding="utf-8-sig")
    with pytest.warns(UserWarning) as caught:
        cascade = train_quickly(info, tmp_path / "bg.txt")
    text = "\n".join(str(warning.message) for warning in caught)
    for location in (f"{info}:2:", f"{info}:3:", "bg.txt:4:", f"{truncated}: skipped"):
        assert location in text
    assert len(text.splitlines()) == 4
    assert len(cascade.stages) > 1


@each_profile
def test_single_small_background_gives_model_and_reason(profile):
    crops, log = create_crops(30), ProgressLog()
    background = create_backgrounds(1, (66, 28))
    cascade = train_quickly(crops, background, profile=profile, negative_count=10_000, weak_count=512, on_progress=log)
    assert "background" in log.messages.split("Stopped: ")[1]
    scores = Detector(cascade).score_windows([image.pixels for image in create_crops(20, seed=5)])
    assert np.mean(scores > 0) > 0.7


@each_profile
def test_scenes_that_are_ignored_everywhere_are_refused(profile):
    covered = [
        LabelledImage.create(image.pixels, image.xyxy, ignored=[[0, 0, *image.size]]) for image in create_scenes(30)
    ]
    with pytest.raises(DatasetError, match=r"negatives|background"):
        train_quickly(Dataset(covered), profile=profile)


def test_output_must_not_be_an_input_or_below_a_file(tmp_path):
    labels = write_scenes(tmp_path / "scenes")
    content = labels.read_bytes()
    with pytest.raises(DatasetError, match="it is one of the inputs"):
        train_quickly(labels, output=labels)
    with pytest.raises(DatasetError, match="it is one of the inputs"):
        train_quickly(labels, checkpoint=labels, restart=True)
    with pytest.raises(DatasetError, match=r"model\.xml: cannot be written"):
        train_quickly(labels, output=labels / "model.xml")
    assert labels.read_bytes() == content


def test_full_disk_loses_nothing(tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    output, log = tmp_path / "model.xml", ProgressLog(last_step=1)
    train_quickly(output=output, on_progress=log, cancel=log.cancel)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"model\.xml: No space left"):
        patch.setattr(os, "fsync", raise_disk_full)
        train_quickly(output=output, on_progress=log)
    assert "training continues without this checkpoint" in log.messages
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
    assert encode_json(train_quickly(output=output)) == encode_json(train_quickly())


def test_rejected_box_on_an_object_is_not_a_negative():
    scenes = create_scenes(12)
    marked = Dataset([dataclasses.replace(image, rejected=image.xyxy + 2) for image in scenes])
    expected, actual = (encode_json(train_cascade(dataset, **QUICK_OPTIONS)) for dataset in (scenes, marked))
    assert actual == expected


def test_opencv_window_is_half_the_smallest_marked_object():
    def derive_window(side, **arguments):
        image = LabelledImage.create(np.zeros((side, side), np.uint8), **arguments)
        return derive_geometry(Dataset([image]), {}).window_size

    assert [derive_window(99, xyxy=[[0, 0, side, side]])[0] for side in (24, 40, 90)] == [16, 20, 24]
    assert derive_window(24, is_crop=True) == (24, 24)
