"""Decoded training data: patches around the objects, and the scenes that supply negatives."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from haarvest.datasets.model import DEFAULT_LABEL, NO_BOXES, Dataset, LabelledImage
from haarvest.geometry.boxes import convert_to_xywh
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor

_MAX_PATCH_SCALE = 2.0  # Larger objects are halved, as the scan's pyramid halves them.
_PATCH_CONTEXT = 1.15  # times the window, for jitter and rotation
_MAX_SCENE_PIXELS = 1_000_000  # A larger scene is reduced, as far as its objects allow.
_MAX_TOTAL_SCENE_BYTES = 1_000_000_000  # Beyond this, a random subset of the scenes is loaded.


class Geometry(NamedTuple):
    """The layout of a sample, in pixels: a centered object in a window, with a `halo` on each side."""

    window_size: tuple[int, int]
    object_size: tuple[float, float]
    halo: int = 0
    is_color: bool = False

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """The axes of a sample before its rows and columns: those of `convert_to_planes`."""
        return (3,) * self.is_color

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return *self.plane_shape, *self.sample_size[::-1]

    @property
    def sample_size(self) -> tuple[int, int]:
        return self.window_size[0] + 2 * self.halo, self.window_size[1] + 2 * self.halo

    def compute_scales(self, sizes: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the factor by which each box of (width, height) exceeds the object; the longer side counts more."""
        exponents = np.power(self.object_size, 4.0)
        scales: NDArray[np.float64] = np.exp(np.log(sizes / self.object_size) @ (exponents / exponents.sum()))
        return scales


def create_scene(
    pixels: NDArray[np.uint8], xyxy: NDArray[np.float32] = NO_BOXES, ignored: NDArray[np.float32] = NO_BOXES
) -> LabelledImage:
    """Return a *scene*: an image in memory in which every object is marked, by `xyxy` or by an `ignored` region."""
    return LabelledImage(None, pixels.shape[1::-1], xyxy, (DEFAULT_LABEL,) * len(xyxy), ignored, pixels=pixels)


@dataclasses.dataclass(frozen=True)
class Patches:
    """N objects with their context, at nearly the resolution of a window. Indexing selects rows.

    Attributes:
        pixels: (M, height, width) or (M, 3, height, width), shared by all selections.
        pixel_indices: (N,) indices into `pixels`.
        image_indices: (N,) indices of the source images in the dataset.
        class_ids: (N,) indices into the dataset's labels.
        centers: (N, 2) box centers in the patches.
        sizes: (N, 2) box sizes in the patches.
        signs: (N, 2), -1 along a mirrored axis and otherwise 1.
    """

    pixels: NDArray[np.uint8]
    pixel_indices: NDArray[np.intp]
    image_indices: NDArray[np.intp]
    class_ids: NDArray[np.intp]
    centers: NDArray[np.float64]
    sizes: NDArray[np.float64]
    signs: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.pixel_indices)

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_] | slice) -> Self:
        return type(self)(self.pixels, *(array[rows] for array in list(vars(self).values())[1:]))

    def add_mirrored(self, axis: int) -> Self:
        """Return each row followed by its mirror image along `axis`, where 0 is x."""
        doubled = self[np.arange(2 * len(self)) // 2]
        doubled.signs[1::2, axis] *= -1
        return doubled

    def add_flips(self, flips: tuple[bool, bool]) -> Self:
        """Apply `add_mirrored` along x and y, where `flips` is true."""
        patches = self
        for axis in np.flatnonzero(flips).tolist():
            patches = patches.add_mirrored(axis)
        return patches


class TrainingData(NamedTuple):
    """The objects, the boxes that are known not to be objects, and the scenes by their image indices."""

    objects: Patches
    rejected: Patches
    scenes: dict[int, LabelledImage]

    @property
    def is_in_scene(self) -> NDArray[np.bool_]:
        """Whether the image of each object is among `scenes`."""
        return np.isin(self.objects.image_indices, list(self.scenes))


def _compute_reductions(scales: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the powers of 2 that bring `scales` to at most `_MAX_PATCH_SCALE`."""
    reductions: NDArray[np.float64] = 2 ** np.ceil(np.log2(scales / _MAX_PATCH_SCALE) - 1e-6).clip(0)
    return reductions


class _PatchCutter:
    """Allocates the patches for each image's boxes, and fills them one image at a time."""

    def __init__(self, boxes: Sequence[NDArray[np.float32]], geometry: Geometry) -> None:
        counts = [len(rows) for rows in boxes]
        xywh = convert_to_xywh(np.concatenate(boxes)).astype(np.float64)
        scales = geometry.compute_scales(xywh[:, 2:])
        reductions = _compute_reductions(scales)[:, None]
        largest_scale = (scales / reductions[:, 0]).max(initial=0)
        extent = np.array(geometry.sample_size) * _PATCH_CONTEXT + 0.1 * max(geometry.sample_size)
        self._size = width, height = tuple(2 * math.ceil(side * largest_scale / 2) + 2 for side in extent)
        centers = xywh[:, :2] + xywh[:, 2:] / 2
        self._matrices = create_crop_matrices(np.rint(centers), reductions[:, 0], 0, (width, height))
        self._starts = np.cumsum([0, *counts])
        self.patches = Patches(
            np.empty((len(xywh), *geometry.plane_shape, height, width), np.uint8),
            np.arange(len(xywh)),
            np.repeat(np.arange(len(boxes)), counts),
            np.zeros(len(xywh), np.intp),
            (centers - self._matrices[:, :, 2]) / reductions,
            xywh[:, 2:] / reductions,
            np.ones((len(xywh), 2), np.int8),
        )

    def cut_patches(self, image_index: int, planes: NDArray[np.uint8], is_crop: bool) -> None:
        rows = slice(self._starts[image_index], self._starts[image_index + 1])
        matrices = self._matrices[rows].copy()
        if len(matrices) == 0:
            return
        if is_crop:  # A replicated border would mark the positives; a reflected one has natural statistics.
            padding = max(planes.shape[-2:]) // 3
            planes = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(padding, padding)] * 2, "symmetric")
            matrices[:, :, 2] += padding
        self.patches.pixels[rows] = warp_crops(planes, matrices, (self._size[0], self._size[1]))


def _compute_scene_reduction(image: LabelledImage, geometry: Geometry) -> int:
    reduction = math.ceil(math.sqrt(image.size[0] * image.size[1] / _MAX_SCENE_PIXELS))
    smallest_scale = geometry.compute_scales(convert_to_xywh(image.xyxy)[:, 2:]).min(initial=math.inf)
    return max(1, int(min(reduction, smallest_scale, *image.size)))


def extract_region(
    image: LabelledImage, pixels: NDArray[np.uint8], origin: ArrayLike = (0, 0), reduction: int = 1
) -> LabelledImage:
    """Return `image` in memory as the `pixels` that start at its point `origin`, reduced by a factor of `reduction`."""
    pixels = np.asarray(Image.fromarray(pixels).reduce(reduction)) if reduction > 1 else np.ascontiguousarray(pixels)
    shift, factor = np.array(origin, np.float32), np.float32(reduction)
    boxes: dict[str, Any] = {
        name: (getattr(image, name) - np.tile(shift, 2)) / factor for name in ("xyxy", "ignored", "rejected")
    }
    keypoints = None if image.keypoints is None else (image.keypoints - shift) / factor
    return dataclasses.replace(image, size=pixels.shape[1::-1], pixels=pixels, keypoints=keypoints, **boxes)


def _supplies_negatives(image: LabelledImage) -> bool:
    is_covered = ((image.ignored[:, :2] <= 0) & (image.ignored[:, 2:] >= image.size)).all(axis=1).any()
    return image.is_complete and not is_covered


def select_scenes(
    dataset: Dataset, geometry: Geometry, rng: np.random.Generator, max_pixel_count: float = _MAX_TOTAL_SCENE_BYTES
) -> dict[int, int]:
    """Return the index and the reduction factor of each image that supplies negatives, or of a random subset."""
    reductions, pixel_count = {}, 0.0
    for index in rng.permutation(len(dataset)).tolist():
        if pixel_count < max_pixel_count and _supplies_negatives(image := dataset.images[index]):
            reductions[index] = _compute_scene_reduction(image, geometry)
            is_shared = image.pixels is not None and reductions[index] == 1  # It takes no further memory.
            pixel_count += 0 if is_shared else math.prod(image.size) / reductions[index] ** 2
    return reductions


def load_training_data(
    dataset: Dataset,
    geometry: Geometry,
    rng: np.random.Generator,
    thread_count: int,
    monitor: Monitor,
    keeps_color: bool = False,
) -> TrainingData:
    """Decode each image once, and keep only its patches and, if it supplies negatives, a reduced copy.

    With `keeps_color`, that copy has the image's colors even if `geometry` is gray.
    """
    images = dataset.images
    objects = _PatchCutter([image.xyxy for image in images], geometry)
    rejected = _PatchCutter([image.rejected for image in images], geometry)
    class_ids = {label: index for index, label in enumerate(dataset.labels)}
    objects.patches.class_ids[:] = [class_ids[label] for image in images for label in image.labels]
    keeps_color |= geometry.is_color
    scene_bytes = max(_MAX_TOTAL_SCENE_BYTES - keeps_color * objects.patches.pixels.nbytes, _MAX_TOTAL_SCENE_BYTES / 2)
    reductions = select_scenes(dataset, geometry, rng, scene_bytes / (3 if keeps_color else 1))

    def load_image(index: int) -> LabelledImage | None:
        monitor.raise_if_cancelled()
        monitor.report("loading", index / len(images))
        image = images[index]
        if index not in reductions and len(image.xyxy) + len(image.rejected) == 0:
            return None
        pixels = image.read_pixels() if keeps_color else image.read_gray()
        pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
        planes = convert_to_planes(pixels, geometry.is_color)
        objects.cut_patches(index, planes, image.is_crop)
        rejected.cut_patches(index, planes, False)
        return extract_region(image, pixels, reduction=reductions[index]) if index in reductions else None

    scenes = map_in_threads(load_image, range(len(images)), thread_count)
    return TrainingData(
        objects.patches, rejected.patches, {index: scene for index, scene in enumerate(scenes) if scene}
    )
