"""`NativeTrainer`: alternate between mining negatives and boosting, and calibrate the result.

The confidence is calibrated on held-out data. If there are too few objects to spare any, a first model is trained
without the held-out part and only supplies the calibration of a second one, which is trained on everything.
"""

import functools
import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade, Defaults
from haarvest.cascade.tables import SCORE_SCALE
from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.detection.merging import REFERENCE_SCALE_FACTOR
from haarvest.progress import Monitor
from haarvest.training.data.augmentation import Augmentation, sample_positives
from haarvest.training.data.color import is_color_useful
from haarvest.training.data.cutouts import collect_images, measure_reduction
from haarvest.training.data.loading import load_training_data
from haarvest.training.data.mining import MAX_PASS_COUNT, REJECTED_COPY_COUNT, MiningPolicy, mine_negatives
from haarvest.training.data.sizes import collect_object_sizes
from haarvest.training.data.symmetry import derive_flips
from haarvest.training.estimate import describe_estimate, evaluate_classes
from haarvest.training.native.booster import MIN_NEGATIVE_COUNT, SoftBooster
from haarvest.training.native.calibration import fit_calibration, match_scenes
from haarvest.training.native.chain import Chain, join_chains
from haarvest.training.native.plan import Step, create_plan
from haarvest.training.native.pruning import prune_chain
from haarvest.training.native.sample_matrix import REJECTED, SampleMatrix
from haarvest.training.native.settings import derive_geometry, derive_min_size, derive_settings, is_proposer
from haarvest.training.native.validation import Validation, select_subset
from haarvest.training.options import TrainingOptions
from haarvest.training.trainer import Status

_MAX_KEPT_FRACTION = 2 / 3  # of the negatives, from the previous step
_MAX_UNMINED_FACTOR = 1.4  # between the model's min_size and the smallest windows that are mined
_FULL_COVERAGE_WEAK_COUNT = 128
_MINING_TEMPERATURE = 2.0  # after the early steps, in units of the boosted sum; see `MiningPolicy`
_HIT_RATE = 5e-4  # the largest fraction of the background windows that the finished model accepts
_PROPOSER_SCALE_FACTOR = 1.3
_THRESHOLD_PIXEL_COUNT = 4e6
_DEFAULT_MIN_CONFIDENCE = 0.5


class NativeState(msgspec.Struct, frozen=True, eq=False):
    """What carries over between steps.

    Attributes:
        chains: The chains of the plan that have been started, in order.
        negatives: The negatives that the last chain still accepts, in random order.
        step_index: The next step of the plan.
    """

    chains: list[Chain]
    negatives: NDArray[np.uint8]
    step_index: int = 0


class NativeTrainer:
    """The trainer of `profile="native"`; see `Trainer`."""

    state_type = NativeState

    def __init__(self, dataset: Dataset, options: TrainingOptions, thread_count: int, monitor: Monitor) -> None:
        rng = np.random.default_rng(options.get("seed", 0))
        self._dataset, self._thread_count, self._monitor = dataset, thread_count, monitor
        self._labels = dataset.labels if options.get("verifier") is False else dataset.labels[:1]
        self._models: dict[object, tuple[Cascade, Cascade]] = {}
        if "color" not in options:
            options = options | {"color": is_color_useful(dataset, thread_count, len(self._labels) > 1)}
        self.geometry = geometry = derive_geometry(dataset, options)
        self.data = data = load_training_data(
            dataset, geometry, rng, thread_count, monitor, options.get("verifier", True)
        )
        self.settings = settings = derive_settings(dataset, data, geometry, options)
        if len(self._labels) > 1:  # A class's mirror image may be another class.
            classes = [data.objects[data.objects.class_ids == index] for index in range(len(self._labels))]
            flips = [derive_flips(objects, geometry, options) for objects in classes]
            settings["flip"] &= all(values["flip"] for values in flips)
            settings["flip_vertical"] &= all(values["flip_vertical"] for values in flips)
        self._augmentation = Augmentation(*(settings[name] for name in Augmentation._fields))  # type: ignore[literal-required]
        median_scale = float(np.median(geometry.compute_scales(collect_object_sizes(dataset))))
        self._min_size = derive_min_size(dataset, geometry, settings)
        # The images in memory may be reduced. Any other model searches from the size of its window or below anyway.
        self._reduction = measure_reduction(dataset, data) if is_proposer(dataset, settings) else 1.0
        enlargement = self._reduction * geometry.object_size[1] / self._min_size[1]
        scale = max(1.0, 1 / (settings["size_margin"] * median_scale), enlargement / _MAX_UNMINED_FACTOR)
        self._policy = MiningPolicy(
            settings["mining_pixel_count"],
            MAX_PASS_COUNT,
            scale=enlargement / REFERENCE_SCALE_FACTOR if is_proposer(dataset, settings) else scale,
            flips=(settings["flip"], settings["flip_vertical"]),
        )
        self.validation = Validation(
            data, geometry, self._policy, rng, thread_count, monitor, is_proposer(dataset, settings)
        )
        self._plans, self._steps = create_plan(
            self.validation.training_parts, geometry, settings, rng, len(self._labels)
        )

    def create_state(self) -> NativeState:
        return NativeState([], np.empty((0, *self.geometry.sample_shape), np.uint8))

    def _list_chains(self, state: NativeState, model_index: int) -> list[Chain]:
        return [
            chain for chain, plan in zip(state.chains, self._plans, strict=False) if plan.model_index == model_index
        ]

    def _collect_negatives(
        self, chain: Chain, step: Step, kept: NDArray[np.uint8], rng: np.random.Generator, monitor: Monitor
    ) -> NDArray[np.uint8]:
        """Early stages learn from typical windows, to reject most of them; later ones favor the hardest."""
        count, geometry = step.scale_count(self.settings["negative_count"]), self.geometry
        kept = kept[: int(_MAX_KEPT_FRACTION * count)]
        policy = self._policy._replace(
            temperature=math.inf if step.is_early else _MINING_TEMPERATURE * SCORE_SCALE,
            max_visit_count=min(max(3 * step.start, 48), self._policy.max_visit_count),
        )
        cascade, scenes = join_chains([chain], geometry) if len(chain) else None, self._plans[step.chain_index].scenes
        for coverage in dict.fromkeys(
            [min(max(len(chain) / _FULL_COVERAGE_WEAK_COUNT, self.settings["min_coverage"]), 1), 1]
        ):
            policy = policy._replace(coverage=coverage)
            mined = mine_negatives(
                cascade, scenes, geometry, policy, count - len(kept), rng, self._thread_count, monitor
            )
            if 2 * (len(kept) + len(mined.samples)) >= count:
                break
        parts = [kept, mined.samples]
        if (others := self._plans[step.chain_index].other_classes) is not None:
            samples = sample_positives(others, geometry, self._augmentation, count, rng, self._thread_count)
            scores = SampleMatrix(samples, self._thread_count).compute_scores(chain.classifiers, chain.stages)
            parts.append(samples[scores != REJECTED])
        return np.concatenate(parts)

    def _extend_chain(
        self, chain: Chain, step: Step, negatives: NDArray[np.uint8], rng: np.random.Generator, monitor: Monitor
    ) -> tuple[Chain, NDArray[np.uint8]]:
        """Return the longer chain, and the `negatives` that it still accepts."""
        plan, settings, thread_count = self._plans[step.chain_index], self.settings, self._thread_count
        rejected_count = min(
            REJECTED_COPY_COUNT * len(plan.rejected), step.scale_count(settings["negative_count"]) // 2
        )
        positives, rejected = (
            sample_positives(patches, self.geometry, self._augmentation, count, rng, thread_count)
            for patches, count in (
                (plan.objects, step.scale_count(settings["positive_count"])),
                (plan.rejected, rejected_count),
            )
        )
        samples = np.concatenate([positives, rejected, negatives])
        booster = SoftBooster(chain, samples, len(positives), settings, rng, thread_count)
        for length in booster.extend_chain(step.stop):
            monitor.raise_if_cancelled()
            monitor.report("boosting", 0.3 + 0.7 * (length - len(chain)) / (step.stop - len(chain)))
        return booster.chain, negatives[
            rng.permutation(np.flatnonzero(booster.is_active[len(samples) - len(negatives) :]))
        ]

    def run_step(self, state: NativeState, rng: np.random.Generator, monitor: Monitor) -> NativeState:
        step = self._steps[state.step_index]
        if self._plans[step.chain_index].model_index and step.start == 0:
            monitor.update(message="Training again with the held-out objects")  # The status describes the first model.
        if step.chain_index < len(state.chains):
            chain, kept = state.chains[-1], state.negatives
        else:
            trunks = self._list_chains(state, self._plans[step.chain_index].model_index)[:1]
            chain, kept = trunks[0] if trunks else Chain.create_empty(), state.negatives[:0]
        monitor.report("mining")
        negatives, next_index = self._collect_negatives(chain, step, kept, rng, monitor), state.step_index + 1
        requested_count, found_count = step.scale_count(self.settings["negative_count"]), len(negatives)
        if found_count >= (min(MIN_NEGATIVE_COUNT, requested_count) if len(chain) else 1):
            chain, negatives = self._extend_chain(chain, step, negatives, rng, monitor)
            next_index -= len(chain) < step.stop and found_count >= requested_count  # The scenes have more.
        else:
            next_index = sum(other.chain_index <= step.chain_index for other in self._steps)
        return NativeState([*state.chains[: step.chain_index], chain], negatives, next_index)

    def is_complete(self, state: NativeState) -> bool:
        return state.step_index == len(self._steps)

    def _list_leaves(self, state: NativeState, model_index: int) -> list[int]:
        """Return the indices of a model's branches that have stages of their own, or else of its trunk."""
        indices = [
            i for i, chain in enumerate(state.chains) if self._plans[i].model_index == model_index and len(chain)
        ]
        return [index for index in indices if len(state.chains[index]) > len(state.chains[indices[0]])] or indices[:1]

    def _select_model(self, state: NativeState) -> int:
        """The first model stands in until the last one is complete."""
        return self._plans[-1].model_index if self.is_complete(state) else 0

    def get_status(self, state: NativeState) -> Status:
        lengths = [len(chain) for chain in self._list_chains(state, self._select_model(state))]
        weak_count, reason = sum(lengths) - sum(lengths[:1]) * (len(lengths) - 1), None
        if self.is_complete(state):
            reason = f"training is complete; the model has weak_count={self.settings['weak_count']} weak classifiers"
            if len(lengths) > 1:
                reason += " along each branch"
            if len(state.chains[-1]) < self.settings["weak_count"]:
                reason = "training is complete; the model rejects nearly all backgrounds, so more may improve it"
            if weak_count == 0:
                reason = f"no background has room for a window of {self.geometry.window_size} pixels between objects"
        costs = np.cumsum([0, *(step.estimate_cost() for step in self._steps)])
        fraction, next_fraction = (
            costs.take([state.step_index, state.step_index + 1], mode="clip") / costs[-1]
        ).tolist()
        recall, false_positive_rate = self.validation.measure_rates(
            [state.chains[i] for i in self._list_leaves(state, 0)]
        )
        if is_proposer(self._dataset, self.settings):  # Its thresholds reject few windows until it is finished.
            false_positive_rate = None
        return Status(
            weak_count,
            fraction,
            recall,
            false_positive_rate,
            reason,
            next_fraction,
            len(self._list_leaves(state, self._select_model(state))) >= len(self._labels),
        )

    def _finish_model(self, state: NativeState, model_index: int, hit_count: int | None) -> Cascade | None:
        if not (leaves := self._list_leaves(state, model_index)):
            return None
        scenes = select_subset(self._plans[leaves[0]].scenes, _THRESHOLD_PIXEL_COUNT)
        scale, loss = self._policy.scale, self.settings["pruning_loss"]

        def count_hits(window_count: int) -> float:
            return (hit_count * len(scenes) if hit_count else _HIT_RATE * window_count) / len(leaves)

        chains = [
            prune_chain(state.chains[index], scenes, self.geometry, scale, count_hits, loss, self._thread_count)
            for index in leaves
        ]
        trunk = self._list_chains(state, model_index)[0]
        if len(chains[0]) == len(trunk):
            return join_chains(chains, self.geometry)
        thresholds = np.min([chain.thresholds[: len(trunk.thresholds)] for chain in chains], axis=0).tolist()
        trunk = msgspec.structs.replace(trunk, thresholds=thresholds)
        return join_chains([trunk, *chains], self.geometry, [self._plans[index].box_size for index in leaves])

    def build_models(self, state: NativeState, hit_count: int | None = None) -> tuple[Cascade, Cascade]:
        """Return the model, and one for the images in memory that has not seen the held-out data.

        With `hit_count`, they are for a verifier, and accept that many background windows per training scene.
        """
        key = state.step_index, tuple(map(len, state.chains)), hit_count  # Chains only grow, so this identifies them.
        if key not in self._models:
            self._models[key] = self._create_models(state, hit_count)
        return self._models[key]

    def _create_models(self, state: NativeState, hit_count: int | None) -> tuple[Cascade, Cascade]:
        model_index = self._select_model(state)
        cascade = self._finish_model(state, model_index, hit_count)
        assert cascade is not None
        validated = (self._finish_model(state, 0, hit_count) if model_index else None) or cascade
        size_bias = self.settings.get("size_bias", 0) if hit_count else 0
        validated = validated.replace(classifiers=msgspec.structs.replace(validated.tables, size_bias=size_bias))
        calibration = fit_calibration(
            match_scenes(validated, self.validation.scenes, self._policy.scale, self._thread_count)
        )
        scale_factor = _PROPOSER_SCALE_FACTOR if hit_count else REFERENCE_SCALE_FACTOR

        def finish_model(model: Cascade, reduction: float) -> Cascade:
            min_size = self._min_size[0] / reduction, self._min_size[1] / reduction
            return model.replace(
                classifiers=msgspec.structs.replace(model.tables, calibration=calibration, size_bias=size_bias),
                defaults=Defaults(min_size=min_size, scale_factor=scale_factor, min_confidence=_DEFAULT_MIN_CONFIDENCE),
                labels=self._labels,
            )

        return finish_model(cascade, 1), finish_model(validated, self._reduction)

    @functools.cached_property
    def held_out_images(self) -> list[LabelledImage]:
        """The scenes and the objects that the first model is not trained on."""
        data = self.validation.held_out
        return [] if data is None else collect_images(self._dataset, data, self._thread_count, Monitor())

    def build_cascade(self, state: NativeState) -> Cascade:
        cascade, validated = self.build_models(state)
        if self.held_out_images:
            self._monitor.update(
                message=describe_estimate(evaluate_classes(validated, self.held_out_images, self._thread_count))
            )
        return cascade
