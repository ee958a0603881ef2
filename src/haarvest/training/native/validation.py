"""`Validation`: the held-out data of a run, and the figures that are measured on it."""

import math
from collections.abc import Sequence

import numpy as np

from haarvest.datasets.model import LabelledImage
from haarvest.progress import Monitor
from haarvest.training.data.augmentation import Augmentation, sample_positives
from haarvest.training.data.loading import Geometry, TrainingData
from haarvest.training.data.mining import MiningPolicy, mine_negatives, transform_scene
from haarvest.training.data.mosaics import create_scenes
from haarvest.training.data.split import MIN_DECISIVE_COUNT, split_training_data
from haarvest.training.native.chain import Chain
from haarvest.training.native.sample_matrix import REJECTED, SampleMatrix

_MIN_SPARE_COUNT = 300  # With fewer objects, the final model needs all of them.
_SMALL_FRACTION, _LARGE_FRACTION = 0.25, 0.08  # held out below and above that count
_PROPOSER_FRACTION, _MIN_PROPOSER_FRACTION, _MAX_PROPOSER_HELD_COUNT = 0.15, 0.02, 600  # A verifier sees them later.
_MAX_PIXEL_COUNT = 30e6
_MIN_REAL_COUNT = 10
_MIN_OBJECT_COUNT, _MAX_COPY_COUNT = 40, 4  # Scenes with fewer objects are repeated with distortions.
_MAX_POSITIVE_COUNT, _NEGATIVE_COUNT = 2000, 4000


def select_subset(scenes: Sequence[LabelledImage], pixel_count: float) -> list[LabelledImage]:
    """Return evenly spaced scenes with about `pixel_count` pixels in total."""
    return list(scenes[:: max(math.ceil(sum(scene.pixel_count for scene in scenes) / pixel_count), 1)])


class Validation:
    """Splits the data.

    Attributes:
        training_parts: The data of each model to train. The first part excludes the held-out data.
        held_out: That data, or `None` if the data cannot be split.
        scenes: The scenes to calibrate on. They are held out, unless the data cannot be split.
    """

    def __init__(
        self,
        data: TrainingData,
        geometry: Geometry,
        policy: MiningPolicy,
        rng: np.random.Generator,
        thread_count: int,
        monitor: Monitor,
        is_proposer: bool,
    ) -> None:
        is_small = len(data.objects) < _MIN_SPARE_COUNT
        fraction = _SMALL_FRACTION if is_small else max(_LARGE_FRACTION, MIN_DECISIVE_COUNT / len(data.objects))
        if is_proposer:
            fraction = min(
                _PROPOSER_FRACTION, max(_MAX_PROPOSER_HELD_COUNT / len(data.objects), _MIN_PROPOSER_FRACTION)
            )
        training, held_out = split_training_data(
            data, fraction, rng, in_runs=is_proposer or bool(data.objects.class_ids.any())
        )
        if len(held_out.objects) == 0 or 2 * len(training.objects) < len(data.objects):
            monitor.warn("The objects are in too few images to hold some out, so the confidence will be too high")
            self.training_parts, self._matrix, held_out = [data], None, data
        else:
            self.training_parts = [training, data] if is_small else [training]
        self.held_out = None if held_out is data else held_out
        held_out = held_out._replace(scenes=held_out.scenes or data.scenes)
        scenes = create_scenes(held_out, geometry, rng)
        real_count = sum(len(scene.xyxy) for scene in held_out.scenes.values())
        if _MIN_REAL_COUNT <= real_count < sum(len(scene.xyxy) for scene in scenes) / 2:
            scenes = list(held_out.scenes.values())  # Mosaics would overstate how frequent objects are.
        self.scenes = select_subset(scenes, _MAX_PIXEL_COUNT)
        if self.held_out is not None:
            self._positive_count = min(len(held_out.objects), _MAX_POSITIVE_COUNT)
            positives = sample_positives(held_out.objects, geometry, Augmentation(), self._positive_count, rng)
            negatives = mine_negatives(None, self.scenes, geometry, policy, _NEGATIVE_COUNT, rng, thread_count, monitor)
            self._matrix = SampleMatrix(np.concatenate([positives, negatives.samples]), thread_count)
        copy_count = min(_MIN_OBJECT_COUNT // len(held_out.objects), _MAX_COPY_COUNT)
        self.scenes += [transform_scene(scene, policy.flips, True, rng) for scene in self.scenes * copy_count]

    def measure_rates(self, chains: Sequence[Chain]) -> tuple[float | None, float | None]:
        """Return the fractions of the held-out objects and background windows that one of `chains` accepts."""
        if self._matrix is None or not chains:
            return None, None
        scores = np.max([self._matrix.compute_scores(chain.classifiers, chain.stages) for chain in chains], axis=0)
        positives, negatives = np.split(scores != REJECTED, [self._positive_count])
        return float(positives.mean()), float(negatives.mean()) if len(negatives) else None
