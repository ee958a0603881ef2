"""The scan against a naive reference, on random cascades."""

import msgspec
import numpy as np
import pytest

from haarvest import Cascade, Detector
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.imaging.resize import resize_image
from haarvest.scan import plan, reference
from haarvest.scan.programs.tree_stages import order_nodes
from haarvest.scan.pyramid import create_pyramid
from haarvest.scan.scanner import ScanJob, get_scanner, run_scan
from haarvest.training.native.groups import merge_hits
from tests.scan.random_cascades import draw_cascade, draw_image
from tests.scan.random_tables import create_random_cascade

CHAIN = (-1, 0, 1, 2, 3, 4)
TREE = (-1, 0, 1, 2, 1, 4, 0, 6)
FOREST = (-1, 0, -1, 2, 2)


def convert_to_rows(hits):
    return np.column_stack([hits.positions[:, ::-1], hits.stages, hits.scores])


def scan_level(cascade, image, step, **options):
    height, width = image.shape
    column_count, row_count = np.subtract((width, height), cascade.window_size) // step + 1
    levels = np.array([[0, width, height, column_count, 0, row_count]])
    return convert_to_rows(run_scan([ScanJob(get_scanner(cascade, step, **options), image, levels)]))


def assert_matches_reference(cascade, image, step):
    expected, actual = reference.scan_level(cascade, image, step), scan_level(cascade, image, step)
    np.testing.assert_array_equal(actual[:, :3], expected[:, :3])
    is_finite = np.isfinite(expected[:, 3])
    np.testing.assert_allclose(actual[is_finite, 3], expected[is_finite, 3], rtol=0, atol=1e-9)
    return len(expected)


@pytest.mark.parametrize("parents", [CHAIN, TREE, FOREST])
@pytest.mark.parametrize(
    ("kind", "window_size"),
    [
        ("usual", (24, 24)),
        ("usual", (19, 13)),
        ("integer", (23, 30)),
        ("real", (14, 15)),
        ("real", (40, 33)),
        ("lbp", (24, 25)),
        ("lbp", (60, 57)),
    ],
)
def test_hits_match_the_reference(kind, window_size, parents):
    rng = np.random.default_rng([*window_size, len(parents)])
    hit_count = 0
    for step in (1, 2):
        cascade = draw_cascade(rng, kind, window_size, parents=parents)
        image = draw_image(rng, window_size[0] + 280 * step, window_size[1] + 5)
        hit_count += assert_matches_reference(cascade, image, step)
    assert hit_count > 0


@pytest.mark.parametrize("block_cost", [0, 1e9])
@pytest.mark.parametrize("kind", ["usual", "real", "lbp"])
def test_packing_early_or_never_gives_the_same_hits(kind, block_cost, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_COST", block_cost)
    rng = np.random.default_rng(1)
    cascade = draw_cascade(rng, kind, (26, 22), parents=TREE)
    assert assert_matches_reference(cascade, draw_image(rng, 60, 170), 2) > 0


@pytest.mark.parametrize("special_leaves", [(np.nan,) * 6, (np.inf, -np.inf, np.nan) * 4, (3000, -2700, 3e38, -3e38)])
def test_extreme_leaves_decide_as_in_float64(special_leaves):
    rng = np.random.default_rng(2)
    cascade = draw_cascade(rng, "usual", (20, 20), special_leaves=special_leaves, max_node_count=2)
    image = draw_image(rng, 80, 60)
    expected = reference.scan_level(cascade, image, 1)
    np.testing.assert_array_equal(scan_level(cascade, image, 1)[:, :3], expected[:, :3])
    assert len(expected) > 0


@pytest.mark.parametrize("kind", ["usual", "lbp"])
@pytest.mark.parametrize("parents", [CHAIN, TREE])
def test_pruning_stages_of_one_tree_keeps_the_hits(kind, parents):
    hit_count = pruned_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        options = {"parents": parents, "max_node_count": 12, "special_leaves": (np.nan,), "tree_count_range": (1, 3)}
        cascade = draw_cascade(rng, kind, (24, 24), **options)
        hit_count += assert_matches_reference(cascade, draw_image(rng, 90, 60), 2)
        trees = cascade.classifiers
        pruned_count += len(trees.children) - len(order_nodes(trees, cascade.stages, np.zeros(len(trees))).nodes)
    assert hit_count > 0 and pruned_count > 0


def test_a_bright_window_above_259_pixels_keeps_an_exact_sum_of_squares():
    rng = np.random.default_rng(3)
    cascade = draw_cascade(rng, "usual", (300, 300), parents=(-1,), max_node_count=1)
    image = np.where(rng.random((308, 308)) < 0.02, 0, 255).astype(np.uint8)
    assert assert_matches_reference(cascade, image, 2) > 0


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("window_size", [(4, 4), (12, 7), (24, 24), (21, 14), (60, 20)])
def test_deviations_at_the_limit_are_rejected_as_in_float64(window_size, step):
    """A checkerboard of 0 and 20 has a deviation of exactly 10, and a few changed pixels move it to either side."""
    image = np.indices((70, 90)).sum(axis=0) % 2 * 20 + 100
    image += np.random.default_rng(5).choice([-1, 0, 1], image.shape, p=[0.002, 0.996, 0.002])
    trees = HaarTrees([0, 1], [[0, -1]], [1.0, 1.0], [[[0, 0, 2, 2]] * 3], [[-1, 1, 0]], [False], [0.0])
    cascade = Cascade(window_size=window_size, classifiers=trees, stages=Stages.create_chain([1], [0.0]))
    hit_count = assert_matches_reference(cascade, image.astype(np.uint8), step)
    assert 0 < hit_count < np.prod(np.subtract((90, 70), window_size) // step + 1)


def test_reporting_every_stage_ends_in_the_same_hits():
    rng = np.random.default_rng(4)
    cascade, image = draw_cascade(rng, "usual", (20, 20)), draw_image(rng, 90, 70)
    hits = scan_level(cascade, image, 2, reports_every_stage=True)
    counts = np.bincount(hits[:, 2].astype(int))
    assert (np.diff(counts) <= 0).all() and counts[0] > counts[-1] > 0
    np.testing.assert_array_equal(hits[hits[:, 2] == 5][:, :4], scan_level(cascade, image, 2))


@pytest.mark.parametrize("is_color", [False, True])
def test_tables_match_the_reference(is_color):
    rng = np.random.default_rng(6)
    cascade = create_random_cascade((20, 24), rng, 6, is_color)
    planes = convert_to_planes(np.dstack([draw_image(rng, 600, 40) for _ in range(3)]), is_color)
    scanner = get_scanner(cascade, 2)
    (width, height), (x, y) = scanner.extent, scanner.border
    padded = np.pad(planes, [(0, 0)] * is_color + [(y, y), (x, x)], "edge")
    levels = np.array([[0, 600, 40, (600 + 2 * x - width) // 2 + 1, 0, (40 + 2 * y - height) // 2 + 1]])
    expected = reference.scan_level(cascade, padded, 2)
    assert len(expected) > 0
    np.testing.assert_array_equal(convert_to_rows(run_scan([ScanJob(scanner, planes, levels)])), expected)


def test_each_level_starts_with_the_size_bias():
    rng = np.random.default_rng(7)
    cascade, image = create_random_cascade((20, 24), rng, 6), draw_image(rng, 90, 70)
    cascade = cascade.replace(classifiers=msgspec.structs.replace(cascade.classifiers, size_bias=35))
    pyramid, (x, y) = create_pyramid(cascade, (90, 70), 1.4, (14, 14)), get_scanner(cascade, 2).border
    hits, first_scale = pyramid.scan(cascade, image), max(np.divide(14, cascade.box_size))
    for index, width, height, *_ in pyramid.levels[:3]:
        padded = np.pad(resize_image(image, (width, height)), [(y, y), (x, x)], "edge")
        expected = reference.scan_level(cascade, padded, 2, round(35 * np.log2(first_scale * 1.4**index)))
        assert len(expected) > 0
        np.testing.assert_array_equal(convert_to_rows(hits[hits.levels == index]), expected)
    groups = merge_hits(pyramid.compute_boxes(hits), hits.compute_margins(cascade.stages))
    candidates = Detector(cascade, min_size=14, scale_factor=1.4).find_candidates(image)
    np.testing.assert_array_equal(candidates.xyxy, groups.xyxy)
