"""`haarvest redact`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelsOption, SchedulerOption, add_detector_flags
from haarvest.errors import ParameterError
from haarvest.overwrite import check_output
from haarvest.text import format_count
lazy from haarvest.batch.inputs import PathNamer
lazy from haarvest.detection.labels import join_labels
lazy from haarvest.redaction.directory import MEDIA_SUFFIXES, create_output_name
lazy from haarvest.redaction.redactor import RedactionResult, Redactor

_MAX_LISTED_LABEL_COUNT = 3


def _redact_several(
    redactor: Redactor, inputs: list[Path], output: Path, scheduler: str | None
) -> list[RedactionResult]:
    """Mirror `inputs` below their common directory."""
    if len(inputs) == 1:
        return redactor.redact_directory(inputs[0], output, scheduler=scheduler, monitor=ConsoleMonitor())
    namer = PathNamer.create(inputs)
    if namer.root is None:
        raise ParameterError("the inputs must be on one drive")
    root = Path(namer.root)
    if root.is_relative_to(Path.cwd()):  # Messages then name the files by relative paths.
        root = root.relative_to(Path.cwd())
    paths = [root / namer.get_name(path) for path in inputs]
    return redactor.redact_directory(root, output, paths=paths, scheduler=scheduler, monitor=ConsoleMonitor())


def _redact_one(redactor: Redactor, source: Path, output: Path) -> list[RedactionResult]:
    check_output(output, "redact", [source])
    return [RedactionResult(source, redactor.redact_file(source, output, monitor=ConsoleMonitor()))]


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Images, videos, and directories of both.")],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The redacted file; for several, a new or empty directory."
        ),
    ],
    model: ModelsOption = None,
    margin: Annotated[float, typer.Option(help="Enlarge each side of a box by this fraction of its size.")] = 0.3,
    color: Annotated[str, typer.Option(help="The fill, as a CSS color.")] = "black",
    scan_period: Annotated[
        int,
        typer.Option(help="In video, spread each full scan over this many frames. Above 1, brief faces can be missed."),
    ] = 1,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Cover faces with a solid fill, and drop location and embedded images.

    By default it searches all rotations, with thresholds below the model's.
    """
    redactor = Redactor(model or DEFAULT_MODEL, margin=margin, color=color, scan_period=scan_period, **detector_options)
    target = Path(output)
    if len(inputs) > 1 or inputs[0].is_dir():
        if len(inputs) > 1 and target.suffix.lower() in MEDIA_SUFFIXES and not target.is_dir():
            raise ParameterError(f"--output {output} names one file, but several inputs need a directory")
        results = _redact_several(redactor, inputs, target, scheduler)
    elif scheduler is not None:
        raise ParameterError(f"--scheduler distributes the files of a directory, but {inputs[0]} is not one")
    else:
        if target.is_dir() or not target.suffix or output.endswith(("/", os.sep)):
            target /= create_output_name(Path(inputs[0].name))
        results = _redact_one(redactor, inputs[0], target)

    labels = join_labels(redactor.detectors)
    label = " or ".join(labels) if len(labels) <= _MAX_LISTED_LABEL_COUNT else "target object"
    for result in results:
        if result.error:
            print_message(result.error if result.is_omitted else f"error: {result.error}")
        elif not result.face_count:
            print_message(f"no {label} found: {result.source}")
    omitted_count = sum(result.is_omitted for result in results)
    failure_count = sum(result.error is not None for result in results) - omitted_count
    print_message(f"Wrote {target}")
    covered = format_count(sum(result.face_count for result in results), "detection")
    summary = f"{covered} covered in {format_count(len(results) - failure_count - omitted_count, 'file')}"
    summary += f"; {omitted_count:,} omitted" * bool(omitted_count)
    print_message(f"{summary}; {failure_count:,} failed and left out." if failure_count else f"{summary}.")
    print_message(f"A detector can miss a {label}: check the output before you share it.")
    raise typer.Exit(1 if failure_count else 0)
