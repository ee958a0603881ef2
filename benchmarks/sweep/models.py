"""Model files, Haar features, inspection and training."""

import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.sweep.inputs import PHOTOS, SCENE, STOCK_MODEL, create_path, load_detector
from benchmarks.sweep.timing import Case, Input
from haarvest import Cascade, Detector, inspect_model, read_dataset, train_cascade
from haarvest.cascade import count_features, enumerate_features, evaluate_features
from haarvest.opencv import CascadeClassifier, fetch_cascade
from haarvest.stock import OPENCV_RELEASE
from tests.training.badges import create_scenes
lazy from haarvest.training.verifier import calibrate_verifier, train_verifier

MODEL_NAMES = {212: "haarcascade_russian_plate_number.xml", 8468: "haarcascade_frontalface_alt_tree.xml"}
WINDOW_SIZES = {count_features(size): size for size in ((13, 11), (47, 31))}
TRAINING_OPTIONS = {"weak_count": 32, "positive_count": 1000, "negative_count": 1000, "mining_pixel_count": 2_000_000}


def write_json(path: str) -> Path:
    Cascade.load(path).save(output := create_path(".json"))
    return output


def fill_cache(path: str) -> dict[str, object]:
    """Return arguments with which `fetch_cascade` finds `path` in its cache, and could not download anything."""
    (directory := create_path() / f"opencv-{OPENCV_RELEASE}").mkdir(parents=True)
    shutil.copy(path, directory)
    return {"name": Path(path).name, "cache_directory": directory.parent, "base_url": directory.as_uri()}


def create_feature_problem(feature_count: int, window_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.choice(enumerate_features((19, 27)), feature_count), rng.integers(0, 256, (window_count, 27, 19), "u1")


MODEL = Input("{:,} trees", lambda count: str(Path(cv2.data.haarcascades, MODEL_NAMES[count])), (212,), (8468,))
CASCADE = MODEL.derive(Cascade.load)
WINDOW = Input("{:,} features", WINDOW_SIZES.get, *((count,) for count in WINDOW_SIZES))
SCENES = Input("{} scenes", create_scenes, (20,), (400,))
DATASET = PHOTOS._replace(small=(5,), large=(25,)).derive(read_dataset)

CASES = [
    Case("CascadeClassifier", MODEL, CascadeClassifier, "cv2", cv2.CascadeClassifier),
    Case("Cascade.load XML", MODEL, Cascade.load, "cv2.CascadeClassifier", cv2.CascadeClassifier),
    Case("Cascade.load JSON", MODEL.derive(write_json), Cascade.load),
    Case("Cascade.save XML", CASCADE, lambda cascade: cascade.save(create_path(".xml"))),
    Case("Cascade.save JSON", CASCADE, lambda cascade: cascade.save(create_path(".json"))),
    Case("Detector, first detect", CASCADE, lambda cascade: Detector(cascade.replace()).detect(np.eye(64, dtype="u1"))),
    Case("fetch_cascade cached", MODEL.derive(fill_cache), lambda arguments: fetch_cascade(**arguments)),
    Case("inspect_model", CASCADE, inspect_model),
    Case("inspect_model image", SCENE, lambda rgb: inspect_model(load_detector(STOCK_MODEL).cascade, rgb, threads=1)),
    Case("count_features", WINDOW, count_features),
    Case("enumerate_features", WINDOW, enumerate_features),
    Case(
        "evaluate_features",
        Input("{:,} on {:,} windows", create_feature_problem, (50, 10), (5000, 3001)),
        lambda problem: evaluate_features(*problem),
    ),
    *(
        Case(
            f"train_cascade {profile}",
            SCENES,
            lambda scenes, profile=profile: train_cascade(scenes, profile=profile, threads=1, **TRAINING_OPTIONS),
        )
        for profile in ("native", "opencv")
    ),
    Case("train_verifier", DATASET, lambda dataset: train_verifier(load_detector().cascade, dataset, step_count=3)),
    Case("calibrate_verifier", DATASET, lambda dataset: calibrate_verifier(load_detector().cascade, dataset, 1)),
]
