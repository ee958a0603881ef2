"""`haarvest train`."""

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec.inspect
import typer
lazy from rich import console, progress

from haarvest.cli.console import EXIT_INTERRUPTED, cancel_on_signals, print_message
from haarvest.cli.flags import translate_message
from haarvest.cli.options import ThreadsOption, parse_size, parse_time_limit
from haarvest.progress import Progress, TrainingInterrupted
from haarvest.training.options import OPTION_TYPES, OPTIONS, Option
lazy from haarvest.training.train import train_cascade

_MAX_USEFUL_FALSE_POSITIVE_RATE = 0.05


def _format_percentage(fraction: float) -> str:
    """Return two significant digits, without an exponent."""
    decimal_count = max(0, 1 - math.floor(math.log10(100 * fraction))) if fraction else 0
    return f"{fraction:.{decimal_count}%}"


def _format_figures(report: Progress) -> str:
    figures = [f"{report.weak_count:,} weak classifiers"]
    if report.recall is not None:
        figures.append(f"validation recall {report.recall:.1%}")
    if report.false_positive_rate is not None:
        figures.append(f"{_format_percentage(report.false_positive_rate)} of background windows pass")
    return ", ".join(figures)


def _format_times(report: Progress) -> str:
    text = f"{timedelta(seconds=round(report.elapsed_seconds))} elapsed"
    if report.remaining_seconds is not None:
        text += f", {timedelta(seconds=round(report.remaining_seconds))} remaining"
    return text


@contextlib.contextmanager
def _show_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that prints messages and a line per step, above a progress bar on a terminal."""
    bar = progress.Progress(
        progress.TextColumn("{task.description:<12}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[times]}"),
        console=console.Console(stderr=True, soft_wrap=True),
        redirect_stdout=False,
        transient=True,
    )
    task, step_count = bar.add_task("", total=1.0, times=""), 0
    last_figures = ""

    def show_report(report: Progress) -> None:
        nonlocal step_count, last_figures
        if report.message:
            print_message(translate_message(report.message) if report.is_warning else report.message)
        if report.step_count > step_count:
            step_count, figures = report.step_count, _format_figures(report)
            description = report.phase if figures == last_figures else figures
            print_message(f"Step {step_count}: {description} ({_format_times(report)})")
            last_figures = figures
        if report.phase == "done" and (rate := report.false_positive_rate or 0) > _MAX_USEFUL_FALSE_POSITIVE_RATE:
            print_message(f"warning: {_format_percentage(rate)} of background windows pass; expect false positives")
        bar.update(task, description=report.phase, completed=report.fraction, times=_format_times(report))

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield show_report


def _select_panel(option: Option) -> str | None:
    if option.is_basic:
        return None
    profile = "opencv" if option.native is None else "native" if option.opencv is None else None
    return f"Expert options{f' of profile {profile}' if profile else ''} (the defaults follow from the data)"


def _add_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `**options` of a Typer command with one flag per training option."""
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
    for name, option in OPTIONS.items():
        flag, metavar = f"--{name.replace('_', '-')}", None
        value_type: Any
        match option_type := msgspec.inspect.type_info(OPTION_TYPES[name]):
            case msgspec.inspect.BoolType():
                value_type, flag = bool, f"{flag}/--no-{flag[2:]}"
            case msgspec.inspect.LiteralType(values=values):
                value_type = Literal[values]
            case msgspec.inspect.TupleType():
                value_type, metavar = str, "N|WxH"
            case _:
                value_type = int if isinstance(option_type, msgspec.inspect.IntType) else float
        details = typer.Option(flag, help=option.description, metavar=metavar, rich_help_panel=_select_panel(option))
        annotation = Annotated[value_type | None, details]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@_add_training_flags
def run(
    datasets: Annotated[
        list[Path],
        typer.Argument(metavar="DATASET...", help="Labelled images in any supported format, or a directory of crops."),
    ],
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model: .json, or .xml for OpenCV.")
    ],
    negatives: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Images without the object: a directory or a list. Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A class to detect, or a name for crops. Repeatable; by default all."),
    ] = None,
    profile: Annotated[
        Literal["native", "opencv"] | None,
        typer.Option(help="The training method; by default opencv for .xml, else native."),
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Save the model so far after this time, such as 90s or 5m.")
    ] = None,
    threads: ThreadsOption = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The checkpoint; by default the output plus .checkpoint.")
    ] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Ignore the checkpoint of an earlier run.")] = False,
    **options: Any,
) -> None:
    """Train a detector from labelled images.

    Ctrl-C saves the model so far. After any interruption, the same command resumes from the checkpoint.
    """
    for name, text in options.items():
        if isinstance(msgspec.inspect.type_info(OPTION_TYPES[name]), msgspec.inspect.TupleType):
            size = parse_size(f"--{name.replace('_', '-')}", text)
            options[name] = (size, size) if isinstance(size, int) else size
    with cancel_on_signals() as cancel, _show_progress() as show_report:
        try:
            cascade = train_cascade(
                datasets,
                negatives,
                label=label,
                profile=profile,
                output=output,
                checkpoint=checkpoint,
                restart=restart,
                time_limit=parse_time_limit(time_limit),
                threads=threads,
                on_progress=show_report,
                cancel=cancel,
                **options,
            )
        except TrainingInterrupted as error:
            if not cancel.is_set():
                raise
            print_message(f"Stopped: {error}")
        else:
            width, height = cascade.window_size
            summary = f"{width}x{height} window, {len(cascade.classifiers):,} weak classifiers"
            summary += " in color" * cascade.uses_color + ", and a verifier" * (cascade.verifier is not None)
            print_message(f"Saved {output}: {', '.join(map(repr, cascade.labels))}; {summary}")
    if cancel.is_set():
        raise typer.Exit(EXIT_INTERRUPTED)
