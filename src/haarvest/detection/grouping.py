"""OpenCV's grouping of overlapping boxes: `groupRectangles`.

Clusters are the connected components of *similar* boxes. A flood fill finds them in a k-d tree from which each
visited box is removed, so a dense cluster costs no more than a sparse one.
"""

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.box_index import NODE_SIZE, BoxIndex, build_index, find_points, remove_point
from haarvest.detection.clusters import CLUSTER
from haarvest.flat import ALIGNMENT
from haarvest.jit import inline, kernel, subroutine
from haarvest.jit.memory import (
    Struct,
    allocate,
    allocate_array,
    copy_bytes,
    create_arena,
    get_address,
    get_struct,
    is_exhausted,
)
from haarvest.jit.simd import Pointer, allocate_vectors, get_pointer, load_lanes, pack_bits, store_vector

_CLUSTER_SIZE = CLUSTER.itemsize
CLUSTERING_BYTES = _CLUSTER_SIZE + 8 * (2 * NODE_SIZE + 10)
"""The memory of `find_clusters` per box."""
_UNBOUNDED = 2**40


@inline
def _remove_nested(index: BoxIndex, clusters: int, tolerance: float, found: Pointer) -> None:
    """Remove from `index` each cluster inside a slightly enlarged one with more members. `found` is scratch."""
    bounds = allocate_vectors(np.int64, 1)
    for outer in range(index.point_count):
        mean, outer_count = get_pointer(index.points, 4 * outer), get_struct(clusters, outer, CLUSTER).count
        for axis in range(2):
            margin = int(np.rint(min(tolerance * (mean[axis + 2] - mean[axis]), _UNBOUNDED)))
            bounds[axis] = bounds[axis + 2] = mean[axis] - margin
            bounds[axis + 4] = bounds[axis + 6] = mean[axis + 2] + margin
        for position in range(find_points(index, bounds, found)):
            inner, inner_count = found[position], get_struct(clusters, found[position], CLUSTER).count
            if inner != outer and (outer_count > max(3, inner_count) or inner_count < 3):
                remove_point(index, inner)


@inline
def _collect_members(index: BoxIndex, seed: int, tolerance: float, members: Pointer, found: Pointer) -> int:
    """Move the boxes that are connected to `seed` from `index` to `members`, and return their number."""
    remove_point(index, seed)
    members[0], member_count, visited_count, bounds = seed, 1, 0, allocate_vectors(np.int64, 1)
    while visited_count < member_count:
        box = get_pointer(index.points, 4 * members[visited_count])
        corners, width, height = load_lanes(box, 0, 4), box[2] - box[0], box[3] - box[1]
        visited_count += 1
        reach = int(min(tolerance * (width + height) * 0.5, _UNBOUNDED))
        store_vector(bounds, 0, corners - reach)
        store_vector(bounds, 4, corners + reach)
        for position in range(find_points(index, bounds, found)):
            other = get_pointer(index.points, 4 * found[position])
            delta = tolerance * (min(width, other[2] - other[0]) + min(height, other[3] - other[1])) * 0.5
            difference, limit = load_lanes(other, 0, 4) - corners, int(min(delta, _UNBOUNDED))
            if delta >= 0 and pack_bits((difference > limit) | (difference < -limit)) == 0:
                remove_point(index, found[position])
                members[member_count] = found[position]
                member_count += 1
    return member_count


@inline
def _average_members(xyxy: Pointer, scores: Pointer, members: Pointer, count: int, mean: Pointer) -> float:
    """Write the members' `mean` box, and return their largest score."""
    sums, best_score = load_lanes(xyxy, 4 * members[0], 4), scores[members[0]]
    for position in range(1, count):
        sums += load_lanes(xyxy, 4 * members[position], 4)
        if scores[members[position]] > best_score:
            best_score = scores[members[position]]
    store_vector(mean, 0, sums)
    reciprocal = np.float32(1) / np.float32(count)
    for axis in range(2):
        start = int(np.rint(np.float32(mean[axis]) * reciprocal))
        mean[axis], mean[axis + 2] = start, start + int(np.rint(np.float32(mean[axis + 2] - mean[axis]) * reciprocal))
    return float(best_score)


@inline
def _write_cluster(cluster: Struct, box: Pointer, count: int, score: float, size: tuple[int, int]) -> None:
    cluster.left, cluster.top, cluster.right, cluster.bottom = (
        box[0],
        box[1],
        min(box[2], size[0]),
        min(box[3], size[1]),
    )
    cluster.count, cluster.score = count, score


@subroutine
def find_clusters(
    arena: Struct,
    xyxy: Pointer,
    scores: Pointer,
    count: int,
    min_neighbors: int,
    tolerance: float,
    size: tuple[int, int],
) -> tuple[int, int]:
    """Return the address and the number of the results of `group_boxes`; none if `arena` is exhausted.

    The results, not the members, are clipped at the right and bottom edges of `size`.
    """
    clusters, cluster_count = allocate(arena, count * _CLUSTER_SIZE), 0
    if count <= min_neighbors or is_exhausted(arena):
        return clusters, 0
    if min_neighbors <= 0:
        for box in range(count):
            _write_cluster(get_struct(clusters, box, CLUSTER), get_pointer(xyxy, 4 * box), 1, scores[box], size)
        return clusters, count
    nodes, stack = allocate_array(arena, 2 * count * NODE_SIZE, np.int64), allocate_array(arena, 2 * count, np.int64)
    order, leaves = allocate_array(arena, count, np.int64), allocate_array(arena, count, np.int64)
    members, found = allocate_array(arena, count, np.int64), allocate_array(arena, count + 1, np.int64)
    means = allocate_array(arena, 4 * count, np.int64)
    if is_exhausted(arena):
        return clusters, 0
    index = BoxIndex(count, xyxy, nodes, order, leaves, stack)
    build_index(index)
    for seed in range(count):
        member_count = _collect_members(index, seed, tolerance, members, found) if leaves[seed] >= 0 else 0
        if member_count > min_neighbors:
            mean = get_pointer(means, 4 * cluster_count)
            score = _average_members(xyxy, scores, members, member_count, mean)
            _write_cluster(get_struct(clusters, cluster_count, CLUSTER), mean, member_count, score, size)
            cluster_count += 1
    if cluster_count < 2:
        return clusters, cluster_count
    index, kept_count = BoxIndex(cluster_count, means, nodes, order, leaves, stack), 0
    build_index(index)
    _remove_nested(index, clusters, tolerance, found)
    for cluster in range(cluster_count):
        copy_bytes(clusters + kept_count * _CLUSTER_SIZE, clusters + cluster * _CLUSTER_SIZE, _CLUSTER_SIZE)
        kept_count += leaves[cluster] >= 0
    return clusters, kept_count


@kernel
def _group_boxes(
    xyxy: NDArray[np.int64],
    scores: NDArray[np.float64],
    min_neighbors: int,
    tolerance: float,
    memory: NDArray[np.uint8],
) -> tuple[int, int]:
    arena, boxes, size = create_arena(memory), get_pointer(xyxy, 0), (_UNBOUNDED, _UNBOUNDED)
    address, count = find_clusters(arena, boxes, get_pointer(scores, 0), len(xyxy), min_neighbors, tolerance, size)
    return address - get_address(memory), count


def group_boxes(xyxy: NDArray[np.int64], min_neighbors: int, tolerance: float) -> NDArray[np.void]:
    """Return a `CLUSTER` for each group with more than `min_neighbors` members, in order of their first members.

    Two boxes are similar if no edge differs by more than `tolerance` times the mean of their smaller width and height.
    With `min_neighbors <= 0`, every box is a cluster.
    """
    memory = np.empty(len(xyxy) * CLUSTERING_BYTES + 16 * ALIGNMENT, np.uint8)
    offset, count = _group_boxes(
        np.array(xyxy, np.int64, order="C"), np.zeros(len(xyxy)), min_neighbors, tolerance, memory
    )
    return np.frombuffer(memory, CLUSTER, count, offset)
