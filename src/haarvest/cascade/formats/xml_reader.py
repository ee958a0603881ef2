"""Read OpenCV's two XML schemas: the new one of opencv_traincascade, and the old one of opencv_haartraining."""

from collections.abc import Sequence
from typing import Any, NamedTuple
lazy from urllib.parse import unquote

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.formats.xml_elements import (
    Element,
    check_elements,
    create_error,
    find_child,
    find_children,
    get_child,
    get_children,
    get_items,
    parse_storage,
    read_integers,
    read_number_lists,
    read_numbers,
)
from haarvest.cascade.model import Cascade, Defaults
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.cascade.validation import RowError

METADATA_TAG = "haarvest"

type _Arrays = dict[str, NDArray[Any]]


class Metadata(msgspec.Struct):
    """What OpenCV's schema lacks. It is stored as percent-encoded JSON in an element that OpenCV ignores."""

    label: str
    defaults: Defaults = Defaults()


class _Parts(NamedTuple):
    """An unvalidated model, and the source element of each stage, node and node's feature."""

    window_size: tuple[int, int]
    classifiers: HaarTrees | LbpTrees
    stages: Stages
    stage_elements: Sequence[Element]
    node_elements: Sequence[Element]
    feature_elements: Sequence[Element]


def is_old_schema(model: Element) -> bool:
    """Return whether the result of `parse_storage` has the schema of opencv_haartraining."""
    return find_child(model, "size") is not None and find_child(model, "stageType") is None


def decode_xml(content: bytes, label: str) -> Cascade:
    """Return the cascade in `content`, with `label` unless the file stores one."""
    model = parse_storage(content)
    with np.errstate(over="ignore"):  # As in OpenCV, a number beyond float32 becomes infinite.
        parts = _read_old_schema(model) if is_old_schema(model) else _read_new_schema(model)
    metadata = _read_metadata(model) or Metadata(label)
    try:
        return Cascade(
            window_size=parts.window_size,
            classifiers=parts.classifiers,
            stages=parts.stages,
            label=metadata.label,
            defaults=metadata.defaults,
        )
    except RowError as error:
        part, _, field = error.name.partition(".")
        is_feature = field in ("rectangles", "weights", "is_tilted", "cells")
        elements = parts.feature_elements if is_feature else parts.node_elements
        raise create_error((parts.stage_elements if part == "stages" else elements)[error.index], str(error)) from error


def _read_metadata(model: Element) -> Metadata | None:
    element = find_child(model, METADATA_TAG)
    if element is None:
        return None
    try:
        return msgspec.json.decode(unquote((element.text or "").strip().strip('"')), type=Metadata)
    except (msgspec.DecodeError, RecursionError) as error:
        raise create_error(element, str(error)) from error


def _read_haar_features(features: Sequence[Element]) -> _Arrays:
    rectangle_lists = get_children(features, "rects")
    counts = np.array([len(element) for element in rectangle_lists])
    check_elements(rectangle_lists, (counts >= 1) & (counts <= 3), "must have 1 to 3 rectangles")
    rows = np.zeros((len(features), 3, 5))
    rows[np.arange(3) < counts[:, None]] = read_numbers([item for items in rectangle_lists for item in items[:]], 5)
    flags = find_children(features, "tilted")
    is_tilted = np.array([flag is not None for flag in flags])
    is_tilted[is_tilted] = read_integers([flag for flag in flags if flag is not None]).ravel() != 0
    return {"rectangles": rows[..., :4], "weights": rows[..., 4], "is_tilted": is_tilted}


def _read_choice(model: Element, tag: str, choices: Sequence[str]) -> str:
    element = get_child(model, tag)
    value: str = (element.text or "").strip().strip('"')
    if value not in choices:
        raise create_error(element, f"{value[:40]} cascades are not supported, only {' and '.join(choices)}")
    return value


def _read_new_schema(model: Element) -> _Parts:
    _read_choice(model, "stageType", ["BOOST"])
    is_haar = _read_choice(model, "featureType", ["HAAR", "LBP"]) == "HAAR"
    width, height = read_integers([get_child(model, "width"), get_child(model, "height")]).ravel().tolist()
    stage_elements = get_items(get_child(model, "stages"))
    stage_trees = [get_items(element) for element in get_children(stage_elements, "weakClassifiers")]
    thresholds = read_numbers(get_children(stage_elements, "stageThreshold")).ravel()
    trees = [tree for items in stage_trees for tree in items]

    node_lists = get_children(trees, "internalNodes")
    numbers, counts = read_number_lists(node_lists)
    node_width = 4 if is_haar else 11
    check_elements(node_lists, (counts > 0) & (counts % node_width == 0), f"must have {node_width} numbers per node")
    nodes, node_counts = numbers.reshape(-1, node_width), counts // node_width
    node_elements = [node_lists[index] for index in np.repeat(np.arange(len(trees)), node_counts).tolist()]
    leaf_lists = get_children(trees, "leafValues")
    leaves, leaf_counts = read_number_lists(leaf_lists)
    check_elements(leaf_lists, leaf_counts == node_counts + 1, "must have one more leaf than its tree has nodes")

    features = get_items(get_child(model, "features"))
    is_index = (nodes[:, 2] >= 0) & (nodes[:, 2] < len(features)) & (nodes[:, 2] == np.rint(nodes[:, 2]))
    check_elements(node_elements, is_index, f"has a feature index that is not in 0 to {len(features) - 1}")
    indices = nodes[:, 2].astype(np.intp)

    children = nodes[:, :2]
    if len(nodes) == len(trees):  # If all trees are stumps, OpenCV's left leaf is always leaf 0.
        children[(children == (-1, 0)).all(axis=1)] = (0, -1)
    arrays: _Arrays = {"node_starts": np.cumsum([0, *node_counts.tolist()]), "children": children, "leaves": leaves}
    if is_haar:
        arrays |= {name: array[indices] for name, array in _read_haar_features(features).items()}
        arrays |= {"thresholds": nodes[:, 3]}
    else:
        arrays |= {"cells": read_numbers(get_children(features, "rect"), 4)[indices], "subsets": nodes[:, 3:]}
    return _Parts(
        (width, height),
        HaarTrees(**arrays) if is_haar else LbpTrees(**arrays),
        Stages.create_chain([len(items) for items in stage_trees], thresholds),
        stage_elements,
        node_elements,
        [features[index] for index in indices.tolist()],
    )


def _order_stages(elements: Sequence[Element]) -> tuple[list[Element], list[int]]:
    """Return the stages in depth-first order, and the new index of each one's parent.

    Without a `next` link the stages are a chain, whatever their `parent` elements hold.
    """
    links = [link for element in elements if (link := find_child(element, "next")) is not None]
    if (read_integers(links) == -1).all():
        return list(elements), list(range(-1, len(elements) - 1))
    parents = read_integers(get_children(elements, "parent")).ravel().tolist()
    siblings = read_integers(get_children(elements, "next")).ravel().tolist()
    first_children = {parent: index for index, parent in reversed(list(enumerate(parents)))}
    new_indices = {-1: -1}
    pending = [(0, -1, elements[0])]
    while pending:
        index, parent, source = pending.pop()
        if index == -1:
            continue
        if index in new_indices or not 0 <= index < len(elements) or parents[index] != parent:
            raise create_error(source, f"the link to stage {index} does not form a tree of <parent> and <next>")
        new_indices[index] = len(new_indices) - 1
        pending.append((siblings[index], parent, elements[index]))
        pending.append((first_children.get(index, -1), index, elements[index]))
    for index, element in enumerate(elements):
        if index not in new_indices:
            raise create_error(element, "no <parent> or <next> link reaches this stage")
    order = list(new_indices)[1:]
    return [elements[index] for index in order], [new_indices[parents[index]] for index in order]


def _read_old_schema(model: Element) -> _Parts:
    width, height = read_integers([get_child(model, "size")], 2).ravel().tolist()
    stage_elements, parents = _order_stages(get_items(get_child(model, "stages")))
    stage_trees = [get_items(element) for element in get_children(stage_elements, "trees")]
    tree_nodes = [get_items(tree) for items in stage_trees for tree in items]
    nodes = [node for items in tree_nodes for node in items]
    node_starts = np.cumsum([0, *map(len, tree_nodes)])

    sides = [("left_val", "left_node"), ("right_val", "right_node")]
    branches = [get_child(node, *tags) for node in nodes for tags in sides]
    values = read_numbers(branches).ravel()
    is_leaf = np.array([branch.tag.endswith("_val") for branch in branches])
    check_elements(branches, is_leaf | (values > 0), "is not a later node of its tree")
    # Each tree numbers its leaves in node order, left before right.
    leaf_indices = np.cumsum(is_leaf) - is_leaf
    leaf_indices -= np.repeat(leaf_indices[2 * node_starts[:-1]], 2 * np.diff(node_starts))
    leaf_counts = np.add.reduceat(is_leaf, 2 * node_starts[:-1])
    roots = [items[0] for items in tree_nodes]
    check_elements(roots, leaf_counts == np.diff(node_starts) + 1, "starts a tree with a wrong number of leaves")

    features = get_children(nodes, "feature")
    arrays: _Arrays = {
        "node_starts": node_starts,
        "children": np.where(is_leaf, -leaf_indices, values).reshape(-1, 2),
        "leaves": values[is_leaf],
        "thresholds": read_numbers(get_children(nodes, "threshold")).ravel(),
    }
    thresholds = read_numbers(get_children(stage_elements, "stage_threshold")).ravel()
    chain = Stages.create_chain([len(items) for items in stage_trees], thresholds)
    stages = msgspec.structs.replace(chain, parents=np.array(parents))
    classifiers = HaarTrees(**arrays, **_read_haar_features(features))
    return _Parts((width, height), classifiers, stages, stage_elements, nodes, features)
