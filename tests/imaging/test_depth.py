import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from haarvest import Detector, crop_detection, draw_detections
from haarvest.errors import ImageError
from haarvest.imaging.files import convert_to_array, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 4), np.uint8)
each_bit_depth = pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])


def widen_pixels(pixels, bit_depth):
    return np.rint(pixels * ((2**bit_depth - 1) / 255)).astype(np.uint16)


@each_bit_depth
@pytest.mark.parametrize("channels", [0, [0, 1, 2], [0, 1, 2, 3]], ids=["gray", "rgb", "rgba"])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".png", []), (".tif", []), (".tif", [cv2.IMWRITE_TIFF_COMPRESSION, 1]), (".pnm", [])],
    ids=["png", "lzw-tiff", "raw-tiff", "pnm"],
)
def test_16_bit_file_equals_8_bit_picture(tmp_path, suffix, options, channels, bit_depth):
    expected = PIXELS[..., channels][..., :3] if suffix == ".pnm" and channels else PIXELS[..., channels]
    wide, path = widen_pixels(expected, bit_depth), tmp_path / f"image{suffix}"
    assert cv2.imwrite(path, wide[..., [2, 1, 0, 3][: wide.shape[2]]] if channels else wide, options)
    with Image.open(path) as opened:
        for source in (path, path.read_bytes(), opened, wide, wide.astype(">u2")):
            np.testing.assert_array_equal(convert_to_array(source), expected, strict=True)


def test_gray_with_full_range_alpha_is_scaled_separately():
    samples = np.dstack([widen_pixels(PIXELS[..., 0], 12), widen_pixels(PIXELS[..., 1], 16)]).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in samples)
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 32, 24, 16, 4), b"IDAT" + zlib.compress(rows), b"IEND"]
    content = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    np.testing.assert_array_equal(
        convert_to_array(io.BytesIO(b"\x89PNG\r\n\x1a\n" + content)), PIXELS[..., [0, 0, 0, 1]]
    )


def test_10_bit_array_gives_the_same_detections_drawing_and_crop(portrait_path):
    pixels, detector = read_image(portrait_path)[::4, ::4], Detector("face")
    wide, expected = widen_pixels(pixels, 10), detector.detect(pixels)
    assert len(expected) and detector.detect(wide) == expected
    np.testing.assert_array_equal(draw_detections(wide, expected), draw_detections(pixels, expected))
    np.testing.assert_array_equal(crop_detection(wide, expected[0]), crop_detection(pixels, expected[0]), strict=True)


def encode_planar_tiff(pixels, is_compressed):
    planes = [pixels[..., index].astype("<u2").tobytes() for index in range(3)]
    planes = [zlib.compress(plane) if is_compressed else plane for plane in planes]
    lengths, tags = [len(plane) for plane in planes], TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 32, 257: 24, 258: (16,) * 3, 259: 8 if is_compressed else 1, 262: 2, 277: 3, 278: 24, 284: 2})
    tags.update({273: (0, lengths[0], sum(lengths[:2])), 279: tuple(lengths)})
    return b"II*\0\x08\0\0\0" + tags.tobytes(8) + b"".join(planes)


@each_bit_depth
@pytest.mark.parametrize("is_compressed", [False, True])
def test_planar_tiff_is_read_or_rejected(bit_depth, is_compressed):
    content = encode_planar_tiff(widen_pixels(PIXELS, bit_depth), is_compressed)
    if is_compressed and bit_depth < 16:
        with pytest.raises(ImageError, match="compressed planes"):
            convert_to_array(content)
    else:
        np.testing.assert_array_equal(convert_to_array(content), PIXELS[..., :3])
