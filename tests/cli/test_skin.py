import json

import numpy as np
import pytest
from PIL import Image

from haarvest import read_image
from tests.cli.commands import run_command, write_portraits


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path):
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [tmp_path / "photos/a.png", tmp_path / "photos/sub/a.png"])


def read_mask(path):
    return read_image(path)[..., 0] > 0


def test_masks_and_overlays_mirror_the_inputs(tmp_path):
    (tmp_path / "photos/bad.jpg").write_text("not an image")
    result = run_command("skin", "photos", "--output", "out", "--format", "jsonl")
    first, bad, _ = map(json.loads, result.stdout.splitlines())
    mask = read_mask("out/a.png.mask.png")
    assert (result.status, "error" in bad, first["face_count"]) == (1, True, 1)
    assert first["skin_share"] == pytest.approx(mask.mean(), abs=1e-4)
    assert first["regions"][0]["center"] == pytest.approx((65, 58), abs=12)
    assert (mask[58:62, 52:58].all(), mask[:30, 105:].any()) == (True, False)
    assert read_image("out/sub/a.png.overlay.jpg").shape == read_image("photos/sub/a.png").shape


def test_each_setting_changes_the_mask():
    masks = []
    for options in [], ["--no-adapt"], ["--method", "range"], ["--threshold", 0.9]:
        assert run_command("skin", "photos/a.png", "-o", "out", *options).status == 0
        masks.append(read_mask("out/a.png.mask.png").tobytes())
    assert len(set(masks)) == 4


def test_fitted_model_is_saved_and_reused(tmp_path):
    (tmp_path / "masks").mkdir()
    red, _, blue = np.moveaxis(read_image("photos/a.png").astype(int), 2, 0)
    is_blue = blue > red + 40
    Image.fromarray(is_blue).save("masks/a.bmp")
    fit = run_command("skin", "photos/a.png", "-o", "fitted", "--fit", "masks", "--method", "histogram")
    reuse = run_command("skin", "photos/a.png", "-o", "reused", "--skin-model", "fitted/skin-model.json")
    assert (fit.status, reuse.status) == (0, 0)
    assert (read_mask("fitted/a.png.mask.png") == is_blue).mean() > 0.95
    np.testing.assert_array_equal(read_mask("reused/a.png.mask.png"), read_mask("fitted/a.png.mask.png"))
    assert "no mask for" in run_command("skin", "photos", "-o", "out", "--fit", "masks").stderr


@pytest.mark.parametrize("options", [["--method", "histogram"], ["--skin-model", "a.json", "--method", "range"]])
def test_inconsistent_options_are_usage_errors(options):
    assert run_command("skin", "photos", "-o", "out", *options).status == 2


def test_outputs_beside_an_input_do_not_become_inputs():
    assert run_command("skin", "photos/a.png", "-o", "photos", "--no-adapt").status == 0
    result = run_command("skin", "photos", "-o", "out", "--no-adapt")
    assert [row.split()[1] for row in result.stdout.splitlines()] == ["face_count", "-", "-"]
    assert result.stderr.endswith("Wrote masks and overlays of 2 images to out.\n")
