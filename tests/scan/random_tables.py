"""Random native models."""

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.training.native.candidates import propose_features
from haarvest.training.native.chain import select_tables


def create_random_cascade(window_size, rng, stage_count=6, is_color=False):
    """Return a chain that rejects some windows in most stages."""
    count = 4 * stage_count
    features = propose_features(window_size, np.empty((0, 2, 5), np.int32), count, 0.2, is_color, rng)
    features = select_tables(features, np.lexsort((features.is_color_feature, np.arange(count) // 4)))
    tables = rng.integers(-127, 128, (count, 16))
    tables = (tables - tables[:, 5:11].mean(axis=1, keepdims=True)).clip(-127, 127).astype(np.int8)
    gains, biases = rng.integers(1000, 8000, count).astype(np.int16), rng.integers(6, 11, count).astype(np.int16)
    is_mean = features.weights[:, 1] == 0  # A mean of chroma is near 128, which is a value of about 8,000.
    biases[is_mean] -= (gains[is_mean] // 8).astype(np.int16)
    classifiers = ChannelTables(features.rectangles, features.weights, gains, biases, tables, window_size)
    stages = Stages.create_chain([4] * stage_count, [-100] * stage_count)
    return Cascade(window_size=window_size, classifiers=classifiers, stages=stages)
