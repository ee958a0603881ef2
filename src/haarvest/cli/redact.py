"""`haarvest redact`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import format_count, print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelOption, SchedulerOption, add_detector_flags
from haarvest.cli.outputs import check_output
from haarvest.errors import ParameterError
lazy from haarvest.cli.inputs import ImageInputs
lazy from haarvest.video.redaction import MEDIA_SUFFIXES, RedactionResult, Redactor


def _redact_several(
    redactor: Redactor, inputs: list[Path], output: Path, scheduler: str | None
) -> list[RedactionResult]:
    """Mirror `inputs` below their common directory."""
    if len(inputs) == 1:
        return redactor.redact_directory(inputs[0], output, scheduler=scheduler, progress=track_progress)
    files = ImageInputs(inputs, MEDIA_SUFFIXES)
    if files.namer.root is None:
        raise ParameterError("the inputs must be on one drive")
    root = Path(files.namer.root)
    originals = {root / files.namer.get_name(path): path for path in files}
    results = redactor.redact_directory(root, output, paths=originals, scheduler=scheduler, progress=track_progress)
    return [
        RedactionResult(originals[path], count, error and error.replace(str(path), str(originals[path])))
        for path, count, error in results
    ]


def _redact_one(redactor: Redactor, source: Path, output: Path) -> list[RedactionResult]:
    check_output(output, "redact", [source])
    return [RedactionResult(source, redactor.redact_file(source, output, progress=track_progress))]


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Images, videos, and directories of both.")],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The redacted file; for several, a new or empty directory."
        ),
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
    target, has_directory = Path(output), any(path.is_dir() for path in inputs)
    if len(inputs) > 1 or has_directory:
        if len(inputs) > 1 and target.suffix.lower() in MEDIA_SUFFIXES and not target.is_dir():
            raise ParameterError(f"--output {output} names one file, but several inputs need a directory")
        results = _redact_several(redactor, inputs, target, scheduler)
    elif scheduler is not None:
        raise ParameterError(f"--scheduler distributes the files of a directory, but {inputs[0]} is not one")
    else:
        if target.is_dir() or not target.suffix or output.endswith(("/", os.sep)):
            target /= inputs[0].name
        results = _redact_one(redactor, inputs[0], target)

    label = redactor.detector.cascade.label
    for result in results:
        if result.error or not result.face_count:
            print_message(f"error: {result.error}" if result.error else f"no {label} found: {result.source}")
    failure_count = sum(result.error is not None for result in results)
    print_message(f"Wrote {target}" + (", with only the images and videos" if has_directory else ""))
    covered = format_count(sum(result.face_count for result in results), "detection")
    summary = f"{covered} covered in {format_count(len(results) - failure_count, 'file')}"
    print_message(f"{summary}; {failure_count:,} failed and left out." if failure_count else f"{summary}.")
    print_message(f"A detector can miss a {label}: check the output before you share it.")
    raise typer.Exit(1 if failure_count else 0)
