"""A k-d tree over boxes as points (x0, y0, x1, y1), with range search and removal."""

from typing import NamedTuple

from haarvest.jit import inline, subroutine
from haarvest.jit.simd import Pointer, get_pointer, load_lanes, maximum, minimum, pack_bits, store_vector

_LEAF_SIZE = 8
# The columns of a node: the bounds of its points, their range in `order`, its first child, parent, and live points.
_LOWER, _UPPER, _START, _END, _CHILD, _PARENT, _LIVE_COUNT = 0, 4, 8, 9, 10, 11, 12
NODE_SIZE = 13


class BoxIndex(NamedTuple):
    """The int64 arrays of a tree over N points.

    Attributes:
        point_count: N.
        points: (N, 4).
        nodes: (2 N, NODE_SIZE). Siblings are adjacent.
        order: (N,) point indices, grouped by node.
        leaves: (N,) the leaf of each point, or -1 after its removal.
        stack: (2 N,) scratch.
    """

    point_count: int
    points: Pointer
    nodes: Pointer
    order: Pointer
    leaves: Pointer
    stack: Pointer


@subroutine
def build_index(index: BoxIndex) -> None:
    """Index one or more points, splitting each node at the middle of its widest coordinate."""
    point_count, points, order = index.point_count, index.points, index.order
    for point in range(point_count):
        order[point] = point
    node = index.nodes
    node[_START], node[_END], node[_PARENT] = 0, point_count, -1
    node_index, node_count = 0, 1
    while node_index < node_count:
        node = get_pointer(index.nodes, node_index * NODE_SIZE)
        start, end = node[_START], node[_END]
        lower = upper = load_lanes(points, 4 * order[start], 4)
        for position in range(start, end):
            point = load_lanes(points, 4 * order[position], 4)
            lower, upper = minimum(lower, point), maximum(upper, point)
            index.leaves[order[position]] = node_index
        store_vector(node, _LOWER, lower)
        store_vector(node, _UPPER, upper)
        node[_CHILD], node[_LIVE_COUNT] = 0, end - start
        axis, extent = 0, 0
        for candidate in range(4):
            if node[_UPPER + candidate] - node[_LOWER + candidate] > extent:
                axis, extent = candidate, node[_UPPER + candidate] - node[_LOWER + candidate]
        if end - start > _LEAF_SIZE and extent > 0:
            middle = start
            for position in range(start, end):
                if points[4 * order[position] + axis] <= node[_LOWER + axis] + extent // 2:
                    order[position], order[middle] = order[middle], order[position]
                    middle += 1
            node[_CHILD] = node_count
            for side in range(2):
                child = get_pointer(index.nodes, node_count * NODE_SIZE)
                child[_START], child[_END], child[_PARENT] = (
                    middle if side else start,
                    end if side else middle,
                    node_index,
                )
                node_count += 1
        node_index += 1


@subroutine
def find_points(index: BoxIndex, bounds: Pointer, found: Pointer) -> int:
    """Write the live points from `bounds[:4]` to `bounds[4:8]`, inclusive, to `found`. Return their number."""
    lower, upper = load_lanes(bounds, 0, 4), load_lanes(bounds, 4, 4)
    stack, order, leaves = index.stack, index.order, index.leaves
    stack[0], stack_size, found_count = 0, 1, 0
    while stack_size:
        stack_size -= 1
        node = get_pointer(index.nodes, stack[stack_size] * NODE_SIZE)
        is_apart = pack_bits((load_lanes(node, _LOWER, 4) > upper) | (load_lanes(node, _UPPER, 4) < lower))
        if is_apart or node[_LIVE_COUNT] == 0:
            continue
        if node[_CHILD]:
            stack[stack_size], stack[stack_size + 1] = node[_CHILD], node[_CHILD] + 1
            stack_size += 2
            continue
        for position in range(node[_START], node[_END]):
            point = load_lanes(index.points, 4 * order[position], 4)
            found[found_count] = order[position]
            found_count += (leaves[order[position]] >= 0) & (pack_bits((point < lower) | (point > upper)) == 0)
    return found_count


@inline
def remove_point(index: BoxIndex, point: int) -> None:
    """Exclude a live point from later searches."""
    node_index, index.leaves[point] = index.leaves[point], -1
    while node_index >= 0:
        node = get_pointer(index.nodes, node_index * NODE_SIZE)
        node[_LIVE_COUNT] -= 1
        node_index = node[_PARENT]
