import numpy as np
import pytest
from PIL import Image

import haarvest
from haarvest.cascade.rotation import combine_rotations
from haarvest.detection.options import resolve_angles
from haarvest.detection.runtime import model
from haarvest.errors import ParameterError
from haarvest.geometry.rotated import wrap_angles
from tests.detection.c_calls import Caller


@pytest.fixture(scope="module")
def portrait(portrait_path):
    return Image.open(portrait_path).resize((192, 225))


@pytest.fixture(scope="module", params=["face", "native without verifier", "stock"])
def detector(request, stock_directory, version_1_face_path):
    if request.param == "stock":
        return haarvest.Detector(stock_directory / "haarcascade_frontalface_alt2.xml", min_size=50)
    if request.param == "face":
        return haarvest.Detector("face")
    return haarvest.Detector(version_1_face_path, verify=False)


def compute_center(xyxy):
    return (xyxy[:2] + xyxy[2:]) / 2


def test_angles_are_wrapped_and_distinct():
    assert resolve_angles([0, 370, 10, -90, 270, np.float32(180)]) == (0, 10, -90, -180)
    assert np.diff(sorted(resolve_angles("all"))).tolist() == [30] * 11
    assert np.diff(sorted(resolve_angles("all", is_verified=True))).tolist() == [45] * 7


@pytest.mark.parametrize("rotations", ["some", [], [float("nan")], ["30"], 30, range(361)])
def test_invalid_rotations_are_refused(rotations):
    with pytest.raises(ParameterError, match="rotations="):
        resolve_angles(rotations)


@pytest.mark.parametrize("angle", [0, 90, 148, -65])
def test_rotated_face_is_found_with_its_angle(detector, portrait, angle):
    upright = detector.detect(portrait).xyxy[0]
    image = portrait.rotate(-angle, Image.Resampling.BILINEAR, expand=True)
    detections = detector.replace(rotations="all").detect(image)
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    offset = (compute_center(upright) - np.divide(portrait.size, 2)) @ [[cosine, sine], [-sine, cosine]]
    distances = [np.linalg.norm(compute_center(box) - offset - np.divide(image.size, 2)) for box in detections.xyxy]
    (index,) = np.flatnonzero(np.less(distances, 20))
    assert distances[index] < 8
    assert abs(wrap_angles(detections.angle[index] - angle)) < 10
    np.testing.assert_allclose(detections.xywh[index, 2:], upright[2:] - upright[:2], rtol=0.2)


def test_only_the_listed_angles_are_searched(detector, portrait):
    image = portrait.rotate(-90, expand=True)
    assert detector.replace(rotations=[0, 90]).detect(image).angle[0] == pytest.approx(90, abs=10)
    assert len(detector.replace(rotations=[0, 180]).detect(image)) == 0


@pytest.mark.parametrize("angle", [90, 120])
def test_mask_turns_with_the_image(detector, portrait, angle):
    """The face is far from the image's center, so a mask that is not rotated would exclude it."""
    image = portrait.crop((0, 0, 192, 450)).rotate(-angle, expand=True)
    detector = detector.replace(rotations=[angle])
    x, y = compute_center(detector.detect(image).xyxy[0]).astype(int)
    mask = np.zeros(image.size[::-1], bool)
    mask[y - 70 : y + 70, x - 70 : x + 70] = True  # The verifier can move a candidate by more than half a face.
    assert len(detector.detect(image, mask=mask)) == 1
    assert len(detector.detect(image, mask=~mask)) == 0


def test_turning_the_model_gives_the_hits_of_turning_the_image(monkeypatch, portrait):
    def list_hits():
        size = (cascade := haarvest.Cascade.load("face").replace()).classifiers.object_size
        detector = haarvest.Detector(cascade, rotations=[0, 90, 180, 270], min_size=size, max_size=size)
        candidates = detector.find_candidates(image, includes_hits=True)
        return sorted(np.column_stack([candidates.xyxy, candidates.angle])[candidates.confidence < 0].round(2).tolist())

    face = np.asarray(portrait.convert("L").resize((64, 64), box=(10, 0, 192, 182)))
    image = np.hstack([np.rot90(face, -turn_count) for turn_count in range(4)])
    actual = list_hits()
    monkeypatch.setattr(model, "supports_rot90", lambda _: False)
    assert len({hit[4] for hit in actual}) == 4
    assert actual == list_hits()


def test_turning_the_model_equals_turning_the_image(monkeypatch, portrait, version_1_face_path):
    """With one level at scale 1 and even sides, both scan the same windows."""
    size = haarvest.Cascade.load(version_1_face_path).classifiers.object_size
    options = {"min_size": size, "max_size": size, "min_confidence": 0, "verify": False}
    detector = haarvest.Detector(version_1_face_path, rotations=[0, 90, 180, 270], **options)
    face = np.asarray(portrait.convert("L").resize((64, 64), box=(10, 0, 192, 182)))
    image = np.hstack([np.rot90(face, -turn_count) for turn_count in range(4)])
    actual = detector.detect(image)
    monkeypatch.setattr(model, "supports_rot90", lambda _: False)
    expected = haarvest.Detector(detector.cascade.replace(), rotations=[0, 90, 180, 270], **options).detect(image)
    assert actual.angle[np.argsort(actual.xyxy[:4, 0])].tolist() == [0, 90, -180, -90]
    np.testing.assert_allclose(actual.xyxy[:4], expected.xyxy[:4], atol=1e-3)
    np.testing.assert_array_equal(actual.confidence[:4], expected.confidence[:4])
    assert combine_rotations(detector.cascade, (0, 1)).stages.parents.tolist().count(-1) == 2


@pytest.mark.parametrize("shape", [(30, 20_000), (20_000, 30)])
def test_canvases_of_a_strip_are_in_proportion_to_its_pixels(shape):
    caller, image = Caller(haarvest.Detector("face", rotations=[45], verify=False)), np.zeros(shape, np.uint8)
    assert caller.detect(image, workspace_size=4 * image.size)[0] == 0  # One canvas would have 334 times the pixels.


@pytest.mark.parametrize("is_vertical", [False, True])
def test_each_face_in_a_strip_is_found_once(detector, portrait, is_vertical):
    """The strip has three segments, and two of the faces lie on their boundaries."""
    face, positions = portrait.rotate(-40, Image.Resampling.BILINEAR, center=(99, 82)).crop((34, 17, 164, 147)), []
    image = Image.new("RGB", (130, 2400) if is_vertical else (2400, 130))
    for position in (300, 800, 1600, 2200):
        image.paste(face, (0, position - 65) if is_vertical else (position - 65, 0))
        positions.append((65, position) if is_vertical else (position, 65))
    detector = detector.replace(rotations=[40])
    centers = sorted(map(compute_center, detector.detect(image).xyxy), key=sum)
    np.testing.assert_allclose(centers, positions, atol=12)
    mask = np.ones((240, 13) if is_vertical else (13, 240), bool)
    mask[(slice(120), ...) if is_vertical else (..., slice(120))] = False
    np.testing.assert_allclose(
        sorted(map(compute_center, detector.detect(image, mask=mask).xyxy), key=sum), centers[2:]
    )
