"""What the verifier trains on: images in one buffer, their objects, and the cascade's candidates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import LabelledImage
from haarvest.detection.detector import Detector
from haarvest.geometry.boxes import compute_area, compute_intersection, find_overlaps
from haarvest.imaging.crops import Floats, prepare_pixels, sample_crops
from haarvest.imaging.grayscale import is_gray
from haarvest.jit import kernel, make_read_only
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.mining import find_ignored

_MAX_CANDIDATE_COUNT = 400_000
_RANDOM_BOX_COUNT = 24  # per scene, so that the network also knows backgrounds that the cascade rejects
_REJECTED_REPEAT_COUNT = 10
_MIN_COLOR_FRACTION = 1 / 3
_MAX_MIRROR_ERROR = 0.1  # of the mean keypoints, in box sizes
_IOU_RANGE, _IOU_MARGIN = (0.4, 0.7), 0.1
_MAX_COVERAGE, _MAX_NESTED_FRACTION = 0.8, 0.01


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
    buffer: NDArray[np.uint8], layouts: NDArray[np.int64], centers: Floats, spans: Floats, crops: Floats
) -> None:
    for i in range(len(crops)):
        start, height, width, depth = layouts[i, 0], layouts[i, 1], layouts[i, 2], layouts[i, 3]
        pixels = buffer[start : start + height * width * depth].reshape((height, width, depth))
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


def _find_candidates(detector: Detector, image: LabelledImage, sizes: Floats, limit: int, seed: int) -> Floats:
    """Return the cascade's best candidates in a scene, some random boxes, and the boxes that a user has rejected."""
    boxes = image.rejected.repeat(_REJECTED_REPEAT_COUNT, axis=0)
    if image.is_complete:
        rng = np.random.default_rng(seed)
        random_sizes = rng.choice(sizes, _RANDOM_BOX_COUNT) * rng.lognormal(-0.2, 0.4, (_RANDOM_BOX_COUNT, 1))
        corners = rng.random(random_sizes.shape) * image.size - random_sizes / 2
        candidates = detector.find_candidates(image.read_pixels()).xyxy[: limit + 3 * len(image.xyxy)]
        found = np.vstack([candidates, np.hstack([corners, corners + random_sizes])[:limit]])
        boxes = np.vstack([boxes, found[~find_ignored(found, image)]])
    return boxes


class Samples:
    """The images of a run. The first `training_count` are the training part, and the others are held out.

    Attributes:
        objects: The labelled boxes.
        class_ids: Their indices in the labels.
        keypoints: Their (N, K, 2) keypoints, NaN where unmarked. Only those of the largest count K are kept.
        candidates: The boxes that the network will have to judge, on and off objects.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        training_count: int,
        labels: Sequence[str],
        detector: Detector,
        thread_count: int,
        monitor: Monitor,
    ) -> None:
        self.images, self.training_count = images, training_count
        self.objects = Boxes.concatenate([image.xyxy for image in images])
        self.sizes = self.objects.xyxy[:, 2:] - self.objects.xyxy[:, :2]
        self._object_starts = np.cumsum([0, *(len(image.xyxy) for image in images)])
        class_ids = {label: index for index, label in enumerate(labels)}
        self.class_ids = np.array([class_ids[label] for image in images for label in image.labels])
        self.keypoints = self._collect_keypoints()
        limit = math.ceil(_MAX_CANDIDATE_COUNT / max(sum(image.is_complete for image in images), 1))

        def find_candidates(index: int) -> Floats:
            monitor.raise_if_cancelled()
            return _find_candidates(detector, images[index], self.sizes, limit, index)

        self.candidates = Boxes.concatenate(map_in_threads(find_candidates, range(len(images)), thread_count))
        arrays = [prepare_pixels(image.read_pixels()) for image in images]
        starts = np.cumsum([0, *(array.size for array in arrays[:-1])])
        self._layouts = np.column_stack([starts, [array.shape for array in arrays]])
        self._buffer = make_read_only(np.concatenate([array.ravel() for array in arrays]))

    def _collect_keypoints(self) -> Floats:
        marked = [(index, image.keypoints) for index, image in enumerate(self.images) if image.keypoints is not None]
        count = max((points.shape[1] for _, points in marked if np.isfinite(points).any()), default=0)
        keypoints = np.full((len(self.sizes), count, 2), np.nan, np.float32)
        for index, points in marked:
            if points.shape[1] == count:
                keypoints[self._object_starts[index] : self._object_starts[index + 1]] = points
        return keypoints

    def sample_crops(self, image_indices: NDArray[np.intp], centers: Floats, spans: Floats, crops: Floats) -> None:
        """Fill `crops` as `imaging.crops.sample_crops` does, each from its own image."""
        _sample_images(self._buffer, self._layouts[image_indices], centers, spans, crops)

    def match_boxes(self, boxes: Boxes) -> tuple[NDArray[np.intp], Floats]:
        """Return the index of the object that each box overlaps most, and their IoU, which may be 0."""
        indices, ious = np.zeros(len(boxes.xyxy), np.intp), np.zeros(len(boxes.xyxy), np.float32)
        _match_boxes(
            boxes.xyxy, self._object_starts[boxes.image_indices[:, None] + (0, 1)], self.objects.xyxy, indices, ious
        )
        return indices, ious

    def has_color(self) -> bool:
        """Color that only the objects or only the backgrounds have would predict the label in training alone."""
        kinds = [image for image in self.images if image.labels], [image for image in self.images if image.is_complete]
        fractions = (
            np.mean([not is_gray(image.read_pixels()) for image in kind[:: len(kind) // 100 + 1]]) for kind in kinds
        )
        return all(fraction >= _MIN_COLOR_FRACTION for fraction in fractions)

    def find_mirror_order(self) -> NDArray[np.intp] | None:
        """Return each keypoint's counterpart in a mirrored object, or `None` if the mean shape is not symmetric."""
        centers = self.objects.xyxy[:, :2] + self.sizes / 2
        shape = np.ma.masked_invalid((self.keypoints - centers[:, None]) / self.sizes[:, None]).mean(axis=0).filled(0)
        if not len(shape):
            return None
        distances = np.linalg.norm(shape[:, None] * [-1, 1] - shape, axis=2)
        order: NDArray[np.intp] = distances.argmin(axis=1)
        is_symmetric = (order[order] == np.arange(len(order))).all() and distances.min(axis=1).max() < _MAX_MIRROR_ERROR
        return order if is_symmetric else None

    def derive_overlap_limits(self) -> tuple[float, float]:
        """Return the (IoU, coverage) above which two boxes are duplicates: more than nearly all objects overlap."""
        ious, coverages = np.zeros((2, len(self.sizes)))
        for start, image in zip(self._object_starts, self.images, strict=False):
            if len(image.xyxy) > 1:
                rows, columns, overlaps = find_overlaps(image.xyxy, image.xyxy, compute_intersection)
                areas, overlaps = compute_area(image.xyxy), overlaps * (rows != columns)
                np.maximum.at(ious, start + rows, overlaps / (areas[rows] + areas[columns] - overlaps))
                np.maximum.at(coverages, start + rows, overlaps / areas[rows])
        iou = np.clip(np.quantile(ious, 1 - _MAX_NESTED_FRACTION) + _IOU_MARGIN, *_IOU_RANGE)
        return round(float(iou), 2), 1.0 if np.mean(coverages > _MAX_COVERAGE) > _MAX_NESTED_FRACTION else _MAX_COVERAGE
