"""`haarvest compare`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import ThreadsOption
from haarvest.cli.summaries import FormatOption, OutputOption, ReportOption, check_outputs, format_table, write_summary
from haarvest.errors import DatasetError, require_extra
from haarvest.parallel import resolve_thread_count
lazy from haarvest.ensemble.comparison import Comparison, create_models
lazy from haarvest.ensemble.table_reader import MAX_CATEGORY_COUNT, Table, read_table
lazy from haarvest.reports.comparison import write_comparison_report

_MAX_LISTED_CLASS_COUNT = 8


def _describe_table(path: Path, table: Table) -> str:
    """Return the table's size and classes. Raise `DatasetError` if its labels cannot be cross-validated."""
    counts, name = table.labels.value_counts().sort_index(), table.labels.name
    if len(counts) > min(MAX_CATEGORY_COUNT, len(table.labels) / 2) or (counts >= 2).sum() < 2:
        raise DatasetError(
            f"{path}: column {name} has {len(counts):,} distinct values in {len(table.labels):,} rows; "
            f"--target must have 2 to {MAX_CATEGORY_COUNT} classes, with at least 2 rows per class on average"
        )
    classes = [f"{label} ({count:,})" for label, count in counts.items()]
    if len(classes) > _MAX_LISTED_CLASS_COUNT:
        classes[_MAX_LISTED_CLASS_COUNT:] = ["..."]
    return (
        f"{len(table.labels):,} rows, {table.features.shape[1]:,} features, "
        f"{table.features.isna().to_numpy().sum():,} missing values.\n"
        f"Column {name} has {len(counts)} classes: {', '.join(classes)}."
    )


def run(
    table: Annotated[Path, typer.Argument(help="Delimited text with one sample per row; `?` is a missing value.")],
    target: Annotated[
        str, typer.Option(metavar="COLUMN", help="The class column: a name, or a position from 1; -1 is the last.")
    ],
    ignored: Annotated[
        list[str] | None, typer.Option("--ignore", metavar="COLUMN", help="A column to leave out. Repeatable.")
    ] = None,
    has_header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row names the columns; detected by default."),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=100_000, help="Boosting rounds, and trees in bagging.")] = 100,
    depth: Annotated[int, typer.Option(min=1, max=1000, help="The depth of the boosted trees; 1 is stumps.")] = 3,
    folds: Annotated[int, typer.Option(min=2, help="Folds; the row count or more is leave-one-out.")] = 5,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the folds and the classifiers.")] = 0,
    threads: ThreadsOption = None,
    report: ReportOption = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
) -> None:
    """Cross-validate one tree, bagging and the four boosting rules on a table."""
    require_extra("ensemble", "sklearn", "pandas")
    thread_count = resolve_thread_count(threads)
    check_outputs("compare", report, output, [table])
    samples = read_table(table, target, ignored=ignored or (), has_header=has_header)
    for note in samples.notes:
        print_message(f"warning: {table}: {note}")
    description = _describe_table(table, samples)
    comparison = Comparison(samples.features, samples.labels, folds, seed, thread_count)
    models = create_models(rounds, depth, seed)
    description += (
        f"\n{comparison.fold_count:,}-fold cross-validation. Ensembles have {rounds:,} trees; "
        f"boosted trees have depth {depth}, and the others are fully grown."
    )

    estimates = {
        name: comparison.estimate_error(models[name])
        for name in ConsoleMonitor().track(models, "Comparing", len(models))
    }
    rows = [[name, f"{error:.2%}", f"{low:.2%} to {high:.2%}"] for name, (error, low, high) in estimates.items()]
    records = [{"classifier": name, **estimate._asdict()} for name, estimate in estimates.items()]
    text = f"{description}\n\n{format_table([['Classifier', 'Error', '95% interval'], *rows])}"
    write_summary(text, records, output, output_format)
    if report:
        names = ConsoleMonitor().track(models, "Running the report's experiments", len(models))
        write_comparison_report(
            report,
            title=f"Ensembles on {table.name}",
            description=description,
            estimates=estimates,
            diagnostics={name: comparison.diagnose(models[name]) for name in names},
            experiment_size=len(comparison.subset),
        )
        print_message(f"Wrote {report}.")
