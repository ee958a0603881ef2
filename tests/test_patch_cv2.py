"""Code that is written for OpenCV 4 runs on a `cv2` without cascades."""

import shutil

import cv2
import numpy as np
import pytest

from haarvest import opencv
from haarvest.errors import ParameterError

MODEL_NAME = "haarcascade_frontalface_alt2.xml"


@pytest.fixture(autouse=True)
def restore_cv2(monkeypatch):
    for name in [name for name in vars(cv2) if name.lower().startswith("cascade") or name == "groupRectangles"]:
        monkeypatch.setattr(cv2, name, getattr(cv2, name))
    monkeypatch.setattr(cv2.data, "haarcascades", cv2.data.haarcascades)


def find_faces(image):
    classifier = cv2.CascadeClassifier(cv2.data.haarcascades + MODEL_NAME)
    boxes = classifier.detectMultiScale(image, 1.3, 0, flags=cv2.CASCADE_SCALE_IMAGE, minSize=(100, 100))
    return cv2.groupRectangles(sorted(boxes.tolist()), 1)


def test_a_caller_gets_the_same_faces(stock_directory, portrait_path, tmp_path):
    image = cv2.imread(portrait_path)
    expected = find_faces(image)
    del cv2.CascadeClassifier, cv2.groupRectangles, cv2.CASCADE_SCALE_IMAGE
    shutil.copy(stock_directory / MODEL_NAME, tmp_path)
    cv2.data.haarcascades = ""
    opencv.patch_cv2(cascade_directory=tmp_path)
    assert isinstance(cv2.CascadeClassifier(), opencv.CascadeClassifier)
    assert len(expected[0]) == 1
    np.testing.assert_equal(find_faces(image), expected)


def test_errors_are_those_of_cv2(tmp_path):
    opencv.patch_cv2()
    opencv.patch_cv2()
    (tmp_path / "broken.xml").write_text("<opencv_storage>")
    with pytest.raises(cv2.error, match=r"broken\.xml"):
        cv2.CascadeClassifier(tmp_path / "broken.xml")
    with pytest.raises(cv2.error, match="is empty"):
        cv2.CascadeClassifier().detectMultiScale(np.zeros((30, 30), np.uint8))
    assert cv2.CascadeClassifier().convert(tmp_path / "missing.xml", tmp_path / "new.xml") is False


def test_a_missing_directory_changes_nothing(tmp_path):
    with pytest.raises(ParameterError, match="cascade_directory"):
        opencv.patch_cv2(cascade_directory=tmp_path / "missing")
    assert not issubclass(cv2.CascadeClassifier, opencv.CascadeClassifier)
