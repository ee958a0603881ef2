"""Other instruction sets and lane counts give the same detections as this CPU."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from haarvest import Detector, read_image
from haarvest.jit.targets import create_target, get_host_target
from tests.scan.random_cascades import draw_cascade

SCRIPT = """
import pickle, sys
from haarvest.jit import targets
target = pickle.load(sys.stdin.buffer)
targets.get_host_target = lambda: target
detectors, image = pickle.load(sys.stdin.buffer)
pickle.dump([detector.detect(image) for detector in detectors], sys.stdout.buffer)
"""
HOST = get_host_target()
BASELINE = create_target(HOST.system, "neon" if HOST.level == "neon" else "sse4")
OTHER_LANE_COUNT = HOST._replace(register_bytes=32 if HOST.lane_count == 32 else 64)


# A CPU without AVX-512 runs that instruction set's lane count on its own registers.
@pytest.mark.parametrize("target", [BASELINE, OTHER_LANE_COUNT], ids=["baseline", "other lane count"])
def test_detections_do_not_depend_on_the_cpu(target, stock_directory, portrait_path):
    models = [
        stock_directory / "haarcascade_frontalface_default.xml",
        stock_directory / "haarcascade_eye_tree_eyeglasses.xml",
        draw_cascade(np.random.default_rng(0), "lbp", (24, 24)),
        "face",
    ]
    detectors = [Detector(model, min_neighbors=0, min_confidence=0) for model in models]
    image = read_image(portrait_path)
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        input=pickle.dumps(target) + pickle.dumps((detectors, image)),
        stdout=subprocess.PIPE,
        check=True,
    )
    for detector, actual in zip(detectors, pickle.loads(process.stdout), strict=True):
        assert len(actual) > 0
        assert actual == detector.detect(image)
