import io
import zlib

import numpy as np
import pytest
from PIL import Image

from haarvest.errors import ImageError
from haarvest.imaging.files import convert_to_array, open_image, read_image_size

RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"optimize": True, "subsampling": 0}]


def encode_image(format_name, pixels=RGB, **options):
    """Return a file with an EXIF rotation, which a repair must keep."""
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(buffer, format_name, exif=exif, **options)
    return buffer.getvalue()


def create_chunk(body):
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


DAMAGED_CHUNKS = {
    "large-xmp": create_chunk(b"iTXtXML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 4_000_000)),
    "large-profile": create_chunk(b"iCCPname\0\0" + zlib.compress(b" " * 4_000_000)),
    "compression-method": create_chunk(b"zTXtname\0\7text"),
    "short-resolution": create_chunk(b"pHYs\0"),
    "checksum": create_chunk(b"tEXtname\0text")[:-1] + b"?",
}


def assert_same_image(path, content, intact):
    path.write_bytes(content)
    expected = convert_to_array(intact)
    for source in (path, content):
        np.testing.assert_array_equal(convert_to_array(source), expected)
    assert read_image_size(path) == (24, 32) == expected.shape[1::-1]


@pytest.mark.parametrize("name", DAMAGED_CHUNKS)
@pytest.mark.parametrize("offset", [33, -12], ids=["before-pixels", "after-pixels"])
def test_damaged_png_chunk_is_ignored(tmp_path, name, offset):
    intact = encode_image("PNG")
    content = intact[:offset] + DAMAGED_CHUNKS[name] + intact[offset:]
    assert_same_image(tmp_path / "image.png", content, intact)
    with pytest.raises(ImageError):
        convert_to_array(content[: content.index(b"IDAT") + 500])


def test_png_that_ends_in_its_trailing_metadata_is_read(tmp_path):
    intact = encode_image("PNG")
    assert_same_image(tmp_path / "image.png", intact[:-12] + create_chunk(b"tEXtname\0" + b"text" * 9)[:20], intact)


@pytest.mark.parametrize(
    "body", [b"\xe0JFIF", b"\xeeAdobe", b"\xe2ICC_PROFILE\0", b"\xedPhotoshop 3.0\08BIM\0\0", b"\xe2MPF\0II*\0"]
)
@pytest.mark.filterwarnings("ignore")
def test_damaged_jpeg_segment_is_ignored(tmp_path, body):
    intact = encode_image("JPEG")
    segment = b"\xff" + body[:1] + (len(body) + 1).to_bytes(2) + body[1:]
    assert_same_image(tmp_path / "image.jpg", intact[:2] + segment + intact[2:], intact)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("missing_byte_count", [1, 2])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0], RGB // 64], ids=["color", "gray", "flat"])
def test_jpeg_without_end_marker_is_read(tmp_path, options, missing_byte_count, pixels):
    intact = encode_image("JPEG", pixels, **options)
    assert_same_image(tmp_path / "image.jpg", intact[:-missing_byte_count], intact)
    with open_image(tmp_path / "image.jpg") as image:
        image.draft(None, (16, 12))
        assert convert_to_array(image).shape[:2] == (16, 12)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_with_missing_pixels_is_rejected_at_every_length(options):
    intact = encode_image("JPEG", **options)
    for length in range(len(intact) - 3):
        with pytest.raises(ImageError):
            convert_to_array(intact[:length])


def test_error_in_an_open_image_names_the_file_once(tmp_path):
    (tmp_path / "image.jpg").write_bytes(encode_image("JPEG")[:-100])
    with pytest.raises(ImageError) as caught, open_image(tmp_path / "image.jpg") as image:
        convert_to_array(image)
    assert str(caught.value) == f"cannot read the image {tmp_path / 'image.jpg'}: the file is truncated"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_tiff_tag_that_points_outside_the_file_is_ignored(tmp_path, compression):
    intact = encode_image("TIFF", description="a description", compression=compression)
    offset = intact.index(b"\x0e\x01\x02\0") + 8
    assert_same_image(tmp_path / "image.tif", intact[:offset] + b"\xff" * 4 + intact[offset + 4 :], intact)


def test_damaged_avif_exif_is_ignored(tmp_path):
    exif = Image.Exif()
    exif.update({0x010F: "maker", 0x0112: 6})
    Image.fromarray(RGB).save(tmp_path / "image.avif", exif=exif)
    intact = (tmp_path / "image.avif").read_bytes()
    assert b"MM\0*" in intact
    assert_same_image(tmp_path / "image.avif", intact.replace(b"MM\0*", b"XXXX"), intact)
