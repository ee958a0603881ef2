"""`haarvest detect`."""

import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal
lazy import mimetypes

import typer

from haarvest.cli.console import format_count, print_message, track_progress
from haarvest.cli.options import (
    DEFAULT_MODEL,
    DetectorOptions,
    ModelsOption,
    SchedulerOption,
    SkinFilterOption,
    add_detector_flags,
)
from haarvest.cli.outputs import check_output, has_content, is_device, parse_output_file
from haarvest.errors import ImageError, OutputError, ParameterError
from haarvest.files import check_file_writable
lazy from haarvest.batch.image_outputs import ImageOutputs
lazy from haarvest.batch.images import ImageResult, detect_many
lazy from haarvest.batch.inputs import ImageInputs, PathNamer
lazy from haarvest.batch.journal import open_journal, remove_partial_files
lazy from haarvest.batch.results import (
    Record,
    deserialize_detections,
    open_output,
    select_text_format,
    serialize_detections,
    write_records,
)
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.cascade.formats.json_format import encode_json
lazy from haarvest.datasets.formats.coco import write_coco
lazy from haarvest.datasets.records import AnnotatedImage
lazy from haarvest.datasets.writing import check_annotation_output, write_annotations
lazy from haarvest.detection.detector import Detector
lazy from haarvest.imaging.files import IMAGE_SUFFIXES, convert_to_array
lazy from haarvest.skin.prefilter import compute_search_mask

OutputFormat = Literal["table", "jsonl", "csv", "coco", "yolo", "voc"]

_FORMAT_HELP = "table, jsonl, csv, coco, yolo or voc. By default table, or what the extension of --output implies."
_BOX_COLUMNS = ("label", "confidence", "x0", "y0", "x1", "y1")
_JOURNAL_SUFFIX = ".haarvest-journal"
_MAX_CROP_MARGIN = 10


@dataclasses.dataclass(frozen=True)
class _Output:
    """Where and how the results are written. `path` is `None` for standard output."""

    path: Path | None
    format: OutputFormat
    journal_path: Path | None

    @classmethod
    def parse(cls, text: str, output_format: OutputFormat | None) -> _Output:
        """Return the output for the values of --output and --format, or refuse a path of the wrong kind."""
        if output_format in ("yolo", "voc"):
            if text == "-":
                raise ParameterError(f"--format {output_format} writes one file per image: pass --output DIRECTORY")
            return cls(Path(text), output_format, Path(text, _JOURNAL_SUFFIX))
        path = parse_output_file(text)
        output_format = output_format or ("coco" if text.lower().endswith(".json") else select_text_format(path))
        if path is None or is_device(path):
            return cls(path, output_format, None)
        if path.is_dir():
            raise OutputError(f"cannot write {path}: it is a directory, and the {output_format} format is one file")
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise ParameterError(f"--output {path} has an image's extension, but results are text; see --draw")
        return cls(path, output_format, path.with_name(path.name + _JOURNAL_SUFFIX))

    def check(self, images: ImageInputs, model_paths: Iterable[Path]) -> None:
        """Raise an error now if the results could not be written, or if a mistyped input would replace earlier ones."""
        if self.path is None:
            return
        if self.format == "yolo" or self.format == "voc":
            check_file_writable(self.path / _JOURNAL_SUFFIX)
            check_annotation_output(self.format, self.path, map(images.namer.get_name, images))
        else:
            check_output(self.path, "detect", [*model_paths, *images.arguments])
        missing = [path for path in images.arguments if not path.exists()]
        # One missing image among others is an error record, but a missing directory would leave most results out.
        if missing == images.arguments or (missing := [p for p in missing if p.suffix.lower() not in IMAGE_SUFFIXES]):
            for earlier in filter(has_content, filter(None, (self.path, self.journal_path))):
                raise ImageError(f"the input {missing[0]} does not exist, so {earlier} is left unchanged")

    def write(self, records: Iterable[Record], namer: PathNamer, has_angles: bool) -> None:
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
        if self.format == "yolo" or self.format == "voc":
            write_annotations(self.format, self.path, images)
            return
        with open_output(self.path) as stream:
            if self.format == "coco":
                write_coco(images, stream)
            elif self.format == "table":
                write_records(records, "table", [*_BOX_COLUMNS, *["angle"] * has_angles, "image"], stream)
            else:
                fields = ("image", "detections", "error")
                records = ({name: record[name] for name in fields if name in record} for record in records)
                write_records(records, self.format, ["image", *_BOX_COLUMNS, "angle", "error"], stream)


def _suggest_usage(path: str) -> str:
    """Return a hint for an input whose extension belongs to another argument or command, or ""."""
    if path.lower().removesuffix(".gz").endswith((".json", ".xml")):
        return ". Pass a model with --model"
    is_video = (mimetypes.guess_file_type(path)[0] or "").startswith("video/")
    return ". For a video, use `haarvest track`" if is_video else ""


def _convert_to_records(results: Iterable[ImageResult], image_outputs: ImageOutputs) -> Iterator[Record]:
    for image, detections, size, error in results:
        name = str(image)
        if error is None:
            image_outputs.remove_stale_crops(image, len(detections))
            yield {"image": name, "size": size, "detections": serialize_detections(detections)}
        else:
            print_message(f"error: {'' if name in error else f'{name}: '}{error}{_suggest_usage(name)}")
            yield {"image": name, "error": error}


def _count_records(records: Iterable[Record], counts: Counter[str]) -> Iterator[Record]:
    for record in records:
        counts["failure" if "error" in record else "image"] += 1
        counts["detection"] += len(record.get("detections", ()))
        yield record


def _identify_model(detector: Detector) -> str:
    return f"{detector.cascade.label} {hashlib.sha256(encode_json(detector.cascade)).hexdigest()[:12]}"


def _is_readable(path: str) -> bool:
    try:
        convert_to_array(path)
    except ImageError:
        return False
    return True


def _is_current(record: Record, image_outputs: ImageOutputs) -> bool:
    """Return whether an earlier record of an unchanged file can stand for a new one."""
    if "error" in record:
        return not _is_readable(record["image"])
    return image_outputs.are_written(record["image"], len(record["detections"]))


def _describe_settings(
    detectors: Iterable[Detector], options: DetectorOptions, images: ImageInputs, **flags: object
) -> Record:
    """Return what a run must share with the run whose journal it continues."""
    return {
        "--model": [_identify_model(detector) for detector in detectors],
        "detector options": options | {"threads": None},
        **{f"--{name.replace('_', '-')}": value for name, value in flags.items()},
        "the inputs' directory": images.namer.root,
    }


def _print_summary(counts: Counter[str], written_paths: Iterable[Path | None]) -> None:
    if counts["image"] and (names := ", ".join(str(path) for path in written_paths if path)):
        print_message(f"Wrote {names}")
    summary = f"{format_count(counts['detection'], 'detection')} in {format_count(counts['image'], 'image')}"
    print_message(f"{summary}; {counts['failure']:,} failed." if counts["failure"] else f"{summary}.")


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, and directories to search recursively.")],
    model: ModelsOption = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help="The result file; a directory for yolo and voc."),
    ] = None,
    output_format: Annotated[
        OutputFormat | None, typer.Option("--format", "-f", metavar="FORMAT", help=_FORMAT_HELP)
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Save each image with its boxes. For one image, also a file name."),
    ] = None,
    crop: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Save each detection as an image.")] = None,
    crop_margin: Annotated[
        float, typer.Option(metavar="FRACTION", help="Enlarge each side of a crop by this fraction of its size.")
    ] = 0,
    skin_filter: SkinFilterOption = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an interrupted run with --output; fail if it cannot be.")
    ] = False,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Find objects in images. A file that cannot be read becomes an error record, and the exit status is 1."""
    target = _Output.parse(output or "-", output_format)
    if resume and target.journal_path is None:
        raise ParameterError("--resume needs --output with a file or a directory")
    if not 0 <= crop_margin <= _MAX_CROP_MARGIN or (crop_margin and not crop):
        raise ParameterError(f"--crop-margin {crop_margin:g} must be from 0 to {_MAX_CROP_MARGIN}, and needs --crop")
    models = model or [DEFAULT_MODEL]
    detectors = [Detector(name, **detector_options) for name in models]
    images = ImageInputs(inputs)
    image_count = images.count_files()
    target.check(images, map(resolve_model_path, models))
    is_resumed = resume and target.journal_path is not None and has_content(target.journal_path)
    image_outputs = ImageOutputs(images, draw, crop, crop_margin, is_resumed=is_resumed)

    def generate_records(paths: Iterable[Path], finished_count: int) -> Generator[Record]:
        mask_function, writer = compute_search_mask if skin_filter else None, image_outputs.writer
        results = detect_many(detectors, paths, scheduler=scheduler, compute_mask=mask_function, on_detected=writer)
        with closing(results):
            tracked = track_progress(results, "Detecting", image_count, finished_count)
            yield from _convert_to_records(tracked, image_outputs)

    counts: Counter[str] = Counter()
    has_angles = any(detector.options.rotations is not None for detector in detectors)
    if target.path is None or target.journal_path is None:
        with closing(generate_records(images, 0)) as records:
            target.write(_count_records(records, counts), images.namer, has_angles)
    else:
        flags = {"draw": draw and str(draw), "crop": crop and str(crop), "crop_margin": crop_margin or None}
        settings = _describe_settings(detectors, detector_options, images, skin_filter=skin_filter, **flags)
        is_current = functools.partial(_is_current, image_outputs=image_outputs)
        with open_journal(target.journal_path, settings, images, is_current, must_resume=resume) as journal:
            if resume or journal.finished_count:
                print_message(f"Resuming after {journal.finished_count:,} of {format_count(image_count, 'image')}.")
                remove_partial_files([draw, crop, target.path])
            with closing(generate_records(journal.remaining_paths, journal.finished_count)) as records:
                journal.extend(records)
            if has_content(target.path) and all("error" in record for record in journal.read_records()):
                print_message(f"No image could be read, so {target.path} is left unchanged.")
                counts["failure"] = image_count
            else:
                target.write(_count_records(journal.read_records(), counts), images.namer, has_angles)
    _print_summary(counts, [target.path, draw, crop])
    raise typer.Exit(1 if counts["failure"] else 0)
