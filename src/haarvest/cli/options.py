"""Flags that several commands share."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from haarvest.cascade.files import list_bundled_models
from haarvest.detection.options import SCALINGS
from haarvest.errors import ParameterError

DEFAULT_MODEL = "face"
MODEL_HELP = f"A .json or .xml model file, or a bundled model: {', '.join(list_bundled_models())}."
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}
_THREADS_HELP = "The number of threads; by default one per CPU."

ModelOption = Annotated[str, typer.Option("--model", "-m", metavar="NAME|FILE", help=MODEL_HELP)]
ModelsOption = Annotated[
    list[str] | None,
    typer.Option("--model", "-m", metavar="NAME|FILE", help=f"{MODEL_HELP} Repeatable; by default {DEFAULT_MODEL}."),
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]
ThreadsOption = Annotated[int | None, typer.Option(help=_THREADS_HELP)]
SkinFilterOption = Annotated[bool, typer.Option("--skin-filter", help="Search only near skin-colored pixels.")]

type DetectorOptions = dict[str, Any]


def _declare_flag(help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel="Detector (defaults: the model's)")


def parse_time_limit(text: str | None) -> float | None:
    """Return the seconds that the value of --time-limit states."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)([smh]?)", text)):
        raise ParameterError(f"--time-limit {text!r} must be a duration, such as 90, 90s, 5m or 1.5h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def parse_size(flag: str, text: str | None) -> int | tuple[int, ...] | None:
    """Return the side or the (width, height) that `text`, the value of `flag`, states."""
    if text is None:
        return None
    sides = text.lower().replace(",", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() and len(side) < 10 for side in sides):
        raise ParameterError(f"{flag} {text!r} must be a size in pixels, such as 48 or 100x40")
    return int(sides[0]) if len(sides) == 1 else tuple(map(int, sides))


def _parse_rotations(text: str | None) -> str | list[float] | None:
    if text is None or text == "all":
        return text
    try:
        angles = [float(item) for item in text.split(",")]
    except ValueError:
        angles = [math.nan]
    if not all(map(math.isfinite, angles)):
        raise ParameterError(f'--rotations {text!r} must be "all" or angles in degrees, such as 0,-30,30')
    return angles


def _collect_detector_options(
    *,
    min_size: Annotated[str | None, _declare_flag("The smallest object, in pixels.", metavar="N|WxH")] = None,
    max_size: Annotated[str | None, _declare_flag("The largest object, in pixels.", metavar="N|WxH")] = None,
    scale_factor: Annotated[float | None, _declare_flag("The ratio of successive scales; above 1.")] = None,
    min_confidence: Annotated[float | None, _declare_flag("The lowest confidence to report, from 0 to 1.")] = None,
    min_neighbors: Annotated[int | None, _declare_flag("Keep groups of more than this many raw hits.")] = None,
    rotations: Annotated[
        str | None, _declare_flag("Angles to search, in degrees clockwise, such as 0,-30,30.", metavar="all|ANGLES")
    ] = None,
    scaling: Annotated[
        str | None, _declare_flag("Resize the image for each scale, or enlarge the window.", metavar="|".join(SCALINGS))
    ] = None,
    verify: Annotated[bool | None, _declare_flag("Run the model's verifier network.", "--verify/--no-verify")] = None,
    threads: Annotated[int | None, _declare_flag(_THREADS_HELP)] = None,
) -> DetectorOptions:
    options = {
        "min_size": parse_size("--min-size", min_size),
        "max_size": parse_size("--max-size", max_size),
        "scale_factor": scale_factor,
        "min_confidence": min_confidence,
        "min_neighbors": min_neighbors,
        "rotations": _parse_rotations(rotations),
        "scaling": scaling,
        "verify": verify,
        "threads": threads,
    }
    return {name: value for name, value in options.items() if value is not None}


def add_detector_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `detector_options` parameter of a Typer command with one flag per `Detector` option.

    The command receives the flags that the user gave, as keyword arguments for `Detector`.
    """
    flags = inspect.signature(_collect_detector_options).parameters
    signature = inspect.signature(command)
    parameters = {**signature.parameters, **flags}
    del parameters["detector_options"]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = _collect_detector_options(**{name: arguments.pop(name) for name in flags})
        command(**arguments, detector_options=options)

    run_command.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run_command
