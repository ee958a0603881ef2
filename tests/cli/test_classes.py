"""`detect`, `track` and `redact` with a color model of several classes."""

import csv
import json

import msgspec
import numpy as np
import pytest
from PIL import Image

from haarvest import Detections, Detector, Tracker
from haarvest.batch.journal import identify_model
from haarvest.cascade.stages import Stages
from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.drawing import draw_detections
from haarvest.tracking.local_search import create_local_search
from haarvest.tracking.search import convert_to_observations
from haarvest.tracking.track import Observation
from tests.cascade.verifiers import create_constant_verifier
from tests.cli.commands import run_command
from tests.fuzzing.models import create_color_cascade

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
DETECT = ("detect", "a.png", "-m", "model.json")


@pytest.fixture(autouse=True)
def cascade(tmp_path, monkeypatch):
    """Every candidate is 55% green and 45% blue, and both are above the threshold."""
    monkeypatch.chdir(tmp_path)
    verifier = create_constant_verifier([9, 0, 0, 0, 0, 0, 9, -9, 0.2, 0])
    cascade = create_color_cascade().replace(
        stages=Stages.create_chain([1, 1], [-1000, -1000]), verifier=msgspec.structs.replace(verifier, class_count=3)
    )
    cascade.save("model.json")
    Image.fromarray(PIXELS).save("a.png")
    return cascade


def test_formats_list_every_class_of_joined_models(cascade, tmp_path):
    cascade.replace(labels=("white", "blue", "black")).save("other.json")
    labels = ["red", "green", "blue", "white", "black"]
    for name in ("jsonl", "coco", "yolo"):
        assert run_command(*DETECT, "-m", "other.json", "-f", name, "-o", name).status == 0
    rows = json.loads((tmp_path / "jsonl").read_text())["detections"]
    assert {(row["label"], row["class_id"]) for row in rows} == {("green", 1), ("blue", 2), ("black", 4)}
    class_ids = [row["class_id"] for row in rows]
    coco = json.loads((tmp_path / "coco").read_text())
    assert coco["categories"] == [{"id": index, "name": name} for index, name in enumerate(labels, 1)]
    assert [row["category_id"] - 1 for row in coco["annotations"]] == class_ids
    assert (tmp_path / "yolo/classes.txt").read_text().split() == labels
    assert [int(line[0]) for line in (tmp_path / "yolo/a.txt").read_text().splitlines()] == class_ids


def test_count_has_zeros_and_counts_each_object_once(cascade):
    count = len(Detector(cascade).detect(PIXELS)) // 2
    record = json.loads(run_command(*DETECT, "--count", "-f", "jsonl").stdout)
    assert count and record == {"image": "a.png", "counts": {"red": 0, "green": count, "blue": 0}, "total": count}
    header, row, failure = csv.reader(run_command(*DETECT, "b.png", "--count", "-f", "csv").stdout.splitlines())
    assert header == ["image", "red", "green", "blue", "total", "error"]
    assert row == ["a.png", "0", str(count), "0", str(count), ""]
    assert failure[:5] == ["b.png", "", "", "", ""] and failure[5]
    Image.fromarray(PIXELS).save("b.png")
    last_line = run_command(*DETECT, "b.png", "--count").stdout.splitlines()[-1]
    assert last_line.split() == ["0", str(2 * count), "0", str(2 * count), "(all", "images)"]
    assert run_command(*DETECT, "--count", "-f", "coco").status == 2


def test_crops_name_their_class_and_replace_earlier_crops(cascade, tmp_path):
    run_command(*DETECT, "--crop", "crops")
    assert (tmp_path / "crops/a_0.green.png").exists()
    cascade.replace(labels=("a", "../b_1", "c")).save("model.json")
    run_command(*DETECT, "--crop", "crops")
    assert {path.name.split(".")[1] for path in (tmp_path / "crops").iterdir()} == {"-b-1", "c"}


def test_each_class_has_its_own_color():
    colors = set()
    for class_id in range(40):
        detections = Detections([[5, 20, 35, 39]], [1], ["a"], class_id=np.array([class_id]))
        colors.add(tuple(draw_detections(np.zeros((40, 40), np.uint8), detections)[30, 5]))
    assert len(colors) == 40


def test_model_digest_includes_version_2_fields(cascade):
    verifier = msgspec.structs.replace(cascade.verifier, class_count=0)
    first = cascade.replace(label="a", verifier=verifier)
    assert identify_model(first) != identify_model(first.replace(verifier=msgspec.structs.replace(verifier, stretch=1)))


def test_object_of_two_likely_classes_is_one_track(cascade):
    detections = Detector(cascade).detect(PIXELS)
    assert len(convert_to_observations(detections)) == len(detections) // 2
    tracker = Tracker(cascade)
    for _ in range(5):
        tracks = tracker.update(PIXELS)
        assert 0 < len(tracks) == len(np.unique(tracks.xyxy, axis=0))
        assert set(zip(tracks.label, tracks.class_id, strict=True)) == {("green", 1)}


def test_local_search_clips_a_growing_box_to_the_frame(cascade):
    verifier = msgspec.structs.replace(create_constant_verifier([9, 0, 0, 1, 0, 0, 9, 9]), class_count=3)
    search = create_local_search(Detector(cascade.replace(verifier=verifier)))
    (found,) = search.confirm_proposal(PIXELS, Observation(RotatedBox(6, 12, 12, 12), 0.9))
    assert found.box.xyxy == pytest.approx((0, 0, 24, 24))


@pytest.mark.parametrize(("frame", "expected_count"), [(PIXELS, 0), (PIXELS * 0, 0), (PIXELS[..., 0], 1)])
def test_tracker_warns_once_of_gray_frames_but_not_of_black_ones(cascade, caplog, frame, expected_count):
    tracker = Tracker(cascade)
    for _ in range(3):
        tracker.update(frame)
    assert caplog.text.count("is gray") == expected_count


def test_gray_files_are_named_up_to_a_limit_and_counted(tmp_path):
    (tmp_path / "gray").mkdir()
    for index in range(9):
        Image.fromarray(PIXELS[..., 0]).save(f"gray/{index}.png")
    messages = run_command("detect", "gray", "-m", "model.json").stderr
    assert messages.count(".png is gray") == 5 and "each of 9 inputs is gray" in messages


@pytest.mark.parametrize(("gray_count", "color_count", "status"), [(1, 0, 1), (3, 0, 1), (1, 3, 0)])
def test_redact_refuses_mostly_gray_input(tmp_path, gray_count, color_count, status):
    arrays = [PIXELS[..., [index] * 3] for index in range(gray_count)] + [
        PIXELS + index for index in range(color_count)
    ]
    first, *others = map(Image.fromarray, arrays)
    first.save("input.png", save_all=bool(others), append_images=others)
    result = run_command("redact", "input.png", "-m", "model.json", "-o", "output.png")
    assert result.status == status and (tmp_path / "output.png").exists() == (status == 0)
    assert ("input.png: it is gray" if status else "input.png has gray frames (1,") in result.stderr
