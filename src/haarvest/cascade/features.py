"""Haar features: their types, their enumeration in a window, and their values.

A feature is a row (x, y, width, height, type): a grid of equal cells, of the prototype `FEATURE_TYPES[type]`, that
fills the given rectangle. Its value is the sum over its inner cells, weighted so that a flat patch gives zero, minus
the sum over the whole rectangle. A tilted feature is rotated by 45 degrees clockwise about its top corner (x, y).

References: Viola and Jones, "Rapid object detection using a boosted cascade of simple features", 2001; Lienhart and
Maydt, "An extended set of Haar-like features for rapid object detection", 2002.
"""

from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.validation import MAX_WINDOW_SIZE
from haarvest.errors import ParameterError
lazy from haarvest.cascade.windows import WindowIntegrals

type FeatureSet = Literal["viola-jones", "upright", "lienhart", "all"]


class FeatureType(NamedTuple):
    """A prototype of `grid` = (columns, rows) cells; `inner` lists its positive parts as (x, y, width, height)."""

    name: str
    grid: tuple[int, int]
    inner: tuple[tuple[int, int, int, int], ...]
    is_tilted: bool = False


_LIENHART_UPRIGHT_TYPES = (
    FeatureType("edge-x", (2, 1), ((1, 0, 1, 1),)),
    FeatureType("edge-y", (1, 2), ((0, 1, 1, 1),)),
    FeatureType("line-x", (3, 1), ((1, 0, 1, 1),)),
    FeatureType("line-y", (1, 3), ((0, 1, 1, 1),)),
    FeatureType("wide-line-x", (4, 1), ((1, 0, 2, 1),)),
    FeatureType("wide-line-y", (1, 4), ((0, 1, 1, 2),)),
    FeatureType("center", (3, 3), ((1, 1, 1, 1),)),
)
FEATURE_TYPES = (
    *_LIENHART_UPRIGHT_TYPES[:4],
    FeatureType("checkerboard", (2, 2), ((0, 0, 1, 1), (1, 1, 1, 1))),
    *_LIENHART_UPRIGHT_TYPES[4:],
    *(upright._replace(name=f"tilted-{upright.name}", is_tilted=True) for upright in _LIENHART_UPRIGHT_TYPES),
)
_TYPE_INDICES = {
    "viola-jones": range(5),
    "upright": range(8),
    "lienhart": [index for index, feature_type in enumerate(FEATURE_TYPES) if feature_type.name != "checkerboard"],
    "all": range(len(FEATURE_TYPES)),
}
_MAX_ENUMERATED_COUNT = 100_000_000
_CHUNK_SIZE = 1 << 18

_GRIDS = np.array([feature_type.grid for feature_type in FEATURE_TYPES], np.int32)
_IS_TILTED = np.array([feature_type.is_tilted for feature_type in FEATURE_TYPES])
_CELLS = np.array([[(0, 0, *t.grid), *t.inner, (0, 0, 0, 0)][:3] for t in FEATURE_TYPES], np.int32)
_AREAS = _CELLS[..., 2] * _CELLS[..., 3]
_WEIGHTS = np.where(_AREAS > 0, _AREAS[:, :1] / _AREAS[:, 1:].sum(axis=1, keepdims=True), 0).astype(np.float32)
_WEIGHTS[:, 0] = -1


class WeightedRectangles(NamedTuple):
    """N features as a model stores them: (N, 3, 4) rectangles, (N, 3) weights and (N,) flags. See `HaarTrees`."""

    rectangles: NDArray[np.int32]
    weights: NDArray[np.float32]
    is_tilted: NDArray[np.bool_]


def convert_to_rectangles(features: NDArray[np.int32]) -> WeightedRectangles:
    """Return the rectangles and the weights of (N, 5) features."""
    types = features[:, 4]
    cells, is_tilted = _CELLS[types], _IS_TILTED[types]
    rectangles = cells * np.tile(features[:, 2:4] // _GRIDS[types], 2)[:, None]
    along, across = rectangles[is_tilted, :, 0], rectangles[is_tilted, :, 1]
    rectangles[is_tilted, :, :2] = np.stack([along - across, along + across], axis=-1)
    rectangles[..., :2] += features[:, None, :2] * (cells[..., 2:] > 0)
    return WeightedRectangles(rectangles, _WEIGHTS[types], is_tilted)


def is_inside_window(features: NDArray[np.int32], window_size: tuple[int, int]) -> NDArray[np.bool_]:
    """Return which of the (N, 5) features have a positive size and lie inside the window."""
    x, y, width, height, types = features.T.astype(np.int64)
    left, bottom = x - height * _IS_TILTED[types], y + height + width * _IS_TILTED[types]
    is_inside: NDArray[np.bool_] = (left >= 0) & (y >= 0) & (x + width <= window_size[0]) & (bottom <= window_size[1])
    is_inside &= (width > 0) & (height > 0)
    return is_inside


class FeatureSpace:
    """The features of a set in a window, as a sequence that is never stored: `len` and `get_features`.

    The order is by type, height, width, y and x.
    """

    def __init__(self, window_size: tuple[int, int], feature_set: FeatureSet = "viola-jones") -> None:
        if np.shape(window_size) != (2,) or not all(
            isinstance(side, Integral) and 1 <= int(side) <= MAX_WINDOW_SIZE for side in window_size
        ):
            raise ParameterError(f"window_size={window_size!r} must be (width, height), each 1 to {MAX_WINDOW_SIZE}")
        if feature_set not in _TYPE_INDICES:
            raise ParameterError(f"feature_set={feature_set!r} must be one of {', '.join(_TYPE_INDICES)}")
        self.window_size = window_width, window_height = window_size
        shapes = []
        for index in _TYPE_INDICES[feature_set]:
            columns, rows = _GRIDS[index]
            heights, widths = np.mgrid[rows : window_height + 1 : rows, columns : window_width + 1 : columns]
            shapes.append(np.stack([widths.ravel(), heights.ravel(), np.full(widths.size, index)], axis=1))
        width, height, types = np.concatenate(shapes).T
        column_counts = np.maximum(window_width + 1 - width - height * _IS_TILTED[types], 0)
        counts = column_counts * np.maximum(window_height + 1 - height - width * _IS_TILTED[types], 0)
        # A shape is a type and a size; each has one row, the feature at its top left position.
        first_features = np.stack([height * _IS_TILTED[types], 0 * height, width, height, types], axis=1)
        self._first_features = first_features[counts > 0].astype(np.int32)
        self._column_counts = column_counts[counts > 0]
        self._starts = np.concatenate([[0], np.cumsum(counts[counts > 0])])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def get_features(self, indices: NDArray[np.integer]) -> NDArray[np.int32]:
        """Return the (N, 5) features at `indices`."""
        shapes = np.searchsorted(self._starts, indices, side="right") - 1
        rows, columns = np.divmod(indices - self._starts[shapes], self._column_counts[shapes])
        features: NDArray[np.int32] = self._first_features[shapes]
        features[:, 0] += columns
        features[:, 1] += rows
        return features

    def mutate_features(self, features: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
        """Return each feature shifted by up to a pixel and resized by up to a pixel per cell, if it stays inside."""
        steps = rng.choice(np.array([-1, 0, 0, 1], np.int32), (len(features), 4))
        steps[:, 2:] *= _GRIDS[features[:, 4]]
        steps[:, :2] -= steps[:, 2:] // 2
        mutations = features.copy()
        mutations[:, :4] += steps
        return mutations[is_inside_window(mutations, self.window_size) & steps.any(axis=1)]


def count_features(window_size: tuple[int, int], feature_set: FeatureSet = "viola-jones") -> int:
    """Return the number of features in a window of (width, height) pixels.

    An upright prototype of w x h cells has `X Y (W + 1 - w (X + 1) / 2) (H + 1 - h (Y + 1) / 2)` placements in a
    W x H window, with `X = W // w` and `Y = H // h`.

    Args:
        feature_set: "viola-jones": edges, lines and the checkerboard. "upright": also wide lines and center-surround.
            "lienhart": edges, lines, wide lines and center-surround, upright and tilted. "all": every type.

    >>> count_features((24, 24))
    162336
    """
    return len(FeatureSpace(window_size, feature_set))


def enumerate_features(window_size: tuple[int, int], feature_set: FeatureSet = "viola-jones") -> NDArray[np.int32]:
    """Return every feature in a window of (width, height) pixels, as int32 (N, 5) rows (x, y, width, height, type).

    >>> enumerate_features((2, 2))[:2].tolist()
    [[0, 0, 2, 1, 0], [0, 1, 2, 1, 0]]
    """
    space = FeatureSpace(window_size, feature_set)
    if len(space) > _MAX_ENUMERATED_COUNT:
        raise ParameterError(
            f"window_size={window_size} has {len(space):,} features; the limit is {_MAX_ENUMERATED_COUNT:,}"
        )
    features = np.empty((len(space), 5), np.int32)
    for start in range(0, len(space), _CHUNK_SIZE):
        stop = min(start + _CHUNK_SIZE, len(space))
        features[start:stop] = space.get_features(np.arange(start, stop))
    return features


def evaluate_features(features: ArrayLike, windows: ArrayLike, *, normalize: bool = True) -> NDArray[np.float32]:
    """Return the values of (N, 5) `features` on uint8 `windows`: (N, M) for (M, H, W), or (N,) for one (H, W).

    With `normalize`, a value is divided by the area and the standard deviation of the window without its outermost
    pixels, in OpenCV's arithmetic, so it is comparable with a model's thresholds. A flat window gives zero.

    >>> evaluate_features([[0, 0, 2, 1, 0]], np.array([[10, 35]], np.uint8), normalize=False).tolist()
    [25.0]
    """
    pixels, rows = np.asarray(windows), np.asarray(features)
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or not min(pixels.shape[-2:]) > 0:
        raise ParameterError(f"windows is {pixels.dtype} {pixels.shape}; expected uint8 (M, H, W) or (H, W)")
    if rows.dtype.kind not in "iu" or rows.ndim != 2 or rows.shape[1] != 5:
        raise ParameterError(f"features is {rows.dtype} {rows.shape}; expected integer (N, 5)")
    height, width = pixels.shape[-2:]
    if max(width, height) > MAX_WINDOW_SIZE:
        raise ParameterError(f"windows is {width}x{height} pixels; the limit is {MAX_WINDOW_SIZE} per side")
    clipped = np.minimum(rows.astype(np.int64).clip(0), [MAX_WINDOW_SIZE] * 4 + [len(FEATURE_TYPES) - 1])
    valid_rows = clipped.astype(np.int32)
    is_valid = (clipped == rows).all(axis=1) & is_inside_window(valid_rows, (width, height))
    is_valid &= (valid_rows[:, 2:4] % _GRIDS[valid_rows[:, 4]] == 0).all(axis=1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ParameterError(f"features[{index}]={rows[index].tolist()} is not a feature of a {width}x{height} window")
    weighted = convert_to_rectangles(valid_rows)
    integrals = WindowIntegrals(
        pixels.reshape(-1, height, width), has_tilted=bool(weighted.is_tilted.any()), normalize=normalize
    )
    values = integrals.evaluate(*weighted)
    return values if pixels.ndim == 3 else values[:, 0]
