"""Image operations, detection and skin color."""

import cv2
import numpy as np

from benchmarks.sweep.inputs import (
    GRAY,
    RGB,
    SCENE,
    STOCK_MODEL,
    create_boxes,
    create_gray,
    create_path,
    create_rgb,
    load_peer_classifier,
    write_input_image,
)
from benchmarks.sweep.timing import Case, Input
from haarvest import read_image, write_image
from haarvest.imaging import compute_integral_image, convert_to_gray, resize_image
from haarvest.opencv import CascadeClassifier, groupRectangles
from haarvest.skin import SkinModel, find_regions

CLASSIFIER = CascadeClassifier(STOCK_MODEL, threads=1)
SKIN_RANGE = SkinModel.from_range()


def reduce_size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1] * 5 // 7, image.shape[0] * 5 // 7


def detect_with_peer(image: np.ndarray) -> object:
    return load_peer_classifier(STOCK_MODEL).detectMultiScale(image)


def mask_skin_with_peer(rgb: np.ndarray) -> np.ndarray:
    return cv2.inRange(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), (0, 133, 77), (255, 173, 127))


STRIP = Input("{}x{}", create_gray, (499, 31), (19997, 31))
COLUMN = Input("{}x{}", create_gray, (31, 499), (31, 19997))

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
    Case("SkinModel.compute_mask", RGB, SKIN_RANGE.compute_mask, "cv2.inRange", mask_skin_with_peer),
    Case(
        "find_regions",
        RGB._replace(create=lambda *size: SKIN_RANGE.compute_mask(create_rgb(*size))),
        find_regions,
        "cv2.connectedComponentsWithStats",
        lambda mask: cv2.connectedComponentsWithStats(mask.view(np.uint8)),
    ),
]
