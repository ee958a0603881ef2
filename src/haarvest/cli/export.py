"""`haarvest export`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cli.console import print_message
from haarvest.cli.options import MODEL_HELP, DetectorOptions, add_detector_flags
from haarvest.export.platforms import PLATFORMS
lazy from haarvest.detection.detector import Detector
lazy from haarvest.export.exporter import export_model


@add_detector_flags
def run(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    target: Annotated[str, typer.Option("--target", "-t", metavar="TARGET", help=f"{', '.join(PLATFORMS)}.")],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Where to write the library and its wrappers.")
    ],
    *,
    detector_options: DetectorOptions,
) -> None:
    """Compile a model for browsers, C programs or another CPU.

    The detector's flags become the library's defaults. --rotations, --scaling and --verify cannot be changed later,
    and a call always runs on one thread.
    """
    paths = export_model(Detector(model, **detector_options), target=target, output_directory=output_directory)
    for path in paths:
        print_message(f"Wrote {path} ({path.stat().st_size / 1000:,.1f} kB)")
