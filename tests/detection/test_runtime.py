"""The C ABI: it gives the detections of `Detector` in any sufficient workspace, and an error code otherwise."""

import subprocess
import sys

import msgspec
import numpy as np
import pytest
from PIL import Image

from haarvest import Detector, flat
from haarvest.detection.runtime.structs import STEPS
from haarvest.entries import get_lane_count
from haarvest.scan import memory, scanner
from haarvest.training.data.windows import scan_scene
from tests.detection.c_calls import Caller
from tests.scan.random_cascades import draw_cascade
from tests.scan.random_tables import create_random_cascade


@pytest.fixture(scope="module")
def crowd(portrait_path):
    """320x240 pixels with 12 faces."""
    with Image.open(portrait_path) as portrait:
        return np.tile(portrait.convert("RGB").resize((192, 225)).resize((80, 80), box=(24, 10, 174, 160)), (3, 4, 1))


@pytest.fixture(
    scope="module", params=["face", "face rotated", "version-1", "haar", "haar rotated", "lbp", "color", "window"]
)
def detector(request, stock_directory, version_1_face_path):
    rng, options = np.random.default_rng(6), {"rotations": [0, 30, 90]} if "rotated" in request.param else {}
    match request.param.split()[0]:
        case "face":
            return Detector("face", **options)
        case "version-1":
            return Detector(version_1_face_path)
        case "haar":
            return Detector(stock_directory / "haarcascade_frontalface_alt2.xml", **options)
        case "lbp":
            return Detector(draw_cascade(rng, "lbp", (24, 24)), min_size=100, min_neighbors=0)
        case "color":
            return Detector(create_random_cascade((20, 24), rng, 6, True), min_size=80, min_confidence=0)
        case "window":
            return Detector(version_1_face_path, scaling="window", verify=False)


def assert_rows_equal(rows, detections):
    assert len(detections) > 0
    np.testing.assert_array_equal(rows[:, : flat.DEGREES], np.c_[detections.xyxy, detections.confidence])


@pytest.mark.parametrize("fill", [0, 0x80, 0xFF])
def test_the_content_of_the_workspace_is_irrelevant(detector, crowd, fill):
    assert_rows_equal(Caller(detector).detect(crowd, fill=fill)[1], detector.detect(crowd))


@pytest.mark.parametrize("packs_survivors", [False, True])
def test_small_tiles_give_the_same_detections(detector, crowd, packs_survivors):
    caller = Caller(detector, flat.create_small_target(get_lane_count())._replace(packs_survivors=packs_survivors))
    assert_rows_equal(caller.detect(crowd, workspace_size=2**23)[1], detector.detect(crowd))


def test_every_workspace_gives_the_result_or_an_error(detector, crowd):
    caller, image = Caller(detector, flat.create_small_target(get_lane_count())), crowd[:160, :120]
    expected, failing_size, size = detector.detect(image), -1, 2**22
    while size - failing_size > 1:  # Bisect, to reach the allocation at the peak.
        middle = (size + failing_size) // 2
        status, rows = caller.detect(image, workspace_size=middle)
        if status == flat.ERROR_WORKSPACE:
            failing_size = middle
        else:
            assert_rows_equal(rows, expected)
            size = middle
    assert size < 2**22
    for smaller in np.linspace(-1, size - 128, 40).astype(int).tolist():
        assert caller.detect(image, workspace_size=smaller)[0] == flat.ERROR_WORKSPACE


@pytest.mark.skipif(get_lane_count() > 16, reason="a microcontroller has 16 lanes")
def test_a_crowded_frame_fits_a_microcontroller(crowd):
    detector = Detector("face")
    caller, gray = Caller(detector, flat.create_small_target(16)), np.ascontiguousarray(crowd[..., 1])
    assert caller.get_workspace_size(320, 240, 1) <= 256_000
    assert_rows_equal(caller.detect(gray)[1], detector.detect(gray))


def test_a_microcontroller_has_room_for_2000_hits():
    cascade = create_random_cascade((20, 20), np.random.default_rng(0), 2)
    accepting = cascade.replace(stages=msgspec.structs.replace(cascade.stages, thresholds=np.full(2, -(2**15))))
    detector, image = Detector(accepting, min_confidence=0), np.zeros((54, 72), np.uint8)
    caller = Caller(detector, flat.create_small_target(get_lane_count()))
    assert (detector.find_candidates(image, includes_hits=True).confidence < 0).sum() > 2000
    assert_rows_equal(caller.detect(image, caller.get_workspace_size(320, 240, 1))[1], detector.detect(image))


def test_the_workspace_size_is_monotonic(detector):
    caller, sides = Caller(detector), [0, 1, 7, 30, 31, 200, 999, 5000]
    sizes = np.array([[caller.get_workspace_size(width, height, 3) for width in sides] for height in sides])
    assert sizes.min() > 0 and (np.diff(sizes, axis=0) >= 0).all() and (np.diff(sizes, axis=1) >= 0).all()


def test_a_full_result_buffer_holds_the_best_rows(crowd):
    detector = Detector("face")
    status, rows = Caller(detector).detect(crowd, capacity=5)
    assert status == flat.ERROR_CAPACITY
    assert_rows_equal(rows, detector.detect(crowd)[:5])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"capacity": -1}, flat.ERROR_ARGUMENT),
        *(
            ({name: value}, flat.ERROR_IMAGE)
            for name, value in [
                ("pixels", 0),
                ("width", -1),
                ("height", 2**31 - 1),
                ("row_stride", 959),
                ("channel_count", 2),
            ]
        ),
        *(
            ({name: value}, flat.ERROR_OPTIONS)
            for name, values in {
                "min_width": [0, np.nan, np.inf],
                "max_height": [-1, np.nan],
                "scale_factor": [1, np.nan, np.inf],
                "min_confidence": [-0.1, np.nan],
                "thread_count": [0],
                "angle_count": [-1, 361],
                "output": [-1, 3],
                "part_count": [-1],
                "mask": [(0, 4, 3, 4, 1, 0)],
            }.items()
            for value in values
        ),
        ({"has_region": 1, "right": 321}, flat.ERROR_OPTIONS),
        ({"scale_factor": 1 + 1e-9}, flat.ERROR_LEVEL_COUNT),
        ({"scales_window": 1}, flat.MISSING_SCANNER),
    ],
    ids=str,
)
def test_bad_arguments_give_an_error_code(changes, expected, crowd):
    assert Caller(Detector("face", verify=False)).detect(crowd, **changes)[0] == expected


def test_a_foreign_model_and_a_missing_step_give_an_error_code(crowd):
    detector = Detector("face", verify=False)
    assert Caller(detector, flat.Target(2 * get_lane_count())).detect(crowd, 2**22)[0] == flat.ERROR_MODEL
    caller = Caller(detector)
    caller.steps[STEPS.index("scan_tables")] = None
    assert caller.detect(crowd)[0] == flat.MISSING_STEP


def test_python_grows_its_buffers(crowd, monkeypatch):
    detector = Detector("face", min_confidence=0)
    expected, hits = detector.detect(crowd), scan_scene(detector.cascade, crowd, 1).hits
    monkeypatch.setattr(memory, "_MIN_WORKSPACE_SIZE", 4096)
    monkeypatch.setattr(memory, "_idle_workspaces", [])
    monkeypatch.setattr(scanner, "_MAX_INITIAL_HIT_COUNT", 1)
    assert detector.detect(crowd) == expected
    assert len(hits) > 16
    np.testing.assert_array_equal(scan_scene(detector.cascade, crowd, 1).hits.records, hits.records)


def test_views_of_an_image_equal_their_copies(detector, crowd):
    padded = np.pad(crowd, [(3, 3), (5, 5), (0, 1)])
    views = [padded[3:-3, 5:-5], padded[3:-3, 5:-5, :3], crowd[..., ::-1].copy()[..., ::-1], np.asfortranarray(crowd)]
    assert all(detector.detect(view) == detector.detect(crowd) for view in views)
    gray = padded[..., 1].copy()[3:-3, 5:-5]
    assert detector.detect(gray) == detector.detect(gray.copy())


def test_sections_share_equal_arrays():
    struct, values = flat.define_struct(first=int, second=int), np.arange(1000)
    content = flat.pack_sections(struct, [{"first": values, "second": b"abc"}, {"first": 7, "second": values.copy()}])
    headers = np.frombuffer(content, struct, 2)
    assert len(content) < 1.1 * values.nbytes and headers["first"][1] == 7
    assert content[headers["second"][0] :].startswith(b"abc")
    assert content[struct.itemsize + headers["second"][1] :].startswith(values.tobytes())


def test_a_flat_model_is_built_without_numba():
    script = """
import sys, haarvest
from haarvest.detection.runtime.model import create_flat_model
detector = haarvest.Detector("face", rotations="all", scaling="window")
assert create_flat_model(detector.cascade, haarvest.flat.Target(16), detector.options)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
