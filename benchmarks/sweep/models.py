"""Model files."""

from pathlib import Path

import cv2

from benchmarks.sweep.timing import Case, Input
from haarvest import Cascade
from haarvest.opencv import CascadeClassifier

MODEL_NAMES = {212: "haarcascade_russian_plate_number.xml", 8468: "haarcascade_frontalface_alt_tree.xml"}
MODEL = Input("{:,} trees", lambda count: str(Path(cv2.data.haarcascades, MODEL_NAMES[count])), (212,), (8468,))

CASES = [
    Case("CascadeClassifier", MODEL, CascadeClassifier, "cv2", cv2.CascadeClassifier),
    Case("Cascade.load XML", MODEL, Cascade.load, "cv2.CascadeClassifier", cv2.CascadeClassifier),
]
