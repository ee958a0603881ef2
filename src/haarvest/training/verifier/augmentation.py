"""Photometric augmentation of crops. Objects and backgrounds get the same, so none of it predicts the label."""

import numpy as np
from numpy.typing import NDArray

from haarvest.imaging.crops import PIXEL_LANES, Floats
from haarvest.jit import kernel, subroutine
from haarvest.jit.simd import get_pointer, load_lanes, maximum, minimum, store_vector, sum_lanes

_OCCLUSION_RATE, _TRUNCATION_RATE, _BLUR_RATE, _NOISE_RATE = 0.2, 0.12, 0.3, 0.3
_BLUR_REFERENCE_SIZE = 40  # A smaller crop is blurred less, so that its object stays as recognizable.
_CLOSE_UP_MARGINS = (0.2, 0.33)  # of the crop's side
_NOISE = np.random.default_rng(0).standard_normal(1 << 17, np.float32)


@subroutine
def _filter_axis(source: Floats, target: Floats, length: int, step: int, weight: np.float32) -> None:
    """Apply the filter (weight, 1 - 2 * weight, weight) to elements `step` apart."""
    for i in range(step):
        target[i], target[length - 1 - i] = source[i], source[length - 1 - i]
    for i in range(step, length - step):
        target[i] = source[i] + weight * (source[i - step] + source[i + step] - source[i] - source[i])


@kernel
def _augment(
    crops: Floats,
    occlusions: NDArray[np.int64],
    bounds: NDArray[np.int64],
    blurs: Floats,
    tones: Floats,
    gains: Floats,
    noise: Floats,
    noise_starts: NDArray[np.int64],
) -> None:
    size = crops.shape[1]
    length = size * size * PIXEL_LANES
    scratch = np.empty(length, np.float32)
    for index in range(len(crops)):
        crop, buffer = get_pointer(crops, index * length), get_pointer(scratch, 0)
        occluder = get_pointer(crops, occlusions[index, 4] * length)
        for y in range(occlusions[index, 1], occlusions[index, 3]):
            for x in range(occlusions[index, 0], occlusions[index, 2]):
                offset = (y * size + x) * PIXEL_LANES
                store_vector(crop, offset, load_lanes(occluder, offset, PIXEL_LANES))
        # A blur is a sequence of filters whose weights add up to half its variance. A negative weight sharpens.
        filter_count = int(np.ceil(abs(blurs[index]) * 4))
        for _ in range(filter_count):
            _filter_axis(crop, buffer, length, PIXEL_LANES, np.float32(blurs[index] / filter_count))
            _filter_axis(buffer, crop, length, size * PIXEL_LANES, np.float32(blurs[index] / filter_count))
        curvature, saturation, noise_level = tones[index, 0], tones[index, 1], tones[index, 2]
        gain, mean_weights = load_lanes(gains, index * PIXEL_LANES, PIXEL_LANES), load_lanes(gains, gains.size - 4, 4)
        for pixel in range(size * size):
            value = load_lanes(crop, pixel * PIXEL_LANES, PIXEL_LANES)
            value = (value + value * (255 - value) * curvature) * gain
            luma = sum_lanes(value * mean_weights)
            value = (value - luma) * saturation + (luma + noise_level * noise[noise_starts[index] + pixel])
            store_vector(crop, pixel * PIXEL_LANES, minimum(maximum(value, 0), 255))
        left, top, right, bottom = bounds[index, 0], bounds[index, 1], bounds[index, 2], bounds[index, 3]
        if right - left + bottom - top < 2 * (size - 1):
            for y in range(size):
                for x in range(size):
                    offset = (min(max(y, top), bottom) * size + min(max(x, left), right)) * PIXEL_LANES
                    store_vector(crop, (y * size + x) * PIXEL_LANES, load_lanes(crop, offset, PIXEL_LANES))


def augment_crops(
    crops: Floats, occluder_index: int, gray_rate: float, rng: np.random.Generator, close_up_rate: float = 0.0
) -> None:
    """Randomly occlude, blur, recolor and truncate `crops` in place, as an image border would.

    Occlusions are parts of the crop at `occluder_index`. A fraction `gray_rate` of the crops becomes gray, and a
    fraction `close_up_rate` is truncated on all sides.
    """
    count, size = len(crops), int(crops.shape[1])

    def draw_mask(rate: float) -> NDArray[np.bool_]:
        return rng.random(count) < rate

    centers, half_sizes = rng.uniform(0, size, (count, 2)), rng.uniform(0.1, 0.28, (count, 2)) * size
    half_sizes *= draw_mask(_OCCLUSION_RATE)[:, None]
    rectangles = np.hstack([centers - half_sizes, centers + half_sizes]).clip(0, size).astype(np.int64)
    occlusions = np.column_stack([rectangles, np.full(count, occluder_index)])

    margins = np.zeros((count, 4), np.int64)
    depths = draw_mask(_TRUNCATION_RATE) * rng.uniform(0, 0.42 * size, count)
    margins[np.arange(count), rng.integers(4, size=count)] = depths
    if close_up_rate:
        rows = np.flatnonzero(draw_mask(close_up_rate))
        margins[rows] = rng.uniform(*_CLOSE_UP_MARGINS, (len(rows), 4)) * size
    bounds = np.hstack([margins[:, :2], size - 1 - margins[:, 2:]])

    blurs = np.where(draw_mask(_BLUR_RATE), rng.exponential(0.5, count).clip(0, 2.5), rng.uniform(-0.2, 0.05, count))
    blurs *= min(size / _BLUR_REFERENCE_SIZE, 1) ** 2
    tones = np.column_stack(
        [
            rng.uniform(-0.7, 0.7, count) / 255,
            ~draw_mask(gray_rate) * rng.lognormal(0, 0.3, count),
            draw_mask(_NOISE_RATE) * rng.uniform(0, 6, count),
        ]
    )
    gains = rng.lognormal(0, 0.06, (count, PIXEL_LANES)) * rng.lognormal(-0.1, 0.25, (count, 1))
    gains = np.vstack([gains, [0.299, 0.587, 0.114, 0]])
    noise_starts = rng.integers(len(_NOISE) - size * size, size=count)
    blurs32, tones32, gains32 = (array.astype(np.float32) for array in (blurs, tones, gains))
    _augment(crops, occlusions, bounds, blurs32, tones32, gains32, _NOISE, noise_starts)
