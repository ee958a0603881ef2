"""The drop-in classes against OpenCV itself."""

import gzip

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haarvest import Cascade, opencv
from haarvest.errors import ModelError
from tests.detection.reference import count_cluster_members
from tests.scan.random_cascades import create_accepting_cascade, draw_cascade, draw_image

FACE_MODEL = "haarcascade_frontalface_alt2.xml"


@pytest.fixture(autouse=True)
def use_single_thread_order():
    cv2.setNumThreads(1)


def assert_same_results(actual, expected):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert type(actual_part) is type(expected_part)
        np.testing.assert_array_equal(actual_part, expected_part, strict=True)


def compare_classifiers(path, image, **options):
    """Return the number of raw boxes."""
    ours, theirs = opencv.CascadeClassifier(path), cv2.CascadeClassifier(path)
    expected = theirs.detectMultiScale3(image, minNeighbors=0, outputRejectLevels=True, **options)
    assert_same_results(ours.detectMultiScale3(image, minNeighbors=0, outputRejectLevels=True, **options), expected)
    options["minNeighbors"] = 1
    assert_same_results(ours.detectMultiScale2(image, **options), theirs.detectMultiScale2(image, **options))
    return len(expected[0])


def test_stock_cascades_give_the_same_boxes(stock_directory, portrait_path):
    image = cv2.imread(portrait_path)[60:420:2, 100:440:2]
    counts = [compare_classifiers(path, image, scaleFactor=1.15) for path in sorted(stock_directory.glob("*.xml"))]
    assert len(counts) == 17 and np.count_nonzero(counts) >= 8


def test_cascades_from_users_give_the_same_boxes(data_directory):
    paths = [path for path in (data_directory / "cascades").glob("*.xml") if not path.name.startswith("hog")]
    paths = [path for path in paths if Cascade.load(path).stages.is_chain]
    images = [cv2.imread(path) for path in sorted((data_directory / "formats/dlib").glob("*.jpg"))[:2]]
    counts = [sum(compare_classifiers(path, image, scaleFactor=1.25) for image in images) for path in paths]
    assert len(counts) == 13 and np.count_nonzero(counts) >= 10


@pytest.mark.parametrize("kind", ["usual", "integer", "real", "lbp"])
def test_random_cascades_give_the_same_boxes(kind, tmp_path):
    rng, box_count = np.random.default_rng(0), 0
    for _ in range(6):
        draw_cascade(rng, kind, tuple(rng.integers(8, 40, 2).tolist())).save(tmp_path / "model.xml")
        box_count += compare_classifiers(tmp_path / "model.xml", draw_image(rng, 110, 80), scaleFactor=1.3)
    assert box_count > 100


def test_levels_and_size_limits_are_those_of_opencv(tmp_path):
    create_accepting_cascade((24, 18)).save(tmp_path / "model.xml")
    ours, theirs = opencv.CascadeClassifier(tmp_path / "model.xml"), cv2.CascadeClassifier(tmp_path / "model.xml")
    rng = np.random.default_rng(0)
    for _ in range(200):
        image = np.zeros(rng.integers(10, 140, 2), np.uint8)
        min_size, max_size = (rng.integers(0, 90, (2, 2)) * rng.integers(0, 2, (2, 1))).tolist()
        arguments = (image, rng.uniform(1.03, 2.2), 0, 0, min_size, max_size)
        assert_same_results(ours.detectMultiScale2(*arguments), theirs.detectMultiScale2(*arguments))


@given(st.integers(0, 2**32), st.integers(0, 300), st.integers(0, 4), st.sampled_from([0, 0.05, 0.2, 0.5, 1.5]))
def test_grouping_matches_opencv(seed, count, threshold, tolerance):
    rng = np.random.default_rng(seed)
    centers = rng.integers((-50, -50, 8, 8), (200, 200, 120, 120), (count // 8 + 1, 4))
    boxes = (centers[rng.integers(len(centers), size=count)] + rng.integers(-4, 5, (count, 4))).tolist()
    expected = cv2.groupRectangles(boxes, threshold, tolerance)
    assert_same_results(opencv.groupRectangles(boxes, threshold, tolerance), expected)


def test_clusters_are_connected_components():
    """With a small tolerance and equal sizes, no cluster lies inside another."""
    boxes = np.c_[np.random.default_rng(0).integers(0, 40, (500, 2)), np.full((500, 2), 22)].repeat(3, axis=0) * 10
    expected = count_cluster_members(boxes, 0.05)
    assert expected.max() > 20 and len(expected) > 20
    np.testing.assert_array_equal(opencv.groupRectangles(boxes, 2, 0.05)[1], expected)


def test_a_million_boxes_in_dense_clusters_are_grouped():
    boxes = np.random.default_rng(0).integers(0, 20, (1_000_000, 4)) + 1000
    boxes[::2, 0] += 5000
    assert opencv.groupRectangles(boxes, 3)[1].tolist() == [500_000, 500_000]


def test_no_boxes_are_empty_tuples(stock_directory):
    classifier = opencv.CascadeClassifier(stock_directory / FACE_MODEL)
    for image in (None, np.zeros((0, 0), np.uint8), np.zeros((1, 1), np.uint8), np.zeros((99, 99, 3), np.uint8)):
        assert classifier.detectMultiScale(image) == ()
        assert classifier.detectMultiScale2(image) == ((), ())
        assert classifier.detectMultiScale3(image) == ((), (), ())


def test_loading_and_getters(stock_directory, tmp_path):
    classifier = opencv.CascadeClassifier()
    assert classifier.empty() and classifier.load(str(stock_directory / FACE_MODEL)) and not classifier.empty()
    assert classifier.getOriginalWindowSize() == (20, 20)
    assert classifier.getFeatureType() == 0 and classifier.isOldFormatCascade() is False
    assert not classifier.load(tmp_path / "missing.xml") and classifier.empty()
    with pytest.raises(opencv.error, match=r"missing\.xml does not exist"):
        classifier.detectMultiScale(np.zeros((30, 30), np.uint8))
    (tmp_path / "broken.xml").write_text("<opencv_storage>")
    with pytest.raises(ModelError, match=r"broken\.xml"):
        classifier.load(tmp_path / "broken.xml")


@pytest.mark.parametrize("kind", ["usual", "lbp"])
def test_a_file_node_loads_like_its_file(kind, tmp_path):
    rng = np.random.default_rng(0)
    draw_cascade(rng, kind, (20, 20)).save(tmp_path / "model.xml")
    storage, classifier = cv2.FileStorage(tmp_path / "model.xml", cv2.FILE_STORAGE_READ), opencv.CascadeClassifier()
    assert not classifier.read(storage.getNode("missing")) and classifier.read(storage.getFirstTopLevelNode())
    arguments = (draw_image(rng, 80, 80), 1.2, 0)
    expected = cv2.CascadeClassifier(tmp_path / "model.xml").detectMultiScale(*arguments)
    assert len(expected) > 0
    np.testing.assert_array_equal(classifier.detectMultiScale(*arguments), expected)


def test_convert_writes_only_old_files(stock_directory, tmp_path):
    old_path = stock_directory / "haarcascade_license_plate_rus_16stages.xml"
    assert opencv.CascadeClassifier.convert(old_path, tmp_path / "new.xml")
    assert cv2.CascadeClassifier(tmp_path / "new.xml").getOriginalWindowSize() == (64, 16)
    assert not opencv.CascadeClassifier.convert(tmp_path / "new.xml", tmp_path / "other.xml")
    assert not (tmp_path / "other.xml").exists()
    (tmp_path / "old.xml.gz").write_bytes(gzip.compress(old_path.read_bytes()))
    assert opencv.CascadeClassifier.convert(tmp_path / "old.xml.gz", tmp_path / "other.xml")


def test_none_means_the_default_and_a_umat_is_an_image(stock_directory, portrait_path):
    classifier, image = opencv.CascadeClassifier(stock_directory / FACE_MODEL), cv2.imread(portrait_path)
    expected = classifier.detectMultiScale(image)
    assert len(expected) > 0
    np.testing.assert_array_equal(classifier.detectMultiScale(cv2.UMat(image), None, None), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"image": np.zeros((30, 30), np.float32)},
        {"image": np.zeros((30, 30, 2), np.uint8)},
        {"scaleFactor": 1},
        {"scaleFactor": np.nan},
        {"minNeighbors": 1.5},
        {"minSize": 30},
        {"maxSize": (1.5, 2)},
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, stock_directory):
    classifier = opencv.CascadeClassifier(stock_directory / FACE_MODEL)
    with pytest.raises(opencv.error, match=next(iter(arguments))):
        classifier.detectMultiScale(**{"image": np.zeros((30, 30), np.uint8)} | arguments)
