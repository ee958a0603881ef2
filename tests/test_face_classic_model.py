import cv2
import numpy as np

import haarvest
from haarvest.cascade.files import resolve_model_path
from haarvest.geometry.boxes import compute_iou, convert_to_xyxy
from tests.test_face_model import FACE


def test_file_is_under_one_megabyte():
    assert resolve_model_path("face-classic").stat().st_size < 1_000_000


def test_opencv_finds_the_same_face(portrait_path):
    gray = cv2.imread(str(portrait_path), cv2.IMREAD_GRAYSCALE)
    expected = cv2.CascadeClassifier(str(resolve_model_path("face-classic"))).detectMultiScale(gray)
    detections = haarvest.Detector("face-classic").detect(gray)
    assert detections.label.tolist() == ["face"]
    np.testing.assert_array_equal(detections.xywh, expected)
    assert compute_iou(convert_to_xyxy(expected.astype(np.float32)), FACE) > 0.5
