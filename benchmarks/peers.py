"""Other libraries' detectors, as functions from an RGB array to `Detections`."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from haarvest.detections import Detections
from haarvest.geometry.boxes import convert_to_xyxy

type Pixels = NDArray[np.uint8]
type Detect = Callable[[Pixels], Detections]

OPENCV_MODEL = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
YUNET_HELP = "yunet_s_640_640.onnx from ShiqiYu/libfacedetection.train"
YUNET_DEFAULT_CONFIDENCE = 0.9  # The default of `FaceDetectorYN`.
YUNET_MIN_CONFIDENCE = 0.3  # For ranked detections.


def create_detections(xywh: object, confidence: object, keypoints: NDArray[np.float32] | None = None) -> Detections:
    xyxy = convert_to_xyxy(np.asarray(xywh, np.float32).reshape(-1, 4))
    return Detections(xyxy, np.asarray(confidence, np.float32).ravel(), np.full(len(xyxy), "face"), keypoints=keypoints)


def create_yunet(path: Path, min_confidence: float = YUNET_MIN_CONFIDENCE) -> Detect:
    detector = cv2.FaceDetectorYN.create(str(path), "", (320, 320), min_confidence, nms_threshold=0.3)

    def detect_faces(pixels: Pixels) -> Detections:
        detector.setInputSize(pixels.shape[1::-1])
        _, rows = detector.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        rows = np.empty((0, 15), np.float32) if rows is None else rows
        return create_detections(rows[:, :4], rows[:, 14], rows[:, 4:14].reshape(-1, 5, 2))

    return detect_faces


def create_opencv_cascade(path: Path = OPENCV_MODEL) -> Detect:
    classifier = cv2.CascadeClassifier(str(path))
    return lambda pixels: create_detections(
        *classifier.detectMultiScale2(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 1.1, 1, minSize=(24, 24))
    )


def add_resizing(detect: Detect, factor: float) -> Detect:
    def detect_resized(pixels: Pixels) -> Detections:
        detections = detect(cv2.resize(pixels, None, fx=factor, fy=factor))
        keypoints = None if detections.keypoints is None else detections.keypoints / factor
        return dataclasses.replace(detections, xyxy=detections.xyxy / factor, keypoints=keypoints)

    return detect_resized
