"""Video decoding and tracking."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.sweep.inputs import CLIP, STOCK_MODEL, load_detector, load_peer_classifier
from benchmarks.sweep.timing import Case
from haarvest import Tracker, read_video

SCAN_PERIOD = 9


def decode_clip(path: Path) -> None:
    for frame in read_video(path, threads=1):
        _ = frame.rgb


def decode_with_peer(path: Path) -> None:
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while capture.read()[0]:
        pass


def track_frames(images: list[np.ndarray], model: str = "face", **options: object) -> None:
    tracker = Tracker(load_detector(model), scan_period=SCAN_PERIOD, **options)
    for rgb in images:
        tracker.update(rgb)


def track_with_peer(images: list[np.ndarray]) -> None:
    """Detect once per scan period, and follow each face's hue histogram by CamShift."""
    for index, rgb in enumerate(images):
        hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
        if index % SCAN_PERIOD == 0:
            boxes = list(load_peer_classifier(STOCK_MODEL).detectMultiScale(rgb))
            histograms = [cv2.calcHist([hsv[y : y + h, x : x + w]], [0], None, [16], [0, 180]) for x, y, w, h in boxes]
        for track, histogram in enumerate(histograms):
            likelihood = cv2.calcBackProject([hsv], [0], histogram * (255 / histogram.max()), [0, 180], 1)
            boxes[track] = cv2.CamShift(likelihood, boxes[track], (cv2.TERM_CRITERIA_COUNT, 10, 1))[1]


IMAGES = CLIP.derive(lambda path: [frame.rgb for frame in read_video(path)])

CASES = [
    Case("read_video, Frame.rgb", CLIP, decode_clip, "cv2.VideoCapture", decode_with_peer),
    Case(
        "Tracker.update camshift",
        IMAGES,
        lambda images: track_frames(images, STOCK_MODEL, appearance="camshift"),
        "cv2.CamShift",
        track_with_peer,
    ),
]
