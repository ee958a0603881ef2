import errno
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haarvest.datasets import read_dataset
from haarvest.errors import DatasetError, OutputError, ParameterError
from haarvest.studio.frames import Frame
from haarvest.studio.labels import Box, Edit, create_labels, list_boxes
from haarvest.studio.project import Project
from haarvest.studio.store import LabelStore
from tests.studio.client import run_studio_process

FIRST, SECOND = Box((10, 20, 50, 60)), Box((100.25, 20, 150, 60.5))
VERSION_1 = """{"info": {"description": "haarvest studio", "version": "1"}, "categories": [{"id": 1, "name": "cat"}],
"images": [{"id": 1, "file_name": "../../a/b.jpg", "width": 64, "height": 48, "is_complete": false,
"rejected_bboxes": [[1, 2, 3, 4]]}],
"annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "area": 1600, "iscrowd": 0}]}"""

corners = st.tuples(*[st.floats(-100, 20_000)] * 2, *[st.floats(1, 5000)] * 2)
boxes = st.builds(
    lambda c, kind: Box((c[0], c[1], c[0] + c[2], c[1] + c[3]), kind),
    corners,
    st.sampled_from(["object", "ignored", "rejected"]),
)


@given(st.text(min_size=1), st.sets(boxes, min_size=1), st.booleans())
def test_labels_survive_a_round_trip_exactly(name, saved_boxes, is_complete):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "labels.json")
        LabelStore(path, "cat").update_labels(lambda _: {name: create_labels(Frame((9, 8)), saved_boxes, is_complete)})
        loaded = LabelStore(path, "cat").labels[name]
    assert (loaded.size, set(list_boxes(loaded)), loaded.is_complete) == ((9, 8), saved_boxes, is_complete)


def test_format_version_1_opens(tmp_path):
    (tmp_path / "labels.json").write_text(VERSION_1)
    [(name, image)] = LabelStore(tmp_path / "labels.json", "cat").labels.items()
    assert (name, image.size, image.is_complete) == ("a/b.jpg", (64, 48), False)
    assert list_boxes(image) == (FIRST, Box((1, 2, 4, 6), "rejected"))


def test_optional_fields_survive_a_save(tmp_path):
    content = VERSION_1.replace('"width"', '"orientation": 6, "split": "val", "is_imported": true, "width"')
    path = tmp_path / "labels.json"
    path.write_text(content.replace('"area"', '"difficult": 1, "keypoints": [11.5, 22, 2, 0, 0, 0], "area"'))
    LabelStore(path, "cat").update_labels(lambda _: {})
    image = LabelStore(path, "cat").labels["a/b.jpg"]
    assert (image.orientation, image.split, image.is_imported) == (6, "val", True)
    assert list_boxes(image)[0] == Box(FIRST.xyxy, "object", True, ((11.5, 22), None))


@pytest.mark.parametrize(
    "content",
    ["", VERSION_1[:-9], VERSION_1.replace('"1"', '"2"'), VERSION_1.replace('"image_id": 1', '"image_id": 7')],
)
def test_unreadable_file_is_refused_and_kept(tmp_path, content):
    path = tmp_path / "labels.json"
    path.write_text(content)
    with pytest.raises(DatasetError, match=r"labels\.json"):
        LabelStore(path, "cat")
    assert path.read_text() == content


def test_saved_file_is_a_coco_data_set(photo_directory):
    edits = [
        Edit(0, (FIRST, Box((0, 0, 9, 9), "ignored")), is_complete=True),
        Edit(1, (SECOND, Box((5, 5, 45, 45), "rejected"))),
        Edit(2, is_complete=True),
    ]
    with Project(photo_directory, "cat") as project:
        project.apply_edits(edits)

    def describe_images(dataset):
        return [
            (i.path.resolve(), i.labels, i.xyxy.tolist(), i.ignored.tolist(), i.rejected.tolist(), i.is_complete)
            for i in dataset
        ]

    saved = read_dataset(project.store.path)
    assert describe_images(saved) == describe_images(project.create_dataset())
    assert [(image.is_complete, len(image.rejected)) for image in saved] == [(True, 0), (False, 1), (True, 0)]


def test_full_disk_changes_nothing_and_the_edit_can_be_repeated(photo_directory, monkeypatch):
    def fail_to_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with Project(photo_directory) as project:
        project.apply_edits([Edit(0, (FIRST,))])
        content = project.store.path.read_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail_to_sync)
            with pytest.raises(OutputError, match="No space left"):
                project.apply_edits([Edit(0, (SECOND,))])
        assert (project.store.path.read_bytes(), list_boxes(project.get_labels(0))) == (content, (FIRST,))
        for _ in range(2):
            project.apply_edits([Edit(0, (SECOND,))])
        assert list_boxes(project.get_labels(0)) == (FIRST, SECOND)


@pytest.mark.parametrize("invalid", [Edit(24), Edit(1, (Box((5, 5, 5, 9)),)), Edit(1, (Box((0, 0, 1e999, 9)),))])
def test_batch_with_an_invalid_edit_saves_nothing(photo_directory, invalid):
    with Project(photo_directory) as project:
        with pytest.raises(ParameterError):
            project.apply_edits([Edit(0, (FIRST,)), invalid])
        assert project.store.labels == {}


def test_concurrent_edits_of_one_image_all_survive(photo_directory):
    expected = {Box((x, 0, x + 10, 10)) for x in range(40)}
    with Project(photo_directory) as project, ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda box: project.apply_edits([Edit(0, (box,))]), expected))
    assert set(list_boxes(LabelStore(project.store.path, "object").labels["garden_000.jpg"])) == expected


def test_external_changes_and_labels_of_missing_images_are_kept(photo_directory):
    with Project(photo_directory, "cat") as project:
        project.apply_edits([Edit(0, (FIRST,))])
        project.store.path.write_text(VERSION_1)
        project.apply_edits([Edit(1, (SECOND,))])
        assert len(project.create_dataset()) == 1
    names = [image["file_name"] for image in json.loads(project.store.path.read_text())["images"]]
    assert names == ["../../a/b.jpg", "../../garden_001.jpg"]


def test_killed_server_keeps_every_confirmed_edit_and_releases_its_lock(photo_directory):
    confirmed = []

    def send_edits(client):
        for x in range(10_000):
            client.call_api("edits", "POST", [{"index": 0, "add": [{"xyxy": [x, 0, x + 9, 9]}]}])
            confirmed.append(Box((x, 0, x + 9, 9)))
            if x == 20:
                executor.submit(client.process.kill)

    with run_studio_process(photo_directory) as client, ThreadPoolExecutor(1) as executor:
        with pytest.raises(OutputError, match="another studio"):
            Project(photo_directory)
        with pytest.raises(ConnectionError):
            send_edits(client)
    with Project(photo_directory) as project:
        assert len(confirmed) > 20
        assert set(confirmed) <= set(list_boxes(project.get_labels(0)))
