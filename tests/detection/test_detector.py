"""`Detector`: its options, inputs and edge cases."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from haarvest import Cascade, Detector, read_image
from haarvest.cascade.model import Defaults
from haarvest.cascade.stages import Stages
from haarvest.errors import ImageError, ModelError, ParameterError
from haarvest.geometry.boxes import compute_iou
from haarvest.imaging import convert_to_gray
from tests.scan.random_cascades import create_accepting_cascade

FACE = np.float32([[160, 110, 375, 325]])


@pytest.fixture(scope="module")
def detector(stock_directory):
    return Detector(stock_directory / "haarcascade_frontalface_default.xml")


@pytest.fixture(scope="module")
def portrait(portrait_path):
    return read_image(portrait_path)


def test_the_boxes_are_those_of_opencv_best_first(detector, portrait, stock_directory):
    classifier = cv2.CascadeClassifier(stock_directory / "haarcascade_frontalface_default.xml")
    boxes, counts = classifier.detectMultiScale2(portrait[..., ::-1].copy(), minNeighbors=1)
    detections = detector.replace(min_neighbors=1).detect(portrait)
    assert sorted(detections.xywh.tolist()) == sorted(boxes.tolist())
    np.testing.assert_allclose(detections.confidence, np.sort(counts / (counts + 4))[::-1])
    assert compute_iou(detections.xyxy[:1], FACE) > 0.8
    assert detections.xyxy.dtype == np.float32 and set(detections.label) == {"face"}


def test_every_kind_of_input_gives_the_same_result(detector, portrait, portrait_path):
    read_only = portrait.copy()
    read_only.flags.writeable = False
    gray = convert_to_gray(portrait)
    expected = detector.detect(portrait)
    for image in (
        portrait_path,
        str(portrait_path),
        Image.fromarray(portrait),
        read_only,
        np.asfortranarray(portrait),
        portrait[..., ::-1].copy()[..., ::-1],
        np.dstack([portrait, np.full_like(gray, 255)]),
        gray,
        gray[..., None],
        gray.repeat(2, axis=1)[:, ::2],
    ):
        assert detector.detect(image) == expected


@pytest.mark.parametrize("model", ["stock", "face"])
@pytest.mark.parametrize("shape", [(300, 300), (1, 1), (24, 23), (5000, 1), (1, 5000), (0, 0), (0, 9, 3)])
def test_a_blank_or_tiny_image_has_no_boxes(detector, model, shape):
    detections = (detector if model == "stock" else Detector(model)).detect(np.zeros(shape, np.uint8))
    assert detections.xyxy.shape == (0, 4) and len(detections) == 0 and list(detections) == []


@pytest.mark.parametrize("min_neighbors", [0, 3])
def test_every_box_lies_inside_the_image(min_neighbors):
    boxes = Detector(create_accepting_cascade(), min_neighbors=min_neighbors).detect(np.zeros((135, 124), "u1")).xyxy
    assert len(boxes) and (boxes >= 0).all() and (boxes[:, 2:] <= (124, 135)).all()


@pytest.mark.parametrize("model", ["stock", "face"])
def test_equal_size_limits_find_an_object_of_that_size(detector, portrait, model):
    small = Image.fromarray(portrait).resize((71, 84))
    options = {"min_size": 30, "max_size": 30, "min_neighbors": 0}
    detections = (detector.replace(**options) if model == "stock" else Detector(model, **options)).detect(small)
    assert compute_iou(detections.xyxy, FACE * 71 / 512).max() > 0.6


def test_an_object_in_the_far_corner_of_a_large_bright_image_is_found_in_little_memory(detector, portrait):
    crop = convert_to_gray(portrait)[::8, ::8]
    image = np.full((5000, 5000), 254, np.uint8)
    image[-76:-1, -64:] = crop
    single_level = detector.replace(max_size=24, min_neighbors=0)
    expected = single_level.detect(image[-100:, -100:])
    tracemalloc.start()
    try:
        actual = single_level.detect(image)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(expected) > 0 and peak_size < 5e6
    np.testing.assert_array_equal(actual.xyxy - 4900, expected.xyxy)


def test_a_higher_confidence_threshold_only_removes_boxes(detector, portrait):
    sensitive = detector.replace(min_neighbors=1, scale_factor=1.02)
    everything = sensitive.detect(portrait)
    for threshold in (0.4, 0.6, 1):
        kept = sensitive.replace(min_confidence=threshold).detect(portrait)
        assert kept == everything[everything.confidence >= threshold] and len(kept) < len(everything)


@pytest.mark.parametrize(
    "options",
    [
        {"min_size": 260},
        {"max_size": 100},
        {"scale_factor": 1.3},
        {"min_neighbors": 0},
        {"rotations": [90]},
        {"scaling": "window"},
    ],
)
def test_each_option_changes_the_result(detector, portrait, options):
    assert detector.replace(**options).detect(portrait) != detector.detect(portrait)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("scale_factor", [1, 0.9, np.nan, np.inf, "1.1"]),
        ("min_size", [0, -1, np.nan, np.inf, (1, 2, 3), "30"]),
        ("max_size", [0, np.nan, (30,)]),
        ("min_confidence", [-0.1, 1.1, np.nan]),
        ("min_neighbors", [-1, 1.5, 2**70]),
        ("scaling", ["other"]),
        ("verify", ["no"]),
        ("threads", [0, 1.5]),
    ],
)
def test_a_bad_option_is_refused_by_name(detector, name, values):
    for value in values:
        with pytest.raises(ParameterError, match=name):
            detector.replace(**{name: value})


def test_limits_and_bad_arguments_are_refused(detector, portrait):
    with pytest.raises(ParameterError, match="exceeds max_size"):
        detector.replace(min_size=50, max_size=40)
    with pytest.raises(ParameterError, match="the limit is"):
        detector.replace(scale_factor=1 + 1e-9).detect(portrait)
    with pytest.raises(ImageError, match="float32"):
        detector.detect(portrait.astype(np.float32))
    for arguments in (
        {"region": (9, 9, 1, 1)},
        {"region": (0, 0, np.nan, 9)},
        {"region": (0, (1, 2))},
        {"part": 1},
        {"part": (0.5, 2)},
        {"mask": np.ones((512, 600))},
    ):
        with pytest.raises(ParameterError, match=next(iter(arguments))):
            detector.detect(portrait, **arguments)
    with pytest.raises(AttributeError):
        detector.min_size = 30


def test_options_do_not_follow_the_callers_objects(detector):
    angles, size = [0, 30], np.array([40, 50])
    rotated = detector.replace(rotations=angles, min_size=size)
    angles.append(90)
    size[0] = 99
    assert rotated.replace().options == rotated.options
    assert detector.replace(rotations=iter([0, 30])).replace().options.rotations == (0, 30)


@pytest.mark.parametrize(
    "options", [{}, {"verify": False}, {"rotations": [0, 30]}, {"rotations": [9], "verify": False}]
)
def test_an_empty_result_has_the_arrays_of_any_other(options, portrait):
    detector = Detector("face", **options)
    expected = detector.detect(portrait[::4, ::4])[:0]
    assert detector.detect(portrait, region=(7, 7, 7, 90)) == expected
    assert detector.detect(np.zeros((40, 40), np.uint8)) == expected


def test_a_region_is_searched_like_its_crop(detector, portrait):
    expected = detector.detect(portrait[50:400, 100:])
    assert len(expected) > 0
    np.testing.assert_array_equal(
        detector.detect(portrait, region=(100, 50, 900, 400)).xyxy - [100, 50] * 2, expected.xyxy
    )
    assert len(detector.detect(portrait, region=(600, 0, 700, 50))) == 0
    assert Detector("face").detect(portrait, region=(0, 0, 0, 0)).keypoints.shape == (0, 5, 2)


def test_a_mask_keeps_the_windows_whose_centers_it_covers():
    detector, image = Detector(create_accepting_cascade(), min_neighbors=0, max_size=24), np.zeros((204, 700), "u1")
    mask = np.random.default_rng(0).random((51, 175)) < 0.2
    mask[:10], mask[:, :20] = False, False
    everything = detector.detect(image)
    columns, rows = everything.xyxy[:, :2].astype(int).T + 12
    expected = everything[mask[rows // 4, columns // 4]]
    assert detector.detect(image, mask=mask) == expected
    assert detector.detect(image, mask=mask.repeat(4, 0).repeat(4, 1) * np.uint8(255)) == expected
    assert detector.detect(image, mask=mask, region=(40, 24, 700, 204)) == expected


def test_the_parts_of_a_scan_add_up_to_the_whole(detector, portrait):
    raw = detector.replace(min_neighbors=0)
    parts = [raw.detect(portrait, part=(index, 7)).xyxy for index in range(7)]
    np.testing.assert_array_equal(np.concatenate(parts), raw.detect(portrait).xyxy)


def test_threads_do_not_change_the_result(detector, portrait):
    raw = detector.replace(min_neighbors=0, threads=4)
    images = [portrait[: 350 + 10 * index, 5 * index :] for index in range(24)]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(raw.detect, images)) == list(map(raw.replace(threads=1).detect, images))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"spawn", "fork"} & set(multiprocessing.get_all_start_methods())))
def test_a_worker_process_gives_the_same_result(detector, portrait, method):
    expected = detector.detect(portrait)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
        assert executor.submit(detector.detect, portrait).result(timeout=120) == expected


@pytest.mark.parametrize("model", ["stock", "face"])
def test_crops_of_the_object_score_above_other_crops(detector, portrait, model):
    detector = detector if model == "stock" else Detector(model)
    x0, y0, x1, y1 = detector.replace(verify=False, min_confidence=0).detect(portrait).xyxy[0].astype(int)
    crops = [portrait[400:500, 20:120], portrait[y0:y1, x0:x1], np.zeros((9, 9), np.uint8)]
    scores = detector.score_windows(crops)
    assert (scores >= 0.5).tolist() == [False, True, False]
    stack = np.stack([convert_to_gray(crops[1])] * 10)
    np.testing.assert_array_equal(detector.score_windows(stack), scores[[1] * 10])
    assert detector.score_windows([]).shape == (0,)
    with pytest.raises(ImageError, match="single crop"):
        detector.score_windows(crops[1])


def test_a_tree_of_stages_accepts_windows_that_its_stages_in_a_chain_reject(data_directory):
    tree = Cascade.load(data_directory / "cascades/haarcascade_frontalface_cbcl1.xml")
    chain = tree.replace(stages=Stages.create_chain(np.diff(tree.stages.weak_starts), tree.stages.thresholds))
    paths = sorted((data_directory / "formats/dlib").glob("*.jpg"))
    counts = [sum(len(Detector(model, min_neighbors=0).detect(path)) for path in paths) for model in (tree, chain)]
    assert counts[0] > 20 and counts[1] == 0


def test_invalid_default_names_the_model_file(tmp_path):
    Cascade.load("face-classic").replace(defaults=Defaults(scale_factor=0.5)).save(tmp_path / "a.json")
    with pytest.raises(ModelError, match=r"a\.json has an invalid default: scale_factor=0\.5"):
        Detector(tmp_path / "a.json")
