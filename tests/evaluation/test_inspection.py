"""`inspect_model` against a naive scan, and on each kind of model."""

import numpy as np
import pytest

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import LbpTrees
from haarvest.cascade.verifier import Layer, Verifier
from haarvest.errors import ParameterError
from haarvest.evaluation import inspect_model, tracing
from haarvest.reports.inspection import tabulate_stages, write_inspection_report
from tests.evaluation.examples import FACE_BOX, create_edge_cascade


def scan_naively(gray):
    """Return the counts of windows, flat windows, and windows past each stage of the edge cascade, at scale 1."""
    counts = np.zeros(4, int)
    for y in range(0, gray.shape[0] - 7, 2):
        is_skipped = False
        for x in range(0, gray.shape[1] - 7, 2):
            window = gray[y : y + 8, x : x + 8].astype(float)
            deviation = window[1:-1, 1:-1].std()
            is_right, is_lower = (
                2 * half.sum() - window.sum() >= 0.36 * deviation for half in (window[:, 4:], window[4:])
            )
            is_evaluated = deviation > 10 and not is_skipped
            counts += [1, deviation <= 10, is_evaluated and is_right, is_evaluated and is_right and is_lower]
            is_skipped = is_evaluated and not is_right
    return counts.tolist()


def create_noise():
    gray = np.random.default_rng(0).integers(0, 256, (61, 90), np.uint8)
    gray[:, :30] = 100
    return gray


@pytest.mark.parametrize("part_pairs", [500, 10**6])
def test_counts_equal_a_naive_scan(monkeypatch, part_pairs):
    monkeypatch.setattr(tracing, "_MAX_PART_PAIRS", part_pairs)
    inspection = inspect_model(create_edge_cascade(), create_noise(), max_size=8)
    trace = inspection.trace
    window_count, flat_count, first_count, second_count = scan_naively(create_noise())
    assert (trace.window_count, trace.flat_count, trace.accepted_count) == (window_count, flat_count, second_count)
    assert trace.rejected_counts.tolist() == [window_count - flat_count - first_count, first_count - second_count]
    expected_cost = 2 * (window_count - flat_count + first_count) / window_count
    assert inspection.compute_mean_per_window(inspection.rectangle_counts) == pytest.approx(expected_cost)
    assert (trace.depth_map[:, :26].max(), trace.depth_map.max()) == (0, 2)


def test_window_that_two_branches_accept_counts_once():
    inspection = inspect_model(create_edge_cascade((-1, 0, 0), (0.5,) * 3), create_noise(), max_size=8)
    _, _, first_count, second_count = scan_naively(create_noise())
    assert inspection.trace.passed_counts.tolist() == [first_count, second_count, first_count]
    assert inspection.trace.accepted_count == first_count
    assert [row[1] for row in tabulate_stages(inspection)] == ["Follows", "-", "0", "0"]


def test_long_cascade_is_tabulated_in_ranges():
    table = tabulate_stages(inspect_model(create_edge_cascade(range(-1, 199), [0.5] * 200)))
    assert len(table) < 30
    assert sum(int(row[1]) for row in table[1:]) == 200


def test_stock_model_is_deepest_on_the_face(stock_directory, portrait_path):
    inspection = inspect_model(stock_directory / "haarcascade_frontalface_alt2.xml", portrait_path, min_size=100)
    trace = inspection.trace
    assert (inspection.weak_counts.sum(), inspection.feature_counts.sum()) == (1047, 2094)
    rows, columns = np.nonzero(trace.depth_map == 20)
    center = np.median([columns, rows], axis=1) * trace.cell_size
    np.testing.assert_allclose(center, np.reshape(FACE_BOX, (2, 2)).mean(axis=0), atol=15)


def create_lbp_cascade():
    trees = LbpTrees(
        np.array([0, 1]), np.array([[0, -1]]), np.array([1.0, 0]), np.array([[0, 0, 2, 2]]), np.full((1, 8), -1)
    )
    return Cascade(window_size=(8, 8), classifiers=trees, stages=Stages.create_chain([1], [2.0]))


def create_native_cascade():
    rectangles = np.array([[[1, 0, 0, 2, 2], [2, 0, 0, 2, 2]]])
    tables = ChannelTables(rectangles, np.array([[1, -1]]), np.array([1]), np.array([8]), np.ones((1, 16), int), (6, 6))
    layer = Layer(np.zeros((4, 4, 3, 16), np.int8), np.ones(16), np.zeros(16), 1)
    stages = Stages.create_chain([1], [2.0])
    return Cascade(window_size=(8, 8), classifiers=tables, stages=stages, verifier=Verifier(4, (1, 1), (layer,)))


@pytest.mark.parametrize(("create_cascade", "rectangle_count"), [(create_lbp_cascade, 9), (create_native_cascade, 2)])
def test_other_kinds_of_model(tmp_path, create_cascade, rectangle_count):
    inspection = inspect_model(create_cascade(), create_noise())
    assert inspection.rectangle_counts.tolist() == [rectangle_count]
    assert inspection.trace.rejected_counts.tolist() == [inspection.trace.window_count]
    assert inspection.verifier == ((1, 784, 768) if create_cascade is create_native_cascade else None)
    write_inspection_report(inspection, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("<polygon") == rectangle_count


def test_image_smaller_than_the_window(tmp_path):
    inspection = inspect_model(create_edge_cascade(), np.zeros((1, 1), np.uint8))
    assert (inspection.trace.window_count, inspection.summarize()["image"]["weak_count_per_window"]) == (0, 0)
    write_inspection_report(inspection, tmp_path / "report.html")


def test_options_that_would_have_no_effect_are_refused():
    with pytest.raises(ParameterError, match="min_size has no effect without an image"):
        inspect_model(create_edge_cascade(), min_size=20)
    with pytest.raises(ParameterError, match="rotations"):
        inspect_model(create_edge_cascade(), create_noise(), rotations="all")


def test_defaults_come_from_the_model_or_its_kind():
    summary = inspect_model("face").summarize()
    assert summary["defaults"]["min_confidence"] == Cascade.load("face").defaults.min_confidence
    assert inspect_model("face-classic").defaults["min_neighbors"] == 3
