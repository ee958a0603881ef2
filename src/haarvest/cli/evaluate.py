"""`haarvest evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelsOption, SchedulerOption, add_detector_flags
from haarvest.cli.summaries import FormatOption, OutputOption, ReportOption, check_outputs, format_table, write_summary
from haarvest.errors import ParameterError
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.datasets.model import DEFAULT_LABEL, normalize_label
lazy from haarvest.detection.detector import Detector
lazy from haarvest.evaluation.detectors import check_scoring_options, read_ground_truth, run_evaluations
lazy from haarvest.evaluation.scoring import DEFAULT_FALSE_POSITIVE_COUNTS, Evaluation, ScoringOptions
lazy from haarvest.reports.evaluation import (
    describe_protocol,
    format_input_problems,
    tabulate_classes,
    tabulate_confusion,
    tabulate_metrics,
    write_evaluation_report,
)


def _parse_counts(text: str) -> list[int]:
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() and len(item) < 10 for item in items):
        raise ParameterError(f"--false-positives {text!r} must be whole numbers, such as 0,10,31")
    return sorted(set(map(int, items)))


def _name_model(source: str, sources: list[str]) -> str:
    """Return the stem of `source` or, if another of `sources` has it too, the shortest end that is unique."""
    path, others = Path(source), [Path(other) for other in sources if other != source]
    if all(other.stem != path.stem for other in others):
        return path.stem
    for count in range(1, len(path.parts)):
        if all(other.parts[-count:] != path.parts[-count:] for other in others):
            return str(Path(*path.parts[-count:]))
    return source


def _format_evaluations(evaluations: list[Evaluation]) -> str:
    rows = [["", *(f"{evaluation.name:^20}" for evaluation in evaluations)]]
    for title, cells in tabulate_metrics(evaluations).items():
        rows.append([title, *(f"{value} {interval and f'({interval})':<13}" for value, interval in cells)])
    text = f"{describe_protocol(evaluations)}\n\n{format_table(rows)}\nIn parentheses: 95% bootstrap intervals.\n"
    for evaluation in evaluations:
        if len(evaluation.labels) > 1:
            text += f"\nClasses of {evaluation.name}:\n{format_table(tabulate_classes(evaluation))}"
            text += f"\n{format_table(tabulate_confusion(evaluation))}"
    return text


@add_detector_flags
def run(
    dataset: Annotated[Path, typer.Argument(help="Labelled images: an annotation file or a directory, in any format.")],
    extra_argument: Annotated[str | None, typer.Argument(hidden=True)] = None,
    model: ModelsOption = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Score only this class; repeatable. By default each model's."),
    ] = None,
    false_positives: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Report recall at these totals; by default 0,5,10,50,100."),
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
    if extra_argument is not None:
        raise ParameterError(f"got the two arguments {dataset} and {extra_argument}; use: DATASET --model MODEL")
    counts = DEFAULT_FALSE_POSITIVE_COUNTS if false_positives is None else _parse_counts(false_positives)
    options = ScoringOptions(false_positive_counts=counts, min_iou=min_iou, align_boxes=align_boxes)
    check_scoring_options(**options)
    models = list(dict.fromkeys(model or [DEFAULT_MODEL]))
    detectors = {_name_model(source, models): Detector(source, **detector_options) for source in models}
    truths = read_ground_truth(dataset, label, detectors.values())
    truth = truths[0].dataset
    image_paths = [image.path for image in truth if image.path]
    check_outputs("evaluate", report, output, [*map(resolve_model_path, models), *truth.source_paths, *image_paths])
    for (name, detector), each in zip(detectors.items(), truths, strict=True):
        if each.labels:
            continue  # The unmatched classes of a model with several are among the dataset's problems.
        model_label, labels = normalize_label(detector.cascade.label), each.dataset.labels
        if not model and model_label not in labels:
            print_message(f"warning: the default model detects {model_label!r}, not {labels[0]!r}; see --model")
        elif not label and model_label not in labels and DEFAULT_LABEL not in (model_label, *labels):
            print_message(f"warning: {name} detects {model_label!r}, but is scored on the only class, {labels[0]!r}")

    evaluations = run_evaluations(detectors, truths, scheduler, ConsoleMonitor(), **options)
    for line in format_input_problems(evaluations).splitlines():
        print_message(f"warning: {line}")
    for evaluation in evaluations:
        for exclusion in evaluation.size_exclusions:
            flag = f"--{exclusion.parameter.replace('_', '-')}"
            print_message(f"warning: {evaluation.name}: {exclusion.describe(flag)}")
    records = [evaluation.summarize() for evaluation in evaluations]
    write_summary(_format_evaluations(evaluations), records, output, output_format)
    if report:
        write_evaluation_report(evaluations, report, f"Evaluation on {dataset}")
        print_message(f"Wrote {report}.")
    has_failed = len(evaluations[0].dataset) < len(truth) or any(problem.is_failure for problem in truth.problems)
    raise typer.Exit(1 if has_failed else 0)
