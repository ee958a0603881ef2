import json

import cv2
import numpy as np
import pytest
from PIL import Image

from haarvest.detections import Detections
from haarvest.errors import ModelError, ParameterError
from haarvest.imaging.files import read_image
from haarvest.skin import SkinModel, compute_search_mask
from haarvest.skin.colors import convert_to_ycrcb

METHODS = ["range", "gaussian", "histogram"]
SKIN, SKY = (214, 160, 130), (70, 120, 200)
RANDOM_COLORS = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)


def add_noise(pixels):
    return np.clip(pixels + np.random.default_rng(1).normal(0, 3, pixels.shape), 0, 255).astype(np.uint8)


def create_person(skin_color, background_color):
    """Return an image with a face and a separate hand, its mask, and the face's box."""
    mask = np.zeros((200, 160), bool)
    mask[20:70, 60:100] = mask[130:160, 30:60] = True
    return add_noise(np.where(mask[..., None], skin_color, background_color)), mask, [[60, 20, 100, 70]]


def test_conversion_equals_opencv():
    np.testing.assert_array_equal(convert_to_ycrcb(RANDOM_COLORS), cv2.cvtColor(RANDOM_COLORS, cv2.COLOR_RGB2YCrCb))


def test_range_rule_matches_its_definition():
    _, cr, cb = np.moveaxis(cv2.cvtColor(RANDOM_COLORS, cv2.COLOR_RGB2YCrCb), 2, 0)
    expected = (cr >= 133) & (cr <= 173) & (cb >= 77) & (cb <= 127)
    np.testing.assert_array_equal(SkinModel.from_range().compute_mask(RANDOM_COLORS), expected)


@pytest.mark.parametrize("method", METHODS)
def test_fitted_model_separates_classes_and_survives_saving(tmp_path, method):
    image, mask, _ = create_person((90, 160, 90), SKY)
    model = SkinModel.fit(image, mask, method=method)
    predicted = model.compute_mask(image)
    assert predicted[mask].mean() > 0.97
    assert not predicted[~mask].any()
    assert model.compute_mask(RANDOM_COLORS).mean() < 0.08
    model.save(tmp_path / "model.json")
    loaded = SkinModel.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.compute_probability(RANDOM_COLORS), model.compute_probability(RANDOM_COLORS))


@pytest.mark.parametrize("white", [1, 255])
def test_mask_files_give_the_same_model_as_pixels(tmp_path, white):
    image, mask, _ = create_person(SKIN, SKY)
    Image.fromarray(mask * np.uint8(white)).save(tmp_path / "mask.png")
    expected = SkinModel.fit(image[mask]).compute_probability(RANDOM_COLORS)
    actual = SkinModel.fit_masks([image], [tmp_path / "mask.png"]).compute_probability(RANDOM_COLORS)
    np.testing.assert_array_equal(actual, expected)


def test_default_model_is_the_gaussian_of_the_uci_pixels(data_directory):
    rows = np.loadtxt(data_directory / "skin/uci.csv.gz", np.uint8, delimiter=",", skiprows=1)
    fitted = SkinModel.fit(rows[:, 2::-1], rows[:, 3] == 1).compute_probability(RANDOM_COLORS)
    np.testing.assert_allclose(SkinModel().compute_probability(RANDOM_COLORS), fitted, atol=0.01)


@pytest.mark.parametrize(
    ("skin_color", "background_color"), [((130, 140, 170), (40, 90, 60)), ((70, 48, 38), SKIN)], ids=["blue", "dark"]
)
def test_adaptation_finds_the_hand_where_the_fixed_model_fails(skin_color, background_color):
    image, mask, faces = create_person(skin_color, background_color)
    model = SkinModel()
    assert model.compute_mask(image)[mask].mean() < 0.5
    for predicted in model.adapt(image, faces).compute_mask(image), model.compute_mask(image, faces):
        assert predicted[mask].mean() > 0.93
        assert predicted[~mask].mean() < 0.02


def test_adaptation_follows_a_rotated_face():
    image, mask, _ = create_person((130, 140, 170), (40, 90, 60))
    box, angle = np.float32([[135, 55, 175, 105]]), np.float32([90])
    faces = Detections(box, np.ones(1, np.float32), np.array(["face"]), angle)
    assert (SkinModel().compute_mask(np.rot90(image, -1), faces) == np.rot90(mask, -1)).mean() > 0.98


@pytest.mark.parametrize("faces", [[], [[-50, -50, -10, -10]]])
def test_adaptation_without_visible_faces_changes_nothing(faces):
    model = SkinModel()
    assert model.adapt(RANDOM_COLORS, faces) is model


def test_portrait_mask_covers_the_face_but_not_the_uniform(portrait_path):
    mask = SkinModel().compute_mask(portrait_path, [[170, 115, 350, 330]])
    assert mask[225:255, 200:320].mean() > 0.9
    assert mask[480:, 130:200].mean() < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SkinModel.fit(np.zeros((5, 3))), "uint8"),
        (lambda: SkinModel.fit(RANDOM_COLORS, np.ones((300, 300), int)), "is_skin must be bool"),
        (lambda: SkinModel.fit(RANDOM_COLORS, np.zeros((300, 300), bool)), "no pixel"),
        (lambda: SkinModel.fit(RANDOM_COLORS, method="tree"), "method='tree'"),
        (lambda: SkinModel.fit_masks([RANDOM_COLORS], [np.ones((3, 3), bool)]), "mask 0 has shape"),
        (lambda: SkinModel.fit_masks([RANDOM_COLORS], []), "1 images and 0 masks"),
        (lambda: SkinModel().compute_mask(RANDOM_COLORS, threshold=2), "threshold=2"),
        (lambda: SkinModel().compute_mask(RANDOM_COLORS, [1, 2, 3]), "faces must be"),
        (lambda: SkinModel("gaussian"), "three axes"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ParameterError, match=message):
        call()


@pytest.mark.parametrize("change", [{"version": 2}, {"shape": [2, 256, 256]}, {"table": "AAAA"}, {"format": "other"}])
def test_malformed_model_file_is_rejected(tmp_path, change):
    path = tmp_path / "model.json"
    SkinModel().save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ModelError, match=r"model\.json is not a valid skin model"):
        SkinModel.load(path)


def test_search_mask_keeps_the_face_and_drops_the_background(portrait_path):
    mask = compute_search_mask(read_image(portrait_path))
    assert mask[220 // 4, 260 // 4]
    assert mask.mean() < 0.6


def test_search_mask_of_a_gray_image_is_none(portrait_path):
    gray = read_image(portrait_path)[..., 1]
    assert compute_search_mask(gray) is None
    assert compute_search_mask(np.dstack([gray] * 3)) is None


def test_faces_and_images_may_have_any_form():
    pixels = add_noise(np.full((60, 60, 3), SKIN))
    faces = Detections(np.float32([[10, 10, 50, 50]]), np.float32([1]), np.array(["face"]))
    expected = SkinModel().compute_mask(pixels, faces)
    for form in (next(iter(faces)), list(faces), [faces[0]], faces.xyxy, [10, 10, 50, 50]):
        np.testing.assert_array_equal(SkinModel().compute_mask(pixels, form), expected)
    with pytest.raises(ParameterError, match="faces must be"):
        SkinModel().compute_mask(pixels, "face")
    np.testing.assert_array_equal(compute_search_mask(Image.fromarray(pixels)), compute_search_mask(pixels))
