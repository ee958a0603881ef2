"""Other instruction sets and lane counts give the same detections as this CPU."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from haarvest import Detector, read_image
from haarvest.jit.simd import LANE_COUNT
from tests.scan.random_cascades import draw_cascade

SCRIPT = """
import pickle, sys
import haarvest.jit.simd
haarvest.jit.simd.LANE_COUNT = int(sys.argv[1])
detectors, image = pickle.load(sys.stdin.buffer)
pickle.dump([detector.detect(image) for detector in detectors], sys.stdout.buffer)
"""
GENERIC = {"NUMBA_CPU_NAME": "generic"}
AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+ssse3"}


# A CPU without AVX-512 runs that instruction set's lane count on its own registers.
@pytest.mark.parametrize(("target", "lane_count"), [(GENERIC, 16), (AVX2, 16) if LANE_COUNT == 32 else ({}, 32)])
def test_detections_do_not_depend_on_the_cpu(target, lane_count, stock_directory, portrait_path, tmp_path):
    models = [
        stock_directory / "haarcascade_frontalface_default.xml",
        stock_directory / "haarcascade_eye_tree_eyeglasses.xml",
        draw_cascade(np.random.default_rng(0), "lbp", (24, 24)),
        "face",
    ]
    detectors = [Detector(model, min_neighbors=0, min_confidence=0, verify=False) for model in models]
    image = read_image(portrait_path)
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, str(lane_count)],
        input=pickle.dumps((detectors, image)),
        env=os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    for detector, actual in zip(detectors, pickle.loads(process.stdout), strict=True):
        assert len(actual) > 0
        assert actual == detector.detect(image)
