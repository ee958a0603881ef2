import ntpath
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from haarvest.batch import inputs
from tests.cli.commands import run_command


def test_inputs_on_different_windows_drives_get_distinct_names(monkeypatch):
    monkeypatch.setattr(inputs, "os", SimpleNamespace(path=ntpath, sep=ntpath.sep))
    paths = [Path("C:/photos/a.jpg"), Path("D:/photos/a.jpg"), Path("//server/share/photos/a.jpg")]
    namer = inputs.PathNamer.create(paths)
    assert list(map(namer.get_name, paths)) == ["C/photos/a.jpg", "D/photos/a.jpg", "server/share/photos/a.jpg"]


@pytest.mark.parametrize("command", ["detect", "skin"])
def test_unread_pages_are_reported_once(tmp_path, command):
    page = Image.new("RGB", (8, 8))
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page])
    result = run_command(command, tmp_path / "pages.tif", "-o", tmp_path / "output")
    assert result.status == 0
    assert result.stderr.count(f"warning: the image {tmp_path / 'pages.tif'} has several pages or frames") == 1


@pytest.mark.parametrize("command", ["detect", "skin", "redact"])
def test_damaged_metadata_and_macos_files_fail_no_command(tmp_path, command):
    photos = tmp_path / "photos"
    (photos / "__MACOSX").mkdir(parents=True)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    image.save(photos / "bad_exif.png", exif=b"X" * 20)
    image.save(photos / "large_profile.png", icc_profile=bytes(4_000_000))
    image.save(photos / "no_end_marker.jpg")
    (photos / "no_end_marker.jpg").write_bytes((photos / "no_end_marker.jpg").read_bytes()[:-2])
    for name in ("._bad_exif.png", "__MACOSX/a.jpg"):
        (photos / name).write_bytes(b"\0\5\x16\7")
    result = run_command(command, photos, "-o", tmp_path / "output")
    assert result.status == 0, result.stderr
    assert " 3 images" in result.stderr or " 3 files" in result.stderr
