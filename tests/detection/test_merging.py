import msgspec
import numpy as np
import pytest

from haarvest import Detector
from haarvest.cascade.tables import SCORE_SCALE
from haarvest.geometry.boxes import compute_area, compute_intersection, compute_iou
from haarvest.training.data.windows import scan_scene
from haarvest.training.native.groups import merge_hits
from tests.scan.random_cascades import draw_image
from tests.scan.random_tables import create_random_cascade


def merge_naively(xyxy, margins):
    iou, areas = compute_iou(xyxy, xyxy), compute_area(xyxy)
    coverage = compute_intersection(xyxy, xyxy) / np.minimum.outer(areas, areas)
    is_free, groups = np.ones(len(xyxy), bool), []
    for best in np.argsort(-margins, kind="stable"):
        if is_free[best]:
            is_member = is_free & (iou[best] > 0.5)
            weights = margins[is_member] + 1
            groups.append([*np.average(xyxy[is_member], 0, weights**2), weights.sum() / SCORE_SCALE, len(weights)])
            is_free &= (iou[best] <= 0.3) & (coverage[best] <= 0.6)
    return np.array(sorted(groups, key=lambda group: -group[4]))


@pytest.mark.parametrize("seed", range(8))
def test_matches_quadratic_reference(seed):
    rng = np.random.default_rng(seed)
    origins = rng.uniform(-60, 500, (40, 2)).repeat(15, 0) + rng.normal(0, 4, (600, 2))
    sizes = np.geomspace(8, 200, 40).repeat(15)[:, None] * rng.uniform(0.7, 1.3, (600, 2))
    xyxy, margins = np.hstack([origins, origins + sizes]), rng.integers(0, 900, 600)
    assert np.column_stack(merge_hits(xyxy, margins)[:3]) == pytest.approx(merge_naively(xyxy, margins), abs=1e-2)


def test_no_hits_give_no_groups():
    assert merge_hits(np.empty((0, 4)), np.empty(0)).xyxy.shape == (0, 4)


def test_quarter_million_separate_hits_stay_separate():
    origins = 12 * np.indices((500, 500)).reshape(2, -1).T
    assert len(merge_hits(np.hstack([origins, origins + 10]), np.zeros(len(origins))).scores) == len(origins)


def test_score_compensates_for_pyramid_density():
    xyxy, margins = np.tile([0, 0, 20, 20], (8, 1)), np.full(8, 100)
    assert merge_hits(xyxy, margins, 1.2**0.5).scores == pytest.approx(merge_hits(xyxy[:4], margins[:4], 1.2).scores)


def test_confidence_is_logistic_in_log_score():
    rng = np.random.default_rng(0)
    cascade, image = create_random_cascade((20, 20), rng, stage_count=4), draw_image(rng, 90, 70)
    cascade = cascade.replace(classifiers=msgspec.structs.replace(cascade.classifiers, calibration=(3.0, -3.0)))
    scene = scan_scene(cascade, image, 1)
    groups = merge_hits(scene.compute_boxes(), scene.margins)
    candidates = Detector(cascade).find_candidates(image)
    assert len(candidates) > 3
    np.testing.assert_array_equal(candidates.xyxy, groups.xyxy)
    assert candidates.confidence == pytest.approx(1 / (1 + np.e**3 / groups.scores.astype(float) ** 3))


def test_each_leaf_has_its_own_box_size():
    chain = create_random_cascade((20, 20), np.random.default_rng(0), stage_count=4)
    tree = chain.replace(
        stages=msgspec.structs.replace(chain.stages, parents=np.int32([-1, 0, 1, 0])),
        classifiers=msgspec.structs.replace(chain.classifiers, branch_sizes=((10, 20), (20, 5))),
    )
    boxes = tree.apply_branch_sizes(np.tile([0.0, 0, 40, 40], (2, 1)), np.array([3, 2]))
    assert boxes.tolist() == [[0, 15, 40, 25], [10, 0, 30, 40]]
