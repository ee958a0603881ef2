"""`TrainingOptions`: every setting that determines a trained model.

Each field is a keyword of `train_cascade` and a flag of `haarvest train`. `None` means derived from the data.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import msgspec.inspect
import numpy as np

from haarvest.errors import ParameterError

type Profile = Literal["native", "opencv"]

Count = Annotated[int, msgspec.Meta(ge=1, le=10_000_000)]
Side = Annotated[int, msgspec.Meta(ge=6, le=256)]
Rate = Annotated[float, msgspec.Meta(gt=0, le=1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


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
    mining_pixel_count: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=10**13)] | None,
        _describe("Maximum number of background pixels that one step scans for negatives."),
    ] = None
    weak_count: Annotated[Count | None, _describe("Maximum number of weak classifiers in the model.")] = None
    flip: Annotated[bool | None, _describe("Also train on mirrored objects.")] = None
    learning_rate: Annotated[Rate | None, _describe("Factor on the output of each weak classifier.")] = None
    candidate_count: Annotated[Count | None, _describe("Random features per search.")] = None
    subsample_size: Annotated[
        Annotated[int, msgspec.Meta(ge=32, le=1_000_000)] | None, _describe("Samples on which a search ranks features.")
    ] = None

    jitter: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=2)] | None,
        _describe("Random shift and scaling of the objects; 1 covers the gaps between the scan's windows."),
    ] = None
    rotation: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=45)] | None,
        _describe("Standard deviation of the random rotation of the objects, in degrees."),
    ] = None
    lighting: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=3)] | None,
        _describe("Strength of random gamma changes and illumination gradients; 0 is none."),
    ] = None

    object_size: Annotated[
        tuple[Side, Side] | None, _describe("Width and height in pixels of the object within the window.")
    ] = None
    flip_vertical: Annotated[bool | None, _describe("Also train on objects mirrored top to bottom.")] = None
    min_contrast: Annotated[
        Rate | None, _describe("Lowest factor by which the contrast of some objects is scaled.", "native")
    ] = None
    border_cut: Annotated[
        Fraction | None, _describe("Fraction of the positive samples that an image border cuts off.", "native")
    ] = None
    miss_rate: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=0.2)] | None,
        _describe("Fraction of the positives rejected per doubling of the model; lower is slower.", "native"),
    ] = None
    threshold_margin: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=20)] | None,
        _describe("Lowers each stage threshold by this many standard deviations of the positives' scores."),
    ] = None
    mixing: Annotated[
        Fraction | None, _describe("Fraction of the positives that get a region of another object.", "native")
    ] = None
    smoothing: Annotated[Rate | None, _describe("Weight added to each bin when a table is fitted.", "native")] = None
    weight_exponent: Annotated[
        Rate | None, _describe("Exponent on the positives' weights; below 1, outliers count less.", "native")
    ] = None
    mixed_fraction: Annotated[
        Fraction | None, _describe("Fraction of the random features whose second rectangle is gray.", "native")
    ] = None
    min_coverage: Annotated[
        Rate | None, _describe("Fraction of each background that the first mining steps scan.", "native")
    ] = None
    pruning_loss: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=0.5)] | None,
        _describe("Fraction of the hits that each stage may lose to run faster; 0 keeps the thresholds.", "native"),
    ] = None
    size_margin: Annotated[
        Annotated[float, msgspec.Meta(ge=0.25, le=1)] | None,
        _describe("The model's min_size as a fraction of the smallest training objects.", "native"),
    ] = None
    branch_count: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=16)] | None,
        _describe("Branches in a tree of stages, one per cluster of the objects; 1 is a chain.", "native"),
    ] = None
    shared_weak_count: Annotated[Count | None, _describe("Weak classifiers before the branches.", "native")] = None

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
    stage_detection_rate: Annotated[Rate | None, _describe("d: minimum detection rate per stage.", "opencv")] = None
    first_detection_rate: Annotated[
        Rate | None, _describe("d of the first stage; the next ones approach the common d. Lower is faster.", "opencv")
    ] = None
    stage_false_positive_rate: Annotated[
        Annotated[float, msgspec.Meta(gt=0, lt=1)] | None,
        _describe("f: maximum false positive rate per stage.", "opencv"),
    ] = None
    false_positive_rate: Annotated[
        Rate | None, _describe("F: stop when at most this fraction of background windows passes.", "opencv")
    ] = None
    final_stage_rate: Annotated[
        Fraction | None,
        _describe(
            "When at most this fraction of windows passes, all further trees join one stage; 0: never.", "opencv"
        ),
    ] = None
    final_depth: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=8)] | None, _describe("Depth of the trees of that final stage.", "opencv")
    ] = None
    final_learning_rate: Annotated[Rate | None, _describe("Learning rate of that final stage.", "opencv")] = None
    stage_count: Annotated[Count | None, _describe("Maximum number of stages.", "opencv")] = None
    validation_fraction: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=0.5)] | None,
        _describe("Fraction of the objects that is held out to report recall.", "opencv"),
    ] = None

    verifier_step_count: Annotated[Count | None, _describe("Optimizer steps of the verifier.", "verifier")] = None


class OptionDescription(NamedTuple):
    """An option that is derived by default: its type without `None`, its help text, and what reads it."""

    name: str
    type: msgspec.inspect.Type
    description: str
    scope: str


def describe_options() -> list[OptionDescription]:
    """Return the fields of `TrainingOptions` that have a description."""
    struct_type: Any = msgspec.inspect.type_info(TrainingOptions)
    return [
        OptionDescription(
            field.name, field.type.type.types[0], field.type.extra_json_schema["description"], field.type.extra["scope"]
        )
        for field in struct_type.fields
        if hasattr(field.type, "extra")
    ]


def _convert_numpy_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _explain_error(option_type: Any, error: msgspec.ValidationError) -> str:
    details: Any = msgspec.inspect.type_info(option_type)
    details = details.type.types[0] if hasattr(details, "extra") else details
    if isinstance(details, msgspec.inspect.LiteralType):
        return f"expected one of {', '.join(map(str, details.values))}"
    return str(error).replace("`", "").replace(" | null", "").replace("Expected", "expected").split(" - at ")[0]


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
            messages.append(f"{name}={value!r} is invalid: {_explain_error(types[name], error)}")
    options = TrainingOptions(**converted)
    for name, _, _, scope in describe_options():
        if getattr(options, name) is not None and scope not in ("common", options.profile):
            if scope != "verifier":
                messages.append(f"{name} applies to profile={scope!r}, not to profile={options.profile!r}")
            elif not options.verifier:
                messages.append(f"{name} requires verifier=True")
    if options.object_size and options.window_size and np.greater(options.object_size, options.window_size).any():
        messages.append(f"object_size={options.object_size} must fit in window_size={options.window_size}")
    if options.verifier and options.profile != "native":
        messages.append("verifier=True requires profile='native': OpenCV cannot run a verifier")
    if messages:
        raise ParameterError("\n".join(messages))
    return options
