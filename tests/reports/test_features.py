"""The geometry of drawn features."""

import msgspec
import numpy as np

from haarvest.reports.features import compute_coverage, list_feature_shapes
from tests.evaluation.examples import create_edge_cascade


def test_upright_and_tilted_shapes():
    cascade = create_edge_cascade()
    rectangles = cascade.classifiers.rectangles.copy()
    rectangles[1, :2] = [[2, 0, 4, 2], [2, 0, 2, 2]]
    trees = msgspec.structs.replace(cascade.classifiers, rectangles=rectangles, is_tilted=np.array([False, True]))
    upright, tilted = list_feature_shapes(cascade.replace(classifiers=trees))
    assert upright.polygons[1] == ([(4, 0), (8, 0), (8, 8), (4, 8)], True)
    assert tilted.polygons[0] == ([(2, 0), (6, 4), (4, 6), (0, 2)], False)
    # The tilted rectangle has an area of 2 * 4 * 2 of the window's 64 pixels.
    assert abs(compute_coverage([upright, tilted], (8, 8)).mean() - (1 + 16 / 64) / 2) < 0.01
