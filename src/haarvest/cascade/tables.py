"""The weak classifiers of a native model: lookup tables over rectangle features of channels."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.classifiers import Classifiers, Rectangle
from haarvest.cascade.stages import Stages
from haarvest.cascade.validation import MAX_CALIBRATION, check_rows
from haarvest.errors import ModelError

CHANNEL_NAMES = ("gray", "horizontal", "vertical", "diagonal", "antidiagonal", "red", "blue")
CHANNEL_COUNT = len(CHANNEL_NAMES)
GRAY_CHANNEL_COUNT = CHANNEL_NAMES.index("red")  # These come from the gray image, and the others from its chroma.
CELL_SIZE = 2  # pixels per side of a cell, which is also the scan's step
BIN_COUNT = 16
SCORE_SCALE = 128  # integer score units per unit of the boosted sum
MAX_WEIGHTED_AREA = 128  # of a rectangle, in cells: its weighted sum of 8-bit cells then fits an int16
MAX_SIZE_BIAS = 512
MIN_WINDOW_SIDE, MAX_WINDOW_SIDE = 8, 128  # in pixels


class ChannelTables(Classifiers, frozen=True, eq=False, tag="tables"):
    """T lookup tables that add to one running score. A stage rejects a window whose score is below its threshold.

    With `high(a, b) = (a * b) >> 16`, weak classifier t adds `tables[t, bin]` to the score, where
    `value = weights[t] @ rectangle_sums` and `bin = clip(high(high(value, norm), gains[t]) + biases[t], 0, 15)`.
    `norm` is inversely proportional to the window's contrast, or 32767 for a feature of the two color channels.
    Color features are the last of their stage.

    Attributes:
        rectangles: (T, 2, 5) rows of (channel, x, y, width, height), in cells of `CELL_SIZE` pixels.
        weights: (T, 2), of the two rectangles' sums.
        gains: (T,).
        biases: (T,).
        tables: (T, 16), in units of `1 / SCORE_SCALE`.
        object_size: (width, height) in pixels of the reported box, which is centered in the window.
        calibration: (slope, intercept). A group's confidence is `sigmoid(slope * ln(group score) + intercept)`.
        branch_sizes: In a tree of stages, sizes that replace `object_size` for each leaf in turn; they repeat if there
            are more leaves.
        size_bias: A window whose box is `scale` times `object_size` starts with the score `size_bias * log2(scale)`,
            rounded. Large windows are few, so they can pass with less evidence.
    """

    rectangles: NDArray[np.int32]
    weights: NDArray[np.int16]
    gains: NDArray[np.int16]
    biases: NDArray[np.int16]
    tables: NDArray[np.int8]
    object_size: tuple[float, float]
    calibration: tuple[float, float] = (1.0, 0.0)
    branch_sizes: tuple[tuple[float, float], ...] = ()
    size_bias: int = 0
    score_scale: ClassVar[int] = SCORE_SCALE

    def __len__(self) -> int:
        return len(self.tables)

    @property
    def is_color_feature(self) -> NDArray[np.bool_]:
        """Whether each weak classifier reads the color channels."""
        return self.rectangles[:, 0, 0] >= GRAY_CHANNEL_COUNT

    @property
    def uses_color(self) -> bool:
        return bool(self.is_color_feature.any())

    def describe_kind(self) -> str:
        count = np.count_nonzero(self.is_color_feature)
        return "lookup tables over channel features" + (f", {count:,} of them in color" if count else "")

    def count_rectangles(self) -> NDArray[np.intp]:
        return np.asarray(np.count_nonzero(self.weights, axis=1))

    def list_rectangles(self) -> list[list[Rectangle]]:
        rectangles = (self.rectangles * [1, *[CELL_SIZE] * 4]).tolist()
        return [
            [
                Rectangle(x, y, width, height, weight, channel=CHANNEL_NAMES[channel])
                for (channel, x, y, width, height), weight in zip(rows, weights, strict=True)
                if weight
            ]
            for rows, weights in zip(rectangles, self.weights.tolist(), strict=True)
        ]

    def validate_stages(self, stages: Stages) -> None:
        super().validate_stages(stages)
        is_score = stages.thresholds == np.rint(stages.thresholds).clip(-(2**15), 2**15 - 1)
        check_rows("stages.thresholds", stages.thresholds, is_score, "is not a valid int16")
        is_ordered = np.diff(self.is_color_feature.astype(np.int8), prepend=0) >= 0
        is_ordered[stages.weak_starts[:-1]] = True
        check_rows("classifiers.rectangles", self.rectangles, is_ordered, "is gray, but follows a color feature")

    def validate(self, window_size: tuple[int, int]) -> None:
        """Raise `ModelError` unless the kernels can run these tables in a window of `window_size` pixels."""
        if any(side % CELL_SIZE or not MIN_WINDOW_SIDE <= side <= MAX_WINDOW_SIDE for side in window_size):
            raise ModelError(
                f"window_size={window_size} must have even sides from {MIN_WINDOW_SIDE} to {MAX_WINDOW_SIDE}"
            )
        for name, size in [("object_size", self.object_size), *(("branch_sizes", size) for size in self.branch_sizes)]:
            if not all(1 <= side <= limit for side, limit in zip(size, window_size, strict=True)):
                raise ModelError(f"{name} has {size}, which must be from 1 to window_size={window_size}")
        if not (0 < self.calibration[0] < MAX_CALIBRATION and abs(self.calibration[1]) < MAX_CALIBRATION):
            raise ModelError(
                f"calibration={self.calibration} must be a positive slope and an intercept, "
                f"both below {MAX_CALIBRATION:g} in magnitude"
            )
        if not 0 <= self.size_bias <= MAX_SIZE_BIAS:
            raise ModelError(f"size_bias={self.size_bias} must be from 0 to {MAX_SIZE_BIAS}")
        row_shapes = {"rectangles": (2, 5), "weights": (2,), "gains": (), "biases": (), "tables": (BIN_COUNT,)}
        for name, row_shape in row_shapes.items():
            if (shape := getattr(self, name).shape) != (expected := (self.gains.size, *row_shape)):
                raise ModelError(f"{name} has shape {shape}, expected {expected}")
        channels, origins, sizes = np.split(self.rectangles.astype(np.int64), [1, 3], axis=2)
        problems = {
            f"a channel outside 0 to {CHANNEL_COUNT - 1}": (channels < 0) | (channels >= CHANNEL_COUNT),
            "a color and a gray channel": (channels >= GRAY_CHANNEL_COUNT) != self.is_color_feature[:, None, None],
            "an empty rectangle": sizes < 1,
            "a rectangle outside the window": (origins < 0) | ((origins + sizes) * CELL_SIZE > window_size),
        }
        for description, is_invalid in problems.items():
            if is_invalid.any():
                index = np.nonzero(is_invalid)[0][0]
                raise ModelError(f"weak classifier {index} has {description}: {self.rectangles[index].tolist()}")
