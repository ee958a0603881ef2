"""`haarvest redact`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelOption, SchedulerOption, add_detector_flags
from haarvest.errors import ParameterError
lazy from haarvest.video.redaction import RedactionResult, Redactor


@add_detector_flags
def run(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, a video, or a directory of both.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The redacted file; for a directory, a new or empty directory.")
    ],
    model: ModelOption = DEFAULT_MODEL,
    margin: Annotated[float, typer.Option(help="Enlarge each side of a box by this fraction of its size.")] = 0.3,
    color: Annotated[str, typer.Option(help="The fill, as a CSS color.")] = "black",
    scan_period: Annotated[int, typer.Option(help="In video, spread each full scan over this many frames.")] = 2,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Cover faces with a solid fill, and drop location and embedded images.

    By default it searches all rotations, with thresholds below the model's.
    """
    redactor = Redactor(model, margin=margin, color=color, scan_period=scan_period, **detector_options)
    if source.is_dir():
        results = redactor.redact_directory(source, output, scheduler=scheduler, progress=track_progress)
    elif scheduler is not None:
        raise ParameterError(f"--scheduler distributes the files of a directory, but {source} is not one")
    else:
        output = output / source.name if output.is_dir() else output
        results = [RedactionResult(source, redactor.redact_file(source, output, progress=track_progress))]

    label = redactor.detector.cascade.label
    for result in results:
        if result.error or not result.face_count:
            print_message(f"error: {result.error}" if result.error else f"no {label} found: {result.source}")
    failure_count = sum(result.error is not None for result in results)
    print_message(
        f"Wrote {output}. Files: {len(results) - failure_count:,}. "
        f"Covered boxes or tracks: {sum(result.face_count for result in results):,}."
        + (f" Failed and left out: {failure_count:,}." if failure_count else "")
        + (" Only images and videos were copied." if source.is_dir() else "")
    )
    print_message(f"A detector can miss a {label}: check the output before you share it.")
    raise typer.Exit(1 if failure_count else 0)
