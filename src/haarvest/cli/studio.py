"""`haarvest studio`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import EXIT_INTERRUPTED
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import ThreadsOption, parse_time_limit
lazy from haarvest.studio.server import run_studio


def run(
    directory: Annotated[Path, typer.Argument(help="The directory of photos, with or without annotations.")],
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The class to label; required if there are several.")
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="Import these labels, in any supported format. Default: those in DIRECTORY.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port; 0 chooses the previous or a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    time_limit: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Limit each training run, such as 90s or 5m.")
    ] = None,
    threads: ThreadsOption = None,
) -> None:
    """Label photos, train a detector and review its proposals, in a browser.

    Labels and the model are saved in `DIRECTORY/haarvest-studio/LABEL`. No other file changes.
    """
    run_studio(
        directory,
        label=label,
        annotations=annotations,
        port=port,
        open_browser=browser,
        time_limit=parse_time_limit(time_limit),
        threads=threads,
        monitor=ConsoleMonitor(),
    )
    raise typer.Exit(EXIT_INTERRUPTED)  # `run_studio` returns only after Ctrl-C.
