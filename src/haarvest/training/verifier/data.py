"""The verifier's training data, in color: a patch around each object, and the scenes that supply negatives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from haarvest.datasets.model import NO_BOXES, Dataset, LabelledImage
from haarvest.imaging.crops import Floats, prepare_pixels
from haarvest.imaging.grayscale import convert_to_gray
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.loading import Geometry, select_scenes
from haarvest.training.verifier.batches import Samples, convert_to_frames

_PATCH_MARGIN = 0.7  # on each side of the box, in units of its scale
_MIN_PATCH_SCALE = 36  # A larger object is reduced by an integer factor, to at least this many pixels.
_MAX_TOTAL_SCENE_PIXELS = 500_000_000


class VerifierData(NamedTuple):
    """Decoded images. A patch has one box; `rejected` patches show something that is known not to be the object."""

    patches: list[LabelledImage]
    rejected: list[LabelledImage]
    scenes: list[LabelledImage]


def _reduce_pixels(pixels: NDArray[np.uint8], factor: int) -> NDArray[np.uint8]:
    return prepare_pixels(np.array(Image.fromarray(pixels).reduce(factor) if factor > 1 else pixels))


def _create_image(pixels: NDArray[np.uint8], xyxy: Floats, ignored: Floats = NO_BOXES, **fields: Any) -> LabelledImage:
    size = (pixels.shape[1], pixels.shape[0])
    return LabelledImage(None, size, xyxy, ("",) * len(xyxy), ignored, pixels=pixels, **fields)


def _cut_patch(pixels: NDArray[np.uint8], box: Floats, keypoints: Floats | None, is_crop: bool) -> LabelledImage:
    scale = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    margin, factor = math.ceil(_PATCH_MARGIN * scale), max(int(scale / _MIN_PATCH_SCALE), 1)
    if is_crop:  # A replicated border would mark the objects; a reflected one has natural statistics.
        origin = np.array([-margin, -margin])
        region = np.pad(pixels, [(margin, margin), (margin, margin), (0, 0)][: pixels.ndim], "symmetric")
    else:
        origin = (box[:2] - margin).astype(int).clip(0, np.subtract(pixels.shape[1::-1], 1))
        right, bottom = np.maximum((box[2:] + margin).astype(int), origin + 1)
        region = pixels[origin[1] : bottom, origin[0] : right]
    return _create_image(
        _reduce_pixels(region, factor),
        ((box - np.tile(origin, 2)) / factor).astype(np.float32)[None],
        keypoints=None if keypoints is None else ((keypoints - origin) / factor).astype(np.float32)[None],
        is_crop=is_crop,
        is_complete=False,
    )


def load_verifier_data(
    dataset: Dataset,
    geometry: Geometry,
    held_fraction: float,
    rng: np.random.Generator,
    thread_count: int,
    monitor: Monitor,
) -> tuple[VerifierData, VerifierData]:
    """Return the training data, and about `held_fraction` of the scenes and of the objects outside scenes."""
    reductions = select_scenes(dataset, geometry, rng, _MAX_TOTAL_SCENE_PIXELS)

    def load_image(index: int) -> VerifierData:
        monitor.raise_if_cancelled()
        image = dataset.images[index]
        if index not in reductions and len(image.xyxy) + len(image.rejected) == 0:
            return VerifierData([], [], [])
        pixels = image.read_pixels()
        pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
        keypoints = [None] * len(image.xyxy) if image.keypoints is None else image.keypoints
        patches = [_cut_patch(pixels, *pair, image.is_crop) for pair in zip(image.xyxy, keypoints, strict=True)]
        scenes = []
        if factor := reductions.get(index):
            reduced = _reduce_pixels(pixels, factor)
            scenes.append(
                _create_image(reduced, image.xyxy / np.float32(factor), ignored=image.ignored / np.float32(factor))
            )
        return VerifierData(patches, [_cut_patch(pixels, box, None, False) for box in image.rejected], scenes)

    def draw_indices(count: int, limit: float) -> set[int]:
        return set(rng.permutation(count)[: int(min(math.ceil(held_fraction * count), count - 1, limit))].tolist())

    parts = map_in_threads(load_image, range(len(dataset)), thread_count)
    training, held = VerifierData([], [], []), VerifierData([], [], [])
    scene_parts = [part for part in parts if part.scenes]
    held_indices = draw_indices(len(scene_parts), math.inf)
    for index, part in enumerate(scene_parts):
        if index in held_indices and len(part.patches) <= dataset.object_count / 4:
            held.scenes.extend(part.scenes)
        else:
            training.scenes.extend(part.scenes)
            training.patches.extend(part.patches)
    sceneless_patches = [patch for part in parts if not part.scenes for patch in part.patches]
    held_indices = draw_indices(len(sceneless_patches), max(len(held.scenes), 20))  # about one object per scene
    for index, patch in enumerate(sceneless_patches):
        (held if index in held_indices else training).patches.append(patch)
    training.rejected.extend(patch for part in parts for patch in part.rejected)
    return training, held


def read_gray(image: LabelledImage) -> NDArray[np.uint8]:
    """Return the gray pixels of a patch or a scene."""
    pixels = image.read_pixels()
    return pixels[..., 0] if pixels.shape[2] == 1 else convert_to_gray(pixels)


def has_color(images: Sequence[LabelledImage]) -> bool:
    """Return whether at least a third of `images` are not gray."""
    samples = [image.read_pixels()[::8, ::8] for image in images[:: math.ceil(len(images) / 300)]]
    return bool(np.mean([np.ptp(pixels, axis=2).mean() > 1 for pixels in samples]) >= 1 / 3)


def collect_objects(patches: Sequence[LabelledImage]) -> Samples:
    """Return the objects of `patches`. If their keypoint counts differ, those with the largest count keep theirs."""
    xyxy = np.concatenate([patch.xyxy for patch in patches])
    count = max(0 if patch.keypoints is None else patch.keypoints.shape[1] for patch in patches)
    keypoints = np.full((len(patches), count, 2), np.nan, np.float32)
    for row, patch in zip(keypoints, patches, strict=True):
        if patch.keypoints is not None and patch.keypoints.shape[1] == count:
            row[:] = patch.keypoints[0]
    if np.isnan(keypoints).all():
        keypoints = keypoints[:, :0]
    images = [patch.read_pixels() for patch in patches]
    return Samples(images, convert_to_frames(xyxy), xyxy[:, 2:] - xyxy[:, :2], keypoints)
