"""The verifier's negatives: the cascade's false positives, in mirrored and rotated copies of the scenes too."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.datasets.model import LabelledImage
from haarvest.detection.detector import Detector
from haarvest.geometry.boxes import compute_area, compute_intersection, compute_iou
from haarvest.imaging.crops import Floats
from haarvest.parallel import map_in_threads
from haarvest.progress import Monitor
from haarvest.training.native.chain import select_tables
from haarvest.training.verifier.batches import Samples, convert_to_frames
from haarvest.training.verifier.data import VerifierData, read_gray

# (angle, is mirrored), the most natural first.
_VIEWS = ((0, False), (0, True), (20, False), (-20, True), (180, False), (90, True), (-90, False), (180, True))
_MAX_IOU, _MAX_IGNORED_COVERAGE = 0.25, 0.3
_PROBE_SCENE_COUNT = 40
_RANDOM_BOX_COUNT = 2  # per scene, so that there are negatives whatever the cascade finds
_REJECTED_REPEAT_COUNT = 10


def _find_background(xyxy: Floats, scene: LabelledImage) -> NDArray[np.bool_]:
    """Return which boxes show neither an object nor an ignored region."""
    is_ignored = compute_intersection(xyxy, scene.ignored) > _MAX_IGNORED_COVERAGE * compute_area(xyxy)[:, None]
    is_object = compute_iou(xyxy, np.vstack([scene.xyxy, scene.ignored])) > _MAX_IOU
    is_background: NDArray[np.bool_] = ~(is_ignored.any(axis=1) | is_object.any(axis=1))
    return is_background


def _find_false_positives(detector: Detector, is_mirrored: bool, monitor: Monitor, scene: LabelledImage) -> Floats:
    monitor.raise_if_cancelled()
    gray = read_gray(scene)
    candidates = detector.detect(gray[:, ::-1] if is_mirrored else gray)
    xyxy, frames = candidates.xyxy, convert_to_frames(candidates.xyxy, candidates.angle)
    if is_mirrored:
        xyxy = np.column_stack([scene.size[0] - xyxy[:, 2], xyxy[:, 1], scene.size[0] - xyxy[:, 0], xyxy[:, 3]])
        frames[:, 0], frames[:, 3] = scene.size[0] - frames[:, 0], -frames[:, 3]
    return frames[_find_background(xyxy, scene)]


def _draw_random_frames(scene: LabelledImage, object_size: Sequence[float], rng: np.random.Generator) -> Floats:
    centers = rng.random((_RANDOM_BOX_COUNT, 2)) * scene.size
    half_sizes = rng.uniform(0.5, 1, (_RANDOM_BOX_COUNT, 1)) * object_size
    xyxy = np.hstack([centers - half_sizes, centers + half_sizes]).astype(np.float32)
    return convert_to_frames(xyxy[_find_background(xyxy, scene)])


def _truncate_cascade(cascade: Cascade, stage_count: int) -> Cascade:
    assert isinstance(cascade.classifiers, ChannelTables)
    stages = cascade.stages
    prefix = Stages(
        stages.weak_starts[: stage_count + 1], stages.thresholds[:stage_count], stages.parents[:stage_count]
    )
    return cascade.replace(stages=prefix, classifiers=select_tables(cascade.classifiers, slice(prefix.weak_starts[-1])))


def mine_backgrounds(
    cascade: Cascade, data: VerifierData, count: int, rng: np.random.Generator, thread_count: int, monitor: Monitor
) -> Samples:
    """Return about `count` regions of background. If `cascade` has too few false positives, a prefix of it is used."""
    assert isinstance(cascade.classifiers, ChannelTables)
    object_size = cascade.classifiers.object_size

    def scan_scenes(model: Cascade, scenes: Sequence[LabelledImage], angle: float, is_mirrored: bool) -> list[Floats]:
        min_size = min(object_size) * rng.uniform(1, 1.2)
        detector = Detector(model, min_size=min_size, min_confidence=0, rotations=[angle], verify=False, threads=1)
        find = functools.partial(_find_false_positives, detector, is_mirrored, monitor)
        return map_in_threads(find, scenes, thread_count)

    probes = data.scenes[:: math.ceil(len(data.scenes) / _PROBE_SCENE_COUNT)]
    required_count = count / 2 / len(_VIEWS) * len(probes) / len(data.scenes)
    while len(cascade.stages) > 2 and sum(map(len, scan_scenes(cascade, probes, 0, False))) < required_count:
        cascade = _truncate_cascade(cascade, len(cascade.stages) * 2 // 3)

    parts = [(scene, _draw_random_frames(scene, object_size, rng)) for scene in data.scenes]
    parts += [(patch, convert_to_frames(patch.xyxy).repeat(_REJECTED_REPEAT_COUNT, axis=0)) for patch in data.rejected]
    for view in _VIEWS:
        parts += zip(data.scenes, scan_scenes(cascade, data.scenes, *view), strict=True)
        if sum(len(frames) for _, frames in parts) >= count:
            break
    images = [pixels for scene, frames in parts for pixels in [scene.read_pixels()] * len(frames)]
    return Samples(images, np.concatenate([frames for _, frames in parts]))
