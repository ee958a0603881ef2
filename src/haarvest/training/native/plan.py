"""The plan of a run: which chains are trained, on which data, and where negatives are mined again."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from haarvest.datasets.model import LabelledImage
from haarvest.training.data.loading import Geometry, Patches, TrainingData
from haarvest.training.data.mosaics import create_scenes
from haarvest.training.native.clustering import cluster_objects
from haarvest.training.options import TrainingOptions

_MINING_POINTS = (8, 16, 32, 64, 128, 256, 384, 512, 768)  # weak classifier counts
_LATE_MINING_INTERVAL = 512
_EARLY_WEAK_COUNT, _EARLY_DIVISOR = 64, 4  # Up to this length, a quarter of the samples is enough.
_MINING_COST = 100  # of a step, in weak classifiers


class ChainPlan(NamedTuple):
    """The data of a trunk, or of a branch that continues it.

    Attributes:
        model_index: The model that the chain belongs to. The first chain of a model is its trunk.
        box_size: The median size of `objects` in the window.
        other_classes: For the branch of one class, the objects of the others.
    """

    model_index: int
    objects: Patches
    rejected: Patches
    scenes: list[LabelledImage]
    box_size: tuple[float, float]
    other_classes: Patches | None = None


class Step(NamedTuple):
    """Mine once, and extend one chain from `start` to `stop` weak classifiers."""

    chain_index: int
    start: int
    stop: int

    @property
    def is_early(self) -> bool:
        return self.stop <= _EARLY_WEAK_COUNT

    def scale_count(self, sample_count: int) -> int:
        """Return how many of `sample_count` samples this step uses."""
        return -(-sample_count // _EARLY_DIVISOR) if self.is_early else sample_count

    def estimate_cost(self) -> int:
        return self.scale_count(_MINING_COST + self.stop - self.start)


def _list_steps(chain_index: int, start: int, stop: int) -> list[Step]:
    points = [*_MINING_POINTS, *range(2 * _LATE_MINING_INTERVAL, stop, _LATE_MINING_INTERVAL)]
    points = [start, *(point for point in points if start < point <= 0.8 * stop), stop]
    return [Step(chain_index, *bounds) for bounds in itertools.pairwise(points)]


def create_plan(
    parts: list[TrainingData],
    geometry: Geometry,
    settings: TrainingOptions,
    rng: np.random.Generator,
    class_count: int = 1,
) -> tuple[list[ChainPlan], list[Step]]:
    """Return the chains of one model for each of `parts`, and the steps that train them, in order.

    With a `class_count` above 1, each class gets a branch.
    """
    chains: list[ChainPlan] = []
    steps: list[Step] = []
    flips = settings["flip"], settings["flip_vertical"]
    for model_index, data in enumerate(parts):
        objects, rejected = data.objects.add_flips(flips), data.rejected.add_flips(flips)
        scenes = create_scenes(data, geometry, rng, is_crowded=True)
        has_branches = settings["branch_count"] > 1 and settings["shared_weak_count"] < settings["weak_count"]
        trunk_length, clusters = settings["weak_count"], []
        if class_count > 1:
            trunk_length = min(settings["shared_weak_count"], math.ceil(trunk_length / 2))
            clusters = [objects[objects.class_ids == index] for index in range(class_count)]
        elif has_branches:
            trunk_length = settings["shared_weak_count"]
            clusters = cluster_objects(objects, geometry, settings["branch_count"], rng)
        steps += _list_steps(len(chains), 0, trunk_length)
        chains.append(ChainPlan(model_index, objects, rejected, scenes, geometry.object_size))
        for index, cluster in enumerate(clusters):
            sizes = cluster.sizes / geometry.compute_scales(cluster.sizes)[:, None]
            width, height = np.median(sizes, axis=0).round(2).clip(1, geometry.window_size).tolist()
            others = objects[objects.class_ids != index] if class_count > 1 else None
            steps += _list_steps(len(chains), trunk_length, max(settings["weak_count"], trunk_length + 1))
            chains.append(ChainPlan(model_index, cluster, rejected, scenes, (width, height), others))
    return chains, steps
