"""`haarvest detect`."""

from pathlib import Path
from typing import Annotated, Literal
lazy import mimetypes

import typer

from haarvest.batch.formats import OUTPUT_FORMATS
from haarvest.cli.console import exit_with_summary, print_message
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import (
    DEFAULT_MODEL,
    DetectorOptions,
    ModelsOption,
    SchedulerOption,
    SkinFilterOption,
    add_detector_flags,
)
from haarvest.text import format_count
lazy from haarvest.batch.detect import detect_files
lazy from haarvest.batch.images import ImageResult

OutputFormat = Literal[*OUTPUT_FORMATS]  # type: ignore[valid-type]

_FORMAT_HELP = f"{', '.join(OUTPUT_FORMATS)}. By default table, or what the extension of --output implies."


def _suggest_usage(path: str) -> str:
    """Return a hint for an input whose extension belongs to another argument or command, or ""."""
    if path.lower().removesuffix(".gz").endswith((".json", ".xml")):
        return ". Pass a model with --model"
    is_video = (mimetypes.guess_file_type(path)[0] or "").startswith("video/")
    return ". For a video, use `haarvest track`" if is_video else ""


def _print_failure(result: ImageResult) -> None:
    if result.error is not None:
        name = str(result.image)
        print_message(f"error: {'' if name in result.error else f'{name}: '}{result.error}{_suggest_usage(name)}")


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
    count: Annotated[
        bool, typer.Option("--count", help="Write the number of objects per image and class instead of their boxes.")
    ] = False,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Save each image with its boxes. For one image, also a file name."),
    ] = None,
    crop: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Save each detection as an image.")] = None,
    crop_margin: Annotated[
        float, typer.Option(metavar="FRACTION", help="Enlarge each side of a crop by this fraction of its size.")
    ] = 0,
    crop_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="Make each crop a square with this side, without distortion.")
    ] = None,
    align: Annotated[
        bool, typer.Option("--align", help="Align each crop by its five face keypoints, as ArcFace does; 112x112.")
    ] = False,
    skin_filter: SkinFilterOption = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an interrupted run with --output; fail if it cannot be.")
    ] = False,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Find objects in images. A file that cannot be read becomes an error record, and the exit status is 1."""
    output = None if output in ("", "-") else output
    summary = detect_files(
        inputs,
        model or DEFAULT_MODEL,
        output=output,
        format=output_format,
        count=count,
        draw=draw,
        crop=crop,
        crop_margin=crop_margin,
        crop_size=crop_size,
        align=align,
        skin_filter=skin_filter,
        resume=resume,
        scheduler=scheduler,
        on_result=_print_failure,
        monitor=ConsoleMonitor(),
        **detector_options,
    )
    if summary.image_count and (names := ", ".join(str(Path(path)) for path in (output, draw, crop) if path)):
        print_message(f"Wrote {names}")
    counts = f"{format_count(summary.detection_count, 'detection')} in {format_count(summary.image_count, 'image')}"
    exit_with_summary(counts, summary.failure_count)
