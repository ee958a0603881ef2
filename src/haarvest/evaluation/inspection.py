"""`inspect_model`: the stages of a model and their cost, and optionally their effect on an image."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.verifier import Verifier
from haarvest.detection.options import resolve_options
from haarvest.errors import ParameterError
from haarvest.files import PathLike
from haarvest.imaging.files import ImageLike
lazy from haarvest.detection.detector import Detector
lazy from haarvest.evaluation.tracing import Trace, trace_detector


class VerifierCost(NamedTuple):
    """The size of a verifier network, and its work for one candidate."""

    layer_count: int
    parameter_count: int
    multiply_add_count: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The structure and the cost of a model.

    Attributes:
        cascade: the model.
        weak_counts: per stage, the number of weak classifiers.
        feature_counts: per stage, the number of features; a tree has one per node.
        rectangle_counts: per stage, the rectangle sums of all its features. This is the cost of one window.
        verifier: the cost of the verifier, if the model has one.
        trace: the effect of each stage on the image, if one was given.
    """

    cascade: Cascade
    weak_counts: NDArray[np.int64]
    feature_counts: NDArray[np.int64]
    rectangle_counts: NDArray[np.int64]
    verifier: VerifierCost | None
    trace: Trace | None

    @property
    def kind(self) -> str:
        """The kind of weak classifier, in words."""
        return self.cascade.classifiers.describe_kind()

    @property
    def defaults(self) -> dict[str, Any]:
        """The `Detector` options that apply to this model unless they are given."""
        options = resolve_options(self.cascade, {})
        return {name: getattr(options, name) for name in self.cascade.defaults.__struct_fields__}

    def compute_mean_per_window(self, stage_costs: NDArray[np.int64]) -> float:
        """Return the mean over the image's windows of a cost per stage, such as `weak_counts`."""
        if self.trace is None:
            raise ParameterError("a mean per window needs inspect_model(..., image=...)")
        return float(stage_costs @ self.trace.entered_counts / max(self.trace.window_count, 1))

    def summarize(self) -> dict[str, Any]:
        """Return everything but the pixels and the depth map as plain values."""
        cascade, trace = self.cascade, self.trace
        columns: dict[str, NDArray[Any]] = {
            "parent": cascade.stages.parents,
            "threshold": cascade.stages.thresholds,
            "weak_count": self.weak_counts,
            "feature_count": self.feature_counts,
            "rectangle_count": self.rectangle_counts,
        }
        summary: dict[str, Any] = {
            "label": cascade.label,
            "kind": self.kind,
            "labels": list(cascade.labels),
            "uses_color": cascade.uses_color,
            "window_size": cascade.window_size,
            "defaults": self.defaults,
            "stage_count": len(cascade.stages),
            "weak_count": len(cascade.classifiers),
            "verifier": self.verifier and self.verifier._asdict(),
        }
        if trace is not None:
            columns |= {"entered_count": trace.entered_counts, "rejected_count": trace.rejected_counts}
            summary["image"] = {
                "window_count": trace.window_count,
                "flat_count": trace.flat_count,
                "accepted_count": trace.accepted_count,
                "candidate_count": trace.candidate_count,
                "detection_count": len(trace.detections),
                "weak_count_per_window": self.compute_mean_per_window(self.weak_counts),
                "rectangle_count_per_window": self.compute_mean_per_window(self.rectangle_counts),
            }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return summary | {"stages": [dict(zip(columns, row, strict=True)) for row in rows]}

    def __repr__(self) -> str:
        return f"Inspection({self.cascade!r}{'' if self.trace is None else ', with a trace'})"


def _compute_verifier_cost(verifier: Verifier) -> VerifierCost:
    size, multiply_add_count = verifier.input_size, 0
    for layer in verifier.layers:
        size = layer.compute_output_size(size)
        multiply_add_count += size * size * layer.weights.size
    parameter_count = sum(layer.weights.size + layer.biases.size for layer in verifier.layers)
    return VerifierCost(len(verifier.layers), parameter_count, multiply_add_count)


def inspect_model(model: PathLike | Cascade, image: ImageLike | None = None, **detector_options: Any) -> Inspection:
    """Describe `model`, a bundled name, a path or a `Cascade`.

    With `image`, also scan it with `detector_options`, which are those of `Detector` except `rotations`.
    """
    cascade = Detector(model).cascade
    if detector_options.get("rotations") is not None:
        raise ParameterError("rotations cannot be inspected: the stages are traced on the upright image")
    if detector_options and image is None:
        raise ParameterError(f"{', '.join(detector_options)} has no effect without an image")
    classifiers, weak_starts = cascade.classifiers, cascade.stages.weak_starts.astype(np.int64)
    feature_starts = classifiers.list_feature_starts()[weak_starts]
    return Inspection(
        cascade,
        np.diff(weak_starts),
        np.diff(feature_starts).astype(np.int64),
        np.add.reduceat(classifiers.count_rectangles(), feature_starts[:-1]),
        None if cascade.verifier is None else _compute_verifier_cost(cascade.verifier),
        None if image is None else trace_detector(Detector(cascade, **detector_options), image),
    )
