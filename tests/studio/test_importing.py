import dataclasses

import numpy as np
import pytest

from haarvest.datasets import Dataset, LabelledImage, read_dataset, write_dataset
from haarvest.studio.labels import Box, Edit, list_boxes
from haarvest.studio.project import Project
from tests.studio.client import serve_directory

BOX = Box((10, 20, 50, 60))
SPLITS = {"train": range(6), "val": range(6, 8), "test": range(8, 10)}


def create_dataset(directory, indices):
    """The second of each image's two objects is difficult."""
    paths = [directory / f"garden_{index:03}.jpg" for index in indices]
    images = [LabelledImage.create(path, [BOX.xyxy, (100, 100, 160, 160)], "cat") for path in paths]
    return Dataset([dataclasses.replace(image, difficult_rows=(1,)) for image in images])


def write_image_sets(directory):
    write_dataset(create_dataset(directory, range(10)), directory / "Annotations", "voc")
    (directory / "ImageSets/Main").mkdir(parents=True)
    for name, indices in SPLITS.items():
        (directory / f"ImageSets/Main/{name}.txt").write_text("".join(f"garden_{index:03}\n" for index in indices))


def write_split_files(directory):
    for name in ("train", "val"):
        write_dataset(create_dataset(directory, SPLITS[name]), directory / f"instances_{name}.json", "coco")


def write_split_directories(directory):
    for name, indices in SPLITS.items():
        (directory / name).mkdir()
        for index in indices:
            (directory / f"garden_{index:03}.jpg").move_into(directory / name)
        write_dataset(create_dataset(directory / name, indices), directory / name, "voc")


def list_indices(dataset):
    return sorted(int(image.path.stem[-3:]) for image in dataset)


@pytest.mark.parametrize("write_annotations", [write_image_sets, write_split_files, write_split_directories])
def test_splits_and_difficult_flags_are_kept(photo_directory, training_sets, write_annotations):
    write_annotations(photo_directory)
    with serve_directory(photo_directory) as client:
        index = next(i for i, name in enumerate(client.call_api("images")) if name.endswith("garden_006.jpg"))
        for is_complete in (False, True):
            client.call_api("edits", "POST", [{"index": index, "is_complete": is_complete}])
    with serve_directory(photo_directory) as client:
        (record,) = client.run_round()["rounds"]
    assert (record["validation_image_count"], record["validation_object_count"]) == (2, 2)
    path = photo_directory / "haarvest-studio/cat/labels.json"
    assert list_indices(training_sets[0]) == list_indices(read_dataset(path)) == list(SPLITS["train"])
    assert list_indices(read_dataset(path, split="test")) == list(SPLITS["val"])
    assert {image.difficult_rows for image in read_dataset(path, split=None)} == {(1,)}


def test_keypoints_are_kept(photo_directory):
    keypoints = [[(12.5, 30), (np.nan, np.nan)]]
    image = LabelledImage.create(photo_directory / "garden_000.jpg", [BOX.xyxy], keypoints=keypoints)
    write_dataset(Dataset([image]), photo_directory / "truth.json", "coco")
    for index in (1, 2):
        with Project(photo_directory) as project:
            project.apply_edits([Edit(index, is_complete=True)])
    np.testing.assert_array_equal(read_dataset(project.store.path).images[0].keypoints, keypoints)


@pytest.mark.parametrize("is_complete", [False, True])
@pytest.mark.parametrize("was_drawn", [False, True])
def test_deleted_box_is_not_imported_again(photo_directory, tmp_path, is_complete, was_drawn):
    image = LabelledImage.create(photo_directory / "garden_000.jpg", [BOX.xyxy])
    write_dataset(Dataset([image]), annotations := tmp_path / "truth.json", "coco")
    if was_drawn:
        with Project(photo_directory) as project:
            project.apply_edits([Edit(0, (BOX,))])
    with Project(photo_directory, annotations=annotations) as project:
        assert list_boxes(project.get_labels(0)) == (BOX,)
        project.apply_edits([Edit(0, remove=(BOX,), is_complete=is_complete)])
    for _ in range(2):
        with Project(photo_directory, annotations=annotations) as project:
            assert (list_boxes(project.get_labels(0)), project.get_labels(0).is_complete) == ((), is_complete)
