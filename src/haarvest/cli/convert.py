"""`haarvest convert`."""

from pathlib import Path
from typing import Annotated

import typer

from haarvest.cascade.files import resolve_model_path
from haarvest.cascade.model import Cascade
from haarvest.cli.console import print_message
from haarvest.cli.options import MODEL_HELP
from haarvest.errors import ParameterError
from haarvest.files import refuse_overwriting_inputs
from haarvest.overwrite import keep_backup


def run(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    output: Annotated[Path, typer.Argument(help="The file to write: .json, .xml, .json.gz or .xml.gz.")],
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Rename the classes; give it once per class, in order.")
    ] = None,
) -> None:
    """Convert a model between OpenCV XML and JSON.

    XML is written in OpenCV's current schema. It cannot hold a model of the native profile, the default of `train`.
    """
    refuse_overwriting_inputs(output, [resolve_model_path(model)])
    cascade = Cascade.load(model)
    if label and len(label) != len(cascade.labels):
        raise ParameterError(
            f"got {len(label)} of --label, but {model} needs one for each class, in this order: {cascade.label}"
        )
    with keep_backup(output, print_message):
        (cascade.replace(labels=tuple(label)) if label else cascade).save(output)
    print_message(f"Wrote {output}")
