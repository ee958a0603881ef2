"""Skin color learned from the faces in one image.

The faces give the skin's color density, and the rest of the image gives the background's. A spatial prior (skin
is likely in and below a face) separates the two, and expectation-maximization refines both.
"""

import math

import numpy as np
from numpy.typing import NDArray

from haarvest.detections import Detections
from haarvest.skin.colors import compute_cells, convert_to_ycrcb, estimate_density

TABLE_SHAPE = (16, 128, 128)
# The fraction of skin that the returned probabilities assume; `compute_spatial_prior` departs from it locally.
BASE_PRIOR = 0.25
_SAMPLE_COUNT = 60_000
_BANDWIDTHS = (12.0, 2.0, 2.0)
# Other skin may be lit more or less than the face.
_GAINS = np.array([0.7, 0.85, 1.0, 1.0, 1.15, 1.3], np.float32)
_ITERATION_COUNT = 3
_OUTLIER_DISTANCE = 7.8  # The 95% quantile of the squared Mahalanobis distance in three dimensions.
# Ellipses as (center below the face's center, half width, half height), in units of the face box.
_CHEEKS = (0.05, 0.33, 0.36)
_PRIOR_ZONES = (((2.7, 2.2, 2.9), BASE_PRIOR), ((0.7, 0.4, 0.6), 0.5), ((0.0, 0.45, 0.55), 0.8))  # Body, neck, face.
_DISTANT_PRIOR = 0.1


def get_sampling_step(shape: tuple[int, ...]) -> int:
    """Return the stride, along both axes, that leaves about `_SAMPLE_COUNT` pixels of an image of `shape`."""
    return max(1, round(math.sqrt(shape[0] * shape[1] / _SAMPLE_COUNT)))


def _select_ellipse(
    shape: tuple[int, ...], step: int, faces: Detections, index: int, ellipse: tuple[float, float, float]
) -> NDArray[np.bool_]:
    """Return which pixels of `image[::step, ::step]` lie in `ellipse`, placed on face `index`."""
    left, top, width, height = faces.xywh[index].tolist()
    radians = 0.0 if faces.angle is None else math.radians(faces.angle[index])
    x = np.arange(0.5, shape[1], step, dtype=np.float32) - (left + width / 2)
    y = np.arange(0.5, shape[0], step, dtype=np.float32)[:, None] - (top + height / 2)
    across = (x * math.cos(radians) + y * math.sin(radians)) / max(width, 1)
    down = (y * math.cos(radians) - x * math.sin(radians)) / max(height, 1)
    is_inside: NDArray[np.bool_] = (across / ellipse[1]) ** 2 + ((down - ellipse[0]) / ellipse[2]) ** 2 <= 1
    return is_inside


def compute_spatial_prior(shape: tuple[int, ...], faces: Detections) -> NDArray[np.float32]:
    """Return the probability of skin by position alone, on the grid of `get_sampling_step(shape)`."""
    step = get_sampling_step(shape)
    prior = np.full((-(-shape[0] // step), -(-shape[1] // step)), _DISTANT_PRIOR, np.float32)
    for ellipse, probability in _PRIOR_ZONES:
        for index in range(len(faces)):
            prior[_select_ellipse(shape, step, faces, index, ellipse)] = probability
    return prior


def _remove_outliers(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Drop the colors far from the main cluster: eyes, lips, teeth, hair and glasses."""
    colors = convert_to_ycrcb(pixels).astype(np.float64)
    is_inlier = colors[:, 0] >= np.quantile(colors[:, 0], 0.25)
    for _ in range(2):
        offsets = colors - colors[is_inlier].mean(axis=0)
        covariance = offsets[is_inlier].T @ offsets[is_inlier] / is_inlier.sum() + np.eye(3)
        is_inlier = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) < _OUTLIER_DISTANCE
    return pixels[is_inlier]


def fit_face_colors(
    rgb: NDArray[np.uint8], faces: Detections, initial: NDArray[np.float32]
) -> NDArray[np.floating] | None:
    """Return the probability of skin for each cell of `TABLE_SHAPE`, or `None` if no face covers a sampled pixel.

    Args:
        initial: The unadapted model's probabilities for `rgb`, on the grid of `get_sampling_step`. They keep a
            fraction of the skin density for people whose faces were not detected.
    """
    step = get_sampling_step(rgb.shape)
    sampled = rgb[::step, ::step]
    cheeks = [sampled[_select_ellipse(rgb.shape, step, faces, index, _CHEEKS)] for index in range(len(faces))]
    inliers = [_remove_outliers(pixels) for pixels in cheeks if len(pixels)]
    if not inliers:
        return None
    relit = np.minimum(np.concatenate(inliers) * _GAINS[:, None, None], 255).astype(np.uint8)
    face_density = estimate_density(compute_cells(relit, TABLE_SHAPE), TABLE_SHAPE, _BANDWIDTHS)

    cells = compute_cells(sampled, TABLE_SHAPE)
    prior = compute_spatial_prior(rgb.shape, faces)
    skin: NDArray[np.floating] = 0.9 * face_density + 0.1 * estimate_density(
        cells, TABLE_SHAPE, _BANDWIDTHS, initial * prior
    )
    posterior: NDArray[np.floating] = prior
    for _ in range(_ITERATION_COUNT):
        background = estimate_density(cells, TABLE_SHAPE, _BANDWIDTHS, 1 - posterior) + 0.01 / skin.size
        joint = prior * np.take(skin, cells)
        posterior = joint / (joint + (1 - prior) * np.take(background, cells))
        skin = 0.5 * face_density + 0.5 * estimate_density(cells, TABLE_SHAPE, _BANDWIDTHS, posterior)
    probabilities: NDArray[np.floating] = BASE_PRIOR * skin / (BASE_PRIOR * skin + (1 - BASE_PRIOR) * background)
    return probabilities
