"""Model files: bundled names, size limits, compression and the choice of format."""

import os
import re
from pathlib import Path
lazy import gzip
lazy import zlib

from haarvest.cascade.model import MAX_LABEL_LENGTH, Cascade
from haarvest.cascade.validation import MAX_MODEL_BYTES
from haarvest.errors import ModelError, ParameterError
from haarvest.files import PathLike, check_path, write_atomically
lazy from haarvest.cascade.formats.json_format import decode_json, encode_json
lazy from haarvest.cascade.formats.xml_reader import decode_xml
lazy from haarvest.cascade.formats.xml_writer import encode_xml

MAX_TAG_COUNT = 1_500_000
_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "models"
_GZIP_SIGNATURE = b"\x1f\x8b"
_STOCK_LABELS = {
    "frontalface": "face",
    "profileface": "face",
    "frontalcatface": "cat_face",
    "eye": "eye",
    "lefteye": "left_eye",
    "righteye": "right_eye",
    "fullbody": "person",
    "upperbody": "upper_body",
    "lowerbody": "lower_body",
    "license_plate": "license_plate",
    "russian_plate": "license_plate",
}


def list_bundled_models() -> dict[str, Path]:
    """Return the path of each bundled model, by name."""
    paths = [*_BUNDLED_DIRECTORY.glob("*.xml"), *_BUNDLED_DIRECTORY.glob("*.json")]
    return dict(sorted({path.stem: path for path in paths}.items()))


def resolve_model_path(source: PathLike) -> Path:
    """Return the path of the bundled model if `source` is a string with its name, else `source` as a path."""
    check_path("model", source)
    return list_bundled_models().get(source, Path(source)) if isinstance(source, str) else Path(source)


def derive_label(path: Path) -> str:
    """Return the label of an XML model that stores none: "face" for haarcascade_frontalface_alt2.xml."""
    name = re.sub(r"^(haar|lbp)?cascade([-_]|(?=\.))|(\.xml)?(\.gz)?$", "", path.name, flags=re.IGNORECASE)
    labels = (label for prefix, label in _STOCK_LABELS.items() if f"{name}_".startswith(f"{prefix}_"))
    return next(labels, os.fsencode(name).decode(errors="replace")[:MAX_LABEL_LENGTH] or "object")


def read_model_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            is_compressed = file.peek(2).startswith(_GZIP_SIGNATURE)
            content = (gzip.GzipFile(fileobj=file) if is_compressed else file).read(MAX_MODEL_BYTES + 1)
    except FileNotFoundError as error:
        names = ", ".join(list_bundled_models())
        is_stock = path.name.startswith(("haarcascade_", "lbpcascade_"))
        advice = f". In Python, haarvest.opencv.fetch_cascade({path.name!r}) downloads a stock cascade" * is_stock
        raise ModelError(f"no such file; the bundled models are: {names}{advice}") from error
    except OSError as error:
        raise ModelError("it is a directory" if path.is_dir() else error.strerror or str(error)) from error
    except (EOFError, zlib.error) as error:
        raise ModelError(f"its gzip data is truncated or corrupt ({error})") from error
    _check_size(content)
    return content


def _check_size(content: bytes) -> None:
    if len(content) > MAX_MODEL_BYTES:
        raise ModelError(f"it exceeds the limit of {MAX_MODEL_BYTES >> 20} MiB")
    if content.count(b"<") > MAX_TAG_COUNT:  # A parsed element takes 50 times the memory of its shortest tag.
        raise ModelError(f"it exceeds the limit of {MAX_TAG_COUNT:,} XML tags")


def read_cascade(source: PathLike) -> Cascade:
    """Return the model with the bundled name or path `source`. The content decides the format."""
    path = resolve_model_path(source)
    try:
        content = read_model_content(path)
        # The pattern skips whitespace, byte order marks and the zero bytes of UTF-16.
        start = re.sub(rb"[\s\0\xef\xbb\xbf\xfe\xff]", b"", content[:4096]).lower()
        if not start:
            raise ModelError("the file is empty")
        if re.search(rb"<!doctypehtml|<html", start) and b"<opencv_storage" not in start:
            raise ModelError("it is an HTML page; download the raw file instead of the page that shows it")
        if start.startswith(b"{"):
            return decode_json(content)
        if start.startswith(b"<"):
            return decode_xml(content, derive_label(path))
        raise ModelError(f"it is neither an XML nor a JSON model; it starts with {content[:24]!r}")
    except ModelError as error:
        raise ModelError(f"cannot load the model {source}: {error}") from error


def write_cascade(cascade: Cascade, path: PathLike) -> None:
    """Write `cascade` atomically, in the format that the extension of `path` names."""
    name = Path(path).name.lower()
    uncompressed_name = name.removesuffix(".gz")
    if not uncompressed_name.endswith((".json", ".xml")):
        raise ParameterError(f"cannot save the model as {path}: the name must end in .json, .xml, .json.gz or .xml.gz")
    try:
        content = encode_xml(cascade) if uncompressed_name.endswith(".xml") else encode_json(cascade)
        _check_size(content)
    except ModelError as error:
        raise ModelError(f"cannot save the model as {path}: {error}") from error
    write_atomically(path, content if name == uncompressed_name else gzip.compress(content, mtime=0))
