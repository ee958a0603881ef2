"""Small models of every kind, and comparison of models."""

import msgspec
import numpy as np

from haarvest.cascade.model import Cascade, Defaults
from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.verifier import Layer, Verifier

# The same model in both schemas: a stump, and then a tree of two nodes whose root is tilted.
NEW_XML = """<?xml version="1.0"?>
<opencv_storage>
<cascade>
<stageType>BOOST</stageType>
<featureType>HAAR</featureType>
<height>10</height>
<width>12</width>
<featureParams><maxCatCount>0</maxCatCount></featureParams>
<stages>
<_><stageThreshold>-0.5</stageThreshold><weakClassifiers>
<_><internalNodes>0 -1 0 0.125</internalNodes><leafValues>1. -1.</leafValues></_>
</weakClassifiers></_>
<_><stageThreshold>0.25</stageThreshold><weakClassifiers>
<_><internalNodes>1 0 1 -0.0625 -1 -2 2 -0.03125</internalNodes><leafValues>-2. 3. -4.</leafValues></_>
</weakClassifiers></_>
</stages>
<features>
<_><rects><_>0 0 12 10 -1.</_><_>0 0 6 10 2.</_></rects></_>
<_><rects><_>5 1 4 4 -1.</_><_>5 1 2 4 2.</_></rects><tilted>1</tilted></_>
<_><rects><_>2 2 8 6 -1.</_><_>2 2 4 3 2.</_><_>6 5 4 3 2.</_></rects><tilted>0</tilted></_>
</features>
</cascade>
</opencv_storage>
"""
OLD_XML = """<?xml version="1.0"?>
<opencv_storage>
<model type_id="opencv-haar-classifier">
<size>12 10</size>
<stages>
<_><trees><_>
<_><feature><rects><_>0 0 12 10 -1.</_><_>0 0 6 10 2.</_></rects><tilted>0</tilted></feature>
<threshold>0.125</threshold><left_val>1.</left_val><right_val>-1.</right_val></_>
</_></trees><stage_threshold>-0.5</stage_threshold><parent>-1</parent><next>-1</next></_>
<_><trees><_>
<_><feature><rects><_>5 1 4 4 -1.</_><_>5 1 2 4 2.</_></rects><tilted>1</tilted></feature>
<threshold>-0.0625</threshold><left_node>1</left_node><right_val>-2.</right_val></_>
<_><feature><rects><_>2 2 8 6 -1.</_><_>2 2 4 3 2.</_><_>6 5 4 3 2.</_></rects><tilted>0</tilted></feature>
<threshold>-0.03125</threshold><left_val>3.</left_val><right_val>-4.</right_val></_>
</_></trees><stage_threshold>0.25</stage_threshold><parent>0</parent><next>-1</next></_>
</stages>
</model>
</opencv_storage>
"""
LBP_XML = """<?xml version="1.0"?>
<opencv_storage>
<cascade>
<stageType>BOOST</stageType>
<featureType>LBP</featureType>
<height>10</height>
<width>12</width>
<featureParams><maxCatCount>256</maxCatCount></featureParams>
<stages>
<_><stageThreshold>0.5</stageThreshold><weakClassifiers>
<_><internalNodes>0 -1 0 -2147483648 2147483647 5 -9 0 77 -1 3</internalNodes><leafValues>1. -1.</leafValues></_>
<_><internalNodes>1 0 1 1 2 3 4 5 6 7 8 -1 -2 0 8 7 6 5 4 3 2 -1</internalNodes><leafValues>0. 2. -1.</leafValues></_>
</weakClassifiers></_>
</stages>
<features>
<_><rect>0 1 4 3</rect></_>
<_><rect>3 2 2 1</rect></_>
</features>
</cascade>
</opencv_storage>
"""


def create_stage_tree_xml(links):
    """Return an old-schema model with one stage per (parent, next) pair; stage i has the threshold i."""
    start, stop = OLD_XML.index("<_><trees>"), OLD_XML.index("<stage_threshold>")
    stages = "".join(
        f"{OLD_XML[start:stop]}<stage_threshold>{index}</stage_threshold><parent>{parent}</parent>"
        f"<next>{sibling}</next></_>\n"
        for index, (parent, sibling) in enumerate(links)
    )
    return OLD_XML[:start] + stages + OLD_XML[OLD_XML.index("</stages>") :]


def create_native_cascade():
    """Return lookup tables with a verifier, whose weights are large enough to be stored compressed."""
    rng = np.random.default_rng(0)
    tables = ChannelTables(
        rectangles=np.array([[[0, 0, 0, 3, 2], [0, 3, 0, 3, 2]], [[4, 1, 1, 5, 5], [2, 2, 2, 1, 1]]]),
        weights=np.array([[1, -1], [1, -3]]),
        gains=np.array([900, 700]),
        biases=np.array([8, 7]),
        tables=rng.integers(-60, 60, (2, 16)),
        object_size=(10.0, 11.5),
    )
    layers = (
        Layer(rng.integers(-99, 99, (4, 4, 3, 16)), np.full(16, 0.001), np.zeros(16), 4),
        Layer(rng.integers(-99, 99, (2, 2, 16, 16)), np.full(16, 0.001), np.zeros(16), 1),
    )
    return Cascade(
        window_size=(12, 12),
        classifiers=tables,
        stages=Stages.create_chain([1, 1], [-20, 10]),
        verifier=Verifier(8, (1.5, 1.5), layers, keypoint_count=2),
        defaults=Defaults(min_size=12, min_confidence=0.25),
        label="native",
    )


def list_values(value):
    """Return a model, or any part of one, as nested lists that compare exactly."""
    if isinstance(value, msgspec.Struct):
        return [type(value).__name__, *map(list_values, msgspec.structs.astuple(value))]
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, value.tobytes()]
    return list(map(list_values, value)) if isinstance(value, tuple) else value


def load_text(directory, content, name="model.xml"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Cascade.load(path)
