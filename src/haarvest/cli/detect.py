"""`haarvest detect`."""

import dataclasses
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import typer

from haarvest.cli.console import print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelsOption, SchedulerOption, add_detector_flags
from haarvest.errors import ImageError, OutputError, ParameterError
from haarvest.files import refuse_overwriting_inputs
lazy from haarvest.boxes import Detections
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.cascade.json_format import encode_json
lazy from haarvest.cli.inputs import ImageInputs, PathNamer
lazy from haarvest.cli.journal import open_journal, remove_partial_files
lazy from haarvest.cli.results import (
    Record,
    deserialize_detections,
    is_device,
    open_output,
    serialize_detections,
    write_records,
)
lazy from haarvest.datasets.coco import write_coco
lazy from haarvest.datasets.records import AnnotatedImage
lazy from haarvest.datasets.writing import write_annotations
lazy from haarvest.detection.batch import ImageResult, detect_many
lazy from haarvest.detection.detector import Detector
lazy from haarvest.imaging.files import IMAGE_SUFFIXES, write_image
lazy from haarvest.reports.drawing import crop_detection, draw_detections
lazy from haarvest.skin.prefilter import compute_search_mask

OutputFormat = Literal["table", "jsonl", "csv", "coco", "yolo", "voc"]

_FORMAT_OF_SUFFIX: dict[str, OutputFormat] = {".csv": "csv", ".json": "coco", ".txt": "table"}
_FORMAT_HELP = "table, jsonl, csv, coco, yolo or voc. By default table, or what the extension of --output implies."
_BOX_COLUMNS = ("label", "confidence", "x0", "y0", "x1", "y1")
_JOURNAL_SUFFIX = ".haarvest-journal"


@dataclasses.dataclass(frozen=True)
class _ImageWriter:
    """Writes the files of --draw and --crop, in the worker that holds the pixels."""

    namer: PathNamer
    draw_directory: Path | None
    crop_directory: Path | None

    def __call__(self, path: Any, pixels: Any, detections: Detections) -> None:
        name = PurePosixPath(self.namer.get_name(path))
        if name.suffix.lower() not in IMAGE_SUFFIXES:
            name = PurePosixPath(f"{name}.png")
        if self.draw_directory:
            write_image(self.draw_directory / name, draw_detections(pixels, detections))
        if self.crop_directory:
            for index, detection in enumerate(detections):
                crop_path = self.crop_directory / name.with_stem(f"{name.stem}_{index}")
                write_image(crop_path, crop_detection(pixels, detection))


def _find_crop_source(name: str) -> str:
    """Return the name of the image that has a crop called `name`, or "" if no crop has such a name."""
    match = re.fullmatch(r"(.*)_\d+(\.\w+)", name, re.DOTALL)
    return match[1] + match[2] if match else ""


def _create_image_writer(inputs: ImageInputs, draw: Path | None, crop: Path | None) -> _ImageWriter | None:
    if draw and crop and draw.resolve() == crop.resolve():
        raise ParameterError(f"--draw and --crop must be different directories, but both are {draw}")
    if draw:
        inputs.prepare_mirror(draw)
    if crop:
        inputs.prepare_mirror(crop, _find_crop_source)
    return _ImageWriter(inputs.namer, draw and draw.absolute(), crop and crop.absolute()) if draw or crop else None


def _locate_journal(output: Path | None, output_format: OutputFormat) -> Path | None:
    """Return the journal's path, or `None` if the output is a stream. Refuse an output of the wrong kind."""
    if output_format in ("yolo", "voc"):
        if output is None:
            raise ParameterError(f"--format {output_format} writes one file per image: pass --output DIRECTORY")
        return output / _JOURNAL_SUFFIX
    if output is None or is_device(output):
        return None
    if output.is_dir():
        raise OutputError(f"cannot write {output}: it is a directory, and the {output_format} format is one file")
    if output.suffix.lower() in IMAGE_SUFFIXES:
        raise ParameterError(f"--output {output} has an image's extension, but results are text; see --draw")
    return output.with_name(output.name + _JOURNAL_SUFFIX)


def _convert_to_records(results: Iterable[ImageResult]) -> Iterator[Record]:
    for image, detections, size, error in results:
        if error is None:
            yield {"image": str(image), "size": size, "detections": serialize_detections(detections)}
        else:
            print_message(f"error: {error}" if str(image) in error else f"error: {image}: {error}")
            yield {"image": str(image), "error": error}


def _count_records(records: Iterable[Record], counts: Counter[str]) -> Iterator[Record]:
    for record in records:
        counts["failure" if "error" in record else "image"] += 1
        counts["detection"] += len(record.get("detections", ()))
        yield record


def _write_results(
    records: Iterable[Record], output_format: OutputFormat, output: Path | None, namer: PathNamer, has_angles: bool
) -> None:
    images = (
        AnnotatedImage(
            namer.get_name(record["image"]),
            tuple(record["size"]),
            deserialize_detections(record["detections"]),
            Path(record["image"]).absolute(),
        )
        for record in records
        if "error" not in record
    )
    if output_format == "yolo" or output_format == "voc":
        write_annotations(output_format, output, images)
        return
    with open_output(output) as stream:
        if output_format == "coco":
            write_coco(images, stream)
        elif output_format == "table":
            write_records(records, "table", [*_BOX_COLUMNS, *["angle"] * has_angles, "image"], stream)
        else:
            records = ({name: value for name, value in record.items() if name != "size"} for record in records)
            write_records(records, output_format, ["image", *_BOX_COLUMNS, "angle", "error"], stream)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, and directories to search recursively.")],
    model: ModelsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The result file; a directory for yolo and voc.")
    ] = None,
    output_format: Annotated[
        OutputFormat | None,
        typer.Option("--format", "-f", metavar="FORMAT", help=_FORMAT_HELP),
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Save each image with its boxes.")] = None,
    crop: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Save each detection as an image.")] = None,
    skin_filter: Annotated[bool, typer.Option("--skin-filter", help="Search only near skin-colored pixels.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run with --output.")] = False,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Find objects in images. A file that cannot be read becomes an error record, and the exit status is 1."""
    output = None if output == Path("-") else output
    output_format = output_format or (_FORMAT_OF_SUFFIX.get(output.suffix.lower(), "jsonl") if output else "table")
    journal_path = _locate_journal(output, output_format)
    if resume and journal_path is None:
        raise ParameterError("--resume needs --output with a file or a directory")
    models = model or [DEFAULT_MODEL]
    detectors = [Detector(name, **detector_options) for name in models]

    images = ImageInputs(inputs)
    if output and output.is_file():
        refuse_overwriting_inputs(output, map(resolve_model_path, models))
        refuse_overwriting_inputs(output, inputs)
    image_writer = _create_image_writer(images, draw, crop)
    image_count = sum(1 for _ in images)
    if image_count == 0:
        raise ImageError(f"no image files in {', '.join(map(str, inputs))}")

    paths = iter(images)
    mask_function = compute_search_mask if skin_filter else None
    results = detect_many(detectors, paths, scheduler=scheduler, compute_mask=mask_function, on_detected=image_writer)
    counts: Counter[str] = Counter()

    def write_results(records: Iterable[Record]) -> None:
        has_angles = "rotations" in detector_options
        _write_results(_count_records(records, counts), output_format, output, images.namer, has_angles)

    with closing(results):
        if journal_path is None:
            write_results(_convert_to_records(track_progress(results, "Detecting", image_count)))
        else:
            settings = {
                "--model": [_identify_model(detector) for detector in detectors],
                "detector options": detector_options | {"threads": None},
                "--skin-filter": skin_filter,
                "--draw": draw and str(draw),
                "--crop": crop and str(crop),
                "the inputs' directory": images.namer.root,
            }
            with open_journal(journal_path, settings, resume) as journal:
                finished_count = journal.skip_finished(paths)
                if resume:
                    print_message(f"Resuming after {finished_count:,} of {_format_count(image_count, 'image')}.")
                    remove_partial_files([draw, crop, output])
                journal.extend(_convert_to_records(track_progress(results, "Detecting", image_count, finished_count)))
                write_results(journal.read_records())

    summary = f"{_format_count(counts['detection'], 'detection')} in {_format_count(counts['image'], 'image')}"
    print_message(f"{summary}; {counts['failure']:,} failed." if counts["failure"] else f"{summary}.")
    raise typer.Exit(1 if counts["failure"] else 0)


def _identify_model(detector: Detector) -> str:
    return f"{detector.cascade.label} {hashlib.sha256(encode_json(detector.cascade)).hexdigest()[:12]}"
