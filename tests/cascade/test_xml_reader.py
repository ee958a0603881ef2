import re

import numpy as np
import pytest

from haarvest.cascade.model import Cascade
from haarvest.errors import ModelError
from tests.cascade.examples import LBP_XML, NEW_XML, OLD_XML, create_stage_tree_xml, list_values, load_text


def test_new_schema_has_expected_arrays(tmp_path):
    cascade = load_text(tmp_path, NEW_XML)
    trees = cascade.classifiers
    assert cascade.window_size == (12, 10)
    assert cascade.stages.weak_starts.tolist() == [0, 1, 2]
    assert cascade.stages.thresholds.tolist() == [-0.5, 0.25]
    assert trees.node_starts.tolist() == [0, 1, 3]
    assert trees.children.tolist() == [[0, -1], [1, 0], [-1, -2]]
    assert trees.leaves.tolist() == [1, -1, -2, 3, -4]
    assert trees.thresholds.tolist() == [0.125, -0.0625, -0.03125]
    assert trees.is_tilted.tolist() == [False, True, False]
    assert trees.rectangles[1].tolist() == [[5, 1, 4, 4], [5, 1, 2, 4], [0, 0, 0, 0]]
    assert trees.weights.tolist() == [[-1, 2, 0], [-1, 2, 0], [-1, 2, 2]]


def test_lbp_schema_has_expected_arrays(tmp_path):
    trees = load_text(tmp_path, LBP_XML).classifiers
    assert trees.cells.tolist() == [[0, 1, 4, 3], [3, 2, 2, 1], [0, 1, 4, 3]]
    assert trees.subsets[0].tolist() == [-(2**31), 2**31 - 1, 5, -9, 0, 77, -1, 3]


def test_old_schema_equals_new_schema(tmp_path):
    assert list_values(load_text(tmp_path, OLD_XML)) == list_values(load_text(tmp_path, NEW_XML))


def test_old_schema_equals_opencv_conversion(tmp_path, stock_directory):
    import cv2

    old_path = stock_directory / "haarcascade_license_plate_rus_16stages.xml"
    assert cv2.CascadeClassifier.convert(str(old_path), str(tmp_path / old_path.name))
    assert list_values(Cascade.load(old_path)) == list_values(Cascade.load(tmp_path / old_path.name))


@pytest.mark.parametrize(
    "content",
    [
        NEW_XML.replace("<cascade>", "<!-- a -- b ---- c --><cascade>").encode(),
        NEW_XML.encode().replace(b"<cascade>", b"<!-- Castrill\xf3n \x00 --><cascade>"),
        NEW_XML.replace("1. -1.", "1.<!-- left -->-1.").encode(),
        NEW_XML.encode("utf-8-sig"),
        NEW_XML.encode("utf-16"),
        NEW_XML.replace("\n", "\r\n").encode(),
        ("\n  " + NEW_XML).encode(),
        ("<!-- License -->\n" + NEW_XML).encode(),
        NEW_XML.replace("BOOST", '"BOOST"').encode(),
    ],
    ids=["dashes", "latin-1", "between-numbers", "bom", "utf-16", "crlf", "blank-line", "first-comment", "quotes"],
)
def test_saved_variants_load(tmp_path, content):
    assert list_values(load_text(tmp_path, content)) == list_values(load_text(tmp_path, NEW_XML))


def test_special_leaves_load(tmp_path):
    leaves = load_text(tmp_path, NEW_XML.replace("-2. 3. -4.", ".Nan .Inf -.Inf")).classifiers.leaves
    np.testing.assert_array_equal(leaves, [1, -1, np.nan, np.inf, -np.inf])


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (NEW_XML, "0 -1 0 0.125", "0 -1 999999 0.125", r"line 11, .*internalNodes: .*999999.*feature index"),
        (NEW_XML, "0 -1 0 0.125", "0 -1 -1 0.125", r"line 11, .*feature index"),
        (NEW_XML, "-1 -2 2", "1 -2 2", r"line 14, .*children\[2, 0\] = 1 is neither a later node"),
        (NEW_XML, "-1 -2 2", "-1 -3 2", r"line 14, .*= -3 is neither a later node nor a leaf"),
        (NEW_XML, "-1 -2 2", "-1 -1 2", r"line 14, .*more than once"),
        (NEW_XML, "0.125", ".Nan", r"line 11, .*thresholds\[0\] = nan"),
        (NEW_XML, ">0.25<", ">.Nan<", r"line 13, .*stages.thresholds\[1\] = nan"),
        (NEW_XML, "0 0 6 10", "7 0 6 10", r"line 18, .*\[7, 0, 6, 10\] is outside the 12x10 window"),
        (NEW_XML, "0 0 6 10", "2147483647 0 6 10", r"line 18, .*outside"),
        (NEW_XML, "0 0 6 10", "0 0 6.5 10", r"line 18, .*6.5 is not a valid int32"),
        (NEW_XML, "5 1 4 4", "3 1 4 4", r"line 19, .*is tilted and is outside"),
        (NEW_XML, "5 1 4 4", "5 3 4 4", r"line 19, .*is tilted and is outside"),
        (NEW_XML, "6 5 4 3 2.", "6 5 4 3 .Inf", r"line 20, .*is not finite"),
        (NEW_XML, "6 5 4 3 2.", "6 5 4 3 3e38", r"line 20, .*must be below 1e\+18"),
        (NEW_XML, "6 5 4 3 2.", "6 5 4 3 2.</_><_>0 0 1 1 1.", r"line 20, .*1 to 3 rectangles"),
        (NEW_XML, "1. -1.", "1.", r"line 11, .*leafValues: .*one more leaf"),
        (NEW_XML, "0.125", "0,125", r"line 11, .*'0,125' is not a number"),
        (NEW_XML, "<width>12</width>", "", r"line 3, .*<width> is missing"),
        (NEW_XML, "<width>12", "<width>5000", r"window_size=\(5000, 10\)"),
        (NEW_XML, "HAAR", "HOG", r"HOG cascades are not supported"),
        (LBP_XML, "0 1 4 3", "1 1 4 3", r"line 16, .*3x3 grid of cells outside"),
        (OLD_XML, "<left_node>1", "<left_node>0", r"line 12, .*left_node: '0' is not a later node"),
        (OLD_XML, "<left_node>1", "<left_node>2", r"line 11, .*neither a later node"),
        (OLD_XML, "<left_val>3.</left_val>", "<left_node>1</left_node>", r"line 11, .*wrong number of leaves"),
        (OLD_XML, "5 1 4 4", "3 1 4 4", r"line 11, .*feature: .*is tilted and is outside"),
    ],
    ids=lambda value: value[:24],
)
def test_error_names_element(tmp_path, content, old, new, expected):
    with pytest.raises(ModelError, match=re.escape(str(tmp_path)) + ".*" + expected):
        load_text(tmp_path, content.replace(old, new))


def test_stage_tree_is_ordered_depth_first(tmp_path):
    stages = load_text(tmp_path, create_stage_tree_xml([(-1, -1), (0, 2), (0, -1), (1, -1), (2, -1)])).stages
    assert stages.thresholds.tolist() == [0, 1, 3, 2, 4]
    assert stages.parents.tolist() == [-1, 0, 1, 0, 3]


def test_stages_without_next_links_form_a_chain(tmp_path):
    assert load_text(tmp_path, create_stage_tree_xml([(-1, -1)] * 3)).stages.parents.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "links", [[(-1, -1), (0, 1)], [(-1, -1), (0, 9)], [(-1, -1), (0, 2), (1, -1)], [(-1, 1), (-1, -1), (2, -1)]]
)
def test_inconsistent_stage_links_are_refused(tmp_path, links):
    with pytest.raises(ModelError, match=r"line \d+, .*<next>"):
        load_text(tmp_path, create_stage_tree_xml(links))


@pytest.mark.parametrize("definition", ['"12"', 'SYSTEM "{uri}"'])
def test_entities_are_not_expanded(tmp_path, definition):
    (tmp_path / "width.txt").write_text("12")
    doctype = f"<!DOCTYPE opencv_storage [<!ENTITY width {definition.format(uri=(tmp_path / 'width.txt').as_uri())}>]>"
    content = NEW_XML.replace("<opencv_storage>", doctype + "<opencv_storage>").replace(">12<", ">&width;<")
    with pytest.raises(ModelError, match="entities are not supported"):
        load_text(tmp_path, content)


def test_user_cascades_load(data_directory):
    cascades = {path.stem: Cascade.load(path) for path in (data_directory / "cascades").glob("[!h]*.xml")}
    assert len(cascades) == 12
    assert cascades["Nose18x15"].window_size == (18, 15)
    assert np.isnan(Cascade.load(data_directory / "cascades/haarcascade_3.xml").classifiers.leaves).sum() == 8
    assert not Cascade.load(data_directory / "cascades/haarcascade_frontalface_cbcl1.xml").stages.is_chain
    with pytest.raises(ModelError, match="HOG cascades are not supported"):
        Cascade.load(data_directory / "cascades/hogcascade_cars_sideview.xml")
