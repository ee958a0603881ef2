"""COCO JSON: one file with `images`, `annotations` and `categories`. `iscrowd` marks an ignored region."""

import itertools
import json
import math
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.builder import MAX_COORDINATE, Annotation, DatasetBuilder, ImageBuilder, check_keypoint_count
from haarvest.datasets.formats.base import AnnotationFormat
from haarvest.datasets.model import DEFAULT_LABEL, Dataset, LabelledImage, SplitName
from haarvest.datasets.parsing import ParseError, is_true, read_text
from haarvest.datasets.paths import FileFinder
from haarvest.datasets.splits import Split, get_file_split, parse_split_name, select_members
from haarvest.files import open_atomically

# The version of the fields that haarvest adds to COCO: `path`, `is_complete`, `is_crop`, `split`, `rejected_bboxes`,
# `orientation` and `is_imported` of an image, and `difficult` of an annotation.
FORMAT_VERSION = "1"
COORDINATE_DIGITS = 2
_MAX_BUFFER_SIZE = 2**24
# Python writes a byte of a file name that is not UTF-8 as a lone surrogate, which msgspec refuses. The other
# alternatives consume an escaped backslash and a surrogate pair.
_UNDECODABLE_BYTE_PATTERN = re.compile(r"\\(?:\\|ud[89ab]..\\u|udc([89a-f][0-9a-f]))")

type _Id = int | str | float
type Entries = tuple[str, list[str]]
"""The JSON objects of an image and of its annotations, each without its opening brace and its ids."""


class _Image(msgspec.Struct):
    id: _Id
    file_name: str
    width: float | None = None
    height: float | None = None
    path: str | None = None
    is_complete: bool = True
    is_crop: bool = False
    split: Any = None
    rejected_bboxes: list[tuple[float, float, float, float]] = []


class _Annotation(msgspec.Struct):
    image_id: _Id
    bbox: tuple[float, float, float, float]
    category_id: _Id | None = None
    iscrowd: bool | float | None = False
    ignore: bool | float | None = False
    difficult: Any = False
    score: Any = None
    keypoints: list[float] | None = None


class _ImageReference(msgspec.Struct):
    image_id: _Id


class _Category(msgspec.Struct):
    id: _Id
    name: str | int


class _Document(msgspec.Struct):
    """Entries stay undecoded, so that each invalid one is reported with its line."""

    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw]
    categories: list[_Category] | None = None


class _OwnImage(_Image):
    width: int = 0
    height: int = 0
    split: SplitName | None = None
    orientation: Annotated[int, msgspec.Meta(ge=1, le=8)] | None = None
    is_imported: bool = False


class _Info(msgspec.Struct):
    version: str


class _OwnDocument(msgspec.Struct):
    """A file of one class that `write_entries` wrote. Any invalid entry makes all of it invalid."""

    info: _Info
    categories: tuple[_Category]
    images: list[_OwnImage]
    annotations: list[_Annotation]


def _is_coco(path: Path) -> bool:
    if not (text := read_text(path)):
        raise ParseError.create(path, None, "is empty")
    return '"file_name"' in text and ('"images"' in text or '"bbox"' in text)


def read_coco_verbatim(path: Path) -> list[LabelledImage]:
    """Read every entry of a file of one class that `write_entries` wrote, or raise `ParseError`.

    Unlike `read_coco`, it opens no image and corrects no box, so writing the result loses nothing.
    """
    try:
        document = msgspec.json.decode(read_text(path), type=_OwnDocument)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ParseError.create(path, None, f"is not a valid label file: {error}. Repair it or move it away") from error
    if document.info.version != FORMAT_VERSION:
        message = f"has the format version {document.info.version!r}; expected {FORMAT_VERSION!r}"
        raise ParseError.create(path, None, message)
    groups = defaultdict(list)
    for entry in document.annotations:
        groups[entry.image_id].append(_convert_annotation(entry, DEFAULT_LABEL, path, None))
    images: dict[str, LabelledImage] = {}
    for image in document.images:
        if image.file_name in images:
            raise ParseError.create(path, None, f"lists the image {image.file_name} twice")
        if min(image.width, image.height) < 1:
            raise ParseError.create(path, None, f"has no width or height for the image {image.file_name}")
        boxes = groups.pop(image.id, [])
        builder = ImageBuilder(None, (image.width, image.height), image.is_crop, image.is_complete, image.split)
        builder.objects = [box for box in boxes if not box.is_ignored]
        builder.ignored = [box.xyxy for box in boxes if box.is_ignored]
        builder.rejected = [(x, y, x + w, y + h) for x, y, w, h in image.rejected_bboxes]
        coordinates = itertools.chain(*[box.xyxy for box in boxes], *builder.rejected)
        if max(map(abs, coordinates), default=0) >= MAX_COORDINATE:
            raise ParseError.create(path, None, f"has a coordinate beyond {MAX_COORDINATE:g} in {image.file_name}")
        images[image.file_name] = builder.build(
            name=image.file_name, orientation=image.orientation, is_imported=image.is_imported
        )
    if groups:
        raise ParseError.create(path, None, f"has an annotation whose image_id {next(iter(groups))} is not in images")
    return list(images.values())


def read_coco(path: Path, split: Split | None = None) -> Dataset:
    """Read the images of `split` in the COCO file at `path`; all of them if none has a held-out `split` key."""
    content = _hide_undecodable_bytes(read_text(path)).encode()
    try:
        document = msgspec.json.decode(content, type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _locate_error(path, content, error) from error
    builder, finder = DatasetBuilder(), FileFinder()
    annotations, incomplete_ids = _group_annotations(document, content, path, builder)
    directories = _list_image_directories(path)
    image_decoder = msgspec.json.Decoder(_Image, strict=False)
    images: dict[str, tuple[int, _Image]] = {}
    for line, raw in _number_lines(document.images, content):
        try:
            image = image_decoder.decode(raw)
        except msgspec.DecodeError as error:
            builder.report(path, line, f"invalid image entry: {error}")
            continue
        image.file_name, image.path = (_restore_undecodable_bytes(name or "") for name in (image.file_name, image.path))
        other = images.setdefault(_normalize_id(image.id), (line, image))[1]
        if other.file_name != image.file_name:
            raise ParseError.create(path, line, f"{other.file_name} and {image.file_name} have the same id {image.id}")
    for image_id, split_name in _select_images(images, split).items():
        (line, image), boxes = images[image_id], annotations.get(image_id, [])
        exact_path = path.parent / image.path if image.path else None
        is_exact = exact_path and exact_path.is_file()
        image_path = exact_path if is_exact else finder.find_reference(image.file_name, directories)
        if image_path is None:
            builder.report(path, line, f"the image {image.file_name} does not exist")
        elif entry := builder.add_image(image_path, path, line, (image.width or 0, image.height or 0)):
            entry.is_complete &= image.is_complete and image_id not in incomplete_ids
            entry.is_crop, entry.split = image.is_crop, split_name
            builder.add_annotations(entry, path, boxes)
            builder.add_rejected(entry, [(x, y, x + w, y + h) for x, y, w, h in image.rejected_bboxes])
    for image_id, boxes in annotations.items():
        if image_id not in images:
            builder.report(path, boxes[0].line, f"image_id {image_id} is not in images")
    return builder.build("coco", [path])


def _select_images(images: dict[str, tuple[int, _Image]], split: Split | None) -> dict[str, SplitName | None]:
    """Return the split name of each image id of `split`. Training also reads the images without a split."""
    names = {key: parse_split_name(str(image.split)) if image.split else None for key, (_, image) in images.items()}
    held_out: dict[SplitName, list[str]] = {
        name: [key for key in names if names[key] == name] for name in set(names.values()) if name and name != "train"
    }
    return {key: names[key] for key in select_members(names, held_out, split)}


def _locate_error(path: Path, content: bytes, error: Exception) -> ParseError:
    """Replace the byte offset of a syntax error, such as Python's `NaN`, by the line and the text there."""
    if not (match := re.fullmatch(r"(.*) \(byte (\d+)\)", str(error))):
        return ParseError.create(path, None, f"is not a COCO file: {error}")
    offset = int(match[2])
    excerpt = content[offset : offset + 20].decode(errors="ignore")
    return ParseError.create(
        path, content.count(b"\n", 0, offset) + 1, f"is not a COCO file: {match[1]} at {excerpt!r}"
    )


def _hide_undecodable_bytes(text: str) -> str:
    """Replace the escape of each undecodable byte by its value after a NUL, which no file name contains."""
    return _UNDECODABLE_BYTE_PATTERN.sub(lambda match: rf"\u0000\u00{match[1]}" if match[1] else match[0], text)


def _restore_undecodable_bytes(name: str) -> str:
    return re.sub("\0([\x80-\xff])", lambda match: chr(0xDC00 + ord(match[1])), name)


def _normalize_id(value: _Id | None) -> str:
    """Return one key for 1, 1.0 and "1"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _number_lines(entries: list[msgspec.Raw], content: bytes) -> Iterator[tuple[int, bytes]]:
    line, offset = 1, 0
    for entry in map(bytes, entries):
        start = content.find(entry, offset)
        line += content.count(b"\n", offset, start)
        offset = start
        yield line, entry


def _group_annotations(
    document: _Document, content: bytes, path: Path, builder: DatasetBuilder
) -> tuple[dict[str, list[Annotation]], set[str]]:
    """Return the annotations by image id, and the ids of the images that have an invalid annotation."""
    names = {_normalize_id(category.id): str(category.name).strip() for category in document.categories or ()}
    decoder = msgspec.json.Decoder(_Annotation, strict=False)
    groups: dict[str, list[Annotation]] = defaultdict(list)
    incomplete_ids = set()
    for index, (line, raw) in enumerate(_number_lines(document.annotations, content)):
        try:
            entry = decoder.decode(raw)
        except msgspec.DecodeError as error:
            builder.report(path, line, f"annotations[{index}] is invalid: {error}")
            try:
                incomplete_ids.add(_normalize_id(msgspec.json.decode(raw, type=_ImageReference).image_id))
            except msgspec.DecodeError:
                raise ParseError.create(path, line, f"annotations[{index}] has no valid image_id") from error
            continue
        category_id = _normalize_id(entry.category_id)
        label = names.get(category_id, DEFAULT_LABEL if entry.category_id is None else category_id)
        annotation = _convert_annotation(entry, label, path, line)
        if names and category_id not in names and not annotation.is_ignored:
            message = f"annotations[{index}] has the unknown category_id {category_id}; treated as an ignored region"
            builder.report(path, line, message)
            annotation = annotation._replace(is_ignored=True)
        groups[_normalize_id(entry.image_id)].append(annotation)
    return groups, incomplete_ids


def _convert_annotation(entry: _Annotation, label: str, path: Path, line: int | None) -> Annotation:
    x, y, width, height = entry.bbox
    points: Sequence[Sequence[float]] = ()
    if values := entry.keypoints:
        check_keypoint_count(len(values) // 3, path, line)
        points = [values[i : i + 2] if values[i + 2] else (math.nan, math.nan) for i in range(0, len(values) - 2, 3)]
    confidence = entry.score if isinstance(entry.score, int | float) else None
    is_ignored, is_difficult = bool(entry.iscrowd or entry.ignore), is_true(entry.difficult)
    return Annotation(line, (x, y, x + width, y + height), label, is_ignored, points, is_difficult, confidence)


def _list_image_directories(path: Path) -> list[Path]:
    """Return where the images of annotations/instances_val2017.json can be, the most specific directory first."""
    roots = [path.parent, path.parent.resolve().parent]
    subsets = filter(None, dict.fromkeys([path.stem.rpartition("_")[2], get_file_split(path.name)]))
    names = [*(parent + subset for subset in subsets for parent in ("", "images/")), "", "images", "data", "JPEGImages"]
    directory_finder = FileFinder(Path.is_dir)
    return list(filter(None, (directory_finder.find_exact(name, root) for root in roots for name in names)))


def write_coco(images: Iterable[LabelledImage], stream: IO[str]) -> None:
    """Write `images` to `stream` as one COCO document."""
    category_ids: dict[str, int] = {}
    write_entries((encode_entries(image, category_ids) for image in images), category_ids, stream)


def _write_file(images: Iterable[LabelledImage], path: Path, _overwrite: bool) -> None:
    with open_atomically(path, "w", encoding="utf-8", newline="\n") as stream:
        write_coco(images, stream)


def write_entries(
    entries: Iterable[Entries], category_ids: dict[str, int], stream: IO[str], description: str = "haarvest"
) -> None:
    """Number `entries` and write one per line. Annotations are buffered in a temporary file, so memory is constant."""
    annotation_count = 0
    stream.write(f'{{"info": {json.dumps({"description": description, "version": FORMAT_VERSION})},\n"images": [')
    with tempfile.SpooledTemporaryFile(_MAX_BUFFER_SIZE, "w+", encoding="utf-8") as spool:
        for image_id, (image, annotations) in enumerate(entries, 1):
            stream.write(f'{"," * (image_id > 1)}\n{{"id": {image_id}, {image}')
            lines = [
                f'{"," * (number > 1)}\n{{"id": {number}, "image_id": {image_id}, {annotation}'
                for number, annotation in enumerate(annotations, annotation_count + 1)
            ]
            spool.write("".join(lines))
            annotation_count += len(lines)
        stream.write('\n],\n"annotations": [')
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    stream.write(f'\n],\n"categories": {json.dumps(categories)}}}\n')


def encode_entries(image: LabelledImage, category_ids: dict[str, int]) -> Entries:
    """Encode one image and its annotations, and add their new classes to `category_ids`."""
    entry = {"file_name": image.name, "width": image.size[0], "height": image.size[1]}
    if image.path is not None:
        entry["path"] = str(image.path)
    if not image.is_complete:
        entry["is_complete"] = False
    optional = {
        "is_crop": image.is_crop,
        "split": image.split,
        "rejected_bboxes": _convert_to_bboxes(image.rejected),
        "orientation": image.orientation,
        "is_imported": image.is_imported,
    }
    entry |= {key: value for key, value in optional.items() if value}
    # msgspec is faster than `json`, but refuses the lone surrogates that a file name can have.
    annotations = map(msgspec.json.encode, _create_annotations(image, category_ids))
    return json.dumps(entry)[1:], [msgspec.json.format(each, indent=0)[1:].decode() for each in annotations]


def _convert_to_bboxes(xyxy: NDArray[np.float32]) -> list[list[float]]:
    """The corners are rounded first, so that x + width restores the rounded x1."""
    scale, bboxes = 10**COORDINATE_DIGITS, []
    for x0, y0, x1, y1 in xyxy.tolist():  # NumPy is slower for the few boxes of one image.
        x, y = round(x0 * scale), round(y0 * scale)
        bboxes.append([x / scale, y / scale, (round(x1 * scale) - x) / scale, (round(y1 * scale) - y) / scale])
    return bboxes


def _create_annotations(image: LabelledImage, category_ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    def create_entry(xywh: list[float], label: str, is_crowd: bool) -> dict[str, Any]:
        category_id = category_ids.setdefault(label, len(category_ids) + 1)
        return {"category_id": category_id, "bbox": xywh, "area": round(xywh[2] * xywh[3], 2), "iscrowd": int(is_crowd)}

    difficult_rows = set(image.difficult_rows)
    for row, (xywh, label) in enumerate(zip(_convert_to_bboxes(image.xyxy), image.labels, strict=True)):
        entry = create_entry(xywh, label, is_crowd=False)
        if row in difficult_rows:
            entry["difficult"] = 1
        if image.confidence is not None and not math.isnan(confidence := image.confidence.item(row)):
            entry["score"] = round(confidence, 6)
        if image.keypoints is not None:
            points = image.keypoints[row].tolist()
            triples = [(0, 0, 0) if math.isnan(x + y) else (round(x, 2), round(y, 2), 2) for x, y in points]
            entry["keypoints"] = [value for triple in triples for value in triple]
            entry["num_keypoints"] = sum(visibility > 0 for _, _, visibility in triples)
        yield entry
    for xywh in _convert_to_bboxes(image.ignored):
        yield create_entry(xywh, next(iter(category_ids), DEFAULT_LABEL), is_crowd=True)


FORMAT = AnnotationFormat(
    "coco", (".json",), lambda path, options: read_coco(path, options.split), _is_coco, _write_file
)
