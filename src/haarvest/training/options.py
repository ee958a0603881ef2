"""`TrainingOptions`: every setting that determines a trained model, with its type, range, help and defaults.

Each key is a keyword of `train_cascade` and a flag of `haarvest train`. The *settings* of a run are the same mapping,
completed with the defaults of its profile.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_type_hints

import msgspec
import msgspec.inspect
import numpy as np
from msgspec import Meta

from haarvest.cascade.tables import MAX_SIZE_BIAS
from haarvest.errors import ParameterError

type Profile = Literal["native", "opencv"]

DERIVED = "derived"
"""The default of an option that a trainer derives from the data by a rule of its own."""
_COUNT_MULTIPLE = 32
_VERIFIER_OPTIONS = (
    "verifier_step_count",
    "verifier_size",
    "verifier_context",
    "prefilter_step_count",
    "prefilter_pass_rate",
    "hit_count",
    "size_bias",
)


class Schedule:
    """A default that is given at `object_counts`, and interpolated over the logarithm of the number of objects."""

    def __init__(self, *values: float, object_counts: tuple[int, ...] = (20, 500, 20_000, 100_000)) -> None:
        self.values, self.object_counts = values, object_counts

    def interpolate(self, object_count: int) -> float:
        value = float(np.interp(math.log(object_count), np.log(self.object_counts), self.values))
        is_count = min(self.values) > _COUNT_MULTIPLE
        return _COUNT_MULTIPLE * round(value / _COUNT_MULTIPLE) if is_count else round(value, 4)


def _schedule_regularization(*values: float) -> Schedule:
    """These options counter overfitting, or the cost of the low thresholds that it requires, so they end earlier."""
    return Schedule(*values, object_counts=(20, 500, 2500))


class Option(NamedTuple):
    """An option's help text, and its default in each profile: `None` if the profile does not read it.

    An option that `is_basic` is listed first in the help, and at the start of a run. `proposer` replaces
    `native` for a cascade that is trained for recall, to propose candidates to a verifier.
    """

    description: str
    native: Any = None
    opencv: Any = None
    is_basic: bool = False
    proposer: Any = None


Count = Annotated[int, Meta(ge=1, le=10_000_000)]
Depth = Annotated[int, Meta(ge=1, le=8)]
Side = Annotated[int, Meta(ge=6, le=256)]
Length = Annotated[float, Meta(ge=1, le=256)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class TrainingOptions(TypedDict, total=False):
    """The keywords of `train_cascade` that determine the model. One that is absent or `None` takes its default."""

    seed: Annotated[int, Meta(ge=0), Option("The same seed, data and options give the same model.", 0, 0, True)]
    verifier: Annotated[
        bool, Option("Train a verifier network; by default, unless the cascade alone is as good.", DERIVED, False, True)
    ]
    color: Annotated[
        bool,
        Option("Give the cascade color channels; by default, if the objects differ in color.", DERIVED, False, True),
    ]
    window_size: Annotated[
        tuple[Side, Side], Option("Width and height of the window in pixels.", DERIVED, DERIVED, True)
    ]
    weak_count: Annotated[
        Count,
        Option(
            "Maximum number of weak classifiers.",
            Schedule(256, 384, 2048, 3072),
            Schedule(512, 512, 1280, 2560),
            True,
            Schedule(160, 192, 512, 768),
        ),
    ]
    flip: Annotated[bool, Option("Also train on mirrored objects.", DERIVED, DERIVED, True)]
    flip_vertical: Annotated[bool, Option("Also train on objects mirrored top to bottom.", DERIVED, DERIVED, True)]

    object_size: Annotated[
        tuple[Length, Length], Option("Width and height of the object in the window.", DERIVED, DERIVED)
    ]
    positive_count: Annotated[
        Count,
        Option(
            "Positive samples per step.", Schedule(2000, 6000, 48_000, 100_000), Schedule(2000, 4000, 30_000, 40_000)
        ),
    ]
    negative_count: Annotated[
        Count,
        Option(
            "Negative samples per step.", Schedule(4000, 8000, 40_000, 80_000), Schedule(2000, 4000, 20_000, 30_000)
        ),
    ]
    mining_pixel_count: Annotated[
        int,
        Meta(ge=1, le=10**13),
        Option("Maximum pixels mined per step.", Schedule(8e6, 16e6, 250e6, 1e9), Schedule(30e6, 40e6, 400e6, 800e6)),
    ]
    learning_rate: Annotated[
        Rate, Option("Factor on each weak classifier's output.", Schedule(0.5, 0.6, 0.6, 0.6), 1.0)
    ]
    candidate_count: Annotated[
        Count, Option("Random features per search.", Schedule(600, 900, 1200, 1800), Schedule(500, 600, 1200, 1600))
    ]
    subsample_size: Annotated[
        int,
        Meta(ge=32, le=1_000_000),
        Option("Samples that rank the features.", Schedule(2048, 2048, 4096, 8192), Schedule(1024, 1536, 4096, 6144)),
    ]
    # OpenCV reports an object only if several adjacent windows pass, so its profile needs more jitter.
    jitter: Annotated[
        float,
        Meta(ge=0, le=2),
        Option(
            "Random shift and scaling; 1 covers the scan's gaps.",
            Schedule(1.3, 1, 0.7, 0.7),
            Schedule(1.5, 1.2, 0.7, 0.7),
        ),
    ]
    rotation: Annotated[
        float,
        Meta(ge=0, le=45),
        Option("Standard deviation of random rotations, in degrees.", Schedule(4, 3, 4, 4), Schedule(5, 2, 3, 3)),
    ]
    lighting: Annotated[
        float, Meta(ge=0, le=3), Option("Strength of random illumination changes.", 0.0, Schedule(1, 0, 0, 0))
    ]
    threshold_margin: Annotated[
        float,
        Meta(ge=0, le=20),
        Option(
            "Lowers thresholds by this many deviations of the scores.",
            Schedule(4, 2, 0, 0),
            Schedule(0.5, 0.2, 0, 0),
            proposer=Schedule(4, 4, 1.5, 1),
        ),
    ]

    min_contrast: Annotated[Rate, Option("Lowest factor by which the contrast of some objects is scaled.", 1.0)]
    border_cut: Annotated[Fraction, Option("Fraction of the positives that an image border cuts off.", 0.0)]
    miss_rate: Annotated[
        float,
        Meta(ge=0, le=0.2),
        Option(
            "Fraction of the positives rejected per doubling of the model.",
            Schedule(0, 0.002, 0.018, 0.018),
            proposer=Schedule(0, 0, 0.003, 0.005),
        ),
    ]
    mixing: Annotated[
        Fraction,
        Option("Fraction of the positives that get a region of another.", _schedule_regularization(0.35, 0.4, 0)),
    ]
    smoothing: Annotated[
        Rate, Option("Weight added to each bin of a table.", _schedule_regularization(0.02, 0.005, 0.001))
    ]
    weight_exponent: Annotated[
        Rate, Option("Exponent on the positives' weights, against outliers.", _schedule_regularization(0.25, 0.4, 1))
    ]
    mixed_fraction: Annotated[
        Fraction,
        Option("Fraction of the features that see absolute contrast.", _schedule_regularization(0.15, 0.15, 0)),
    ]
    min_coverage: Annotated[
        Rate, Option("Fraction of each background that the first steps scan.", _schedule_regularization(0.1, 0.1, 1))
    ]
    pruning_loss: Annotated[
        float,
        Meta(ge=0, le=0.5),
        Option(
            "Fraction of the hits that each stage may lose to run faster.",
            _schedule_regularization(0.01, 0.01, 0),
            proposer=0.01,
        ),
    ]
    size_margin: Annotated[
        float,
        Meta(ge=0.25, le=100),
        Option("The model's min_size as a fraction of the smallest objects.", _schedule_regularization(0.75, 0.85, 1)),
    ]
    branch_count: Annotated[int, Meta(ge=1, le=16), Option("Branches, one per cluster of the objects.", DERIVED)]
    shared_weak_count: Annotated[Count, Option("Weak classifiers before the branches.", 32)]
    rot90: Annotated[bool, Option("Also train the verifier on objects rotated by multiples of 90 degrees.", DERIVED)]
    verifier_step_count: Annotated[Count, Option("Optimizer steps of the verifier.", DERIVED)]
    verifier_size: Annotated[
        Literal["small", "large"], Option("The verifier's network; large suits many thousand objects.", DERIVED)
    ]
    verifier_context: Annotated[
        float, Meta(ge=0, le=4), Option("Context that the verifier's crop adds to the box, in box sizes.", DERIVED)
    ]
    prefilter_step_count: Annotated[
        Count, Option("Optimizer steps of a small network that drops most candidates; by default, none.", DERIVED)
    ]
    prefilter_pass_rate: Annotated[Rate, Option("Fraction of the background candidates that it passes.", DERIVED)]
    hit_count: Annotated[Count, Option("Background windows per image that the cascade passes to a verifier.", DERIVED)]
    size_bias: Annotated[
        int, Meta(ge=0, le=MAX_SIZE_BIAS), Option("Score that a window gains per doubling of its size.", DERIVED)
    ]

    boosting: Annotated[Literal["discrete", "real", "gentle", "logit"], Option("The boosting rule.", opencv="logit")]
    depth: Annotated[Depth, Option("Depth of each tree; 1 is a stump.", opencv=2)]
    feature_set: Annotated[
        Literal["viola-jones", "upright", "lienhart", "all"], Option("The Haar feature types.", opencv="upright")
    ]
    split_search: Annotated[
        Literal["histogram", "exact"],
        Option("histogram: binned values of a subsample. exact: sorted values of all samples.", opencv="histogram"),
    ]
    stage_detection_rate: Annotated[
        Rate, Option("d: minimum detection rate per stage.", opencv=Schedule(0.997, 0.997, 0.98, 0.98))
    ]
    first_detection_rate: Annotated[
        Rate, Option("d of the first stage. Lower is faster.", opencv=Schedule(0.96, 0.96, 0.93, 0.93))
    ]
    stage_false_positive_rate: Annotated[
        float, Meta(gt=0, lt=1), Option("f: maximum false positive rate per stage.", opencv=0.4)
    ]
    false_positive_rate: Annotated[Rate, Option("F: stop when at most this fraction of windows passes.", opencv=1e-5)]
    final_stage_rate: Annotated[
        Fraction,
        Option("Below this pass rate, all further trees join one stage.", opencv=Schedule(0.03, 0.01, 0.0025, 0.0025)),
    ]
    final_depth: Annotated[Depth, Option("Depth of the trees of that final stage.", opencv=Schedule(2, 2, 3, 3))]
    final_learning_rate: Annotated[Rate, Option("Learning rate of that final stage.", opencv=0.5)]
    stage_count: Annotated[Count, Option("Maximum number of stages.", opencv=40)]
    validation_fraction: Annotated[
        float, Meta(ge=0, le=0.5), Option("Fraction of the objects held out to report recall.", opencv=DERIVED)
    ]


OPTION_TYPES: dict[str, Any] = get_type_hints(TrainingOptions, include_extras=True)
OPTIONS: dict[str, Option] = {name: get_args(annotation)[-1] for name, annotation in OPTION_TYPES.items()}


def compute_defaults(profile: Profile, object_count: int, is_proposer: bool = False) -> TrainingOptions:
    """Return the defaults of `profile`, except those that are `DERIVED`."""
    values = {name: getattr(option, profile) for name, option in OPTIONS.items()}
    values |= {name: option.proposer for name, option in OPTIONS.items() if is_proposer and option.proposer is not None}
    values |= {name: value.interpolate(object_count) for name, value in values.items() if isinstance(value, Schedule)}
    return cast("TrainingOptions", {name: value for name, value in values.items() if value not in (None, DERIVED)})


def _convert_numpy_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _explain_error(option_type: Any, error: msgspec.ValidationError) -> str:
    if isinstance(details := msgspec.inspect.type_info(option_type), msgspec.inspect.LiteralType):
        return f"expected one of {', '.join(map(str, details.values))}"
    return str(error).replace("`", "").replace("Expected", "expected").split(" - at ")[0]


def check_options(profile: Profile, values: Mapping[str, Any]) -> TrainingOptions:
    """Return the `values` that are not `None`. One `ParameterError` lists every invalid or inapplicable entry."""
    messages: list[str] = []
    options: dict[str, Any] = {}
    for name, value in values.items():
        if name not in OPTIONS:
            messages.append(f"{name} is not a training option; the options are {', '.join(OPTIONS)}")
        elif value is not None:
            try:
                plain = msgspec.to_builtins(value, enc_hook=_convert_numpy_value)
                options[name] = msgspec.convert(plain, OPTION_TYPES[name])
            except msgspec.ValidationError as error:
                messages.append(f"{name}={value!r} is invalid: {_explain_error(OPTION_TYPES[name], error)}")
    other_profile = "opencv" if profile == "native" else "native"
    messages += (
        f"{name} applies to profile={other_profile!r}, not to profile={profile!r}"
        for name in options
        if getattr(OPTIONS[name], profile) is None
    )
    if options.get("verifier") is False:
        messages += (f"{name} cannot apply with verifier=False" for name in _VERIFIER_OPTIONS if name in options)
    if "prefilter_pass_rate" in options and "prefilter_step_count" not in options:
        messages.append("prefilter_pass_rate requires prefilter_step_count")
    if np.greater(options.get("object_size", 0), options.get("window_size", math.inf)).any():
        messages.append(f"object_size={values['object_size']} must fit in window_size={options['window_size']}")
    if profile != "native":
        messages += (
            f"{name}=True requires profile='native': OpenCV cannot run it"
            for name in ("verifier", "color")
            if options.get(name)
        )
    if messages:
        raise ParameterError("\n".join(messages))
    return cast("TrainingOptions", options)
