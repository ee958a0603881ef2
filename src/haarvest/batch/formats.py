"""The output formats of `detect_files`. A format is a subclass of `Output` and an entry in `OUTPUT_FORMATS`."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar, Literal, cast, get_args, override

from haarvest.batch.counts import write_counts
from haarvest.batch.inputs import ImageInputs
from haarvest.batch.results import (
    Record,
    TextFormat,
    deserialize_detections,
    list_keypoint_columns,
    open_output,
    select_text_format,
    write_records,
)
from haarvest.errors import OutputError, ParameterError
from haarvest.files import PathLike, check_file_writable, write_atomically
from haarvest.imaging.files import IMAGE_SUFFIXES
from haarvest.overwrite import check_output, is_device
lazy from haarvest.datasets.formats.coco import encode_entries, write_entries
lazy from haarvest.datasets.model import LabelledImage, normalize_label
lazy from haarvest.datasets.writing import check_annotation_output, write_annotations

_BOX_COLUMNS = ("label", "confidence", "x0", "y0", "x1", "y1")
_JSON_FIELDS = ("image", "detections", "error")
_JOURNAL_SUFFIX = ".haarvest-journal"


@dataclasses.dataclass(frozen=True)
class Output(abc.ABC):
    """The results of `images` in one file, or on standard output if `path` is `None`."""

    is_directory: ClassVar[bool] = False

    path: Path | None
    images: ImageInputs
    has_angles: bool
    keypoint_count: int
    labels: tuple[str, ...]

    @property
    def journal_path(self) -> Path | None:
        """The journal's path, or `None` for a stream, which cannot be resumed."""
        if self.path is None or is_device(self.path):
            return None
        return self.path / _JOURNAL_SUFFIX if self.is_directory else Path(f"{self.path}{_JOURNAL_SUFFIX}")

    @property
    def annotation_names(self) -> list[str]:
        """`labels` as the annotation formats write them."""
        return list(dict.fromkeys(map(normalize_label, self.labels)))

    def check(self, model_paths: Iterable[Path]) -> None:
        """Raise the error that writing would raise after the run."""
        check_output(self.path, "detect", [*model_paths, *self.images.arguments])

    @abc.abstractmethod
    def write(self, records: Iterable[Record]) -> None:
        """Write `records` as they arrive."""

    def convert_to_images(self, records: Iterable[Record]) -> Iterator[LabelledImage]:
        """Yield the records without an error, for the writers of `haarvest.datasets`."""
        for record in records:
            if "error" not in record:
                path, detections = Path(record["image"]), deserialize_detections(record["detections"])
                yield LabelledImage.from_detections(
                    self.images.namer.get_name(path), tuple(record["size"]), detections, path.absolute()
                )


class _TableOutput(Output):
    @override
    def write(self, records: Iterable[Record]) -> None:
        with open_output(self.path) as stream:
            write_records(records, "table", [*_BOX_COLUMNS, *["angle"] * self.has_angles, "image"], stream, self.labels)


class _JsonLinesOutput(Output):
    @override
    def write(self, records: Iterable[Record]) -> None:
        rows = ({name: value for name, value in row.items() if name in _JSON_FIELDS} for row in records)
        with open_output(self.path) as stream:
            write_records(rows, "jsonl", (), stream, self.labels)


class _CsvOutput(Output):
    @override
    def write(self, records: Iterable[Record]) -> None:
        columns = ["image", *_BOX_COLUMNS, "angle", "error", *list_keypoint_columns(self.keypoint_count)]
        with open_output(self.path) as stream:
            write_records(records, "csv", columns, stream)


@dataclasses.dataclass(frozen=True)
class _CountOutput(Output):
    text_format: TextFormat

    @override
    def write(self, records: Iterable[Record]) -> None:
        with open_output(self.path) as stream:
            write_counts(records, self.text_format, self.labels, stream)


class _CocoOutput(Output):
    @override
    def write(self, records: Iterable[Record]) -> None:
        with open_output(self.path) as stream:
            category_ids = {name: index for index, name in enumerate(self.annotation_names, 1)}
            entries = (encode_entries(image, category_ids) for image in self.convert_to_images(records))
            write_entries(entries, category_ids, stream)


class _YoloOutput(Output):
    is_directory = True
    format: ClassVar[Literal["yolo", "voc"]] = "yolo"
    path: Path

    @override
    def check(self, model_paths: Iterable[Path]) -> None:
        check_file_writable(self.path / _JOURNAL_SUFFIX)
        check_annotation_output(self.format, self.path, map(self.images.namer.get_name, self.images))

    @override
    def write(self, records: Iterable[Record]) -> None:
        if self.format == "yolo" and not (names_path := self.path / "classes.txt").exists():
            write_atomically(names_path, "".join(f"{name}\n" for name in self.annotation_names))
        write_annotations(self.format, self.path, self.convert_to_images(records))


class _VocOutput(_YoloOutput):
    format = "voc"


OUTPUT_FORMATS: dict[str, type[Output]] = {
    "table": _TableOutput,
    "jsonl": _JsonLinesOutput,
    "csv": _CsvOutput,
    "coco": _CocoOutput,
    "yolo": _YoloOutput,
    "voc": _VocOutput,
}


def create_output(
    output: PathLike | None,
    format: str | None,
    images: ImageInputs,
    has_angles: bool,
    keypoint_count: int,
    labels: tuple[str, ...],
    count: bool,
) -> Output:
    """Return the output for these parameters of `detect_files`, or raise an error for a path of the wrong kind."""
    path = None if output is None else Path(output)
    format = format or ("coco" if path and path.name.lower().endswith(".json") else select_text_format(path))
    if format not in OUTPUT_FORMATS:
        raise ParameterError(f"format={format!r} must be one of {', '.join(OUTPUT_FORMATS)}")
    if count and format not in get_args(TextFormat.__value__):
        raise ParameterError(f"`count` needs `format` to be table, jsonl or csv, not {format}")
    if OUTPUT_FORMATS[format].is_directory:
        if path is None:
            raise ParameterError(f"format={format!r} writes one file per image: pass output=DIRECTORY")
    elif path is not None and not is_device(path):
        if str(output).endswith(("/", os.sep)):
            raise ParameterError(f"{output} names a directory, but `output` is one file")
        if path.is_dir():
            raise OutputError(f"cannot write {path}: it is a directory, and the {format} format is one file")
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise ParameterError(f"output={str(path)!r} has an image's extension, but results are text; see `draw`")
    if count:
        return _CountOutput(path, images, has_angles, keypoint_count, labels, cast("TextFormat", format))
    return OUTPUT_FORMATS[format](path, images, has_angles, keypoint_count, labels)
