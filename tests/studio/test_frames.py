import itertools

import numpy as np
import pytest
from PIL import Image

from haarvest.datasets import read_dataset
from haarvest.imaging.files import read_image
from haarvest.studio.frames import Frame
from haarvest.studio.labels import Box, Edit, list_boxes
from haarvest.studio.project import Project
from haarvest.studio.store import LabelStore
from tests.studio.photos import set_orientation

BOX = Box((10, 20, 50, 60))


def find_white_box(path):
    return Image.fromarray(read_image(path)).getbbox()


@pytest.mark.parametrize("size", [(40, 30), (30, 30)])
def test_boxes_follow_the_pixels_between_any_two_orientations(tmp_path, size):
    pixels = np.zeros(size[::-1], np.uint8)
    pixels[3:8, 5:17] = 255
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    for before, after in itertools.permutations(range(1, 9), 2):
        set_orientation(path, before)
        with Project(tmp_path, f"{before} to {after}") as project:
            project.apply_edits([Edit(0, (Box(find_white_box(path)),), is_complete=True)])
        set_orientation(path, after)
        with Project(tmp_path, project.label) as project:
            assert f"from {before} to {after}" in project.problems[0].message
        assert read_dataset(project.store.path).images[0].xyxy.tolist() == [list(find_white_box(path))]


def test_edit_from_before_a_rotation_is_rotated_too(photo_directory):
    with Project(photo_directory) as project:
        set_orientation(photo_directory / "garden_000.jpg", 6)
        project.apply_edits([Edit(0, (BOX,), frame=Frame((320, 240), 1))])
        labels = project.get_labels(0)
    assert (labels.size, list_boxes(labels)) == ((240, 320), (Box((180, 10, 220, 50)),))


@pytest.mark.parametrize("change", ["rotate", "resize"])
def test_boxes_that_cannot_be_converted_are_reported_and_backed_up(photo_directory, change):
    path, new_box = photo_directory / "garden_000.jpg", Box((1, 2, 30, 40))
    with Project(photo_directory) as project:
        project.apply_edits([Edit(0, (BOX,), is_complete=True, frame=Frame((320, 240)))])  # as in the first release
    set_orientation(path, 6) if change == "rotate" else Image.new("RGB", (240, 320)).save(path)
    with Project(photo_directory) as project:
        assert "was rotated or resized" in project.problems[0].message
        assert (project.get_labels(0).size, list_boxes(project.get_labels(0))) == ((240, 320), ())
        assert list_boxes(project.store.labels["garden_000.jpg"]) == (BOX,)
        project.apply_edits([Edit(0, (new_box,))])
    (image,) = read_dataset(project.store.path)
    assert (image.xyxy.tolist(), image.is_complete) == ([list(new_box.xyxy)], False)
    assert list_boxes(LabelStore(project.get_output_path("labels.json.1.bak"), "object").labels["garden_000.jpg"]) == (
        BOX,
    )
