"""A command replaces its own earlier outputs, and no other file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from haarvest import Cascade, read_image
from haarvest.datasets import read_annotations, write_dataset
from haarvest.imaging.files import IMAGE_SUFFIXES, write_image
from haarvest.overwrite import is_output_of
from tests.cli.commands import run_command, write_portraits
from tests.evaluation.examples import create_edge_cascade


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path):
    """photos/ and backup/ have equal file names, and truth.json labels photos/."""
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [Path("photos/a.png"), Path("photos/sub/b.jpg")])
    shutil.copytree("photos", "backup")
    images = [{"id": 1, "file_name": "photos/a.png"}]
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": [{"image_id": 1, "bbox": [9] * 4}]}))
    with Image.open("photos/a.png") as image:
        image.save("clip.gif", save_all=True, append_images=[image.rotate(1)], duration=40)
    Path("table.csv").write_text("x,class\n" + "".join(f"{index / 3},{index // 10}\n" for index in range(20)))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run_refused(command, expected):
    before = read_files()
    result = run_command(*command.split())
    assert result.status in (1, 2)
    assert expected in result.stderr
    assert read_files() == before


COMMANDS = {
    "detect photos -o": ["a.jsonl", "a.csv", "a.txt", "a.json"],
    "detect photos/a.png --draw": ["a.jpg"],
    "track clip.gif -o": ["a.jsonl", "a.csv", "a.txt"],
    "track clip.gif --draw": ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.webm", "a.gif"],
    "redact photos/a.png --rotations 0 -o": ["a.jpg"],
    "redact clip.gif --rotations 0 -o": ["a.mov"],
    "evaluate truth.json -o": ["a.jsonl", "a.txt"],
    "inspect face -o": ["a.jsonl", "a.txt"],
    "evaluate truth.json --report": ["a.html"],
    "compare table.csv --target class --rounds 2 --folds 2 -o": ["a.jsonl", "a.txt"],
}


@pytest.mark.parametrize(("command", "name"), [(key, name) for key, names in COMMANDS.items() for name in names])
def test_own_output_is_replaced_and_other_file_is_not(command, name):
    Path(name).touch()
    results = [run_command(*command.split(), name) for _ in range(2)]
    assert [result.status for result in results] == [0, 0], results
    if name.endswith((".jsonl", ".json", ".csv", ".txt", ".html")):
        content = Path(name).read_bytes()
        for edited in (b"My notes\n" + content, content + b"My notes\n"):
            Path(name).write_bytes(edited)
            run_refused(f"{command} {name}", f"cannot replace {name}")
    shutil.copyfile("backup/sub/b.jpg" if name == "a.jpg" else "truth.json", name)
    run_refused(f"{command} {name}", f"cannot replace {name}: it is not an output of `haarvest {command.split()[0]}")


@pytest.mark.parametrize(
    ("command", "content"),
    [
        ("evaluate truth.json", "We report 95% bootstrap intervals.\n"),
        ("evaluate truth.json", '{"model":"mine","precision":0.9}\n'),
        ("inspect face", "Notes\nStage 3 has more Weak classifiers than stage 2\n"),
        ("detect photos", "image,label,confidence,x0,y0,x1,y1\na.png,cat,1,0,0,9,9\n"),
        ("track clip.gif", '{"frame": 1, "time": 0.5, "comment": "a cut"}\n'),
    ],
)
def test_file_that_resembles_an_output_is_kept(command, content):
    Path("notes.txt").write_text(content)
    run_refused(f"{command} -o notes.txt", "cannot replace notes.txt")


def test_results_of_another_command_and_saved_labels_are_kept():
    write_dataset(read_annotations("truth.json"), "labels.json")
    run_refused("detect photos -o labels.json", "cannot replace labels.json")
    run_command("detect", "photos", "-o", "found.jsonl")
    run_refused("evaluate truth.json -o found.jsonl", "cannot replace found.jsonl")


@pytest.mark.parametrize("command", ["detect photos", "track clip.gif", "inspect face"])
def test_output_with_trailing_slash_is_not_a_file(command):
    run_refused(f"{command} -o out/", "out/ names a directory")


@pytest.mark.parametrize(
    ("command", "name"),
    [("detect photos --draw", "sub/b.jpg"), ("detect photos --crop", "a_3.png"), ("skin photos -o", "a.png.mask.png")],
)
def test_mirror_replaces_only_its_own_images(command, name):
    assert [run_command(*command.split(), "out").status for _ in range(2)] == [0, 0]
    shutil.copyfile("photos/a.png", Path("out", name))
    run_refused(f"{command} out", f"cannot replace {Path('out', name)}")


def test_drawings_do_not_replace_originals_or_redacted_images():
    run_command("redact", "photos", "--rotations", 0, "-o", "safe")
    for directory in ("backup", "safe"):
        run_refused(f"detect photos --draw {directory}", f"cannot replace {Path(directory, 'a.png')}")
    run_refused("redact photos/a.png -o backup", f"cannot replace {Path('backup/a.png')}")
    run_refused("detect photos --draw all.png", "needs one input file")


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_signature_leaves_pixels_unchanged(suffix):
    plain, signed, pixels = Path(f"plain{suffix}"), Path(f"signed{suffix}"), read_image("photos/a.png")[40:56, 50:66]
    write_image(plain, pixels)
    write_image(signed, pixels, signed_by="skin")
    assert [is_output_of(*pair) for pair in [(signed, "skin"), (signed, "redact"), (plain, "skin")]] == [1, 0, 0]
    np.testing.assert_array_equal(read_image(signed), read_image(plain))


def test_rerun_removes_stale_crops_of_its_inputs_only():
    run_command("detect", "photos", "--crop", "crops")
    for name in ("a_1.png", "a_5.png", "other_1.png", "a_01.png"):
        shutil.copyfile("crops/a_0.png", f"crops/{name}")
    assert run_command("detect", "photos", "--crop", "crops").status == 0
    assert sorted(path.name for path in Path("crops").glob("*.png")) == ["a_0.png", "a_01.png", "other_1.png"]


def test_unreadable_inputs_do_not_replace_earlier_results():
    Path("broken.png").write_text("text")
    assert run_command("detect", "broken.png", "-o", "found.jsonl").status == 1
    assert "error" in json.loads(Path("found.jsonl").read_text())
    assert run_command("detect", "photos", "-o", "found.jsonl").status == 0
    for inputs in ("fotos", "photos/typo.png", "photos/sub fotos", "broken.png"):
        run_refused(f"detect {inputs} -o found.jsonl", "found.jsonl is left unchanged")


def test_name_collision_is_refused_before_the_scan():
    shutil.copyfile("photos/a.png", "photos/a.bmp")
    run_refused("detect photos -f yolo -o labels --draw drawn", "a.bmp")


def test_convert_keeps_a_backup_of_a_different_file():
    create_edge_cascade().save("edge.json")
    truth = Path("truth.json").read_bytes()
    results = [run_command("convert", "edge.json", "truth.json") for _ in range(2)]
    assert ["kept as truth.json.1.bak" in result.stderr for result in results] == [True, False]
    assert [path.read_bytes() for path in Path().glob("*.bak")] == [truth]
    assert len(Cascade.load("truth.json").stages) == len(create_edge_cascade().stages)
