"""Naive NumPy versions of the channels and of `ChannelTables`, and random models to compare them on."""

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.training.native.candidates import propose_features


def compute_cells(sample):
    """Return the (5, rows, columns) channels of a window with a halo of one pixel."""
    pixels = sample.astype(int)
    dx, dy = pixels[1:-1, 2:] - pixels[1:-1, :-2], pixels[2:, 1:-1] - pixels[:-2, 1:-1]
    common = np.minimum(abs(dx), abs(dy))
    maps = np.array(
        [pixels[1:-1, 1:-1], abs(dx) - common, abs(dy) - common, common * (dx * dy > 0), common * (dx * dy < 0)]
    )
    sums = maps.reshape(5, len(dx) // 2, 2, -1, 2).sum(axis=(2, 4))
    return np.floor(sums * np.array([0.25, 0.5, 0.5, 0.75, 0.75])[:, None, None] + 0.5).clip(max=255).astype(int)


def compute_bins(classifiers, sample):
    cells = compute_cells(sample)
    top, left = np.array(cells.shape[1:]) // 8
    region = cells[1:, top : cells.shape[1] - top, left : cells.shape[2] - left]
    norm = min(int(np.float32(2**17 * region[0].size) / np.float32(region.sum() + 2 * region[0].size)), 2**15 - 1)
    sums = [[cells[c, y : y + h, x : x + w].sum() for c, x, y, w, h in pair] for pair in classifiers.rectangles]
    values = (classifiers.weights * np.array(sums)).sum(axis=1) * norm >> 16
    return ((values * classifiers.gains >> 16) + classifiers.biases).clip(0, 15)


def compute_stage_scores(cascade, sample):
    """Return the running score of a chain after each stage."""
    tables = cascade.classifiers.tables
    outputs = tables[np.arange(len(tables)), compute_bins(cascade.classifiers, sample)]
    return outputs.cumsum()[cascade.stages.weak_starts[1:] - 1]


def create_random_cascade(window_size, rng, stage_count=6):
    """Return a chain that rejects some windows in most stages."""
    count = 4 * stage_count
    features = propose_features(window_size, np.empty((0, 2, 5), np.int32), count, 0.2, rng)
    tables = rng.integers(-127, 128, (count, 16))
    tables = (tables - tables[:, 5:11].mean(axis=1, keepdims=True)).clip(-127, 127).astype(np.int8)
    gains, biases = rng.integers(1000, 8000, count).astype(np.int16), rng.integers(6, 11, count).astype(np.int16)
    classifiers = ChannelTables(features.rectangles, features.weights, gains, biases, tables, window_size)
    stages = Stages.create_chain([4] * stage_count, [-100] * stage_count)
    return Cascade(window_size=window_size, classifiers=classifiers, stages=stages)
