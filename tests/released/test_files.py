"""Files that haarvest 0.1.0 wrote must keep opening. Never regenerate those in `files/`; add files of later releases.

The images come from `tests.training.badges`. The LBP cascade and the verifier have seeded random weights.
`detections.json` holds what 0.1.0 detected in `scene.png` with each model, and `skin_mask.png` its skin mask.
`face.json.gz` is the model that it bundled.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import haarvest
from haarvest.skin import SkinModel
from tests.cli.commands import run_command
from tests.studio.client import serve_directory
from tests.training.badges import ProgressLog

FILES = Path(__file__).with_name("files")
EXPECTED_DETECTIONS = json.loads((FILES / "detections.json").read_text())
CHECKPOINT_OPTIONS = {
    "positive_count": 300,
    "negative_count": 160,
    "candidate_count": 100,
    "subsample_size": 256,
    "mining_pixel_count": 400_000,
    "weak_count": 96,
}


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """A copy of the files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))
    return Path.cwd()


@pytest.mark.parametrize("name", EXPECTED_DETECTIONS)
def test_model_finds_what_it_found(name):
    detections = haarvest.Detector(FILES / "models" / name).detect(FILES / "scene.png")
    expected = dict(EXPECTED_DETECTIONS[name])
    assert set(detections.label) == {expected.pop("label")}
    for field, values in expected.items():
        is_rounded = "verifier" in name and field in ("xyxy", "keypoints")  # The verifier has 16-bit activations.
        np.testing.assert_allclose(getattr(detections, field), values, atol=1e-2 if is_rounded else 1e-3)


def test_skin_model_gives_same_mask():
    mask = SkinModel.load(FILES / "skin.json").compute_mask(haarvest.read_image(FILES / "scene.png"))
    with Image.open(FILES / "skin_mask.png") as expected:
        np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("profile", ["native", "opencv"])
def test_checkpoint_resumes(directory, profile):
    checkpoint, log = directory / f"{profile}.checkpoint", ProgressLog()
    cascade = haarvest.train_cascade(
        "truth.json", profile=profile, checkpoint=checkpoint, on_progress=log, **CHECKPOINT_OPTIONS
    )
    assert "Resuming after step 2 " in log.messages
    assert log[-1].step_count > 2
    assert not checkpoint.exists()
    assert haarvest.evaluate_detector(haarvest.Detector(cascade), haarvest.read_dataset("truth.json")).recall > 0.8


def test_journal_resumes(directory):
    journal = directory / "results.jsonl.haarvest-journal"
    # The header holds the absolute path of the input directory.
    journal.write_text(journal.read_text().replace('"/photos"', json.dumps(str(directory / "images"))))
    recorded = [json.loads(line)["detections"] for line in journal.read_text().splitlines()[1:]]
    result = run_command("detect", "images", "--model", "models/tables.json", "-o", "results.jsonl", "--resume")
    assert result.status == 0, result.stderr
    assert "Resuming after 3 of 12 images" in result.stderr
    records = [json.loads(line) for line in (directory / "results.jsonl").read_text().splitlines()]
    assert [Path(record["image"]).name for record in records] == [f"{index:03}.png" for index in range(12)]
    assert [record["detections"] for record in records[:3]] == recorded


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_studio_labels_open_whole(directory, is_saved_again):
    path = directory / "images/haarvest-studio/badge/labels.json"
    path.parent.mkdir(parents=True)
    (directory / "labels.json").rename(path)
    if is_saved_again:
        with serve_directory(directory / "images") as client:
            client.call_api("edits", "POST", [{"index": 5, "is_complete": True}])
    dataset = haarvest.read_dataset(path)
    assert dataset.labels == ["badge"]
    assert [
        (image.path.name, image.xyxy.tolist(), image.ignored.tolist(), image.rejected.tolist(), image.is_complete)
        for image in dataset
    ] == [
        ("000.png", [[53, 4, 100, 51]], [], [], True),
        ("001.png", [[54, 11, 84, 41]], [[1.25, 2.5, 20.75, 18]], [[80, 70, 104.5, 94]], False),
        ("002.png", [], [], [], True),
        *[("005.png", [], [], [], True)] * is_saved_again,
    ]
