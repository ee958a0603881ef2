import csv
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from haarvest.batch import detect
from haarvest.datasets import read_annotations
from haarvest.detection.detector import Detector
from haarvest.imaging.files import read_image, write_image
from haarvest.imaging.listing import list_image_files
from tests.cli.commands import COMMAND, run_command, write_portraits

NAMES = ["a/one.png", "b/one.png", "blank.png"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path, stock_directory):
    """The working directory has model.json, and photos/ with two portraits and a blank image."""
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [Path("photos", name) for name in NAMES[:2]])
    write_image("photos/blank.png", np.zeros((40, 50), np.uint8))
    assert run_command("convert", stock_directory / "haarcascade_frontalface_alt2.xml", "model.json").status == 0


def run_detect(*arguments):
    return run_command("detect", "--model", "model.json", *arguments)


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def test_jsonl_equals_python_api():
    result = run_detect("photos", "--format", "jsonl")
    records = parse_jsonl(result.stdout)
    assert result.status == 0
    assert result.stderr.endswith("2 detections in 3 images.\n")
    assert records[2] == {"image": str(Path("photos/blank.png")), "detections": []}
    for record in records[:2]:
        (expected,) = Detector("model.json").detect(record["image"])
        confidence = pytest.approx(expected.confidence, abs=1e-6)
        assert record["detections"] == [{"xyxy": expected.xyxy, "confidence": confidence, "label": "face"}]


def test_table_and_csv_have_a_row_per_box_or_empty_image():
    box = Detector("model.json").detect("photos/a/one.png").xyxy[0].tolist()
    table = [line.split() for line in run_detect("photos", "absent.png").stdout.splitlines()]
    assert table[0] == ["label", "confidence", "x0", "y0", "x1", "y1", "image"]
    assert [row[0] for row in table[1:]] == ["face", "face", "-", "(error)"]
    assert list(map(float, table[1][2:6])) == box
    rows = list(csv.DictReader(io.StringIO(run_detect("photos", "absent.png", "-f", "csv").stdout)))
    assert [row["label"] for row in rows] == ["face", "face", "", ""]
    assert [float(rows[0][name]) for name in ("x0", "y0", "x1", "y1")] == box
    assert "absent.png" in rows[3]["error"]


@pytest.mark.parametrize(("name", "output"), [("coco", "photos/found.json"), ("voc", "photos"), ("yolo", "photos")])
def test_annotation_formats_read_back(name, output):
    assert run_detect("photos", "--format", name, "--output", output).status == 0
    dataset = read_annotations(output)
    assert (dataset.format, len(dataset)) == (name, 3)
    for image in dataset:
        np.testing.assert_allclose(image.xyxy, Detector("model.json").detect(image.path).xyxy, atol=0.01)


def test_flags_and_several_models_reach_detector(stock_directory):
    smile_model = stock_directory / "haarcascade_smile.xml"
    flags = ["--min-neighbors", 0, "--scale-factor", 1.2, "--min-size", "20x20", "--max-size", 60, "--threads", 2]
    (record,) = parse_jsonl(run_detect("photos/a/one.png", "-m", smile_model, "-f", "jsonl", *flags).stdout)
    options = {"min_neighbors": 0, "scale_factor": 1.2, "min_size": (20, 20), "max_size": 60}
    expected = [
        row for model in ("model.json", smile_model) for row in Detector(model, **options).detect(record["image"])
    ]
    assert sorted((row["label"], row["xyxy"]) for row in record["detections"]) == sorted(
        (row.label, row.xyxy) for row in expected
    )
    assert {row.label for row in expected} == {"face", "smile"}


def test_draw_and_crop_mirror_relative_paths():
    assert run_detect("photos/a", "photos/b/one.png", "--draw", "drawn", "--crop", "crops").status == 0
    assert list_names("drawn") == NAMES[:2]
    assert list_names("crops") == ["a/one_0.png", "b/one_0.png"]
    original = read_image("photos/b/one.png")
    x0, y0, x1, y1 = Detector("model.json").detect(original).xyxy[0].astype(int)
    np.testing.assert_array_equal(read_image("crops/b/one_0.png"), original[y0:y1, x0:x1])
    assert len(np.unique(read_image("drawn/b/one.png")[y1 - 1, x0:x1], axis=0)) == 1


def test_drawings_inside_input_directory_are_not_inputs():
    first, second = (run_detect("photos", "--draw", "photos/drawn") for _ in range(2))
    assert (first.status, first.stdout) == (second.status, second.stdout)
    assert len(list_image_files("photos/drawn")) == len(list_image_files("photos")) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        "photos --draw photos",
        "photos --draw photos/a",
        "photos --crop photos",
        "photos/a/one.png --draw photos/a",
        "photos/a/one.png photos/a/one_0.png --crop photos/a",
        "photos --draw link",
        "photos --draw links",
        "photos --output photos/blank.png",
        "photos --output model.json",
        "photos --draw out --crop out",
    ],
)
def test_inputs_are_never_overwritten(arguments):
    shutil.copyfile("photos/b/one.png", "photos/a/one_0.png")
    Path("link").symlink_to("photos")
    Path("links").mkdir()
    Path("links/blank.png").symlink_to("../photos/blank.png")
    before = {name: Path(name).read_bytes() for name in list_names(".")}
    result = run_detect(*arguments.split())
    assert result.status in (1, 2)
    assert result.stderr.startswith("error: ")
    assert {name: Path(name).read_bytes() for name in list_names(".")} == before


def test_crops_may_be_written_beside_their_image():
    Path("photos/a/one.png").rename("my_photo.png")
    assert run_detect("my_photo.png", "--crop", ".").status == 0
    assert Path("my_photo_0.png").exists()


def test_resume_removes_partial_files(monkeypatch):
    interrupt_run(monkeypatch, "photos", "--draw", "drawn", "--output", "found.csv")
    Path("drawn/a/.haarvest-0123.partial").touch()
    assert run_detect("photos", "--draw", "drawn", "--output", "found.csv", "--resume").status == 0
    assert list_names("drawn") == NAMES


def test_bad_files_become_error_records():
    Path("photos/a/cut.png").write_bytes(Path("photos/a/one.png").read_bytes()[:999])
    result = run_detect("absent.png", "photos", "--output", "found.jsonl")
    records = parse_jsonl(Path("found.jsonl").read_text())
    assert result.status == 1
    assert [list(record)[1] for record in records] == ["error"] * 2 + ["detections"] * 3
    assert records[0]["error"] == "cannot read the image absent.png: No such file or directory"
    assert "truncated" in result.stderr
    assert result.stderr.endswith("2 detections in 3 images; 2 failed.\n")


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("photos --min-size big", 2, "--min-size 'big'"),
        ("photos --rotations 0,nan", 2, "--rotations '0,nan'"),
        ("photos --scale-factor 1", 2, "--scale-factor"),
        ("photos --format yolo", 2, "--output DIRECTORY"),
        ("photos --resume", 2, "--resume needs --output"),
        ("photos --model absent.xml", 1, "absent.xml: no such file"),
        ("empty", 1, "no image files in empty"),
        ("photos --output empty", 1, "it is a directory"),
        ("photos --output model.json/found.csv", 1, "cannot write model.json"),
        ("photos --format voc --output model.json/labels", 1, "cannot write model.json"),
        ("photos --draw model.json/drawn", 1, "cannot create the directory"),
    ],
)
def test_mistake_gets_message_and_status(arguments, status, expected):
    Path("empty").mkdir()
    result = run_detect(*arguments.split())
    assert (result.status, result.stdout) == (status, "")
    assert expected in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these file names")
def test_file_names_and_labels_stay_text():
    names = ['=1+1,"a".png', "line\nbreak\x1b[31m.png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        shutil.copyfile("photos/a/one.png", name)
    run_command("convert", "model.json", "formula.json", "--label", "@SUM(A1)")
    for output in ("found.csv", "found.jsonl", "found.txt"):
        assert run_command("detect", *names, "-m", "formula.json", "-o", output).status == 0
    with Path("found.csv").open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[:2] for row in rows[:2]] == [["'" + names[0], "'@SUM(A1)"], [names[1], "'@SUM(A1)"]]
    assert [record["image"] for record in parse_jsonl(Path("found.jsonl").read_text())] == names
    assert Path("found.txt").read_text().splitlines()[2].endswith(r"line\nbreak\x1b[31m.png")


def interrupt_run(monkeypatch, *arguments):
    """Run until Ctrl-C at the third image."""
    serialize = detect.serialize_detections

    def serialize_until_blank(detections):
        if not len(detections):
            raise KeyboardInterrupt
        return serialize(detections)

    with monkeypatch.context() as patch:
        patch.setattr(detect, "serialize_detections", serialize_until_blank)
        assert run_detect(*arguments).status == 130


def test_resume_from_any_journal_prefix_equals_uninterrupted_run(monkeypatch):
    arguments = ["absent.png", "photos", "--output", "found.csv"]
    run_detect(*arguments)
    expected = Path("found.csv").read_bytes()
    interrupt_run(monkeypatch, *arguments)
    journal = Path("found.csv.haarvest-journal")
    content = journal.read_bytes()
    line_ends = [index for index, byte in enumerate(content) if byte == ord("\n")]
    assert len(line_ends) == 4
    for prefix in [b"", content + bytes(99), *(content[: end + offset] for end in line_ends for offset in (-9, 0, 1))]:
        Path("found.csv").unlink()
        journal.write_bytes(prefix)
        result = run_detect(*arguments, "--resume")
        assert (result.status, Path("found.csv").read_bytes(), journal.exists()) == (1, expected, False)
        assert f"Resuming after {max(0, prefix.count(b'\n') - 1)} of 4 images" in result.stderr


def test_resume_refuses_changed_settings_and_inputs(monkeypatch):
    arguments = ["photos", "--output", "found.jsonl", "--resume"]
    interrupt_run(monkeypatch, *arguments)
    assert "'min_neighbors': 5" in run_detect(*arguments, "--min-neighbors", 5).stderr
    assert "--model was" in run_detect(*arguments, "--model", "model.json").stderr
    Path("photos/b/one.png").rename("photos/b/two.png")
    result = run_detect(*arguments)
    assert (result.status, Path("found.jsonl").exists()) == (2, False)
    assert "image 2 was" in result.stderr
    assert run_detect(*arguments[:-1]).status == 0


def test_killed_process_resumes():
    for index in range(300):
        os.link("photos/a/one.png", f"photos/{index}.png")
    run_detect("photos", "--output", "expected.json")
    journal = Path("found.json.haarvest-journal")
    with subprocess.Popen([*COMMAND, "detect", "photos", "-m", "model.json", "-o", "found.json"]) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 1000):
            time.sleep(0.001)
        process.kill()
    assert "Resuming after 0 " not in run_detect("photos", "--output", "found.json", "--resume").stderr
    assert Path("found.json").read_bytes() == Path("expected.json").read_bytes()


@pytest.mark.parametrize("arguments", ["--output found.jsonl", "--draw drawn", "--crop crops"])
def test_full_disk_keeps_previous_output(arguments):
    resource = pytest.importorskip("resource")
    run_detect("photos", *arguments.split())
    before = {name: Path(name).read_bytes() for name in list_names(".")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400, limits[1]))
    try:
        result = run_detect("photos", *arguments.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 1
    assert result.stderr.startswith("error: cannot write ")
    assert {name: Path(name).read_bytes() for name in list_names(".") if "journal" not in name} == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_device_is_written_directly():
    assert run_detect("photos", "--output", os.devnull).status == 0
    result = run_detect("photos", "--output", "/dev/full")
    assert result.status == 1
    assert result.stderr.endswith("error: cannot write /dev/full: No space left on device\n")


def test_rerun_without_resume_continues_from_the_journal(monkeypatch):
    arguments = ["absent.png", "photos", "--crop", "crops", "--output", "found.csv"]
    interrupt_run(monkeypatch, *arguments)
    assert "Resuming after 3 of 4 images" in run_detect(*arguments).stderr
    resumed = Path("found.csv").read_bytes()
    assert "Resuming" not in run_detect(*arguments).stderr
    assert Path("found.csv").read_bytes() == resumed


@pytest.mark.parametrize(
    ("change", "flags", "expected"),
    [
        (lambda: shutil.copyfile("photos/blank.png", "photos/a/one.png"), [], "have changed"),
        (lambda: shutil.rmtree("crops"), [], "have changed"),
        (lambda: None, ["--crop-margin", 0.5], "--crop-margin was not set, and is now 0.5"),
    ],
)
def test_rerun_after_a_change_starts_again_and_keeps_the_journal(monkeypatch, change, flags, expected):
    arguments = ["photos", "--crop", "crops", "--output", "found.csv"]
    interrupt_run(monkeypatch, *arguments)
    journal = Path("found.csv.haarvest-journal").read_bytes()
    change()
    assert expected in run_detect(*arguments, *flags).stderr
    assert Path("found.csv.haarvest-journal.1.bak").read_bytes() == journal
    assert Path("found.csv").read_bytes().decode() == run_detect("photos", "--format", "csv").stdout
    assert Path("crops/b/one_0.png").exists()


def test_crop_margin_enlarges_each_side():
    assert run_detect("photos/b/one.png", "--crop", "crops", "--crop-margin", 0.2).status == 0
    original = read_image("photos/b/one.png")
    detections = Detector("model.json").detect(original)
    x0, y0, x1, y1 = np.rint(detections.xyxy[0] + detections.xywh[0, 2] * np.array([-0.2, -0.2, 0.2, 0.2])).astype(int)
    np.testing.assert_array_equal(read_image("crops/one_0.png"), original[y0:y1, x0:x1])


def test_input_of_another_kind_gets_a_hint():
    Path("clip.mkv").write_text("video")
    first, second, _ = run_detect("clip.mkv", "model.json").stderr.splitlines()
    assert (first.endswith("use `haarvest track`"), second.endswith("with --model")) == (True, True)


def test_journal_damaged_during_the_run_gives_no_output(monkeypatch):
    monkeypatch.setattr(detect, "serialize_detections", lambda detections: [None] * len(detections))
    result = run_detect("photos", "--output", "found.jsonl")
    assert (result.status, Path("found.jsonl").exists()) == (1, False)
    assert "record 1 of found.jsonl.haarvest-journal was damaged" in result.stderr


def test_journal_without_file_states_resumes(monkeypatch):
    arguments = ["photos", "--draw", "drawn", "--output", "found.csv"]
    interrupt_run(monkeypatch, *arguments)
    journal = Path("found.csv.haarvest-journal")
    lines = parse_jsonl(journal.read_text())
    for line, name in zip(lines, ["--crop-margin", "file_state", "file_state"], strict=True):
        del line[name]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.copyfile("photos/blank.png", "drawn/blank.png")  # An unsigned drawing.
    assert "Resuming after 2 of 3 images.\nWrote found.csv, drawn\n" in run_detect(*arguments, "--resume").stderr
