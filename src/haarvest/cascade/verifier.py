"""`Verifier`: a small convolutional network that rescores and refines a native model's grouped candidates."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.validation import MAX_CALIBRATION
from haarvest.errors import ModelError

INPUT_CHANNEL_COUNT = 3  # luma and two color differences
CHANNEL_MULTIPLE = 16  # every layer's output channels fill whole vectors
MAX_INPUT_SIZE = 128
GROUP_OVERLAP, DUPLICATE_OVERLAP = (0.3, 0.6), (0.35, 0.7)  # as for a cascade alone
DEFAULT_CALIBRATION = (1.0, 0.3, -1.0)
_MAX_BRIGHTNESS_GAIN = 100
_MAX_ACTIVATION = 1e24  # for inputs up to 1; the rest of float32's range is for larger inputs and the calibration

# The columns of the last layer. Offsets, sizes and keypoints are along the candidate's axes, in their units.
LOGIT_COLUMN = 0
OFFSET_COLUMNS = slice(1, 3)
LOG_SIZE_COLUMNS = slice(3, 5)
ANGLE_COLUMN = 5  # radians clockwise
KEYPOINT_COLUMN = 6  # the first of the (x, y) pairs. A quality logit and the class logits may follow them.


class Layer(msgspec.Struct, frozen=True, eq=False):
    """A convolution without padding. A dense layer is one whose kernel covers its whole input.

    Attributes:
        weights: (kernel size, kernel size, input channels, output channels), to be multiplied by `scales`.
        scales: (output channels,).
        biases: (output channels,).
        stride: The step between outputs, in input pixels.
    """

    weights: NDArray[np.int8]
    scales: NDArray[np.float32]
    biases: NDArray[np.float32]
    stride: int

    def compute_output_size(self, input_size: int) -> int:
        """Return the side of the output for a square input."""
        return (input_size - len(self.weights)) // self.stride + 1

    def compute_output_bound(self, input_bound: float) -> float:
        """Return the largest magnitude of an output, given that of the inputs."""
        sums = np.abs(self.weights, dtype=np.float64).sum(axis=(0, 1, 2))
        return float((input_bound * sums * np.abs(self.scales) + np.abs(self.biases)).max())


class Verifier(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """The network, and how a candidate becomes its input.

    The unit of a candidate's x axis is `scale * (width / height) ** (stretch / 2)` with `scale = sqrt(width * height)`,
    and that of its y axis has the inverse ratio.

    Attributes:
        input_size: The side of the square input, in pixels.
        extent: (width, height) of the image region that the input covers, in those units.
        layers: The layers in order, with a ReLU after each but the last, whose output is one pixel.
        keypoint_count: The number of predicted keypoints.
        calibration: (a, b, c). Confidence is `sigmoid(a * network logit + b * cascade logit + c)`.
        mirror_order: Each keypoint's counterpart in a mirrored object; `None` if the object must not be mirrored.
        class_count: The number of class logits. Before them is the quality logit, which predicts the candidate's IoU
            with its object. With 0, as in format version 1, the network has neither.
        stretch: From 0, for crops that keep the image's proportions, to 1, for crops that are stretched to the box.
        brightness_gain: The factor on a crop's mean brightness in the input, which is otherwise standardized away.
        size_prior: (scale, weight). For a box of a smaller scale, the confidence's logit falls by that weight times
            the logarithm of the ratio.
        candidate_overlap: The (IoU, coverage of the smaller box) above which two hits give one candidate.
        duplicate_overlap: Those above which the less confident of two detections is suppressed.
        prefilter: A smaller verifier that sees each candidate first, once. Those whose logit is positive by its
            calibration go on with its boxes, except for duplicates.
    """

    input_size: int
    extent: tuple[float, float]
    layers: tuple[Layer, ...]
    keypoint_count: int = 0
    calibration: tuple[float, float, float] = DEFAULT_CALIBRATION
    mirror_order: tuple[int, ...] | None = None
    class_count: int = 0
    stretch: float = 0.0
    brightness_gain: float = 0.0
    size_prior: tuple[float, float] = (1.0, 0.0)
    candidate_overlap: tuple[float, float] = GROUP_OVERLAP
    duplicate_overlap: tuple[float, float] = DUPLICATE_OVERLAP
    prefilter: Verifier | None = None

    @property
    def quality_column(self) -> int:
        return KEYPOINT_COLUMN + 2 * self.keypoint_count

    @property
    def column_count(self) -> int:
        """The number of outputs that are in use."""
        return self.quality_column + (self.class_count and self.class_count + 1)

    @property
    def predicts_angle(self) -> bool:
        """Whether the network was trained to rotate a candidate upright."""
        return self.class_count == 0 or self.keypoint_count > 0

    def validate(self) -> None:
        """Raise `ModelError` unless the kernels can run this network."""
        if not 1 <= self.input_size <= MAX_INPUT_SIZE:
            raise ModelError(f"verifier.input_size={self.input_size} must be from 1 to {MAX_INPUT_SIZE}")
        if not all(0 < side < 1000 for side in self.extent):
            raise ModelError(f"verifier.extent={self.extent} must be positive and below 1000")
        if not all(abs(value) < MAX_CALIBRATION for value in self.calibration):
            raise ModelError(f"verifier.calibration={self.calibration} must be below {MAX_CALIBRATION:g} in magnitude")
        if not (0 < self.size_prior[0] < MAX_CALIBRATION and 0 <= self.size_prior[1] < MAX_CALIBRATION):
            raise ModelError(f"verifier.size_prior={self.size_prior} must be positive and below {MAX_CALIBRATION:g}")
        fractions = {
            "stretch": [self.stretch],
            "candidate_overlap": self.candidate_overlap,
            "duplicate_overlap": self.duplicate_overlap,
        }
        for name, values in fractions.items():
            if not all(0 <= value <= 1 for value in values):
                raise ModelError(f"verifier.{name}={getattr(self, name)} must be from 0 to 1")
        if not 0 <= self.brightness_gain <= _MAX_BRIGHTNESS_GAIN:
            raise ModelError(
                f"verifier.brightness_gain={self.brightness_gain} must be from 0 to {_MAX_BRIGHTNESS_GAIN}"
            )
        size, channel_count, bound = self.input_size, INPUT_CHANNEL_COUNT, 1.0
        for index, layer in enumerate(self.layers):
            _validate_layer(f"verifier.layers[{index}]", layer, size, channel_count)
            size, channel_count = layer.compute_output_size(size), len(layer.biases)
            if (bound := layer.compute_output_bound(bound)) > _MAX_ACTIVATION:
                raise ModelError(f"verifier.layers[{index}] has scales or biases so large that it could overflow")
        if size != 1:
            raise ModelError(f"verifier.layers end in {size}x{size} pixels, expected 1x1")
        if min(self.keypoint_count, self.class_count) < 0 or self.column_count > channel_count:
            raise ModelError(
                f"verifier.keypoint_count={self.keypoint_count} and class_count={self.class_count} "
                f"do not fit {channel_count} outputs"
            )
        if self.mirror_order is not None and sorted(self.mirror_order) != list(range(self.keypoint_count)):
            raise ModelError(f"verifier.mirror_order={self.mirror_order} must list each keypoint's index once")
        if self.prefilter is not None:
            if self.prefilter.prefilter is not None:
                raise ModelError("verifier.prefilter must not have a prefilter of its own")
            try:
                self.prefilter.validate()
            except ModelError as error:
                raise ModelError(str(error).replace("verifier.", "verifier.prefilter.")) from error


def _validate_layer(name: str, layer: Layer, input_size: int, input_channel_count: int) -> None:
    shape = layer.weights.shape
    if len(shape) != 4 or not 1 <= shape[0] == shape[1] <= input_size or shape[2] != input_channel_count:
        raise ModelError(
            f"{name}.weights has shape {shape}, expected (K, K, {input_channel_count}, N) with K <= {input_size}"
        )
    if shape[3] == 0 or shape[3] % CHANNEL_MULTIPLE:
        raise ModelError(f"{name} has {shape[3]} output channels, expected a positive multiple of {CHANNEL_MULTIPLE}")
    if not 1 <= layer.stride <= input_size:
        raise ModelError(f"{name}.stride={layer.stride} must be from 1 to {input_size}")
    for field, values in (("scales", layer.scales), ("biases", layer.biases)):
        if values.shape != shape[3:] or not np.isfinite(values).all():
            raise ModelError(f"{name}.{field} must be {shape[3]} finite numbers")
