"""Seeded mutation of model files, and an independent check of the models that load.

`python -m tests.cascade.mutation SECONDS` runs it as a fuzzer.
"""

import gzip
import itertools
import math
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from haarvest.cascade import json_format
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees
from haarvest.errors import ModelError
from tests.cascade.examples import LBP_XML, NEW_XML, OLD_XML, create_native_cascade, create_stage_tree_xml, load_text

_NUMBER_PATTERN = re.compile(rb"-?\d+\.?\d*")
_ELEMENT_PATTERN = re.compile(rb'<(\w+)>[^<]*</\1>|<rects>.*?</rects>|\[[^][]*\]|\{[^{}]*\}|"[^"]*"')
_EXTREMES = (
    b'0 -1 0.5 255 32768 999999 2147483647 -2147483648 4294967296 1e39 1e999 .Nan -.Inf "nan" null [] {}'.split()
)


def create_seed_files(directory):
    """Return valid models of every kind in both formats, by name."""
    tree = create_stage_tree_xml([(-1, -1), (0, 2), (0, -1), (1, -1)])
    texts = {"new": NEW_XML, "old": OLD_XML, "lbp": LBP_XML, "tree": tree}
    contents = {f"{name}.xml": text.encode() for name, text in texts.items()}
    for name in ("new", "lbp", "tree"):
        contents[f"{name}.json"] = json_format.encode_json(load_text(directory, texts[name]))
    native = create_native_cascade()
    contents["tables.json"] = json_format.encode_json(native.replace(verifier=None))
    contents["verifier.json"] = json_format.encode_json(native)
    with mock.patch.object(json_format, "MAX_LISTED_SIZE", 0):
        contents["compressed.json"] = json_format.encode_json(load_text(directory, NEW_XML))
    return contents


def mutate_content(content, rng):
    """Change one to three numbers, elements or bytes."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        choice = rng.random()
        matches = list((_NUMBER_PATTERN if choice < 0.75 else _ELEMENT_PATTERN).finditer(content))
        match = rng.choice(matches)
        start, stop = match.span()
        if choice < 0.55:
            new = b"%d" % (int(match[0][:9].partition(b".")[0]) + rng.choice([-3, -2, -1, 1, 2, 3]))
        elif choice < 0.75:
            new = rng.choice(_EXTREMES)
        elif choice < 0.93:
            new = rng.choice([b"", match[0] * 2, rng.choice(matches)[0], rng.choice(_EXTREMES)])
        else:
            start = rng.randrange(len(content))
            stop, new = start + rng.randrange(4), rng.randbytes(rng.randrange(4))
        content = content[:start] + new + content[stop:]
    return gzip.compress(content, 1) if rng.random() < 0.02 else content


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
            assert 0 <= channel < 5 and width > 0 and height > 0
            _check_points([(2 * x, 2 * y), (2 * (x + width), 2 * (y + height))], window_size)


def _check_verifier(verifier):
    size, channel_count = verifier.input_size, 3
    for layer in verifier.layers:
        rows, columns, input_count, output_count = layer.weights.shape
        assert 0 < rows == columns <= size and input_count == channel_count and layer.stride > 0
        assert layer.scales.shape == layer.biases.shape == (output_count,)
        size, channel_count = len(range(0, size - rows + 1, layer.stride)), output_count
    assert size == 1 and 6 <= 6 + 2 * verifier.keypoint_count <= channel_count


def check_cascade(cascade):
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


def load_mutant(directory, content, seed):
    """Return the checked model of one mutation, or `None` if it is refused with `ModelError`."""
    try:
        cascade = load_text(directory, mutate_content(content, random.Random(seed)))
    except ModelError:
        return None
    check_cascade(cascade)
    return cascade


def run_fuzzer(duration_seconds):
    with tempfile.TemporaryDirectory() as name:
        contents = itertools.cycle(create_seed_files(Path(name)).items())
        for seed, (file_name, content) in enumerate(contents):
            try:
                load_mutant(Path(name), content, seed)
            except Exception as error:
                print(f"{file_name}, seed {seed}: {error!r}")
            if time.process_time() > duration_seconds:
                print(f"{seed + 1} mutations")
                return


if __name__ == "__main__":
    run_fuzzer(float(sys.argv[1]))
