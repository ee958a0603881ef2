"""`evaluate_detector` with a real model."""

import itertools
import time

import distributed
import pytest

from haarvest import Detector, evaluate_detector
from haarvest.datasets import Dataset, LabelledImage, read_dataset
from haarvest.errors import DatasetError, ParameterError
from haarvest.evaluation import compare_detectors
from tests.evaluation.examples import write_portraits


@pytest.fixture(scope="module")
def detector(stock_directory):
    return Detector(stock_directory / "haarcascade_frontalface_alt2.xml", min_size=60)


def test_found_missed_and_extra_face(tmp_path, portrait_path, detector):
    evaluation = evaluate_detector(detector, write_portraits(tmp_path, portrait_path))
    assert (evaluation.precision, evaluation.recall, evaluation.false_positive_count) == (0.5, 0.5, 1)
    assert evaluation.min_neighbors == 3


def test_time_is_the_mean_of_one_call_per_image(tmp_path, portrait_path, detector, monkeypatch):
    monkeypatch.setattr(time, "thread_time", itertools.count(step=0.25).__next__)
    evaluation = evaluate_detector(detector.replace(threads=1), write_portraits(tmp_path, portrait_path))
    assert evaluation.seconds_per_image == 0.25


def test_threshold_changes_the_operating_point_but_not_the_curve(tmp_path, portrait_path, detector):
    detectors = {"default": detector, "strict": detector.replace(min_confidence=1)}
    default, strict = compare_detectors(detectors, write_portraits(tmp_path, portrait_path))
    assert (strict.name, strict.recall, strict.false_positive_count) == ("strict", 0, 0)
    assert strict.average_precision == default.average_precision == 0.25


def test_label_defaults_to_that_of_the_model(tmp_path, portrait_path, detector):
    image = read_dataset(write_portraits(tmp_path, portrait_path)).images[0]
    dataset = Dataset([LabelledImage.create(image.read_pixels(), [image.xyxy[0], [0, 0, 9, 9]], ["face", "flag"])])
    assert evaluate_detector(detector, dataset).recall == 1
    with pytest.warns(UserWarning, match="smaller than min_size"):
        assert evaluate_detector(detector, dataset, label="flag").recall == 0


def test_truncated_image_is_skipped_with_a_warning(tmp_path, portrait_path, detector):
    path = write_portraits(tmp_path, portrait_path)
    (tmp_path / "extra.png").write_bytes((tmp_path / "extra.png").read_bytes()[:500])
    with pytest.warns(UserWarning, match=r"extra\.png"):
        evaluation = evaluate_detector(detector, path)
    assert (len(evaluation.dataset), evaluation.precision) == (2, 1)


@pytest.mark.parametrize(("options", "error"), [({"min_iou": 0}, ParameterError), ({"min_overlap": 1}, TypeError)])
def test_invalid_option_is_refused_before_the_dataset_is_read(tmp_path, detector, options, error):
    with pytest.raises(error, match=next(iter(options))):
        evaluate_detector(detector, tmp_path / "absent.json", **options)


def test_model_name_stands_for_its_detector(tmp_path, portrait_path):
    assert evaluate_detector("face", write_portraits(tmp_path, portrait_path)).name == "face"


def test_crops_are_refused(tmp_path, portrait_path, detector):
    write_portraits(tmp_path, portrait_path).unlink()
    with pytest.raises(DatasetError, match="needs whole images with annotations"):
        evaluate_detector(detector, tmp_path)


def test_cluster_gives_the_same_result(tmp_path, portrait_path, detector):
    path = write_portraits(tmp_path, portrait_path)
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "protocol": "tcp"}
    with distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster:
        remote = evaluate_detector(detector, path, scheduler=cluster.scheduler_address)
    local = evaluate_detector(detector, path)
    assert (remote.xyxy.tolist(), remote.metrics) == (local.xyxy.tolist(), local.metrics)
