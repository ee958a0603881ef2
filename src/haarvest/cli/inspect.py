"""`haarvest inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message
from haarvest.cli.options import MODEL_HELP, DetectorOptions, add_detector_flags
from haarvest.cli.summaries import FormatOption, OutputOption, ReportOption, check_outputs, format_table, write_summary
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.evaluation.inspection import inspect_model
lazy from haarvest.reports.inspection import describe_inspection, tabulate_stages, write_inspection_report


@add_detector_flags
def run(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Count the windows of this image that each stage rejects.")
    ] = None,
    report: ReportOption = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Show a model's stages and their cost. The report draws its features, and how deep each position gets."""
    check_outputs("inspect", report, output, [resolve_model_path(model), *([image] if image else [])])
    inspection = inspect_model(model, image, **detector_options)
    facts = "".join(f"{title + ':':<22}{text}\n" for title, text in describe_inspection(inspection).items())
    table = f"{facts}\n{format_table(tabulate_stages(inspection))}"
    write_summary(table, [{"model": model} | inspection.summarize()], output, output_format)
    if report:
        write_inspection_report(inspection, report, Path(model).name + (f" on {image.name}" if image else ""))
        print_message(f"Wrote {report}.")
