"""CART trees, grown breadth first by the histogram search. A stump is a tree of depth 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.boosting.binning import BinnedColumns
from haarvest.boosting.search import StumpSearch
from haarvest.boosting.splitting import Criterion, WeightedSamples, Workspace, create_workspace, score_columns
from haarvest.jit import inline, kernel

_HASH_MULTIPLIER = 2654435761
_MAX_CACHED_BYTES = 1_500_000
_LEVELS_PER_REORDERING = 5
# The fields of the node table. A node's entries are `order[START:STOP]`.
_COLUMN, _BIN, _LEFT_CHILD, _DEPTH, _START, _STOP, _FIELD_COUNT = range(7)


class Tree(NamedTuple):
    """Arrays indexed by node. Node 0 is the root, and a leaf has column -1.

    A sample goes to `left_children[node]` if its value in `columns[node]` is less than `thresholds[node]`, and
    otherwise to the node after that one. `class_weights[node, k]` is the training weight of class k.
    """

    columns: NDArray[np.intp]
    thresholds: NDArray[np.float64]
    left_children: NDArray[np.intp]
    class_weights: NDArray[np.float64]


@inline
def _gather_entries(entries: WeightedSamples, order: NDArray[np.uint32], output: WeightedSamples) -> tuple[int, float]:
    """Copy the entries at the ascending positions `order`. Return the number of classes among them and their weight."""
    class_count, class_index, class_stop, total_weight = 0, 0, 0, 0.0
    for index in range(len(order)):
        position = order[index]
        if position >= class_stop:
            while position >= entries.class_bounds[class_index]:
                class_index += 1
            class_stop = entries.class_bounds[class_index]
            output.class_bounds[class_count] = index
            class_count += 1
        output.samples[index], output.weights[index] = entries.samples[position], entries.weights[position]
        total_weight += entries.weights[position]
    output.class_bounds[class_count] = len(order)
    return class_count, total_weight


@inline
def _find_minimum(values: NDArray[np.float64], start: int) -> int:
    """Return the index of the first least value from `start` on, wrapping around, or -1 if none is finite."""
    best_value, best_index = np.inf, -1
    for step in range(start, start + len(values)):
        index = step if step < len(values) else step - len(values)
        if values[index] < best_value:
            best_value, best_index = values[index], index
    return best_index


@inline
def _partition_entries(
    column: NDArray[Any], last_left_bin: int, samples: NDArray[np.uint32], order: NDArray[np.uint32]
) -> tuple[int, int]:
    """Partition `order` stably, overwriting `samples`. Return the left size and the middle of the empty bins."""
    left_count, right_count, min_gap = 0, 0, np.uintp(1 << 32)
    for index in range(len(order)):
        position, gap = order[index], np.intp(column[samples[index]]) - last_left_bin - 1
        order[np.uintp(left_count)] = samples[np.uintp(right_count)] = position
        left_count += int(gap < 0)
        right_count += int(gap >= 0)
        min_gap = min(min_gap, np.uintp(gap))  # A negative gap wraps around to a huge one.
    for index in range(right_count):
        order[np.uintp(left_count + index)] = samples[index]
    return left_count, last_left_bin + int(np.intp(min_gap)) // 2


@kernel
def _grow_nodes(
    bins: NDArray[Any],
    entries: WeightedSamples,
    criterion: int,
    max_depth: int,
    seed: int,
    workspace: Workspace,
    buffer: WeightedSamples,
    order: NDArray[np.uint32],
    nodes: NDArray[np.intp],
    level: tuple[int, int],
) -> int:
    """Grow the last level, `nodes[level[0] : level[1]]`, and return the node count. The root's split may be given."""
    first_node, node_count = level
    for node_index in range(first_node, len(nodes)):
        if node_index == node_count:
            break
        node = nodes[node_index]
        column, last_left_bin = (node[_COLUMN], node[_BIN]) if node_index == 0 else (-1, 0)
        node[_COLUMN], node[_BIN], node[_LEFT_CHILD] = -1, 0, 0
        if node[_DEPTH] == max_depth:
            continue
        node_order = order[node[_START] : node[_STOP]]
        class_count, total_weight = _gather_entries(entries, node_order, buffer)
        if class_count < 2:
            continue
        if column < 0:
            size, class_bounds = len(node_order), buffer.class_bounds[: class_count + 1]
            present = WeightedSamples(buffer.samples[:size], buffer.weights[:size], class_bounds)
            score_columns(bins, present, total_weight, criterion, workspace)
            preferred = (node_index * seed * _HASH_MULTIPLIER >> 16) % len(bins)
            column = _find_minimum(workspace.impurities[: len(bins)], preferred)
            if column < 0:
                continue
            last_left_bin = int(workspace.best_bins[column])
        left_count, node[_BIN] = _partition_entries(bins[column], last_left_bin, buffer.samples, node_order)
        node[_COLUMN], node[_LEFT_CHILD] = column, node_count
        left, right = nodes[node_count], nodes[node_count + 1]
        left[_DEPTH] = right[_DEPTH] = node[_DEPTH] + 1
        left[_START], right[_STOP] = node[_START], node[_STOP]
        left[_STOP] = right[_START] = node[_START] + left_count
        node_count += 2
    return node_count


@kernel
def _summarize_nodes(
    nodes: NDArray[np.intp],
    entries: WeightedSamples,
    order: NDArray[np.uint32],
    class_weights: NDArray[np.float64],
    leaves: NDArray[np.uint32],
) -> None:
    for node_index in range(len(nodes) - 1, -1, -1):
        node, weights = nodes[node_index], class_weights[node_index]
        if node[_COLUMN] >= 0:
            for class_index in range(len(weights)):
                left = node[_LEFT_CHILD]
                weights[class_index] = class_weights[left, class_index] + class_weights[left + 1, class_index]
            continue
        node_order, index = order[node[_START] : node[_STOP]], 0
        for class_index in range(len(weights)):
            total, class_stop = 0.0, entries.class_bounds[class_index + 1]
            while index < len(node_order) and node_order[np.uintp(index)] < class_stop:
                position = node_order[np.uintp(index)]
                total += entries.weights[position]
                leaves[entries.samples[position]] = node_index
                index += 1
            weights[class_index] = total


@kernel
def _summarize_stump(
    column: NDArray[Any],
    last_left_bin: int,
    entries: WeightedSamples,
    class_weights: NDArray[np.float64],
    leaves: NDArray[np.uint32],
) -> int:
    """Do the work of `_partition_entries` and `_summarize_nodes` in one pass. Return the middle of the empty bins."""
    min_gap, right_factors = np.uintp(1 << 32), np.empty(2)  # A lookup avoids an unpredictable branch.
    right_factors[0], right_factors[1] = 0.0, 1.0
    for class_index in range(len(entries.class_bounds) - 1):
        start, stop = entries.class_bounds[class_index], entries.class_bounds[class_index + 1]
        samples, weights, left, right = entries.samples[start:stop], entries.weights[start:stop], 0.0, 0.0
        for index in range(len(samples)):
            gap = np.intp(column[samples[index]]) - last_left_bin - 1
            right_weight = weights[index] * right_factors[np.uintp(gap >= 0)]
            left, right = left + (weights[index] - right_weight), right + right_weight
            leaves[samples[index]], min_gap = 1 + (gap >= 0), min(min_gap, np.uintp(gap))
        class_weights[0, class_index] = left + right
        class_weights[1, class_index], class_weights[2, class_index] = left, right
    return last_left_bin + int(np.intp(min_gap)) // 2


def _create_stump(
    candidates: BinnedColumns, entries: WeightedSamples, column: int, last_left_bin: int
) -> tuple[Tree, NDArray[np.uint32]]:
    bins = np.ascontiguousarray(candidates.bins[column])
    class_weights, leaves = np.empty((3, len(entries.class_bounds) - 1)), np.zeros(len(bins), np.uint32)
    threshold = float(candidates.edges[column, _summarize_stump(bins, last_left_bin, entries, class_weights, leaves)])
    return Tree(np.array([column, -1, -1]), np.array([threshold, 0, 0]), np.array([1, 0, 0]), class_weights), leaves


def _reorder_entries(entries: WeightedSamples, order: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the permutation that makes each node's entries adjacent within their class, and apply it to `order`."""
    sizes = np.diff(entries.class_bounds)
    classes = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes)
    indices = np.argsort(classes[order], kind="stable")
    permutation = order[indices]
    order[indices] = np.arange(len(order))
    return permutation


def _grow_levels(
    candidates: BinnedColumns,
    entries: WeightedSamples,
    criterion: int,
    max_depth: int,
    seed: int,
    nodes: NDArray[np.intp],
) -> tuple[NDArray[np.intp], WeightedSamples, NDArray[np.uint32]]:
    """Fill the node table from its root. Return it with the entries and the `order` that its nodes refer to.

    A deep node's samples are scattered, which costs a cache miss for each bin. So while a node is larger than the
    cache, the entries and a copy of their bins are sorted by node every few levels. That does not change the tree.
    """
    bins, entry_count = np.ascontiguousarray(candidates.bins), len(entries.samples)
    order, buffer = np.arange(entry_count, dtype=np.uint32), WeightedSamples(*map(np.empty_like, entries))
    workspace = create_workspace(len(bins), candidates.bin_count, np.empty(0))
    local_entries, level, depth, largest_size = entries, (0, 1), 0, entry_count
    while True:
        depth += _LEVELS_PER_REORDERING
        if largest_size * bins.itemsize * len(bins) <= _MAX_CACHED_BYTES or depth + _LEVELS_PER_REORDERING > max_depth:
            depth = max_depth
        node_count = _grow_nodes(bins, local_entries, criterion, depth, seed, workspace, buffer, order, nodes, level)
        if depth == max_depth or nodes[node_count - 1, _DEPTH] < depth:
            return nodes[:node_count], entries, order
        level = int(np.searchsorted(nodes[:node_count, _DEPTH], depth)), node_count
        largest_size = np.diff(nodes[slice(*level), [_START, _STOP]]).max()
        permutation = _reorder_entries(entries, order)
        bins = bins.take(local_entries.samples[permutation], axis=1)
        entries = entries._replace(samples=entries.samples[permutation], weights=entries.weights[permutation])
        local_entries = entries._replace(samples=np.arange(entry_count, dtype=np.uint32))


def grow_tree(
    candidates: BinnedColumns,
    entries: WeightedSamples,
    *,
    criterion: Criterion = Criterion.GINI,
    max_depth: int | None = 1,
    seed: int = 0,
    root_search: StumpSearch | None = None,
) -> tuple[Tree, NDArray[np.uint32]]:
    """Grow a tree until its leaves are pure, indivisible or at `max_depth`.

    Return it with the leaf of each sample (0 for one that is not in `entries`). Ties between columns go to the
    first one; below the root, a nonzero `seed` varies that choice, which decorrelates the deep trees of an
    ensemble. `root_search`, a search of the same candidates, can find the first split faster.
    """
    root_split = root_search.find_split(entries, criterion) if root_search else None
    if root_split and max_depth == 1 and np.count_nonzero(entries.class_bounds[1:] - entries.class_bounds[:-1]) > 1:
        return _create_stump(candidates, entries, *root_split)
    entry_count = len(entries.samples)
    max_depth = entry_count if max_depth is None else int(max_depth)
    nodes = np.empty((min(2 * entry_count + 1, 2 ** (min(max_depth, 40) + 1) - 1), _FIELD_COUNT), np.intp)
    nodes[0] = 0
    nodes[0, _COLUMN], nodes[0, _BIN], nodes[0, _STOP] = *(root_split or (-1, 0)), entry_count
    nodes, entries, order = _grow_levels(candidates, entries, int(criterion), max_depth, int(seed), nodes)
    class_weights = np.empty((len(nodes), len(entries.class_bounds) - 1))
    leaves = np.zeros(candidates.bins.shape[1], np.uint32)
    _summarize_nodes(nodes, entries, order, class_weights, leaves)
    columns = nodes[:, _COLUMN].copy()
    thresholds = np.where(columns < 0, np.float64(0), candidates.edges[columns, nodes[:, _BIN]])
    return Tree(columns, thresholds, nodes[:, _LEFT_CHILD].copy(), class_weights), leaves
