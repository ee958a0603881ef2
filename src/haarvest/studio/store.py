"""`LabelStore`: the labels of one class, kept in a COCO file that is replaced atomically on every change.

The data set reader skips missing images and corrects boxes. The store reads its own file strictly instead,
because whatever it dropped would be lost at the next save.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from haarvest.errors import DatasetError, OutputError
from haarvest.files import write_atomically
from haarvest.studio.frames import Orientation
from haarvest.studio.labels import COORDINATE_DIGITS, Box, BoxKind, HeldOutSplit, ImageLabels

FORMAT_VERSION = "1"
# The image directory, relative to haarvest-studio/LABEL/labels.json.
_IMAGE_PREFIX = "../../"

type LabelsByName = Mapping[str, ImageLabels]
type _Bbox = tuple[float, float, float, float]


class _Info(msgspec.Struct):
    description: str
    version: str


class _Category(msgspec.Struct):
    id: int
    name: str


class _Image(msgspec.Struct, omit_defaults=True, gc=False):
    id: int
    file_name: str
    width: int
    height: int
    is_complete: bool
    rejected_bboxes: tuple[_Bbox, ...] = ()
    orientation: Orientation | None = None
    split: HeldOutSplit | None = None
    is_imported: bool = False


class _Annotation(msgspec.Struct, omit_defaults=True, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: _Bbox
    area: float
    iscrowd: int
    difficult: int = 0
    keypoints: tuple[float, ...] = ()


class _Document(msgspec.Struct):
    info: _Info
    categories: tuple[_Category]
    images: list[_Image]
    annotations: list[_Annotation]


def _convert_to_bbox(box: Box) -> _Bbox:
    x0, y0, x1, y1 = box.xyxy
    return x0, y0, round(x1 - x0, COORDINATE_DIGITS), round(y1 - y0, COORDINATE_DIGITS)


def _convert_to_box(bbox: _Bbox, kind: BoxKind, difficult: int = 0, keypoints: tuple[float, ...] = ()) -> Box:
    x, y, width, height = bbox
    triples = itertools.batched(keypoints, 3, strict=False)
    points = tuple((triple[0], triple[1]) if any(triple[2:]) else None for triple in triples)
    return Box((x, y, x + width, y + height), kind, bool(difficult), points)


def _create_annotation(annotation_id: int, image_id: int, box: Box) -> _Annotation:
    bbox = _convert_to_bbox(box)
    entry = _Annotation(annotation_id, image_id, 1, bbox, round(bbox[2] * bbox[3]), int(box.kind == "ignored"))
    entry.difficult = int(box.is_difficult)
    if box.keypoints:
        entry.keypoints = tuple(value for point in box.keypoints for value in ((*point, 2) if point else (0, 0, 0)))
    return entry


def _encode_labels(labels_by_name: LabelsByName, label: str) -> bytes:
    document = _Document(_Info("haarvest studio", FORMAT_VERSION), (_Category(1, label),), [], [])
    for image_id, (name, labels) in enumerate(labels_by_name.items(), 1):
        rejected = tuple(_convert_to_bbox(box) for box in labels.boxes if box.kind == "rejected")
        image = _Image(image_id, _IMAGE_PREFIX + name, labels.size[0], labels.size[1], labels.is_complete, rejected)
        image.orientation, image.split, image.is_imported = labels.orientation, labels.split, labels.is_imported
        document.images.append(image)
        for box in labels.boxes:
            if box.kind != "rejected":
                document.annotations.append(_create_annotation(len(document.annotations) + 1, image_id, box))
    return msgspec.json.encode(document) + b"\n"


def _read_labels(path: Path) -> LabelsByName:
    try:
        document = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Document)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DatasetError(f"{path} is not a studio label file: {error}. Repair it or move it away") from error
    if document.info.version != FORMAT_VERSION:
        raise DatasetError(f"{path} has the format version {document.info.version!r}; expected {FORMAT_VERSION!r}")
    boxes_by_id = defaultdict(list)
    for entry in document.annotations:
        kind: BoxKind = "ignored" if entry.iscrowd else "object"
        boxes_by_id[entry.image_id].append(_convert_to_box(entry.bbox, kind, entry.difficult, entry.keypoints))
    labels_by_name = {}
    for image in document.images:
        if (name := image.file_name.removeprefix(_IMAGE_PREFIX)) in labels_by_name:
            raise DatasetError(f"{path} lists the image {image.file_name} twice")
        boxes = (*boxes_by_id.pop(image.id, ()), *(_convert_to_box(bbox, "rejected") for bbox in image.rejected_bboxes))
        labels_by_name[name] = ImageLabels(
            (image.width, image.height), boxes, image.is_complete, image.orientation, image.split, image.is_imported
        )
    if boxes_by_id:
        raise DatasetError(f"{path} has an annotation whose image_id {min(boxes_by_id)} is not in images")
    return labels_by_name


class LabelStore:
    """Labels by image name. `labels` is an immutable snapshot that always equals a saved file.

    Attributes:
        revision: Increases by one with each change of `labels`.
    """

    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self.label = label
        self.labels: LabelsByName = {}
        self.revision = 0
        self._lock = threading.Lock()
        self._signature: tuple[int, int] | None = None
        self._reload_if_changed()

    def update_labels(self, compute_changes: Callable[[LabelsByName], LabelsByName]) -> int:
        """Save the entries that `compute_changes(labels)` returns, and return the new revision.

        If the save fails, it raises `OutputError` and nothing changes.
        """
        with self._lock:
            self._reload_if_changed()
            labels_by_name = {**self.labels, **compute_changes(self.labels)}
            labels_by_name = {name: labels for name, labels in labels_by_name.items() if not labels.is_empty}
            self.check_directory()
            write_atomically(self.path, _encode_labels(labels_by_name, self.label), create_parents=False)
            self.labels, self._signature = labels_by_name, self._read_signature()
            self.revision += 1
            return self.revision

    def check_directory(self) -> None:
        """Raise `OutputError` if the file's directory is missing. Creating it would separate labels from images."""
        if not self.path.parent.is_dir():
            raise OutputError(
                f"the directory {self.path.parent} is missing; move it back, or restart the studio at its new path"
            )

    def _read_signature(self) -> tuple[int, int] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _reload_if_changed(self) -> None:
        """Adopt changes by another program, such as a version control system, instead of overwriting them."""
        signature = self._read_signature()
        if signature not in (None, self._signature):
            self.labels, self._signature = _read_labels(self.path), signature
            self.revision += 1
