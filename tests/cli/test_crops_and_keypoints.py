import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from haarvest import Cascade, Detector, align_face, crop_detection, read_image, write_image
from haarvest.batch import detect_files
from haarvest.progress import CancellationError, Monitor
from tests.cascade.verifiers import create_constant_verifier
from tests.cli.commands import run_command, write_portraits

BOX_HEADER = "image,label,confidence,x0,y0,x1,y1,angle,error"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path):
    """The working directory has photos/ with two portraits and a blank image, and a model with two keypoints."""
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [Path("photos/a.png"), Path("photos/b.png")])
    write_image("photos/blank.png", np.zeros((40, 50), np.uint8))
    Cascade.load("face").replace(verifier=create_constant_verifier([9], keypoint_count=2)).save("two_points.json")


def run_detect(arguments):
    return run_command("detect", "photos", *arguments.split())


def interrupt_run(**parameters):
    monitor = Monitor()
    with pytest.raises(CancellationError):
        detect_files("photos", output="out.csv", monitor=monitor, on_result=lambda _: monitor.cancel(), **parameters)


@pytest.mark.parametrize(
    ("flags", "function", "size"),
    [("--align", align_face, 112), ("--align --crop-size 40", align_face, 40), ("--crop-size 40", crop_detection, 40)],
)
def test_crops_equal_python_api(flags, function, size):
    assert run_detect(f"--crop crops {flags}").status == 0
    assert sorted(path.name for path in Path("crops").iterdir()) == ["a_0.png", "b_0.png"]
    expected = function("photos/b.png", Detector().detect("photos/b.png"), size)
    assert expected.shape == (size, size, 3)
    np.testing.assert_array_equal(read_image("crops/b_0.png"), expected)


def test_margin_applies_before_size():
    assert run_detect("--crop crops --crop-size 30 --crop-margin 0.25").status == 0
    (face,) = Detector().detect("photos/a.png")
    x0, y0, x1, y1 = face.xyxy
    enlarged = face._replace(xyxy=np.add(face.xyxy, np.array([x0 - x1, y0 - y1, x1 - x0, y1 - y0]) / 4).tolist())
    np.testing.assert_array_equal(read_image("crops/a_0.png"), crop_detection("photos/a.png", enlarged, 30))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--align", "--align needs --crop"),
        ("--crop-size 64", "--crop-size needs --crop"),
        ("--crop crops --crop-size 0", "--crop-size 0 must be an integer from 1 to 4096"),
        ("--crop crops --align --crop-margin 0.2", "--crop-margin 0.2 cannot apply with --align"),
        ("--crop crops --align --no-verify", "predicts 0 with --no-verify"),
        ("--crop crops --align --model two_points.json", "--align needs the five keypoints of a face"),
        ("--crop crops --align --model face --model face-classic", "model 2 of 2 predicts 0"),
        ("--model face --model two_points.json", "the models predict 2 and 5 keypoints"),
    ],
)
def test_invalid_options_are_refused_before_any_output(arguments, expected):
    result = run_detect(f"{arguments} --output out.csv")
    assert (result.status, expected in result.stderr) == (2, True), result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["photos", "two_points.json"]


def test_resume_needs_the_same_crop_options():
    interrupt_run(crop="crops", align=True)
    arguments = "--crop crops --output out.csv --resume"
    assert "--align was True, and is now not set" in run_detect(arguments).stderr
    assert "--crop-size was not set, and is now 64" in run_detect(f"{arguments} --align --crop-size 64").stderr
    assert "Resuming after 1 of 3" in run_detect(f"{arguments} --align").stderr
    assert [read_image(path).shape for path in Path("crops").iterdir()] == [(112, 112, 3)] * 2
    assert Path("out.csv").read_bytes().decode() == run_detect("--format csv").stdout


def test_journal_without_crop_options_resumes():
    interrupt_run(crop="crops")
    journal = Path("out.csv.haarvest-journal")
    header, records = journal.read_text().split("\n", 1)
    settings = json.loads(header)
    del settings["--align"], settings["--crop-size"]
    journal.write_text(f"{json.dumps(settings)}\n{records}")
    assert "Resuming after 1 of 3" in run_detect("--crop crops --output out.csv --resume").stderr


def test_csv_ends_with_the_keypoints():
    header, *rows = csv.reader(io.StringIO(run_detect("absent.png --format csv -m face -m face-classic").stdout))
    assert ",".join(header).startswith(f"{BOX_HEADER},keypoint0_x,keypoint0_y,keypoint1_x,")
    assert {len(row) for row in [header, *rows]} == {19}
    first, second = (row[9:] for row in rows if any(row[9:]))
    assert len(rows) == 6  # Also face-classic's two boxes, the blank image and the error.
    for cells, path in ((first, "photos/a.png"), (second, "photos/b.png")):
        np.testing.assert_allclose(np.float32(cells), Detector().detect(path).keypoints.ravel(), atol=1e-3)


def test_csv_with_and_without_keypoints_replace_each_other():
    for flags, column_count in (("--no-verify", 9), ("", 19), ("-m two_points.json", 13), ("--no-verify", 9)):
        assert run_detect(f"--output out.csv {flags}").status == 0
        assert len(Path("out.csv").read_text().splitlines()[0].split(",")) == column_count


@pytest.mark.parametrize(("old", "new"), [(b"\r\n", b",name\r\n"), (b",,\r\n", b",,my note\r\n")])
def test_csv_with_added_text_is_kept(old, new):
    run_detect("--output out.csv")
    Path("out.csv").write_bytes(content := Path("out.csv").read_bytes().replace(old, new))
    assert "cannot replace out.csv" in run_detect("--output out.csv").stderr
    assert Path("out.csv").read_bytes() == content
