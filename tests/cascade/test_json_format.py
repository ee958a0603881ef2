import base64
import json
import zlib

import numpy as np
import pytest

from haarvest.cascade.formats import json_format
from haarvest.cascade.formats.json_format import decode_json, encode_json
from haarvest.errors import ModelError
from tests.cascade.examples import LBP_XML, NEW_XML, create_native_cascade, list_values, load_text

# Every later release must open this document.
VERSION_1 = b"""{"format": "haarvest-cascade", "version": 1, "window_size": [6, 3], "label": "bar",
"defaults": {"min_neighbors": 2},
"stages": {"weak_starts": {"dtype": "int32", "shape": [2], "values": [0, 1]},
  "thresholds": {"dtype": "float32", "shape": [1], "values": [0.5]},
  "parents": {"dtype": "int32", "shape": [1], "data": "eJz7////fwAJ+gP9"}},
"classifiers": {"type": "lbp", "node_starts": {"dtype": "int32", "shape": [2], "values": [0, 1]},
  "children": {"dtype": "int32", "shape": [1, 2], "values": [0, -1]},
  "leaves": {"dtype": "float32", "shape": [2], "values": ["nan", "-inf"]},
  "cells": {"dtype": "int32", "shape": [1, 4], "values": [0, 0, 2, 1]},
  "subsets": {"dtype": "int32", "shape": [1, 8], "values": [1, 2, 3, 4, 5, 6, 7, -8]}},
"verifier": null}"""


def test_version_1_loads():
    cascade = decode_json(VERSION_1)
    assert (cascade.label, cascade.window_size, cascade.defaults.min_neighbors) == ("bar", (6, 3), 2)
    assert cascade.stages.parents.tolist() == [-1]
    np.testing.assert_array_equal(cascade.classifiers.leaves, [np.nan, -np.inf])


def test_round_trip_is_exact(tmp_path):
    special = NEW_XML.replace("-2. 3. -4.", ".Nan .Inf -.Inf").replace("0.125", "7.038531e-26")
    for cascade in (load_text(tmp_path, special), load_text(tmp_path, LBP_XML), create_native_cascade()):
        content = encode_json(cascade)
        json.loads(content, parse_constant=pytest.fail)
        assert list_values(decode_json(content)) == list_values(cascade)
        assert encode_json(decode_json(content)) == content


def test_model_too_large_to_load_is_not_saved(monkeypatch):
    monkeypatch.setattr(json_format, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ModelError, match="arrays exceed the limit"):
        encode_json(create_native_cascade())


def encode_bytes(content):
    return base64.b64encode(zlib.compress(content))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b'"version": 1', b'"version": 4', "format version is 4"),
        (b'"format": "haarvest-cascade"', b'"images": []', "JSON file without"),
        (b"[0, 0, 2, 1]", b"[1, 0, 2, 1]", r"classifiers.cells\[0\]"),
        (b"[0, 0, 2, 1]", b"[0, 0, 2]", r"\$.classifiers.cells"),
        (b"[0, 0, 2, 1]", b"[0, 0, 4294967298, 1]", "is not a valid int32"),
        (b'"nan"', b"null", r"\$.classifiers.leaves"),
        (b'"shape": [1, 8]', b'"shape": [100000, 100000]', "limit of 32 MiB"),
        (b"eJz7////fwAJ+gP9", encode_bytes(bytes(10**7)), "does not hold the 4 bytes"),
        (b"eJz7////fwAJ+gP9", b"eJz7////fwAJ+gP8", r"\$.stages.parents"),
        (b'"lbp"', b'"hog"', r"\$.classifiers.type"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_error_names_field(old, new, expected):
    with pytest.raises(ModelError, match=expected):
        decode_json(VERSION_1.replace(old, new))
