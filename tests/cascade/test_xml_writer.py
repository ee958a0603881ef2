import cv2
import msgspec
import numpy as np
import pytest

from haarvest.cascade.model import Cascade, Defaults
from haarvest.errors import ModelError
from tests.cascade.examples import (
    LBP_XML,
    NEW_XML,
    OLD_XML,
    create_native_cascade,
    create_stage_tree_xml,
    list_values,
    load_text,
)


def detect_with_opencv(path, gray):
    boxes, _, sums = cv2.CascadeClassifier(str(path)).detectMultiScale3(gray, 1.3, 0, outputRejectLevels=True)
    return sorted(zip(np.asarray(boxes).tolist(), map(repr, sums), strict=True))


@pytest.fixture(scope="module")
def gray(portrait_path):
    return cv2.imread(str(portrait_path), cv2.IMREAD_GRAYSCALE)[60:400:3, 100:420:3]


@pytest.mark.parametrize(
    "content",
    [NEW_XML, OLD_XML, LBP_XML, NEW_XML.replace("-2. 3. -4.", ".Nan 3.1e10 -.Inf").replace("0.125", "1.5e-30")],
    ids=["new", "old", "lbp", "special-numbers"],
)
def test_opencv_finds_same_boxes_in_export(tmp_path, gray, content):
    cascade = load_text(tmp_path, content).replace(label='Mačka <"顔"> & --', defaults=Defaults(min_size=(20, 30)))
    expected = detect_with_opencv(tmp_path / "model.xml", gray)
    assert expected
    for name in ("export.xml", "export.xml.gz"):
        cascade.save(tmp_path / name)
        assert detect_with_opencv(tmp_path / name, gray) == expected
        assert list_values(Cascade.load(tmp_path / name)) == list_values(cascade)


def test_stock_cascade_survives_json_and_export(tmp_path, gray, stock_directory):
    source = stock_directory / "haarcascade_frontalface_alt2.xml"
    Cascade.load(source).save(tmp_path / "model.json")
    Cascade.load(tmp_path / "model.json").save(tmp_path / "export.xml")
    assert list_values(Cascade.load(tmp_path / "export.xml")) == list_values(Cascade.load(source))
    assert detect_with_opencv(tmp_path / "export.xml", gray) == detect_with_opencv(source, gray) != []


def test_stump_with_swapped_children_is_exported_with_swapped_leaves(tmp_path):
    cascade = load_text(tmp_path, create_stage_tree_xml([(-1, -1)]))
    swapped = msgspec.structs.replace(cascade.classifiers, children=np.array([[-1, 0]]))
    cascade.replace(classifiers=swapped).save(tmp_path / "export.xml")
    assert Cascade.load(tmp_path / "export.xml").classifiers.leaves.tolist() == [-1, 1]


def test_model_that_opencv_would_misread_is_refused(tmp_path):
    native = create_native_cascade()
    for cascade in (
        native.replace(verifier=None),
        load_text(tmp_path, NEW_XML).replace(verifier=native.verifier),
        load_text(tmp_path, create_stage_tree_xml([(-1, -1), (0, 2), (0, -1)])),
    ):
        with pytest.raises(ModelError, match=r'export\.xml.*profile="opencv"'):
            cascade.save(tmp_path / "export.xml")
    assert not (tmp_path / "export.xml").exists()
