import io

import numpy as np
import pytest
from PIL import Image

from haarvest.studio.previews import render_crop, render_preview


def decode_gray(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("L"))


def test_preview_applies_the_exif_orientation(tmp_path):
    pixels = np.zeros((400, 800), np.uint8)
    pixels[:, :400] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    preview = decode_gray(render_preview(tmp_path / "a.jpg", 100))
    assert preview.shape == (100, 50)
    assert preview[:45].min() > 240
    assert preview[55:].max() < 15


def test_crop_is_aligned_at_any_reduction_and_black_outside(tmp_path):
    Image.new("L", (400, 400), 255).save(tmp_path / "a.png")
    for side in (40, 600):
        crop = decode_gray(render_crop(tmp_path / "a.png", -side // 2, 0, side, 32))
        assert crop[:16, :14].max() < 15
        assert crop[:16, 18:].min() > 240


@pytest.mark.parametrize("side", [40, 200, 600])
def test_crop_of_a_rotated_jpeg_is_aligned_at_any_decoding_scale(tmp_path, side):
    pixels = np.zeros((801, 1203), np.uint8)
    pixels[:400, :600] = 255  # Displayed at the top right, from x=401 and to y=600.
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    crop = decode_gray(render_crop(tmp_path / "a.jpg", 401 - side // 2, 600 - side // 2, side, 32))
    assert crop[:14, 18:].min() > 230
    assert max(crop[18:].max(), crop[:, :14].max()) < 25
