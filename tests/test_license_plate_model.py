import numpy as np
import pytest
from PIL import Image, ImageOps

import haarvest
from haarvest.cascade.files import resolve_model_path
from haarvest.datasets import Dataset, LabelledImage
from haarvest.evaluation import score_detections
from recipes.license_plate import TEST_PATH, create_scene, ignore_narrow_plates, remove_duplicates


@pytest.fixture(scope="module")
def detector():
    return haarvest.Detector("license-plate")


@pytest.fixture(scope="module")
def photos(data_directory):
    return Dataset([ignore_narrow_plates(image, 24) for image in haarvest.read_dataset(data_directory / TEST_PATH)])


def test_file_is_under_one_megabyte():
    assert resolve_model_path("license-plate").stat().st_size < 1_000_000


def test_portrait_has_no_plate(detector, portrait_path):
    assert detector.cascade.labels == ("license_plate",)
    assert len(detector.detect(portrait_path)) == 0


def test_accuracy_floor(detector, photos):
    scorer = detector.replace(min_confidence=0)
    detections = [scorer.detect(image.path) for image in photos]
    evaluation = score_detections(photos, detections, min_confidence=detector.options.min_confidence)
    assert evaluation.average_precision >= 0.85
    assert evaluation.recall >= 0.8
    assert evaluation.precision >= 0.8


def test_dark_gray_photos(detector, photos):
    subset = Dataset(photos.images[::3])
    detections = [detector.detect(image.read_gray() // 3) for image in subset]
    assert score_detections(subset, detections).recall >= 0.6


def test_recipe_removes_resized_and_mirrored_copies_of_held_out_photos(tmp_path):
    rng = np.random.default_rng(0)
    held_out, other = (
        Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((320, 240)) for _ in range(2)
    )
    variants = {"held_out": held_out, "resized": held_out.resize((200, 300)), "mirrored": ImageOps.mirror(held_out)}
    images = []
    for name, photo in (variants | {"other": other}).items():
        photo.save(tmp_path / f"{name}.jpg")
        images.append(LabelledImage.create(tmp_path / f"{name}.jpg"))
    assert [image.path.stem for image in remove_duplicates(images[1:], images[:1])] == ["other"]


@pytest.mark.parametrize("seed", range(5))
def test_recipe_scales_boxes_with_their_photo(tmp_path, seed):
    photo = Image.new("RGB", (1024, 768))
    photo.paste("white", (600, 400, 800, 480))
    photo.save(tmp_path / "photo.jpg")
    image = LabelledImage.create(tmp_path / "photo.jpg", [[600, 400, 800, 480], [10, 10, 20, 15]])
    scene = create_scene(image, np.random.default_rng(seed))
    rows, columns = np.nonzero(scene.read_gray() > scene.read_gray().max() / 2)
    np.testing.assert_allclose(scene.xyxy, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=2)
    assert len(scene.ignored) == 1
