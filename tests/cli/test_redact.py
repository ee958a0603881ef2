import numpy as np
import pytest
from PIL import Image

from haarvest import read_image
from tests.cli.commands import run_command, write_portraits


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path):
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [tmp_path / "photos/face.png"])
    Image.new("RGB", (80, 60), "gray").save("photos/wall.png")


def test_directory_lists_files_without_faces_and_failures(tmp_path):
    (tmp_path / "photos/bad.mp4").write_text("not a video")
    result = run_command("redact", "photos", "--output", "safe")
    lines = result.stderr.replace("\\", "/").splitlines()
    assert result.status == 1
    assert [line for line in lines if line.startswith("no face")] == ["no face found: photos/wall.png"]
    assert any(line.startswith("error:") and "bad.mp4" in line for line in lines)
    assert "can miss a face" in lines[-1]
    assert sorted(path.name for path in (tmp_path / "safe").iterdir()) == ["face.png", "wall.png"]
    assert not read_image("safe/face.png")[30:80, 42:88].any()


def test_color_and_margin_change_the_fill():
    areas = []
    for margin in 0, 0.3:
        assert (
            run_command("redact", "photos/face.png", "-o", "a.png", "--color", "lime", "--margin", margin).status == 0
        )
        areas.append(np.all(read_image("a.png") == (0, 255, 0), axis=2).sum())
    assert 1000 < 1.5 * areas[0] < areas[1]


@pytest.mark.parametrize("output", ["photos/face.png", "photos"])
def test_input_is_not_overwritten(output):
    result = run_command("redact", "photos/face.png", "--output", output)
    assert (result.status, "it is the input" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("photos/face.png photos/wall.png photos/../photos/face.png -o safe", ["face.png", "wall.png"]),
        ("photos/face.png -o safe/", ["face.png"]),
    ],
)
def test_chosen_files_go_to_a_directory(tmp_path, arguments, expected):
    Image.new("RGB", (80, 60)).save("photos/other.png")
    assert "1 detection covered in " in run_command("redact", *arguments.split()).stderr
    assert sorted(path.name for path in (tmp_path / "safe").iterdir()) == expected
    assert not read_image("safe/face.png")[30:80, 42:88].any()


def test_every_model_applies(stock_directory):
    other = stock_directory / "haarcascade_russian_plate_number.xml"
    assert run_command("redact", "photos/face.png", "-o", "a.png", "--model", "face", "--model", other).status == 0
    assert not read_image("a.png")[30:80, 42:88].any()


@pytest.mark.parametrize("inputs", [["photos"], ["photos", "photos/face.png"]])
def test_omitted_files_are_named(inputs):
    Image.new("RGB", (80, 60)).save("photos/scan.pdf")
    result = run_command("redact", *inputs, "-o", "safe")
    assert result.status == 0
    assert "omitted photos/scan.pdf: it is not a supported image or video" in result.stderr.replace("\\", "/")
    assert "in 2 files; 1 omitted." in result.stderr
