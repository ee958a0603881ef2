"""Write a cascade in the XML schema of opencv_traincascade."""

import itertools
from collections.abc import Iterable
from urllib.parse import quote

import msgspec
import numpy as np

from haarvest.cascade.formats.xml_reader import METADATA_TAG, Metadata
from haarvest.cascade.model import Cascade
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.errors import ModelError

_SPECIAL_NUMBERS = {"nan": ".Nan", "inf": ".Inf", "-inf": "-.Inf"}


def _format_number(value: float) -> str:
    """Return an integer, or the shortest decimal that identifies a float32. OpenCV needs its decimal point."""
    if isinstance(value, int):
        return str(value)
    text = np.format_float_positional(np.float32(value))
    # Readers round to float64 first, which in rare cases selects the neighboring float32.
    if len(text) > 14 or np.float32(float(text)) != value:
        text = f"{value:.8e}"
    return _SPECIAL_NUMBERS.get(text, text)


def _format_numbers(tag: str, values: Iterable[float]) -> str:
    return f"<{tag}>{' '.join(map(_format_number, values))}</{tag}>"


def _format_features(trees: HaarTrees | LbpTrees) -> list[str]:
    if isinstance(trees, LbpTrees):
        return [_format_numbers("rect", cell) for cell in trees.cells.tolist()]
    features = []
    for rectangles, weights, is_tilted in zip(
        trees.rectangles.tolist(), trees.weights.tolist(), trees.is_tilted.tolist(), strict=True
    ):
        rows = [[*rectangle, weight] for rectangle, weight in zip(rectangles, weights, strict=True)]
        items = "".join(_format_numbers("_", row) for row in rows[: 3 if any(rows[2]) else 2])
        features.append(f"<rects>{items}</rects>{'<tilted>1</tilted>' * is_tilted}")
    return features


def _format_trees(trees: HaarTrees | LbpTrees) -> list[str]:
    tests = (trees.subsets if isinstance(trees, LbpTrees) else trees.thresholds[:, None]).tolist()
    children, leaves = trees.children.tolist(), trees.leaves.tolist()
    formatted = []
    for tree_index, (start, stop) in enumerate(itertools.pairwise(trees.node_starts.tolist())):
        tree_leaves = leaves[start + tree_index : stop + tree_index + 1]
        if stop - start == 1:  # If all trees are stumps, OpenCV's left leaf is always leaf 0.
            tree_leaves = [tree_leaves[-child] for child in children[start]]
            children[start] = [0, -1]
        nodes = [number for node in range(start, stop) for number in (*children[node], node, *tests[node])]
        formatted.append(_format_numbers("internalNodes", nodes) + _format_numbers("leafValues", tree_leaves))
    return formatted


def encode_xml(cascade: Cascade) -> bytes:
    """Return XML from which OpenCV gets the same boxes, or raise `ModelError` if there is none."""
    trees, stages = cascade.classifiers, cascade.stages
    advice = 'Save it as .json, or train with profile="opencv"'
    if not isinstance(trees, HaarTrees | LbpTrees) or cascade.verifier is not None:
        raise ModelError(f"OpenCV cannot run the native profile or a verifier. {advice}")
    if not stages.is_chain:
        raise ModelError(f"OpenCV would run this tree of stages as a chain, which finds other boxes. {advice}")

    is_lbp = isinstance(trees, LbpTrees)
    metadata = msgspec.json.encode(Metadata(cascade.label, cascade.defaults), enc_hook=np.generic.item)
    lines = [
        '<?xml version="1.0"?>',
        "<opencv_storage>",
        '<cascade type_id="opencv-cascade-classifier">',
        "  <stageType>BOOST</stageType>",
        f"  <featureType>{'LBP' if is_lbp else 'HAAR'}</featureType>",
        f"  <height>{cascade.window_size[1]}</height>",
        f"  <width>{cascade.window_size[0]}</width>",
        f'  <{METADATA_TAG}>"{quote(metadata, safe="{}[]:,")}"</{METADATA_TAG}>',
        f"  <stageParams><maxWeakCount>{np.diff(stages.weak_starts).max()}</maxWeakCount></stageParams>",
        f"  <featureParams><maxCatCount>{256 if is_lbp else 0}</maxCatCount></featureParams>",
        f"  <stageNum>{len(stages)}</stageNum>",
        "  <stages>",
    ]
    formatted_trees = _format_trees(trees)
    for (start, stop), threshold in zip(itertools.pairwise(stages.weak_starts), stages.thresholds, strict=True):
        lines += [
            "    <_>",
            f"      <maxWeakCount>{stop - start}</maxWeakCount>",
            f"      {_format_numbers('stageThreshold', [float(threshold)])}",
            "      <weakClassifiers>",
            *(f"<_>{tree}</_>" for tree in formatted_trees[start:stop]),
            "      </weakClassifiers>",
            "    </_>",
        ]
    lines += ["  </stages>", "  <features>", *(f"<_>{feature}</_>" for feature in _format_features(trees))]
    lines += ["  </features>", "</cascade>", "</opencv_storage>", ""]
    return "\n".join(lines).encode()
