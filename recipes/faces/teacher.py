"""Model-labelled faces: YuNet supplies the boxes and keypoints of photos that have none."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets import LabelledImage

type Pixels = NDArray[np.uint8]

MODEL_PATH = "faces/yunet_s_640_640.onnx"
_MIN_IGNORED_CONFIDENCE, _MIN_FACE_CONFIDENCE, _MIN_CROP_CONFIDENCE = 0.4, 0.75, 0.6
# YuNet takes many pets for faces, but is rarely as confident as of a large human face.
_MAX_PET_CONFIDENCE, _MIN_PET_HEIGHT = 0.885, 0.14  # The height is a fraction of the photo's shorter side.
_CROP_SIZE, _CROP_PADDING = 64, 16


def read_resized(path: Path, max_side: int) -> Pixels:
    """Return an RGB image whose longer side is at most `max_side`."""
    pixels = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    factor = max_side / max(pixels.shape)
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) if factor < 1 else pixels


class Teacher:
    def __init__(self, data_directory: Path) -> None:
        path = data_directory / MODEL_PATH
        self._detector = cv2.FaceDetectorYN.create(path, "", (320, 320), _MIN_IGNORED_CONFIDENCE, nms_threshold=0.3)

    def _detect_faces(self, pixels: Pixels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the boxes, the keypoints and the confidences, best first."""
        self._detector.setInputSize(pixels.shape[1::-1])
        _, rows = self._detector.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        rows = np.empty((0, 15), np.float32) if rows is None else rows
        return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]), rows[:, 4:14].reshape(-1, 5, 2), rows[:, 14]

    def label_scene(self, pixels: Pixels, has_pets: bool = False) -> LabelledImage:
        """Return the photo with its certain faces as objects, and the doubtful ones as ignored regions."""
        xyxy, keypoints, confidence = self._detect_faces(pixels)
        is_face = confidence >= (_MAX_PET_CONFIDENCE if has_pets else _MIN_FACE_CONFIDENCE)
        is_pet = (xyxy[:, 3] - xyxy[:, 1] > _MIN_PET_HEIGHT * min(pixels.shape[:2])) & (has_pets and not is_face.any())
        ignored = xyxy[~is_face & ~is_pet]
        return LabelledImage.create(pixels, xyxy[is_face], "face", ignored=ignored, keypoints=keypoints[is_face])

    def label_crop(self, path: Path) -> LabelledImage | None:
        """Return a tight, square crop with its one face, or `None` if the teacher finds none that fills it."""
        pixels = read_resized(path, _CROP_SIZE)
        xyxy, keypoints, confidence = self._detect_faces(np.pad(pixels, [(_CROP_PADDING,) * 2] * 2 + [(0, 0)], "edge"))
        if len(xyxy) != 1 or confidence[0] < _MIN_CROP_CONFIDENCE or xyxy[0, 3] - xyxy[0, 1] < _CROP_SIZE / 2:
            return None
        return LabelledImage.create(
            pixels, xyxy - _CROP_PADDING, "face", keypoints=keypoints - _CROP_PADDING, is_complete=False
        )
