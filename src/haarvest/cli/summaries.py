"""The output of `evaluate`, `inspect` and `compare`: a text table or JSON Lines, and an optional HTML report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
lazy import msgspec

from haarvest.errors import ParameterError
from haarvest.overwrite import check_output
from haarvest.text import escape_control_characters
lazy from haarvest.batch.results import open_output


def parse_output_file(text: str) -> Path | None:
    """Return the path of an output file, or `None` for "-", which is standard output."""
    if text.endswith(("/", os.sep)):
        raise typer.BadParameter(f"{text} names a directory, but the output is one file", param_hint="--output")
    return None if text == "-" else Path(text)


SummaryFormat = Literal["table", "jsonl"]

ReportOption = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a self-contained HTML page.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", parser=parse_output_file, help="Write the result here.")
]
FormatOption = Annotated[
    SummaryFormat | None,
    typer.Option("--format", "-f", help="By default table, or jsonl if --output ends in .json or .jsonl."),
]


def check_outputs(command: str, report: Path | None, output: Path | None, input_paths: Sequence[Path]) -> None:
    """Refuse, before any work, output paths that would replace each other, or a file that `command` did not write."""
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise ParameterError(f"--report {report} must end in .html")
    if report and output and report.resolve() == output.resolve():
        raise ParameterError(f"--report and --output must be different files, but both are {report}")
    check_output(report, f"{command} --report", input_paths)
    check_output(output, command, input_paths)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as columns, the first aligned to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in rows)
    return "".join("  ".join(cells).rstrip() + "\n" for cells in lines)


def write_summary(
    table: str, records: Sequence[dict[str, Any]], output: Path | None, output_format: SummaryFormat | None
) -> None:
    """Write `table` or `records` to `output` or standard output. In JSON, NaN is null."""
    if output_format is None:
        output_format = "jsonl" if output and output.suffix.lower() in (".json", ".jsonl") else "table"
    with open_output(output) as stream:
        if output_format == "jsonl":
            stream.write(msgspec.json.Encoder().encode_lines(records).decode())
        else:
            stream.write(escape_control_characters(table))
