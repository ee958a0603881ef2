import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from haarvest.errors import ImageError, OutputError, ParameterError
from haarvest.imaging import files
from haarvest.imaging.files import convert_to_array, read_image, read_image_size, write_image
from haarvest.imaging.listing import iterate_image_files, list_image_files

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 4), np.uint8)
RGB = PIXELS[..., :3]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"image{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as first, Image.open(path) as second:
        expected = np.asarray(ImageOps.exif_transpose(first))
        np.testing.assert_array_equal(convert_to_array(second), expected)
    np.testing.assert_array_equal(read_image(path), expected)
    assert read_image_size(path) == expected.shape[1::-1] == ((24, 32) if orientation > 4 else (32, 24))
    assert files.read_image_orientation(path) == orientation


def test_malformed_exif_is_ignored(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "image.png", exif=b"Exif\0\0not a TIFF header")
    np.testing.assert_array_equal(read_image(tmp_path / "image.png"), RGB)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_16_bit_gray_is_scaled(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / f"image{suffix}")
    np.testing.assert_array_equal(convert_to_array(tmp_path / f"image{suffix}"), PIXELS[..., 0], strict=True)


def test_real_pixels_must_be_from_0_to_1():
    assert convert_to_array(Image.fromarray(np.float32([[0, 0.2, 1]]))).tolist() == [[0, 51, 255]]
    with pytest.raises(ImageError, match=r"from 0\.0 to 300\.0, expected 0 to 1"):
        convert_to_array(Image.fromarray(np.float32([[0, 300]])))


@pytest.mark.parametrize(
    ("mode", "color", "expected"),
    [
        ("1", 1, 255),
        ("L", 9, 9),
        ("LA", (9, 7), [9, 9, 9, 7]),
        ("P", (1, 2, 3), [1, 2, 3]),
        ("RGBA", (1, 2, 3, 4), [1, 2, 3, 4]),
        ("CMYK", (0, 255, 255, 0), [255, 0, 0]),
    ],
)
def test_modes_are_converted(tmp_path, mode, color, expected):
    Image.new(mode, (2, 1), color).save(tmp_path / "image.tif")
    assert convert_to_array(tmp_path / "image.tif").tolist() == [[expected] * 2]
    rgb = read_image(tmp_path / "image.tif")
    assert (rgb.shape, rgb.dtype, rgb.flags.writeable) == ((1, 2, 3), np.uint8, True)


def test_arrays_are_not_copied():
    view = PIXELS[::2, ::-1, :3]
    assert convert_to_array(view) is view
    assert convert_to_array(PIXELS[..., :1]).shape == (24, 32)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (np.zeros((4, 4)), "dtype float64"),
        (PIXELS[..., :2], r"shape \(24, 32, 2\)"),
        (None, "type NoneType"),
        (np.broadcast_to(np.uint8(0), (20000, 20000)), "20000x20000 exceeds the limit"),
    ],
)
def test_unsupported_argument_is_rejected(image, expected):
    with pytest.raises(ImageError, match=expected):
        convert_to_array(image)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".gif", ".tif", ".webp", ".avif", ".ppm", ".heic"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    write_image(path, RGB)
    assert (read_image(path).shape, read_image_size(path)) == (RGB.shape, (32, 24))
    content = path.read_bytes()
    for length in (0, 5, 40, len(content) // 2, len(content) * 9 // 10):
        path.write_bytes(content[:length])
        with pytest.raises(ImageError, match=path.name):
            read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13300, 100000])
def test_size_is_rejected_from_header(tmp_path, side):
    write_image(tmp_path / "image.png", RGB)
    content = (tmp_path / "image.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "image.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(ImageError, match="limit of 175,000,000 pixels"):
        read_image(tmp_path / "image.png")


def test_png_orientation_after_the_pixels_is_read_without_decoding(tmp_path, monkeypatch):
    path, exif = tmp_path / "image.png", Image.Exif()
    exif[0x0112] = 6
    write_image(path, RGB)
    content, chunk = path.read_bytes(), b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    encoded = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:-12] + encoded + content[-12:])
    assert read_image(path).shape == (32, 24, 3)
    monkeypatch.delattr(Image.core, "zip_decoder")
    assert (read_image_size(path), files.read_image_orientation(path)) == ((24, 32), 6)


def test_postscript_is_not_decoded(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "image.jpg", "EPS")
    with pytest.raises(ImageError, match="EPS format is not supported"):
        read_image(tmp_path / "image.jpg")


def test_heif_without_extra_names_install_command(tmp_path):
    write_image(tmp_path / "image.heic", RGB)
    script = "import sys; sys.modules['pillow_heif'] = sys.modules['numba'] = None\n"
    script += f"from {files.__name__} import read_image; read_image(sys.argv[1])"
    process = subprocess.run([sys.executable, "-c", script, tmp_path / "image.heic"], capture_output=True, text=True)
    assert "ImageError: cannot read the HEIF image" in process.stderr
    assert "[heif]" in process.stderr.splitlines()[-1]


def test_written_image_keeps_alpha_where_format_allows(tmp_path):
    write_image(tmp_path / "new/image.png", PIXELS)
    write_image(tmp_path / "new/image.jpg", PIXELS)
    np.testing.assert_array_equal(convert_to_array(tmp_path / "new/image.png"), PIXELS)
    assert convert_to_array(tmp_path / "new/image.jpg").shape == RGB.shape
    with pytest.raises(OutputError, match="extension must be one of"):
        write_image(tmp_path / "image.txt", PIXELS)
    with pytest.raises(OutputError, match=r"wide\.webp"):
        write_image(tmp_path / "wide.webp", np.zeros((1, 20000, 3), np.uint8))
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_listing_is_sorted_and_recursive(tmp_path):
    expected = ["a/z.png", "a.JPG", "b/c/d.webp", "link/z.png"]
    for name in [
        *expected[:3],
        "a/._z.png",
        "__MACOSX/y.png",
        ".cache/e.png",
        "notes.txt",
        "jpg",
        "out/f.png",
        "out/.haarvest-ignore",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to(tmp_path / "a")
    (tmp_path / "b/cycle").symlink_to(tmp_path)
    assert list_image_files(tmp_path) == [tmp_path / name for name in expected]
    skipped = []
    list(iterate_image_files(tmp_path, on_skip=skipped.append))
    expected = [".cache", "__MACOSX", "a/._z.png", "b/cycle", "jpg", "link/._z.png", "notes.txt", "out"]
    assert skipped == [tmp_path / name for name in expected]
    assert list_image_files(tmp_path / "out") == [tmp_path / "out/f.png"]
    with pytest.raises(ImageError, match="cannot list the directory"):
        list_image_files(tmp_path / "absent")


def test_public_samples_agree(data_directory):
    images = {path.name: read_image(path) for path in list_image_files(data_directory / "images")}
    assert len(images) == 19
    groups = [
        ["orientation_1.jpg", "orientation_3.jpg", "orientation_6.jpg"],
        [name for name in images if name.startswith("hopper")],
        ["pil_sample_rgb.jpg", "pil_sample_cmyk.jpg"],
        ["pil123rgba.png", "pil123p.png"],
    ]
    for first, *others in groups:
        for name in others:
            assert np.corrcoef(images[first].mean(axis=2).ravel(), images[name].mean(axis=2).ravel())[0, 1] > 0.9, name


def test_bytes_and_binary_files_are_decoded(portrait_path):
    with portrait_path.open("rb") as file:
        for source in (portrait_path.read_bytes(), file):
            np.testing.assert_array_equal(convert_to_array(source), convert_to_array(portrait_path))
    with pytest.raises(ImageError, match="image of 4 bytes: it is not a supported image"):
        convert_to_array(b"text")


def test_wrong_kind_of_image_gets_advice(tmp_path):
    for source, expected in ((None, r"cv2\.imread"), (tmp_path, "detect_many")):
        with pytest.raises(ImageError, match=expected):
            convert_to_array(source)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif"])
def test_unread_frames_are_reported(tmp_path, caplog, suffix):
    write_image(tmp_path / f"single{suffix}", RGB)
    write_image(tmp_path / f"several{suffix}", RGB, save_all=True, append_images=[Image.fromarray(~RGB)])
    assert read_image(tmp_path / f"single{suffix}").shape == read_image(tmp_path / f"several{suffix}").shape
    expected = f"the image {tmp_path / f'several{suffix}'} has several pages or frames, and only the first is read"
    assert caplog.messages == [expected]


@pytest.mark.parametrize("suffix", [".tif", ".mpo"])
def test_preview_is_not_an_unread_frame(tmp_path, caplog, suffix):
    preview = Image.fromarray(RGB).reduce(2)
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    write_image(tmp_path / f"image{suffix}", RGB, save_all=True, append_images=[preview])
    assert read_image(tmp_path / f"image{suffix}").shape == RGB.shape
    assert not caplog.messages


@pytest.mark.parametrize("suffix", [".jpg", ".ppm", ".bmp"])
def test_format_without_alpha_does_not_show_hidden_pixels(tmp_path, suffix):
    write_image(tmp_path / f"image{suffix}", PIXELS * np.uint8([1, 1, 1, 0]))
    assert not read_image(tmp_path / f"image{suffix}").any()


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(ParameterError, match="path is of type ndarray"):
        write_image(RGB, tmp_path / "image.png")
