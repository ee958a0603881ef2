"""Image operations, detection and skin color."""

import cv2
import numpy as np

from benchmarks.sweep.inputs import (
    GRAY,
    PHOTOS,
    RGB,
    SCENE,
    STOCK_MODEL,
    create_boxes,
    create_gray,
    create_path,
    create_rgb,
    load_detector,
    load_peer_classifier,
    write_input_image,
)
from benchmarks.sweep.timing import Case, Input
from haarvest import Detections, crop_detection, draw_detections, read_image, write_image
from haarvest.geometry.boxes import convert_to_xyxy
from haarvest.imaging import compute_integral_image, convert_to_gray, resize_image
from haarvest.opencv import CascadeClassifier, groupRectangles
from haarvest.skin import SkinModel, compute_search_mask, find_regions

CLASSIFIER = CascadeClassifier(STOCK_MODEL, threads=1)
SKIN_MODEL, SKIN_RANGE = SkinModel(), SkinModel.from_range()


def reduce_size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1] * 5 // 7, image.shape[0] * 5 // 7


def detect_with_peer(image: np.ndarray) -> object:
    return load_peer_classifier(STOCK_MODEL).detectMultiScale(image)


def mask_skin_with_peer(rgb: np.ndarray) -> np.ndarray:
    return cv2.inRange(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), (0, 133, 77), (255, 173, 127))


def create_detections(count: int) -> Detections:
    confidence = np.random.default_rng(0).random(count, np.float32)
    return Detections(convert_to_xyxy(create_boxes(count).astype(np.float32)), confidence, np.full(count, "face"))


def create_crops(count: int) -> list[np.ndarray]:
    gray = create_gray(*SCENE.large)
    return [gray[index % 900 :, index % 1201 :][:41, :37] for index in range(count)]


def attach_mask(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rgb, SKIN_RANGE.compute_mask(rgb)


def save_and_load(model: SkinModel) -> SkinModel:
    model.save(path := create_path(".json"))
    return SkinModel.load(path)


STRIP = Input("{}x{}", create_gray, (499, 31), (19997, 31))
COLUMN = Input("{}x{}", create_gray, (31, 499), (31, 19997))
DETECTIONS = Input("{:,} boxes", create_detections, (10,), (20_000,))
FEW_DETECTIONS = DETECTIONS._replace(large=(500,))
MASKED = SCENE.derive(attach_mask)
FACE_BOX = [[60, 40, 120, 110]]

CASES = [
    Case("read_image JPEG", RGB.derive(write_input_image), read_image, "cv2.imread", cv2.imread),
    Case(
        "read_image PNG", SCENE.derive(lambda rgb: write_input_image(rgb, ".png")), read_image, "cv2.imread", cv2.imread
    ),
    Case(
        "write_image JPEG",
        RGB,
        lambda rgb: write_image(create_path(".jpg"), rgb),
        "cv2.imwrite",
        lambda rgb: cv2.imwrite(create_path(".jpg"), rgb),
    ),
    Case("convert_to_gray", RGB, convert_to_gray, "cv2.cvtColor", lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
    Case(
        "resize_image",
        GRAY,
        lambda gray: resize_image(gray, reduce_size(gray)),
        "cv2.resize",
        lambda gray: cv2.resize(gray, reduce_size(gray), interpolation=cv2.INTER_LINEAR_EXACT),
    ),
    *(
        Case(
            f"compute_integral_image {kind}",
            GRAY,
            lambda gray, kind=kind: compute_integral_image(gray, kind),
            f"cv2.{peer.__name__}",
            peer,
        )
        for kind, peer in (("plain", cv2.integral), ("squared", cv2.integral2), ("tilted", cv2.integral3))
    ),
    *(
        Case("CascadeClassifier.detectMultiScale", images, CLASSIFIER.detectMultiScale, "cv2", detect_with_peer)
        for images in (SCENE, STRIP, COLUMN)
    ),
    Case(
        "groupRectangles",
        Input("{:,} boxes", create_boxes, (20,), (10_000,)),
        lambda boxes: groupRectangles(boxes, 2),
        "cv2",
        lambda boxes: cv2.groupRectangles(boxes, 2),
    ),
    Case("Detector.detect", SCENE, lambda rgb: load_detector().detect(rgb)),
    Case("Detector.detect rotations=all", SCENE, lambda rgb: load_detector(rotations="all").detect(rgb)),
    Case("Detector.detect min_confidence=0", SCENE, lambda rgb: load_detector(min_confidence=0).detect(rgb)),
    Case("Detector.detect scaling=window", SCENE, lambda rgb: load_detector(scaling="window").detect(rgb)),
    Case("Detector.detect mask", MASKED, lambda pair: load_detector().detect(pair[0], mask=pair[1])),
    Case("Detector.detect region", RGB, lambda rgb: load_detector().detect(rgb, region=(20, 20, 200, 150))),
    Case("Detector.detect_many", PHOTOS, lambda directory: list(load_detector().detect_many(directory))),
    Case(
        "Detector.score_windows",
        Input("{:,} crops", create_crops, (2,), (2000,)),
        lambda crops: load_detector().score_windows(crops),
    ),
    Case("Detections iteration", DETECTIONS, list),
    Case("Detections.sort_by_confidence", DETECTIONS, Detections.sort_by_confidence),
    Case("Detections.concatenate", DETECTIONS.derive(lambda one: [one] * 10), Detections.concatenate),
    Case("draw_detections", FEW_DETECTIONS, lambda found: draw_detections(create_rgb(*SCENE.large), found)),
    Case("crop_detection", FEW_DETECTIONS, lambda found: [crop_detection(create_rgb(*SCENE.large), x) for x in found]),
    Case("SkinModel.compute_mask", RGB, SKIN_RANGE.compute_mask, "cv2.inRange", mask_skin_with_peer),
    Case("SkinModel.compute_mask faces", RGB, lambda rgb: SKIN_MODEL.compute_mask(rgb, FACE_BOX)),
    Case("SkinModel.compute_probability", RGB, SKIN_MODEL.compute_probability),
    Case("SkinModel.adapt", RGB, lambda rgb: SKIN_MODEL.adapt(rgb, FACE_BOX)),
    Case("SkinModel.fit", MASKED, lambda pair: SkinModel.fit(pair[0].reshape(-1, 3), pair[1].ravel())),
    Case("SkinModel.fit_masks", MASKED, lambda pair: SkinModel.fit_masks([pair[0]], [pair[1] * np.uint8(255)])),
    Case("SkinModel.save, load", MASKED.derive(lambda pair: SkinModel.fit(pair[0][pair[1]])), save_and_load),
    Case("compute_search_mask", RGB, compute_search_mask),
    Case(
        "find_regions",
        RGB._replace(create=lambda *size: SKIN_RANGE.compute_mask(create_rgb(*size))),
        find_regions,
        "cv2.connectedComponentsWithStats",
        lambda mask: cv2.connectedComponentsWithStats(mask.view(np.uint8)),
    ),
]
