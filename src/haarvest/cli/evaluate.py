"""`haarvest evaluate`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelsOption, SchedulerOption, add_detector_flags
from haarvest.cli.summaries import FormatOption, OutputOption, ReportOption, check_outputs, format_table, write_summary
from haarvest.errors import ParameterError
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.datasets.model import format_problems
lazy from haarvest.detection.detector import Detector
lazy from haarvest.evaluation.detectors import compare_detectors, read_ground_truth
lazy from haarvest.evaluation.scoring import DEFAULT_FALSE_POSITIVE_COUNTS, Evaluation
lazy from haarvest.reports.evaluation import describe_protocol, tabulate_metrics, write_evaluation_report


def _parse_counts(text: str) -> list[int]:
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() and len(item) < 10 for item in items):
        raise ParameterError(f"--false-positives {text!r} must be whole numbers, such as 0,10,31")
    return sorted(set(map(int, items)))


def _format_evaluations(evaluations: list[Evaluation]) -> str:
    rows = [["", *(f"{evaluation.name:^20}" for evaluation in evaluations)]]
    for title, cells in tabulate_metrics(evaluations).items():
        rows.append([title, *(f"{value} {interval and f'({interval})':<13}" for value, interval in cells)])
    return f"{describe_protocol(evaluations[0])}\n\n{format_table(rows)}\nIn parentheses: 95% bootstrap intervals.\n"


@add_detector_flags
def run(
    dataset: Annotated[Path, typer.Argument(help="Labelled images: an annotation file or a directory, in any format.")],
    model: ModelsOption = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The class to find; by default the only one, or the model's.")
    ] = None,
    false_positives: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", show_default="0,5,10,50,100", help="Report recall at these totals."),
    ] = None,
    min_iou: Annotated[float, typer.Option(help="The intersection over union that a match needs.")] = 0.5,
    align_boxes: Annotated[
        bool,
        typer.Option("--align-boxes", help="Give each model's boxes one offset and scale, to suit the labels' shape."),
    ] = False,
    report: ReportOption = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
    scheduler: SchedulerOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Measure the accuracy and speed of models on labelled images that they were not trained on."""
    counts = DEFAULT_FALSE_POSITIVE_COUNTS if false_positives is None else _parse_counts(false_positives)
    models = list(dict.fromkeys(model or [DEFAULT_MODEL]))
    stems = [Path(source).stem for source in models]
    names = stems if len(set(stems)) == len(stems) else models
    detectors = {name: Detector(source, **detector_options) for name, source in zip(names, models, strict=True)}
    truth = read_ground_truth(dataset, label, detectors.values())
    image_paths = [image.path for image in truth if image.path]
    check_outputs(report, output, [*map(resolve_model_path, models), *truth.source_paths, *image_paths])

    evaluations = compare_detectors(
        detectors,
        truth,
        false_positive_counts=counts,
        min_iou=min_iou,
        align_boxes=align_boxes,
        scheduler=scheduler,
        track_progress=functools.partial(track_progress, description="Evaluating", total=len(truth)),
    )
    for line in format_problems(evaluations[0].problems).splitlines():
        print_message(f"warning: {line}")
    records = [evaluation.summarize() for evaluation in evaluations]
    write_summary(_format_evaluations(evaluations), records, output, output_format)
    if report:
        write_evaluation_report(evaluations, report, f"Evaluation on {dataset}")
        print_message(f"Wrote {report}.")
    raise typer.Exit(0 if len(evaluations[0].dataset) == len(truth) else 1)
