"""The settings of the classic method, and the rules that derive them from the data."""

from typing import Literal

import msgspec
import numpy as np

from haarvest.boosting.rules import Rule
from haarvest.cascade.features import FeatureSet
from haarvest.datasets.model import Dataset
from haarvest.errors import ParameterError
from haarvest.training.data.loading import Geometry, Patches, collect_object_sizes, has_context
from haarvest.training.options import TrainingOptions
from haarvest.training.schedule import (
    compute_size_margin,
    derive_flips,
    find_smallest_scale,
    interpolate_schedule,
    select_given_options,
)

_WINDOW_SIDE_RANGE = (16, 24)  # pixels, for the geometric mean of the width and the height
_MAX_ASPECT_RATIO = 7
_MAX_INTEGRAL_BYTES = 400_000_000  # of the samples of a stage, unless their counts are given
_INTEGRAL_BYTE_LIMIT = 16e9
_MIN_VALIDATED_COUNT = 50
TILTED_FEATURE_SETS = ("lienhart", "all")

_SCHEDULE: dict[str, tuple[float, ...]] = {
    "positive_count": (2000, 4000, 30_000, 40_000),
    "negative_count": (2000, 4000, 20_000, 30_000),
    "candidate_count": (500, 600, 1200, 1600),
    "subsample_size": (1024, 1536, 4096, 6144),
    "weak_count": (512, 512, 1280, 2560),
    "final_depth": (2, 2, 3, 3),
    "stage_detection_rate": (0.997, 0.997, 0.98, 0.98),
    "first_detection_rate": (0.96, 0.96, 0.93, 0.93),
    "threshold_margin": (0.5, 0.2, 0, 0),
    "final_stage_rate": (0.03, 0.01, 0.0025, 0.0025),
    "jitter": (1.5, 1.2, 0.7, 0.7),  # OpenCV reports an object only if several adjacent windows pass.
    "rotation": (5, 2, 3, 3),
    "lighting": (1, 0, 0, 0),
    "mining_pixel_count": (30e6, 40e6, 400e6, 800e6),
}


class ClassicSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Every setting in effect; `TrainingOptions` describes them."""

    window_size: tuple[int, int]
    object_size: tuple[float, float]
    boosting: Rule = "logit"
    depth: int = 2
    learning_rate: float = 1.0
    feature_set: FeatureSet = "upright"
    split_search: Literal["histogram", "exact"] = "histogram"
    candidate_count: int
    subsample_size: int
    stage_detection_rate: float
    first_detection_rate: float
    stage_false_positive_rate: float = 0.4
    false_positive_rate: float = 1e-5
    threshold_margin: float
    final_stage_rate: float
    final_depth: int
    final_learning_rate: float = 0.5
    stage_count: int = 40
    weak_count: int
    positive_count: int
    negative_count: int
    mining_pixel_count: int
    validation_fraction: float
    flip: bool
    flip_vertical: bool
    jitter: float
    rotation: float
    lighting: float


def derive_geometry(dataset: Dataset, options: TrainingOptions) -> Geometry:
    """Return a window of the objects' median shape that they fill, since OpenCV reports the window as the box."""
    sizes = collect_object_sizes(dataset).astype(np.float64)
    aspect_ratio = np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO)
    # OpenCV finds no object that is smaller than the window.
    sides, unit_shape = np.sqrt(sizes.prod(axis=1)), aspect_ratio ** np.array([0.5, -0.5])
    side, smallest_side = float(np.quantile(sides, 0.05)), find_smallest_scale(sides)
    if has_context(dataset):
        side = min(side, smallest_side * compute_size_margin(smallest_side * unit_shape.min()))
    shape = np.clip(side, *_WINDOW_SIDE_RANGE) * unit_shape
    width, height = options.window_size or options.object_size or np.rint(shape).astype(int).tolist()
    object_size = np.array(options.object_size or shape * ((width, height) / shape).min(), np.float64).round(2)
    return Geometry((width, height), (float(object_size[0]), float(object_size[1])))


def derive_settings(objects: Patches, geometry: Geometry, options: TrainingOptions) -> ClassicSettings:
    """Return the settings: the options that are given, and otherwise values that follow from the data."""
    values = interpolate_schedule(_SCHEDULE, len(objects))
    values["final_depth"] = options.depth or round(values["final_depth"])
    if options.stage_count is not None or options.stage_false_positive_rate is not None:
        values["final_stage_rate"] = 0.0  # The caller expects every stage to be trained to d and f.
    values["validation_fraction"] = round(min(0.1, 500 / len(objects)), 4) * (len(objects) >= _MIN_VALIDATED_COUNT)
    if options.stage_detection_rate is not None:
        values["first_detection_rate"] = options.stage_detection_rate
    plane_count = 2 if options.feature_set in TILTED_FEATURE_SETS else 1
    sample_bytes = 4 * plane_count * (geometry.window_size[0] + 1) * (geometry.window_size[1] + 1)
    count_names = ("positive_count", "negative_count", "subsample_size")
    reduction = max(1, sample_bytes * sum(values[name] for name in count_names) / _MAX_INTEGRAL_BYTES)
    values |= {name: round(values[name] / reduction) for name in count_names}
    values |= derive_flips(objects, geometry, options)
    values |= select_given_options(options, ClassicSettings)
    if (stage_bytes := sample_bytes * (values["positive_count"] + values["negative_count"])) > _INTEGRAL_BYTE_LIMIT:
        raise ParameterError(
            f"positive_count={values['positive_count']} and negative_count={values['negative_count']} need "
            f"{stage_bytes / 1e9:,.0f} GB at window_size={geometry.window_size}; the limit is "
            f"{_INTEGRAL_BYTE_LIMIT / 1e9:.0f} GB"
        )
    values |= {"window_size": geometry.window_size, "object_size": geometry.object_size}
    return ClassicSettings(**values)
