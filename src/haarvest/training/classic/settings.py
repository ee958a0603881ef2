"""The rules that derive the settings of the classic trainer from the data."""

from typing import Final

import numpy as np

from haarvest.datasets.model import Dataset
from haarvest.errors import ParameterError
from haarvest.training.data.loading import Geometry, Patches
from haarvest.training.data.sizes import collect_object_sizes, compute_size_margin, find_smallest_scale, has_context
from haarvest.training.data.symmetry import derive_flips
from haarvest.training.options import TrainingOptions, compute_defaults

_WINDOW_SIDE_RANGE = (16, 24)  # pixels, for the geometric mean of the width and the height
_MAX_ASPECT_RATIO = 7
_MAX_INTEGRAL_BYTES = 400_000_000  # of the samples of a stage, unless their counts are given
_INTEGRAL_BYTE_LIMIT = 16e9
_MIN_VALIDATED_COUNT = 50
TILTED_FEATURE_SETS = ("lienhart", "all")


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
    width, height = options.get("window_size") or np.rint(options.get("object_size", shape)).astype(int).tolist()
    object_size = np.array(options.get("object_size") or shape * ((width, height) / shape).min(), np.float64).round(2)
    return Geometry((width, height), (float(object_size[0]), float(object_size[1])))


def derive_settings(objects: Patches, geometry: Geometry, options: TrainingOptions) -> TrainingOptions:
    """Return the settings: the options that are given, and otherwise values that follow from the data."""
    values = compute_defaults("opencv", len(objects))
    values["final_depth"] = options.get("depth", round(values["final_depth"]))
    if "stage_count" in options or "stage_false_positive_rate" in options:
        values["final_stage_rate"] = 0.0  # The caller expects every stage to be trained to d and f.
    values["validation_fraction"] = round(min(0.1, 500 / len(objects)), 4) * (len(objects) >= _MIN_VALIDATED_COUNT)
    values["first_detection_rate"] = options.get("stage_detection_rate", values["first_detection_rate"])
    plane_count = 2 if options.get("feature_set") in TILTED_FEATURE_SETS else 1
    sample_bytes = 4 * plane_count * (geometry.window_size[0] + 1) * (geometry.window_size[1] + 1)
    count_names: Final = ("positive_count", "negative_count", "subsample_size")
    reduction = max(1, sample_bytes * sum(values[name] for name in count_names) / _MAX_INTEGRAL_BYTES)
    for name in count_names:
        values[name] = round(values[name] / reduction)
    values |= options | derive_flips(objects, geometry, options)
    if (stage_bytes := sample_bytes * (values["positive_count"] + values["negative_count"])) > _INTEGRAL_BYTE_LIMIT:
        raise ParameterError(
            f"positive_count={values['positive_count']} and negative_count={values['negative_count']} need "
            f"{stage_bytes / 1e9:,.0f} GB at window_size={geometry.window_size}; the limit is "
            f"{_INTEGRAL_BYTE_LIMIT / 1e9:.0f} GB"
        )
    return values | {"window_size": geometry.window_size, "object_size": geometry.object_size}
