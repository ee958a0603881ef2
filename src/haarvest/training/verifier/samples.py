"""What the verifier trains on: images in memory, their objects, and the cascade's candidates."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import LabelledImage
from haarvest.detection.options import resolve_options
from haarvest.imaging.crops import Floats, prepare_pixels, sample_crops
from haarvest.jit import kernel
from haarvest.jit.simd import get_pointer
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.mining import find_ignored
from haarvest.training.data.sizes import draw_random_boxes
from haarvest.training.data.windows import scan_scene
from haarvest.training.native.groups import merge_hits

CANDIDATE_OVERLAP = (0.4, 1.0)  # A box inside a better one is still a candidate.
MAX_CANDIDATE_COUNT = 400_000
_RANDOM_BOX_COUNT = 24  # per scene, so that the network also knows backgrounds that the cascade rejects
_REJECTED_REPEAT_COUNT = 10


class Boxes(NamedTuple):
    """Boxes, ordered by the index of their image."""

    xyxy: Floats
    image_indices: NDArray[np.intp]

    @classmethod
    def concatenate(cls, parts: Sequence[NDArray[np.floating]]) -> Boxes:
        """Join the boxes of each image."""
        return cls(np.concatenate(parts, dtype=np.float32), np.arange(len(parts)).repeat([len(part) for part in parts]))


@kernel
def _sample_images(
    base: NDArray[np.uint8], layouts: NDArray[np.int64], centers: Floats, spans: Floats, crops: Floats
) -> None:
    """A layout is an image's offset from `base` in memory, and its shape. A call per crop would contend for the GIL."""
    for i in range(len(crops)):
        pixels = numba.carray(get_pointer(base, layouts[i, 0]), (layouts[i, 1], layouts[i, 2], layouts[i, 3]))
        sample_crops(pixels, centers[i : i + 1], spans[i : i + 1], crops[i : i + 1])


@kernel
def _match_boxes(
    boxes: Floats, ranges: NDArray[np.intp], objects: Floats, indices: NDArray[np.intp], ious: Floats
) -> None:
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        for j in range(ranges[i, 0], ranges[i, 1]):
            left, top, right, bottom = objects[j, 0], objects[j, 1], objects[j, 2], objects[j, 3]
            overlap = max(min(x1, right) - max(x0, left), 0) * max(min(y1, bottom) - max(y0, top), 0)
            iou = overlap / ((x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - overlap)
            if iou > ious[i]:
                indices[i], ious[i] = j, iou


def find_candidates(cascade: Cascade, image: LabelledImage) -> Floats:
    """Return the boxes that `cascade` proposes to a verifier by default, best first."""
    options = resolve_options(cascade, {})
    hits = scan_scene(cascade, image.read_pixels(), cascade.box_size[0] / options.min_size[0], options.scale_factor)
    return merge_hits(hits.compute_boxes(), hits.margins, limits=CANDIDATE_OVERLAP).xyxy


def _collect_boxes(cascade: Cascade, image: LabelledImage, sizes: Floats, limit: int, seed: int) -> Floats:
    """Return the cascade's best candidates in a scene, some random boxes, and the boxes that a user has rejected."""
    boxes = image.rejected.repeat(_REJECTED_REPEAT_COUNT, axis=0)
    if image.is_complete:
        rng = np.random.default_rng(seed)
        random_sizes = rng.choice(sizes, _RANDOM_BOX_COUNT) * rng.lognormal(-0.2, 0.4, (_RANDOM_BOX_COUNT, 1))
        candidates = find_candidates(cascade, image)[: limit + 3 * len(image.xyxy)]
        found = np.vstack([candidates, draw_random_boxes(image.size, random_sizes, rng)[:limit]])
        boxes = np.vstack([boxes, found[~find_ignored(found, image)]])
    return boxes


class Samples:
    """The images of a run. The first `training_count` are the training part, and the others are held out.

    Attributes:
        objects: The labelled boxes.
        object_starts: The index of each image's first object.
        class_ids: Their indices in the labels.
        keypoints: Their (N, K, 2) keypoints, NaN where unmarked. Only those of the largest count K are kept.
        candidates: The boxes that the network will have to judge, on and off objects.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        training_count: int,
        labels: Sequence[str],
        cascade: Cascade,
        thread_count: int,
        monitor: Monitor,
        max_candidate_count: int = MAX_CANDIDATE_COUNT,
    ) -> None:
        self.images, self.training_count = images, training_count
        self.objects = Boxes.concatenate([image.xyxy for image in images])
        self.sizes = self.objects.xyxy[:, 2:] - self.objects.xyxy[:, :2]
        self.object_starts = np.cumsum([0, *(len(image.xyxy) for image in images)])
        class_ids = {label: index for index, label in enumerate(labels)}
        self.class_ids = np.array([class_ids[label] for image in images for label in image.labels])
        self.keypoints = self._collect_keypoints()
        limit = math.ceil(max_candidate_count / max(sum(image.is_complete for image in images), 1))

        def collect_boxes(index: int) -> Floats:
            monitor.raise_if_cancelled()
            return _collect_boxes(cascade, images[index], self.sizes, limit, index)

        self.candidates = Boxes.concatenate(map_in_threads(collect_boxes, range(len(images)), thread_count))
        self._arrays = [prepare_pixels(image.read_pixels()) for image in images]
        base_address = self._arrays[0].ctypes.data
        self._layouts = np.array([(array.ctypes.data - base_address, *array.shape) for array in self._arrays])

    def _collect_keypoints(self) -> Floats:
        marked = [(index, image.keypoints) for index, image in enumerate(self.images) if image.keypoints is not None]
        count = max((points.shape[1] for _, points in marked if np.isfinite(points).any()), default=0)
        keypoints = np.full((len(self.sizes), count, 2), np.nan, np.float32)
        for index, points in marked:
            if points.shape[1] == count:
                keypoints[self.object_starts[index] : self.object_starts[index + 1]] = points
        return keypoints

    def replace_candidates(self, candidates: Boxes) -> Self:
        """Return the same images and objects with other candidates."""
        samples = copy.copy(self)
        samples.candidates = candidates
        return samples

    def hide_keypoints(self) -> Self:
        """Return the same samples with every keypoint unmarked. A network then learns only the objects' angle."""
        samples = copy.copy(self)
        samples.keypoints = np.full_like(self.keypoints, np.nan)
        return samples

    def sample_crops(self, image_indices: NDArray[np.intp], centers: Floats, spans: Floats, crops: Floats) -> None:
        """Fill `crops` as `imaging.crops.sample_crops` does, each from its own image."""
        _sample_images(self._arrays[0], self._layouts[image_indices], centers, spans, crops)

    def match_boxes(self, boxes: Boxes) -> tuple[NDArray[np.intp], Floats]:
        """Return the index of the object that each box overlaps most, and their IoU, which may be 0."""
        indices, ious = np.zeros(len(boxes.xyxy), np.intp), np.zeros(len(boxes.xyxy), np.float32)
        _match_boxes(
            boxes.xyxy, self.object_starts[boxes.image_indices[:, None] + (0, 1)], self.objects.xyxy, indices, ious
        )
        return indices, ious
