"""`train_verifier`: load the data, mine the cascade's false positives, fit the network and calibrate it."""

import math

import numpy as np
import torch

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.verifier import Verifier
from haarvest.datasets.model import Dataset
from haarvest.errors import DatasetError, ParameterError
from haarvest.progress import Monitor
from haarvest.training.data.loading import Geometry
from haarvest.training.verifier.batches import BatchSampler, find_mirror_order
from haarvest.training.verifier.calibration import calibrate_verifier
from haarvest.training.verifier.data import collect_objects, has_color, load_verifier_data
from haarvest.training.verifier.mining import mine_backgrounds
from haarvest.training.verifier.network import INPUT_SIZE, Network, fit_network

_BATCH_SIZE = 256
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 400, 20_000  # Between them, one step per object.
_BACKGROUNDS_PER_STEP = 20
_CONTEXT = 0.45  # added to the width and the height of a box, in units of its scale
_HELD_FRACTION = 0.04
_TIME_LIMIT_SHARE = 0.9  # of the remaining time for the steps; calibration takes the rest


def _fit_with_progress(network: Network, sampler: BatchSampler, step_count: int, monitor: Monitor) -> None:
    """Under a time limit the schedule follows the clock if that is faster, so the learning rate still decays."""
    start_time, time_limit = monitor.elapsed_seconds, _TIME_LIMIT_SHARE * (monitor.remaining_time_limit or math.inf)

    def get_progress(step: int) -> float:
        progress = max(step / (step_count + 1), (monitor.elapsed_seconds - start_time) / time_limit)
        if progress < 1:
            monitor.raise_if_cancelled()
        monitor.report("training the verifier", progress)
        return progress

    fit_network(network, sampler, get_progress)


def train_verifier(
    cascade: Cascade,
    dataset: Dataset,
    *,
    flip: bool = False,
    step_count: int | None = None,
    seed: int = 0,
    thread_count: int = 1,
    monitor: Monitor | None = None,
) -> Cascade:
    """Return `cascade` with a new verifier. It predicts keypoints if `dataset` has them.

    Args:
        cascade: A native model.
        dataset: Its objects and backgrounds.
        flip: Also train on mirrored objects.
        step_count: The number of batches; by default it grows with the number of objects.
        seed: The same seed gives the same network on one machine at one `thread_count`.
        thread_count: For PyTorch too.
        monitor: Receives the progress, and may interrupt.
    """
    if not isinstance(cascade.classifiers, ChannelTables):
        raise ParameterError(f"cascade={cascade!r} is not a native model, so it cannot have a verifier")
    monitor, rng = monitor or Monitor(), np.random.default_rng([seed, 0, 2])
    step_count = step_count or min(max(dataset.object_count, _MIN_STEP_COUNT), _MAX_STEP_COUNT)
    object_size = np.array(cascade.classifiers.object_size)

    monitor.report("loading for the verifier")
    geometry = Geometry(cascade.window_size, cascade.classifiers.object_size)
    data, held = load_verifier_data(dataset, geometry, _HELD_FRACTION, rng, thread_count, monitor)
    if not data.patches or not data.scenes:
        raise DatasetError("the verifier needs objects, and images in which every object is marked")
    monitor.report("mining for the verifier")
    backgrounds = mine_backgrounds(cascade, data, _BACKGROUNDS_PER_STEP * step_count, rng, thread_count, monitor)
    if not backgrounds.images:
        raise DatasetError("the verifier needs background, but objects and ignored regions cover the images")

    # Context or color that only one class has would predict the label in training, and nothing afterwards.
    has_context = np.mean([patch.is_crop for patch in data.patches]) < 0.5
    is_color = has_color(data.patches) and has_color(data.scenes)
    width, height = (object_size / math.sqrt(object_size.prod()) + _CONTEXT * has_context).tolist()
    objects = collect_objects(data.patches)
    sampler = BatchSampler(objects, backgrounds, INPUT_SIZE, (width, height), _BATCH_SIZE, flip, is_color, rng)

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            network = Network(objects.keypoint_count, is_color)
        _fit_with_progress(network, sampler, step_count, monitor)
    finally:
        torch.set_num_threads(previous_thread_count)
    order = find_mirror_order(objects) if flip else None
    mirror_order = None if order is None else tuple(order.tolist())
    layers = network.export_layers()
    verifier = Verifier(INPUT_SIZE, (width, height), layers, objects.keypoint_count, mirror_order=mirror_order)
    monitor.report("calibrating the verifier", 1)
    return calibrate_verifier(cascade.replace(verifier=verifier), [*held.patches, *held.scenes], thread_count)
