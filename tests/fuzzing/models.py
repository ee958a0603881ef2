"""The `model` target: a model of every kind, and an independent check of the mutants that load."""

import contextlib
import functools
import gzip
import itertools
import math
from unittest import mock

import msgspec
import numpy as np

from haarvest.cascade.formats import json_format
from haarvest.cascade.formats.xml_writer import encode_xml
from haarvest.cascade.model import Cascade, Defaults
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees
from haarvest.detection.detector import Detector
from haarvest.errors import ModelError, ParameterError
from tests.cascade.examples import LBP_XML, NEW_XML, OLD_XML, create_native_cascade, create_stage_tree_xml, load_text
from tests.datasets.examples import write_file
from tests.fuzzing.seeds import Seed

_IMAGE = np.random.default_rng(0).integers(0, 256, (37, 45, 3), np.uint8)


def create_color_cascade():
    """Return a color model of three classes, whose verifier has every field of format version 2."""
    native = create_native_cascade()
    rectangles = native.tables.rectangles.copy()
    rectangles[1, :, 0] = 5, 6
    fields = {"class_count": 3, "stretch": 0.5, "brightness_gain": 1.0, "size_prior": (12.0, 0.5)}
    verifier = msgspec.structs.replace(native.verifier, mirror_order=(1, 0), **fields)
    tables = msgspec.structs.replace(native.tables, rectangles=rectangles)
    cascade = native.replace(classifiers=tables, verifier=verifier, labels=("red", "green", "blue"))
    assert cascade.uses_color
    return cascade


def create_model_seeds(directory):
    tree = create_stage_tree_xml([(-1, -1), (0, 2), (0, -1), (1, -1)])
    texts = {"new": NEW_XML, "old": OLD_XML, "lbp": LBP_XML, "tree": tree}
    contents = {f"{name}.xml": text for name, text in texts.items()}
    for name in ("new", "lbp", "tree"):
        contents[f"{name}.json"] = json_format.encode_json(load_text(directory, texts[name]))
    defaults = Defaults(min_size=(12, 10), scale_factor=1.25, min_confidence=0.5, min_neighbors=1, scaling="window")
    haar, native = load_text(directory, NEW_XML).replace(defaults=defaults), create_native_cascade()
    contents["defaults.xml"] = encode_xml(haar)
    contents["tables.json"] = json_format.encode_json(native.replace(verifier=None))
    contents["verifier.json"] = json_format.encode_json(native)
    contents["classes.json"] = json_format.encode_json(create_color_cascade())
    with mock.patch.object(json_format, "MAX_LISTED_SIZE", 0):
        contents["compressed.json"] = json_format.encode_json(haar)
    contents["gzip.xml.gz"] = gzip.compress(NEW_XML.encode(), mtime=0)
    paths = [write_file(directory / name, content) for name, content in contents.items()]
    return [Seed(path, functools.partial(_run_model, path), ModelError) for path in paths]


def _run_model(path):
    cascade = Cascade.load(path)
    _check_cascade(cascade)
    with contextlib.suppress(ParameterError):  # `Detector` checks the model's defaults.
        detections = Detector(cascade, min_confidence=0, threads=1).detect(_IMAGE)
        assert ((detections.xyxy >= 0) & (detections.xyxy <= (45, 37, 45, 37))).all()
        assert ((detections.confidence >= 0) & (detections.confidence <= 1)).all()


def _check_points(points, window_size):
    for x, y in points:
        assert 0 <= x <= window_size[0] and 0 <= y <= window_size[1]


def _check_trees(trees, window_size):
    starts, children = trees.node_starts.tolist(), trees.children.tolist()
    for tree, (start, stop) in enumerate(itertools.pairwise(starts)):
        pending = [0]
        for node in pending:
            assert 0 <= start <= start + node < stop <= len(children)
            for child in children[start + node]:
                if child > 0:
                    assert child not in pending
                    pending.append(child)
                else:
                    assert -child <= stop - start and start + tree - child < len(trees.leaves)
    for node in range(len(children)):
        if isinstance(trees, HaarTrees):
            assert not math.isnan(trees.thresholds[node])
            for index in range(3):
                x, y, a, b = trees.rectangles[node, index].tolist()
                assert a >= 0 and b >= 0 and math.isfinite(trees.weights[node, index])
                tilted = [(x, y), (x - b, y + b), (x + a, y + a), (x + a - b, y + a + b)]
                _check_points(tilted if trees.is_tilted[node] else [(x, y), (x + a, y + b)], window_size)
        else:
            x, y, a, b = trees.cells[node].tolist()
            assert a >= 0 and b >= 0 and len(trees.subsets[node]) == 8
            _check_points([(x, y), (x + 3 * a, y + 3 * b)], window_size)


def _check_tables(tables, window_size):
    for index in range(len(tables)):
        assert len(tables.tables[index]) == 16 and len(tables.weights[index]) == len(tables.rectangles[index]) == 2
        assert index < len(tables.gains) == len(tables.biases)
        for channel, x, y, width, height in tables.rectangles[index].tolist():
            assert 0 <= channel < 7 and width > 0 and height > 0
            _check_points([(2 * x, 2 * y), (2 * (x + width), 2 * (y + height))], window_size)


def _check_verifier(verifier):
    size, channel_count = verifier.input_size, 3
    for layer in verifier.layers:
        rows, columns, input_count, output_count = layer.weights.shape
        assert 0 < rows == columns <= size and input_count == channel_count and layer.stride > 0
        assert layer.scales.shape == layer.biases.shape == (output_count,)
        size, channel_count = len(range(0, size - rows + 1, layer.stride)), output_count
    assert size == 1 and 6 <= 6 + 2 * verifier.keypoint_count <= channel_count
    assert verifier.class_count == 0 or 0 < verifier.class_count <= channel_count - 7 - 2 * verifier.keypoint_count


def _check_cascade(cascade):
    """Assert, one element at a time, that every index is in range and every rectangle is inside the window."""
    starts = cascade.stages.weak_starts.tolist()
    assert len(starts) - 1 == len(cascade.stages.thresholds) == len(cascade.stages.parents) > 0
    for stage, parent in enumerate(cascade.stages.parents.tolist()):
        assert 0 <= starts[stage] < starts[stage + 1] <= len(cascade.classifiers)
        assert -1 <= parent < stage and not math.isnan(cascade.stages.thresholds[stage])
    is_native = isinstance(cascade.classifiers, ChannelTables)
    (_check_tables if is_native else _check_trees)(cascade.classifiers, cascade.window_size)
    if cascade.verifier is not None:
        _check_verifier(cascade.verifier)
