"""The `haarvest` command: lazy loading of subcommands, and errors as messages and exit statuses."""

import atexit
import contextlib
import copy
import gc
import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NoReturn, override
lazy from importlib import metadata

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from haarvest.cli.console import EXIT_INTERRUPTED, discard_stream, print_message
from haarvest.cli.flags import running_command, translate_message
from haarvest.cli.interrupts import start_watchdog, was_interrupted
from haarvest.cli.values import install_plain_converters
from haarvest.errors import HaarvestError, OutputError, ParameterError, require_extra
from haarvest.files import report_write_errors
lazy from haarvest.detection.gray_inputs import GRAY_MESSAGE

# Collections during the imports and at exit free nothing, and would take a fifth of a short run.
_GC_THRESHOLD = 200_000
_MAX_GRAY_WARNING_COUNT = 5
_SUMMARIES = {
    "detect": "Find objects in images.",
    "train": "Train a detector from labelled images.",
    "evaluate": "Measure detectors on labelled images.",
    "inspect": "Show a model's stages and features.",
    "convert": "Convert a model between OpenCV XML and JSON.",
    "compile": "Compile every kernel now, instead of on first use.",
    "export": "Compile a model for browsers, C programs or another CPU.",
    "track": "Follow objects through a video or a camera stream.",
    "redact": "Hide the detected objects in images and videos.",
    "skin": "Segment skin by color.",
    "compare": "Compare boosting and bagging on a table.",
    "studio": "Label, train and review in a browser.",
}
_EXTRA_OF_MODULE = {
    "av": "video",
    "distributed": "dask",
    "fastapi": "studio",
    "filelock": "studio",
    "pandas": "ensemble",
    "scipy": "ensemble",
    "sklearn": "ensemble",
    "uvicorn": "studio",
}


class _StrictCommand(TyperCommand):
    """Refuses different values for a single-value option. Typer would keep the last and drop the others."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            self._check_repeated_options(ctx, args)
        running_command.set((self.params, list(args)))
        return super().parse_args(ctx, args)

    def _check_repeated_options(self, ctx: Any, args: list[str]) -> None:
        parameters = [copy.copy(parameter) for parameter in self.params]
        options = [item for item in parameters if isinstance(item, TyperOption) and not (item.multiple or item.count)]
        for option in options:
            option.multiple = True
        values = TyperCommand(self.name, params=parameters).make_parser(ctx).parse_args(list(args))[0]
        for option in options:
            distinct = list(dict.fromkeys(values.get(option.name, ())))
            if len(distinct) > 1 and option.secondary_opts:
                ctx.fail(f"{option.opts[0]} and {option.secondary_opts[0]} cannot be combined.")
            elif len(distinct) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, but was given {' and '.join(map(repr, distinct))}.")


class _LazyGroup(TyperGroup):
    """Lists every command by its summary, and imports only the one that runs."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.commands = {name: TyperCommand(name, help=summary) for name, summary in _SUMMARIES.items()}

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, remaining = super().resolve_command(ctx, args)
        if name is not None:
            application = typer.Typer(add_completion=False, rich_markup_mode="markdown")
            application.command(name, cls=_StrictCommand)(importlib.import_module(f"haarvest.cli.{name}").run)
            command = typer.main.get_command(application)
            _prepare_parameters(command.get_params(ctx))
        return name, command, remaining

    @override
    def get_params(self, ctx: Any) -> Any:
        _prepare_parameters(parameters := super().get_params(ctx))
        return parameters

    @override
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:  # Typer would exit silently, although the other outputs are incomplete too.
            discard_stream(sys.stdout)
            raise OutputError("cannot write the results: the reader has closed the pipe") from error


def _prepare_parameters(parameters: Sequence[Any]) -> None:
    install_plain_converters(parameters)
    for parameter in parameters:  # Typer's help shows `<bool>` after a flag, as if it took a value.
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""


class _CompilationNotice(logging.Handler):
    """Tells the user once that kernels are being compiled."""

    def __init__(self) -> None:
        super().__init__()
        self._first_record = threading.Lock()

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if self._first_record.acquire(blocking=False):
            print_message("Compiling this command's kernels for this CPU. Later runs load them from the cache.")


class _WarningPrinter(logging.Handler):
    """Prints each of the library's warnings once, since a command may read a file several times.

    Of the gray inputs it names only the first, and `print_summary` counts the rest.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: set[str] = set()
        self._gray_count = 0

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._messages:
            self._messages.add(message)
            self._gray_count += (is_gray := message.endswith(GRAY_MESSAGE))
            if not is_gray or self._gray_count <= _MAX_GRAY_WARNING_COUNT:
                print_message(f"warning: {message}")

    def print_summary(self) -> None:
        if self._gray_count > _MAX_GRAY_WARNING_COUNT:
            print_message(f"warning: each of {self._gray_count:,} inputs {GRAY_MESSAGE}")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"haarvest {metadata.version('haarvest')}")
        raise typer.Exit


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def _read_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Viola-Jones object detection and training on a plain CPU."""


@contextlib.contextmanager
def _configure_messages() -> Iterator[None]:
    printer = _WarningPrinter()
    handlers = {"haarvest.jit": _CompilationNotice(), "haarvest": printer}
    logging.getLogger("haarvest.jit").setLevel(logging.INFO)
    for name, handler in handlers.items():
        logging.getLogger(name).addHandler(handler)
    try:
        with warnings.catch_warnings():
            # haarvest has its own pixel limit, and needs no metadata but the orientation.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        printer.print_summary()
        for name, handler in handlers.items():
            logging.getLogger(name).removeHandler(handler)


def _run_command(arguments: Sequence[str] | None) -> None:
    try:
        typer.main.get_command(app).main(arguments, prog_name="haarvest")
    except ModuleNotFoundError as error:
        if (name := (error.name or "").partition(".")[0]) in _EXTRA_OF_MODULE:
            require_extra(_EXTRA_OF_MODULE[name], name)
        raise
    finally:
        _flush_output()


def _flush_output() -> None:
    try:
        with report_write_errors("standard output"):
            sys.stdout.flush()
    except OSError:
        discard_stream(sys.stdout)
        raise


def _replace_closed_streams() -> None:
    """A stream that was closed at start-up is `None`. Writing results must then fail, and messages are discarded."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def _run_and_exit(arguments: Sequence[str] | None) -> NoReturn:
    try:
        with _configure_messages():
            _run_command(arguments)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:
        sys.exit(1)
    except (HaarvestError, OSError, MemoryError) as error:
        print_message(f"error: {translate_message(str(error)) or 'out of memory'}")
        sys.exit(2 if isinstance(error, ParameterError) else 1)
    sys.exit(0)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line and exit: 0 for success, 1 for a failed input or output, 2 for usage, 130 for Ctrl-C."""
    _replace_closed_streams()
    if arguments is None:
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        start_watchdog()
    try:
        _run_and_exit(arguments)
    finally:
        if was_interrupted():  # An import or the compiler may turn a KeyboardInterrupt into another exception.
            sys.exit(EXIT_INTERRUPTED)
