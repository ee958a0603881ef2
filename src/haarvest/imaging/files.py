"""Image files and PIL images as uint8 arrays. This module does not import Numba."""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
lazy import pillow_heif
lazy from PIL import Image, UnidentifiedImageError

from haarvest.errors import ImageError, MissingExtraError, OutputError, require_extra
from haarvest.files import PathLike, replace_atomically
lazy from haarvest.imaging.signatures import add_comment, create_save_options

type ImageLike = PathLike | bytes | BinaryIO | Image.Image | NDArray[Any]

MAX_PIXEL_COUNT = 175_000_000
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2",),
    "MPO": (".mpo",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "TGA": (".tga",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
IMAGE_SUFFIXES = frozenset(_FORMAT_OF_SUFFIX)
IGNORE_FILE_NAME = ".haarvest-ignore"
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_ORIENTATION_TAG = 0x0112
_TRANSPOSITIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


@functools.cache
def _register_heif() -> None:
    require_extra("heif", "pillow_heif")
    pillow_heif.register_heif_opener()


def _identify_image(source: PathLike | bytes) -> Image.Image:
    def open_source() -> Image.Image:
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)

    try:
        return open_source()
    except UnidentifiedImageError:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            header = file.read(12)
        if header[4:8] != b"ftyp" or header[8:] not in _HEIF_BRANDS:
            raise ImageError("it is not a supported image" if header else "the file is empty") from None
    _register_heif()
    return open_source()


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
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if reason.startswith("image file is truncated"):  # Pillow appends a count that is usually 0.
            reason = "the file is truncated"
        elif isinstance(error, IsADirectoryError):
            reason = "it is a directory; Detector.detect_many reads the images in one"
        raise ImageError(f"cannot read the image {name}: {reason}") from error


@contextlib.contextmanager
def open_image(source: PathLike | bytes) -> Iterator[Image.Image]:
    """Yield the undecoded PIL image of a path or a file's content.

    Any exception, in the block too, becomes an `ImageError` that names `source`.
    """
    name = f"of {len(source):,} bytes" if isinstance(source, bytes) else source
    with _report_errors(name), _identify_image(source) as image:
        if image.format not in _SUFFIXES:  # Some of Pillow's other formats start external programs.
            raise ImageError(f"the {image.format} format is not supported")
        _check_pixel_count(*image.size)
        yield image


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        raise ImageError(f"the size {width}x{height} exceeds the limit of {MAX_PIXEL_COUNT:,} pixels")


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Like image viewers, ignore malformed EXIF data."""
    try:
        return int(image.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:
        return 1


def _scale_to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Map the integers 0 to 65535, or the reals 0 to 1, to 0 to 255."""
    is_real = array.dtype.kind == "f"
    limit = 1 if is_real else 65535
    if not 0 <= array.min() <= array.max() <= limit:
        raise ImageError(f"its {array.dtype} pixels are from {array.min()} to {array.max()}, expected 0 to {limit}")
    scaled: NDArray[Any] = np.rint(array * 255) if is_real else array >> 8
    return scaled.astype(np.uint8)


def _decode_image(image: Image.Image) -> NDArray[np.uint8]:
    image.load()  # Loading a TIFF applies and removes its orientation.
    if transposition := _TRANSPOSITIONS.get(_read_orientation(image)):
        image = image.transpose(Image.Transpose[transposition])
    if image.mode.startswith(("I", "F")):
        return _scale_to_uint8(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _check_array(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype != np.uint8:
        raise ImageError(f"the image array has dtype {array.dtype}, expected uint8 with values from 0 to 255")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise ImageError(f"the image array has shape {array.shape}, expected (H, W), (H, W, 3) or (H, W, 4)")
    _check_pixel_count(array.shape[1], array.shape[0])
    return array[..., 0] if array.shape[2:] == (1,) else array


def convert_to_array(image: ImageLike) -> NDArray[np.uint8]:
    """Return a path, encoded bytes, a binary file, a PIL image or an array as uint8 gray (H, W), RGB or RGBA.

    EXIF orientation is applied, and 16-bit values keep their high byte. An array is not copied, so the result
    may be non-contiguous; a decoded image may be read-only.
    """
    if isinstance(image, np.ndarray):
        return _check_array(image)
    source = image.read() if hasattr(image, "read") and not isinstance(image, io.TextIOBase) else image
    if isinstance(source, str | os.PathLike | bytes):
        with open_image(source) as opened:
            return _decode_image(opened)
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


def read_image(path: PathLike) -> NDArray[np.uint8]:
    """Return the image at `path` as uint8 (H, W, 3) RGB, with its EXIF orientation applied and alpha dropped."""
    return convert_to_rgb(path)


def read_image_size(path: PathLike) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation, from the file's header."""
    if os.fspath(path).lower().endswith(".png") and (size := _read_png_size(path)):
        return size
    with open_image(path) as image:
        # Pillow reports a TIFF's size after rotation.
        return image.size[::-1] if image.format != "TIFF" and _read_orientation(image) in (5, 6, 7, 8) else image.size


def _read_png_size(path: PathLike) -> tuple[int, int] | None:
    """Return the size of a complete PNG without EXIF or XMP data. Pillow decodes the pixels to search for those."""
    with contextlib.suppress(OSError, struct.error), Path(path).open("rb") as file:
        signature, width, height = struct.unpack(">16sII9x", file.read(33))
        while signature == _PNG_START and 0 < width * height <= MAX_PIXEL_COUNT:
            length, chunk_type = struct.unpack(">I4s", file.read(8))
            if chunk_type == b"IEND":
                return width, height
            start = file.read(min(length, 32))
            if chunk_type == b"eXIf" or start.startswith((b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")):
                break
            file.seek(length + 4 - len(start), os.SEEK_CUR)
    return None


def write_image(path: PathLike, image: NDArray[np.uint8], *, signed_by: str | None = None, **save_options: Any) -> None:
    """Write a gray, RGB or RGBA array atomically, in the format of the extension. Pillow gets `save_options`.

    `signed_by` names a command, whose signature is stored in the file as a comment.
    """
    format_name = _FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
    if format_name is None:
        raise OutputError(f"cannot write {path}: the extension must be one of {', '.join(_FORMAT_OF_SUFFIX)}")
    if format_name == "HEIF":
        _register_heif()
    array = _check_array(image)
    if array.ndim == 3 and format_name in ("JPEG", "MPO", "PPM"):
        array = array[..., :3]
    options = {"quality": 95} if format_name in ("JPEG", "MPO", "WEBP", "AVIF", "HEIF") else {"compress_level": 3}
    if signed_by:
        save_options |= create_save_options(format_name, signed_by)
    # Given a file, Pillow ignores a short write of the last block, so a full disk would truncate the image silently.
    buffer = io.BytesIO()
    with replace_atomically(path) as temporary:
        try:
            Image.fromarray(array).save(buffer, format_name, **options | save_options)
        except (ValueError, RuntimeError) as error:  # For example, a size that the format cannot store.
            raise OSError(str(error)) from error
        content = buffer.getvalue()
        temporary.write_bytes(add_comment(content, format_name, signed_by) if signed_by else content)


def iterate_image_files(directory: PathLike, suffixes: Collection[str] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """Yield the files under `directory` that have one of `suffixes`, in sorted order.

    Names that start with a dot and subdirectories that hold `IGNORE_FILE_NAME` are skipped. Links to directories
    are followed, unless they form a cycle. An unreadable subdirectory is yielded itself, so that reading it fails.
    """
    return _walk_directory(Path(directory), suffixes, frozenset())


def _walk_directory(directory: Path, suffixes: Collection[str], ancestors: frozenset[Path]) -> Iterator[Path]:
    try:
        with os.scandir(directory) as entries:
            # Only names are kept, with a separator after a directory's: there may be a million.
            names = [entry.name + "/" * entry.is_dir() for entry in entries]
    except OSError as error:
        if not ancestors:
            raise ImageError(f"cannot list the directory {directory}: {error.strerror}") from error
        yield directory
        return
    if ancestors and (IGNORE_FILE_NAME in names or directory.resolve() in ancestors):
        return
    names.sort(key=lambda name: name.removesuffix("/"))
    for name in names:
        if name.startswith("."):
            continue
        if name.endswith("/"):
            yield from _walk_directory(directory / name, suffixes, ancestors | {directory.resolve()})
        elif name[name.rfind(".") :].lower() in suffixes:
            yield directory / name


def list_image_files(directory: PathLike) -> list[Path]:
    """Return the result of `iterate_image_files` as a list."""
    return list(iterate_image_files(directory))
