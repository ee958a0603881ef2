"""Positive samples: randomly perturbed windows around the objects."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.parallel import map_in_threads
from haarvest.training.data.loading import Geometry, Patches

_JITTER_SCALE_FACTOR = 1.2
_STRETCH_DEVIATION = 0.04
_LOW_CONTRAST_FRACTION = 0.2
_MAX_CUT_FRACTION = 0.3  # of the window's side
_SATURATION_DEVIATION, _CHROMA_SHIFT_DEVIATION = 0.3, 2.5
_CHUNK_SIZE = 1024


class Augmentation(NamedTuple):
    """The random changes to a positive sample. The default changes nothing.

    Attributes:
        jitter: At 1, shifts of up to a pixel and scale changes of up to half a pyramid step, which cover the gaps
            between the scan's windows, and a slight stretch.
        rotation: The standard deviation of the angle, in degrees.
        lighting: The strength of gamma changes and illumination gradients; 1 is typical.
        min_contrast: A fifth of the samples have their contrast scaled by a factor from this to 1.
        border_cut: The fraction of the samples that overhang the image's border.
        mixing: The fraction of the samples in which a region is replaced by that of another sample.
    """

    jitter: float = 0.0
    rotation: float = 0.0
    lighting: float = 0.0
    min_contrast: float = 1.0
    border_cut: float = 0.0
    mixing: float = 0.0


def _warp_patches(
    patches: Patches, geometry: Geometry, augmentation: Augmentation, rng: np.random.Generator
) -> NDArray[np.uint8]:
    count, jitter = len(patches), augmentation.jitter
    scales = geometry.compute_scales(patches.sizes) * _JITTER_SCALE_FACTOR ** (jitter * rng.uniform(-0.5, 0.5, count))
    stretches = rng.lognormal(0, _STRETCH_DEVIATION * jitter / 2, (count, 1)) ** [1, -1]
    matrices = create_crop_matrices(
        patches.centers + scales[:, None] * rng.uniform(-jitter, jitter, (count, 2)),
        scales[:, None] * stretches * patches.signs,
        rng.normal(0, augmentation.rotation, count),
        geometry.sample_size,
    )
    return warp_crops(patches.pixels, matrices, geometry.sample_size, patches.pixel_indices)


def _vary_lighting(samples: NDArray[np.uint8], strength: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return `samples` with a random gamma and illumination gradient each."""
    count, (height, width) = len(samples), samples.shape[1:]
    gammas, x_slopes, y_slopes = (strength * rng.standard_normal((3, count, 1, 1))).astype(np.float32)
    values = np.exp(np.log((samples + np.float32(1)) / 256) * np.exp(0.25 * gammas))
    values *= 230 + 50 * x_slopes * np.linspace(-1, 1, width, dtype=np.float32)
    values *= 1 + 0.2 * y_slopes * np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    result: NDArray[np.uint8] = values.clip(0, 255).astype(np.uint8)
    return result


def _vary_chroma(chroma: NDArray[np.uint8], rng: np.random.Generator) -> None:
    """Change the saturation and the white balance of (N, 2, height, width) planes, as another camera would."""
    gains = rng.lognormal(0, _SATURATION_DEVIATION, (len(chroma), 1, 1, 1)).astype(np.float32)
    shifts = rng.normal(128.5, _CHROMA_SHIFT_DEVIATION, (len(chroma), 2, 1, 1)).astype(np.float32)
    chroma[:] = (chroma * gains + (shifts - 128 * gains)).clip(0, 255)


def _mix_regions(samples: NDArray[np.uint8], fraction: float, rng: np.random.Generator) -> None:
    """Blend a soft ellipse of another sample into some samples, so that a few objects give many combinations."""
    rows, (height, width) = np.flatnonzero(rng.random(len(samples)) < fraction), samples.shape[-2:]
    centers, radii = rng.random((2, 2, len(rows), *[1] * (samples.ndim - 1)), np.float32)
    y, x = (
        (np.linspace(0, 1, side, dtype=np.float32) - centers[i]) / (0.35 + 0.35 * radii[i])
        for i, side in enumerate((height, width))
    )
    masks = (2 - 1.5 * x * x - 1.5 * (y * y).mT).clip(0, 1)
    targets, sources = (
        samples[rows].astype(np.float32),
        samples[rng.integers(len(samples), size=len(rows))].astype(np.float32),
    )
    changes = (sources - targets) * masks
    changes -= masks * (changes.sum((-2, -1), keepdims=True) / masks.sum((-2, -1), keepdims=True))
    samples[rows] = (targets + changes + 0.5).clip(0, 255)


def _reduce_contrast(samples: NDArray[np.uint8], min_contrast: float, rng: np.random.Generator) -> None:
    rows = np.flatnonzero(rng.random(len(samples)) < _LOW_CONTRAST_FRACTION)
    factors = (min_contrast ** rng.random((len(rows), 1, 1))).astype(np.float32)
    samples[rows] = samples[rows] * factors + (1 - factors) * rng.uniform(0, 200, factors.shape).astype(np.float32)


def _cut_by_border(samples: NDArray[np.uint8], fraction: float, rng: np.random.Generator) -> None:
    """Replicate a row or a column over one side of some samples, as the scan pads an image."""
    for index in np.flatnonzero(rng.random(len(samples)) < fraction):
        view = np.rot90(samples[index], rng.integers(4), (-2, -1))
        depth = round(view.shape[-2] * rng.uniform(0.1, _MAX_CUT_FRACTION))
        view[..., :depth, :] = view[..., depth, None, :]


def sample_positives(
    objects: Patches,
    geometry: Geometry,
    augmentation: Augmentation,
    count: int,
    rng: np.random.Generator,
    thread_count: int = 1,
) -> NDArray[np.uint8]:
    """Return `count` samples of `geometry.sample_size`, in random order. Each object is used about equally often."""
    rows = np.resize(rng.permutation(len(objects)), count)
    samples = np.empty((count, *geometry.sample_shape), np.uint8)
    seeds = {start: int(rng.integers(2**63)) for start in range(0, count, _CHUNK_SIZE)}

    def fill_chunk(start: int) -> None:
        chunk, chunk_rng = slice(start, start + _CHUNK_SIZE), np.random.default_rng(seeds[start])
        samples[chunk] = _warp_patches(objects[rows[chunk]], geometry, augmentation, chunk_rng)
        if augmentation.mixing > 0:
            _mix_regions(samples[chunk], augmentation.mixing, chunk_rng)
        gray = samples[chunk, 0] if geometry.is_color else samples[chunk]
        if geometry.is_color:
            _vary_chroma(samples[chunk, 1:], chunk_rng)
        if augmentation.lighting > 0:
            gray[:] = _vary_lighting(gray, augmentation.lighting, chunk_rng)
        if augmentation.min_contrast < 1:
            _reduce_contrast(gray, augmentation.min_contrast, chunk_rng)
        _cut_by_border(samples[chunk], augmentation.border_cut, chunk_rng)

    map_in_threads(fill_chunk, seeds, thread_count)
    return samples
