"""`haarvest skin`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from haarvest.cli.console import exit_with_summary, print_message
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelOption, add_detector_flags
from haarvest.errors import ParameterError
from haarvest.files import refuse_overwriting_inputs
from haarvest.overwrite import check_output
from haarvest.text import format_count
lazy from haarvest.batch.inputs import ImageInputs
lazy from haarvest.batch.mirror import Mirror
lazy from haarvest.batch.results import Record, open_output, write_records
lazy from haarvest.batch.skin import Segmenter, find_masks, find_source_name
lazy from haarvest.batch.tasks import Failure, run_tasks
lazy from haarvest.detection.detector import Detector
lazy from haarvest.skin.model import SkinModel


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, and directories to search recursively.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Receives a mask and an overlay per image.")
    ],
    method: Annotated[
        Literal["range", "gaussian", "histogram"] | None,
        typer.Option(help="The color model, by default gaussian; histogram needs --fit."),
    ] = None,
    fit: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Fit to the inputs' masks here (white is skin); saves skin-model.json."),
    ] = None,
    skin_model: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved skin model.")] = None,
    adapt: Annotated[
        bool | None,
        typer.Option(help="Refit to each image's detected faces; on unless a color model is chosen."),
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The probability above which a pixel is skin.")] = 0.5,
    output_format: Annotated[
        Literal["table", "jsonl", "csv"], typer.Option("--format", "-f", help="jsonl includes the regions.")
    ] = "table",
    model: ModelOption = DEFAULT_MODEL,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Mark the skin in images by its color."""
    if skin_model and (fit or method):
        raise ParameterError("--skin-model cannot be combined with --fit or --method")
    if method == "histogram" and not fit:
        raise ParameterError("--method histogram needs --fit DIRECTORY, with a mask for each input")
    images = ImageInputs(inputs)
    images.count_files()
    # An earlier run may have written its outputs beside the inputs.
    paths = [path for path in images if not (find_source_name(path.name) and path not in images.arguments)]
    adapt = not (method or fit or skin_model) if adapt is None else adapt
    detector = Detector(model, **detector_options).replace(threads=1) if adapt else None
    Mirror(images, output, "skin", find_source_name).prepare()
    if fit:
        refuse_overwriting_inputs(output, [fit])
        check_output(output / "skin-model.json", "skin --fit")
        colors = SkinModel.fit_masks(paths, find_masks(paths, images.namer, fit), method=method or "gaussian")
        colors.save(output / "skin-model.json")
    elif skin_model:
        colors = SkinModel.load(skin_model)
    else:
        colors = SkinModel.from_range() if method == "range" else SkinModel()

    segmenter = Segmenter(colors, detector, threshold, images.namer, output)
    results = run_tasks(segmenter, paths, threads=detector_options.get("threads"))
    failure_count = 0

    def generate_records() -> Iterator[Record]:
        nonlocal failure_count
        for path, result in ConsoleMonitor().track(results, "Marking skin", len(paths)):
            if isinstance(result, Failure):
                failure_count += 1
                print_message(f"error: {result.message}")
            yield {"image": str(path), "error": result.message} if isinstance(result, Failure) else result

    columns = ["skin_share", "face_count", "region_count", "image", *["error"] * (output_format == "csv")]
    with closing(results), open_output(None) as stream:
        write_records(generate_records(), output_format, columns, stream)
    summary = f"Wrote masks and overlays of {format_count(len(paths) - failure_count, 'image')} to {output}"
    exit_with_summary(summary, failure_count)
