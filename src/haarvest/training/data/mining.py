"""Hard negative mining: scan the scenes, and keep accepted windows that show no object."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import LabelledImage
from haarvest.geometry.boxes import Boxes, compute_area, compute_intersection, compute_iou, find_overlaps
from haarvest.imaging.grayscale import convert_to_planes
from haarvest.imaging.warp import create_crop_matrices, warp_crops
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.data.loading import Geometry
from haarvest.training.data.windows import scan_scene

MAX_OBJECT_IOU = 0.3
MAX_PASS_COUNT = 30  # over the scenes, in a training step
REJECTED_COPY_COUNT = 30  # augmented negatives per rejected box
_MAX_IGNORED_FRACTION = 0.1  # of a negative's box
_BATCH_SIZE = 8  # scenes between checks of the sample count; fixed, so that the thread count changes nothing
_MIN_VISIT_COUNT = 24
_MAX_ROTATION = 15.0  # degrees
_MAX_STRETCH = 1.2
_CANDIDATE_FACTOR = 4
_MASK_SHAPE = (48, 4)


class MiningPolicy(NamedTuple):
    """How the scenes are searched.

    Attributes:
        max_pixel_count: Stop after scanning about this many scene pixels.
        max_pass_count: Stop after this many passes over the scenes. After the first, scenes are rotated and stretched.
        scale: Each pyramid starts near this enlargement of its scene.
        flips: Whether scenes may be mirrored along x and y. The mirror image of a background can be an object,
            unless the objects are symmetric.
        temperature: A window is drawn in proportion to `exp(margin / temperature)`; infinity draws uniformly.
        max_visit_count: A request is spread over at most this many scene visits, if they have enough hits.
        coverage: The fraction of each scene that is scanned; a small one saves time while most windows pass.
    """

    max_pixel_count: float = math.inf
    max_pass_count: int = 4
    scale: float = 1.0
    flips: tuple[bool, bool] = (False, False)
    temperature: float = math.inf
    max_visit_count: int = 400
    coverage: float = 1.0


class MinedNegatives(NamedTuple):
    """Distinct (N, height, width) samples, and how many of the scanned windows were false positives."""

    samples: NDArray[np.uint8]
    accepted_count: int
    scanned_count: int


class _Visit(NamedTuple):
    scene: LabelledImage
    is_repeated: bool
    seed: int


def _map_boxes(boxes: NDArray[np.float32], matrix: NDArray[np.float64], encloses: bool) -> NDArray[np.float32]:
    """Map scene boxes into a crop: to their enclosing boxes, or else to boxes of the same size."""
    inverse = np.linalg.inv(matrix[:, :2])
    centers = ((boxes[:, :2] + boxes[:, 2:]) / 2 - matrix[:, 2]) @ inverse.T
    radii = (boxes[:, 2:] - boxes[:, :2]) / 2
    radii = radii @ np.abs(inverse).T if encloses else radii / np.linalg.norm(matrix[:, :2], axis=0)
    return np.hstack([centers - radii, centers + radii]).astype(np.float32)


def transform_scene(
    scene: LabelledImage, flips: tuple[bool, bool], distorts: bool, rng: np.random.Generator
) -> LabelledImage:
    """Return `scene` randomly mirrored along the axes in `flips`, and rotated and stretched if `distorts`."""
    width, height = scene.size
    signs = np.where(flips & (rng.random(2) < 0.5), -1, 1)
    stretch, angle = (
        _MAX_STRETCH ** (distorts * rng.uniform(-0.5, 0.5)),
        distorts * rng.uniform(-1, 1) * _MAX_ROTATION,
    )
    matrices = create_crop_matrices((width / 2, height / 2), [signs * (stretch, 1 / stretch)], angle, (width, height))
    pixels = scene.read_pixels()
    if not distorts:
        pixels = pixels[:: signs[1], :: signs[0]]
    elif pixels.ndim == 2:
        pixels = warp_crops(pixels, matrices, scene.size)[0]
    else:
        pixels = np.moveaxis(warp_crops(np.moveaxis(pixels, 2, 0), matrices, scene.size)[0], 0, 2)
    xyxy, ignored = _map_boxes(scene.xyxy, matrices[0], False), _map_boxes(scene.ignored, matrices[0], True)
    return dataclasses.replace(scene, pixels=np.ascontiguousarray(pixels), xyxy=xyxy, ignored=ignored)


def find_ignored(boxes: Boxes, scene: LabelledImage) -> NDArray[np.bool_]:
    """Return which `boxes` lie too far in an ignored region to be negatives."""
    is_ignored = np.zeros(len(boxes), np.bool_)
    rows, _, areas = find_overlaps(boxes, scene.ignored, compute_intersection)
    is_ignored[rows[areas > _MAX_IGNORED_FRACTION * compute_area(boxes[rows])]] = True
    return is_ignored


def find_backgrounds(boxes: NDArray[np.float64], scene: LabelledImage, geometry: Geometry) -> NDArray[np.bool_]:
    """Return which `boxes` are on no ignored region and on no object, whether in its labelled shape or the model's."""
    centers = (scene.xyxy[:, :2] + scene.xyxy[:, 2:]) / 2
    radii = geometry.compute_scales(scene.xyxy[:, 2:] - scene.xyxy[:, :2])[:, None] * geometry.object_size / 2
    objects = np.vstack([scene.xyxy, np.hstack([centers - radii, centers + radii])])
    is_background = ~find_ignored(boxes, scene)
    rows, _, iou = find_overlaps(boxes, objects, compute_iou)
    is_background[rows[iou > MAX_OBJECT_IOU]] = False
    return is_background


def _draw_windows(
    scene: LabelledImage, geometry: Geometry, scale: float, count: int, rng: np.random.Generator
) -> MinedNegatives:
    """Draw windows at random, with the density of a scan: their number falls with the square of their size."""
    image_size = np.array(scene.size)
    window_count = int(((image_size * scale - geometry.window_size) // 2 + 1).clip(0).prod())
    max_scale = (image_size / geometry.window_size).min()
    low, high = sorted([max_scale**-2, scale**2])
    scales = rng.uniform(low, high, (min(window_count, _CANDIDATE_FACTOR * count), 1)) ** -0.5
    extents = scales * geometry.window_size
    centers, radii = extents / 2 + rng.random(extents.shape) * (image_size - extents), scales * geometry.object_size / 2
    rows = np.flatnonzero(find_backgrounds(np.hstack([centers - radii, centers + radii]), scene, geometry))[:count]
    matrices = create_crop_matrices(centers[rows], scales[rows, 0], 0, geometry.sample_size)
    return MinedNegatives(
        warp_crops(convert_to_planes(scene.read_pixels(), geometry.is_color), matrices, geometry.sample_size),
        window_count,
        window_count,
    )


def _mine_scene(
    cascade: Cascade,
    scene: LabelledImage,
    geometry: Geometry,
    policy: MiningPolicy,
    count: int,
    rng: np.random.Generator,
) -> MinedNegatives:
    mask = rng.random(_MASK_SHAPE) < policy.coverage if policy.coverage < 1 else None
    hits = scan_scene(cascade, scene.read_pixels(), policy.scale * rng.uniform(0.9, 1.2), rng.uniform(1.18, 1.25), mask)
    # The largest keys are a sample without replacement (the Gumbel trick).
    keys = hits.margins / policy.temperature - np.log(rng.standard_exponential(len(hits.hits)))
    order, chunk_size = np.argsort(-keys), max(_CANDIDATE_FACTOR * count, 256)
    kept, tested_count = order[:0], 0
    while tested_count < len(order) and len(kept) < count:
        rows = order[tested_count : tested_count + chunk_size]
        kept = np.concatenate([kept, rows[find_backgrounds(hits.select_rows(rows).compute_boxes(), scene, geometry)]])
        tested_count += len(rows)
    samples = hits.select_rows(kept[:count]).cut_samples(geometry.is_color)
    return MinedNegatives(samples, len(order) - tested_count + len(kept), round(hits.scanned_count * policy.coverage))


def _generate_visits(
    scenes: Sequence[LabelledImage], policy: MiningPolicy, rng: np.random.Generator
) -> Iterator[_Visit]:
    """Yield the scenes in random order until a limit of `policy` is reached."""
    pixel_count = 0.0
    for pass_index in range(policy.max_pass_count):
        for index in rng.permutation(len(scenes)):
            if pixel_count >= policy.max_pixel_count:
                return
            pixel_count += scenes[index].pixel_count * policy.scale**2
            yield _Visit(scenes[index], pass_index > 0, int(rng.integers(2**63)))


def mine_negatives(
    cascade: Cascade | None,
    scenes: Sequence[LabelledImage],
    geometry: Geometry,
    policy: MiningPolicy,
    count: int,
    rng: np.random.Generator,
    thread_count: int,
    monitor: Monitor,
) -> MinedNegatives:
    """Return up to `count` windows that `cascade` accepts, and that show no object and no ignored region.

    Without a cascade, the windows are random. Each scene visit supplies a limited number, so that the samples vary.
    """
    visit_count = min(
        max(len(scenes) // 3, _MIN_VISIT_COUNT), policy.max_visit_count, len(scenes) * policy.max_pass_count
    )
    quota = math.ceil(count / max(visit_count, 1))

    def visit_scene(visit: _Visit) -> MinedNegatives:
        monitor.raise_if_cancelled()
        scene_rng = np.random.default_rng(visit.seed)
        source = visit.scene if geometry.is_color else dataclasses.replace(visit.scene, pixels=visit.scene.read_gray())
        scene = transform_scene(source, policy.flips, visit.is_repeated, scene_rng)
        if cascade is None:
            return _draw_windows(scene, geometry, policy.scale, quota, scene_rng)
        return _mine_scene(cascade, scene, geometry, policy, quota, scene_rng)

    distinct: dict[bytes, None] = {}
    accepted_count = scanned_count = 0
    for visits in itertools.batched(_generate_visits(scenes, policy, rng), _BATCH_SIZE, strict=False):
        for result in map_in_threads(visit_scene, visits, thread_count):
            distinct |= dict.fromkeys(map(np.ndarray.tobytes, result.samples))
            accepted_count, scanned_count = accepted_count + result.accepted_count, scanned_count + result.scanned_count
        if len(distinct) >= count:
            break
    samples = np.frombuffer(bytearray().join(itertools.islice(distinct, count)), np.uint8)
    return MinedNegatives(samples.reshape(-1, *geometry.sample_shape), accepted_count, scanned_count)
