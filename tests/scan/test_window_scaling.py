"""`scaling="window"`."""

import numpy as np
import pytest
from PIL import Image

from haarvest import Detector
from haarvest.geometry.boxes import compute_iou
from haarvest.scan.programs.window_scaling import enlarge_haar, enlarge_lbp
from tests.scan.random_cascades import draw_cascade


@pytest.mark.parametrize("window_size", [(24, 24), (9, 31), (40, 7)])
@pytest.mark.parametrize("factor", [1.04, 1.3, 1.77, 2])
def test_enlarged_features_are_valid_and_zero_on_a_flat_patch(window_size, factor):
    rng, size = np.random.default_rng(0), tuple(round(side * factor) for side in window_size)
    enlarge_lbp(draw_cascade(rng, "lbp", window_size).classifiers, window_size, size).validate(size)
    trees = enlarge_haar(draw_cascade(rng, "usual", window_size).classifiers, window_size, size)
    trees.validate(size)
    masses = trees.weights * trees.rectangles[..., 2:].prod(axis=-1)
    assert (masses[:, 0] < 0).all()
    np.testing.assert_allclose(masses.sum(axis=1) / masses[:, 0], 0, atol=1e-6)


@pytest.mark.parametrize("model", ["stock", "native without verifier", "face"])
def test_both_scalings_find_a_face_at_any_size(model, stock_directory, version_1_face_path, portrait_path):
    path = stock_directory / "haarcascade_frontalface_alt2.xml" if model == "stock" else version_1_face_path
    detector = Detector("face") if model == "face" else Detector(path, verify=False)
    for width in (100, 130, 170, 400):
        image = Image.open(portrait_path).resize((width, width * 600 // 512))
        boxes = [detector.replace(scaling=scaling).detect(image).xyxy[:1] for scaling in ("image", "window")]
        assert compute_iou(*boxes).item() > 0.7
