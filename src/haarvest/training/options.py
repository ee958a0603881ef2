"""`TrainingOptions`: every setting that determines a trained model.

Each field is a keyword of `train_cascade` and a flag of `haarvest train`. `None` means derived from the data.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import msgspec.inspect
import numpy as np

from haarvest.errors import ParameterError

type Profile = Literal["native", "opencv"]

Count = Annotated[int, msgspec.Meta(ge=1, le=10_000_000)]
Side = Annotated[int, msgspec.Meta(ge=6, le=256)]
Rate = Annotated[float, msgspec.Meta(gt=0, le=1)]


def _describe(description: str, scope: Literal["common", "native", "opencv", "verifier"] = "common") -> msgspec.Meta:
    """Return the help text of an option, and the profile or component that reads it."""
    return msgspec.Meta(description=description, extra={"scope": scope})


class TrainingOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a training run; `create_options` validates them."""

    profile: Profile = "native"
    verifier: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0

    window_size: Annotated[tuple[Side, Side] | None, _describe("Width and height of the window in pixels.")] = None
    positive_count: Annotated[Count | None, _describe("Positive samples per step, after augmentation.")] = None
    negative_count: Annotated[Count | None, _describe("Negative samples per step.")] = None
    weak_count: Annotated[Count | None, _describe("Maximum number of weak classifiers in the model.")] = None
    flip: Annotated[bool | None, _describe("Also train on mirrored objects.")] = None
    learning_rate: Annotated[Rate | None, _describe("Factor on the output of each weak classifier.")] = None

    boosting: Annotated[
        Literal["discrete", "real", "gentle", "logit"] | None, _describe("The boosting rule.", "opencv")
    ] = None
    depth: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=8)] | None, _describe("Depth of each tree; 1 is a stump.", "opencv")
    ] = None
    feature_set: Annotated[
        Literal["viola-jones", "upright", "lienhart", "all"] | None, _describe("The Haar feature types.", "opencv")
    ] = None
    split_search: Annotated[
        Literal["histogram", "exact"] | None,
        _describe("histogram: binned values of a subsample. exact: sorted values of all samples.", "opencv"),
    ] = None
    candidate_count: Annotated[
        Count | None, _describe("Features per search; at or above the size of the set, all of them.", "opencv")
    ] = None
    stage_detection_rate: Annotated[Rate | None, _describe("d: minimum detection rate per stage.", "opencv")] = None
    stage_false_positive_rate: Annotated[
        Annotated[float, msgspec.Meta(gt=0, lt=1)] | None,
        _describe("f: maximum false positive rate per stage.", "opencv"),
    ] = None
    false_positive_rate: Annotated[
        Rate | None, _describe("F: stop when at most this fraction of background windows passes.", "opencv")
    ] = None
    stage_count: Annotated[Count | None, _describe("Maximum number of stages.", "opencv")] = None


def get_option_descriptions() -> dict[str, tuple[str, str]]:
    """Return the help text and the scope of each option that is derived by default."""
    return {
        field.name: (field.type.extra_json_schema["description"], field.type.extra["scope"])  # type: ignore[index]
        for field in msgspec.inspect.type_info(TrainingOptions).fields  # type: ignore[attr-defined]
        if isinstance(field.type, msgspec.inspect.Metadata)
    }


def _convert_numpy_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def create_options(values: Mapping[str, Any]) -> TrainingOptions:
    """Return validated options. One `ParameterError` lists every invalid, unknown or inapplicable entry."""
    types = {field.name: field.type for field in msgspec.structs.fields(TrainingOptions)}
    messages, converted = [], {}
    for name, value in values.items():
        if name not in types:
            messages.append(f"{name} is not a training option; the options are {', '.join(types)}")
            continue
        try:
            plain = msgspec.to_builtins(value, enc_hook=_convert_numpy_value)
            converted[name] = msgspec.convert(plain, types[name])
        except msgspec.ValidationError as error:
            messages.append(f"{name}={value!r} is invalid: {str(error).replace('`', '')}")
    options = TrainingOptions(**converted)
    for name, (_, scope) in get_option_descriptions().items():
        if getattr(options, name) is not None and scope not in ("common", options.profile):
            if scope != "verifier":
                messages.append(f"{name} applies to profile={scope!r}, not to profile={options.profile!r}")
            elif not options.verifier:
                messages.append(f"{name} requires verifier=True")
    if options.verifier and options.profile != "native":
        messages.append("verifier=True requires profile='native': OpenCV cannot run a verifier")
    if messages:
        raise ParameterError("\n".join(messages))
    return options
