"""Reading and writing images as uint8 arrays. This module does not import Numba."""

import contextlib
import functools
import io
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
lazy import pillow_heif
lazy from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from haarvest.errors import ImageError, MissingExtraError, OutputError, require_extra
from haarvest.files import PathLike, check_path, replace_atomically
from haarvest.imaging.depth import MAX_HIGH_BYTE_OF_14_BITS, decode_byte_plane, has_16_bit_color, scale_to_uint8
lazy from haarvest.imaging.repair import is_repairable, repair_image
lazy from haarvest.imaging.signatures import add_comment, create_save_options

type ImageLike = PathLike | bytes | BinaryIO | Image.Image | NDArray[Any]

MAX_PIXEL_COUNT = 175_000_000
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "HEIF": HEIF_SUFFIXES,
    "JPEG2000": (".jp2",),
    "MPO": (".mpo",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "TGA": (".tga",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
IMAGE_SUFFIXES = frozenset(_FORMAT_OF_SUFFIX)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_REDUCED_OR_MASK_BITS = 0b101  # of a TIFF page's NewSubfileType
_REDUCED_SUBFILE_TYPE = 2  # The same in the older SubfileType.
_TRANSPOSITIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_logger = logging.getLogger(__name__)


@functools.cache
def _register_heif() -> None:
    require_extra("heif", "pillow_heif")
    pillow_heif.register_heif_opener()


def _read_content(file: PathLike | IO[bytes]) -> bytes:
    if isinstance(file, str | os.PathLike):
        return Path(file).read_bytes()
    file.seek(0)
    return file.read()


def _identify_image(file: PathLike | IO[bytes]) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError, ValueError, RuntimeError:
        with Path(file).open("rb") if isinstance(file, str | os.PathLike) else contextlib.nullcontext(file) as stream:
            stream.seek(0)
            header = stream.read(12)
    if header[4:8] == b"ftyp" and header[8:] in _HEIF_BRANDS:
        _register_heif()
    elif is_repairable(header):
        file = io.BytesIO(repair_image(_read_content(file)))
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        raise ImageError("it is not a supported image" if header else "the file is empty") from None


@contextlib.contextmanager
def _report_errors(name: PathLike) -> Iterator[None]:
    """Pillow's decoders raise many types of exception for a malformed file; each becomes an `ImageError`."""
    try:
        yield
    except MissingExtraError as error:
        raise ImageError(f"cannot read the HEIF image {name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"cannot read the image {name}: it exceeds the limit of {MAX_PIXEL_COUNT:,} pixels") from error
    except Exception as error:
        # `convert_to_array` in the block of `open_image` has already wrapped its error.
        cause = error.__cause__ if isinstance(error, ImageError) and error.__cause__ else error
        reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        if reason.startswith("image file is truncated"):  # Pillow appends a count that is usually 0.
            reason = "the file is truncated"
        elif isinstance(error, IsADirectoryError):
            reason = "it is a directory; Detector.detect_many reads the images in one"
        raise ImageError(f"cannot read the image {name}: {reason}") from error


def _describe_source(source: PathLike | bytes) -> PathLike:
    return f"of {len(source):,} bytes" if isinstance(source, bytes) else source


@contextlib.contextmanager
def open_image(source: PathLike | bytes) -> Iterator[Image.Image]:
    """Yield the undecoded PIL image of a path or a file's content.

    Any exception, in the block too, becomes an `ImageError` that names `source`.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with _report_errors(_describe_source(source)), _identify_image(file) as image:
        if image.format not in _SUFFIXES:  # Some of Pillow's other formats start external programs.
            raise ImageError(f"the {image.format} format is not supported")
        _check_pixel_count(*image.size)
        yield image


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        raise ImageError(f"the size {width}x{height} exceeds the limit of {MAX_PIXEL_COUNT:,} pixels")


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF data, or none if it is malformed. This decodes a PNG, so call `convert_to_array` first."""
    try:
        return image.getexif()
    except Exception:
        return Image.Exif()


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Like image viewers, ignore a malformed one."""
    try:
        orientation = int(read_exif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1
    return orientation if orientation in _TRANSPOSITIONS else 1


def _convert_loaded_image(image: Image.Image) -> NDArray[np.uint8]:
    """Loading a TIFF has already applied and removed its orientation."""
    if transposition := _TRANSPOSITIONS.get(_read_orientation(image)):
        image = image.transpose(Image.Transpose[transposition])
    if image.mode.startswith(("I", "F")):
        return scale_to_uint8(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_frame(image: Image.Image, file: Any) -> NDArray[np.uint8]:
    if not has_16_bit_color(image):
        image.load()
        return _convert_loaded_image(image)
    high_bytes = _convert_loaded_image(decode_byte_plane(image, is_low=False))
    if high_bytes[..., :3].max() > MAX_HIGH_BYTE_OF_14_BITS:
        return high_bytes
    with Image.open(io.BytesIO(_read_content(file))) as copy:
        copy.seek(image.tell())
        low_bytes = _convert_loaded_image(decode_byte_plane(copy, is_low=True))
    return scale_to_uint8(high_bytes.astype(np.uint16) << 8 | low_bytes)


def _decode_image(image: Image.Image) -> NDArray[np.uint8]:
    file = getattr(image, "filename", None) or getattr(image, "fp", None)  # Loading may close `fp`.
    try:
        return _decode_frame(image, file)
    except OSError, ValueError, SyntaxError:
        if file is None or image.format not in ("JPEG", "MPO", "PNG"):
            raise
        file = io.BytesIO(repair_image(_read_content(file)))
    with Image.open(file) as repaired:
        repaired.seek(image.tell())
        is_reduced = repaired.size != image.size  # By `image.draft`.
        return _decode_frame(repaired.resize(image.size) if is_reduced else repaired, file)


def is_preview_or_mask(page: Image.Image) -> bool:
    """Return whether the TIFF tags of `page` mark it as a reduced copy or a mask of another page."""
    tags = getattr(page, "tag_v2", {})
    is_reduced = tags.get(ExifTags.Base.SubfileType) == _REDUCED_SUBFILE_TYPE
    return bool(is_reduced or tags.get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_OR_MASK_BITS)


def _has_more_frames(image: Any) -> bool:
    """The other images of an MPO file, and a TIFF's reduced pages and masks, show the same picture."""
    try:
        if image.format == "MPO" or not getattr(image, "is_animated", False):
            return False
        pages = itertools.islice(ImageSequence.Iterator(image), 1, None)
        return image.format != "TIFF" or not all(map(is_preview_or_mask, pages))
    except Exception:  # A later frame is damaged.
        return True


def _check_array(array: NDArray[Any], dtypes: Collection[str] = ("uint8",)) -> NDArray[Any]:
    if array.dtype != np.uint8 and array.dtype.name not in dtypes:
        raise ImageError(f"the image array has dtype {array.dtype}, expected {' or '.join(dtypes)}")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise ImageError(f"the image array has shape {array.shape}, expected (H, W), (H, W, 3) or (H, W, 4)")
    _check_pixel_count(array.shape[1], array.shape[0])
    return array[..., 0] if array.shape[2:] == (1,) else array


def convert_to_array(image: ImageLike) -> NDArray[np.uint8]:
    """Return a path, encoded bytes, a binary file, a PIL image or an array as uint8 gray (H, W), RGB or RGBA.

    EXIF orientation is applied, and 16-bit values are scaled by their bit depth. A uint8 array is not copied, so the
    result may be non-contiguous; a decoded image may be read-only. Of a file with several pages or frames, the first
    is returned and a warning is logged.
    """
    if isinstance(image, np.ndarray):
        array = _check_array(image, ("uint8", "uint16"))
        return array if array.dtype == np.uint8 else scale_to_uint8(array)
    source = image.read() if hasattr(image, "read") and not isinstance(image, io.TextIOBase) else image
    if isinstance(source, str | os.PathLike | bytes):
        with open_image(source) as opened:
            pixels = _decode_image(opened)
            if _has_more_frames(opened):
                name = _describe_source(source)
                _logger.warning("the image %s has several pages or frames, and only the first is read", name)
            return pixels
    if isinstance(image, Image.Image):
        with _report_errors(getattr(image, "filename", "") or repr(image)):
            _check_pixel_count(*image.size)
            return _decode_image(image)
    advice = "; cv2.imread returns None for a file that it cannot read" * (image is None)
    expected = "a path, a PIL image, a NumPy array, bytes or a binary file"
    raise ImageError(f"the image is of type {type(image).__name__}, expected {expected}{advice}")


def convert_to_rgb(image: ImageLike) -> NDArray[np.uint8]:
    """Return a new, writable uint8 (H, W, 3) RGB array. Alpha is dropped."""
    array = convert_to_array(image)
    return np.repeat(array[..., None], 3, axis=2) if array.ndim == 2 else array[..., :3].copy()


def flatten_alpha(image: ImageLike) -> NDArray[np.uint8]:
    """Like `convert_to_rgb`, but on a black background, so that an output does not show what alpha hides."""
    array = convert_to_array(image)
    if array.shape[2:] != (4,):
        return convert_to_rgb(array)
    return np.asarray(Image.fromarray(array).convert("RGBa"))[..., :3].copy()


def read_image(path: PathLike) -> NDArray[np.uint8]:
    """Return the image at `path` as uint8 (H, W, 3) RGB, with its EXIF orientation applied and alpha dropped."""
    return convert_to_rgb(path)


def _read_stored_orientation(image: Any) -> int:
    """Return the EXIF orientation of an undecoded image, which cannot be decoded afterwards."""
    if image.format == "PNG":
        # EXIF data may follow the pixels, so Pillow would decode them. Run its load steps without the decoder.
        image.tile = []
        with contextlib.suppress(Exception):
            image.load_prepare()
            image.load_end()
    return _read_orientation(image)


def read_image_size(path: PathLike) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation, without decoding the pixels."""
    with open_image(path) as image:
        # Pillow reports a TIFF's size after rotation.
        is_transposed = image.format != "TIFF" and _read_stored_orientation(image) in (5, 6, 7, 8)
        return image.size[::-1] if is_transposed else image.size


def read_image_orientation(path: PathLike) -> int:
    """Return the EXIF orientation that decoding applies, from 1 to 8, without decoding the pixels."""
    with open_image(path) as image:
        return _read_stored_orientation(image)


def write_image(
    path: PathLike,
    image: NDArray[np.uint8] | Image.Image,
    *,
    signed_by: str | None = None,
    postprocess: Callable[[bytes], bytes] | None = None,
    **save_options: Any,
) -> None:
    """Write a uint8 array or a PIL image atomically, in the format of the extension. Pillow gets `save_options`.

    `signed_by` names a command, whose signature is stored in the file as a comment. `postprocess` edits the
    encoded content.
    """
    check_path("path", path)
    format_name = _FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
    if format_name is None:
        raise OutputError(f"cannot write {path}: the extension must be one of {', '.join(_FORMAT_OF_SUFFIX)}")
    if format_name == "HEIF":
        _register_heif()
    if isinstance(image, np.ndarray):
        image = Image.fromarray(_check_array(image))
    elif not isinstance(image, Image.Image):
        raise ImageError(f"the image is of type {type(image).__name__}, expected a NumPy array or a PIL image")
    if image.mode in ("RGBA", "P") and format_name in ("BMP", "JPEG", "MPO", "PPM"):
        image = Image.fromarray(flatten_alpha(image))
    options = {"quality": 95} if format_name in ("JPEG", "MPO", "WEBP", "AVIF", "HEIF") else {"compress_level": 3}
    if signed_by:
        save_options |= create_save_options(format_name, signed_by)
    # Given a file, Pillow ignores a short write of the last block, so a full disk would truncate the image silently.
    buffer = io.BytesIO()
    with replace_atomically(path) as temporary:
        try:
            image.save(buffer, format_name, **options | save_options)
        except (ValueError, RuntimeError) as error:  # For example, a size that the format cannot store.
            raise OSError(str(error)) from error
        content = postprocess(buffer.getvalue()) if postprocess else buffer.getvalue()
        temporary.write_bytes(add_comment(content, format_name, signed_by) if signed_by else content)
