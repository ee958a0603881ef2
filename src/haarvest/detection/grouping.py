"""OpenCV's grouping of overlapping boxes: `groupRectangles`.

Clusters are the connected components of *similar* boxes. A flood fill finds them in a k-d tree from which each
visited box is removed, so a dense cluster costs no more than a sparse one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.detection.box_index import NODE_SIZE, BoxIndex, build_index, find_points, remove_point
from haarvest.jit import kernel, subroutine
from haarvest.jit.simd import get_pointer, load_lanes, pack_bits, store_vector

DEFAULT_TOLERANCE = 0.2
_UNBOUNDED = 2**40


class Clusters(NamedTuple):
    """Groups in order of their first members.

    Attributes:
        xyxy: (N, 4) mean boxes.
        counts: (N,) numbers of members.
        scores: (N,) the largest score of a member.
    """

    xyxy: NDArray[np.int64]
    counts: NDArray[np.int64]
    scores: NDArray[np.float64]


@subroutine
def _mark_nested(
    index: BoxIndex,
    counts: NDArray[np.int64],
    tolerance: float,
    bounds: NDArray[np.int64],
    found: NDArray[np.int64],
    is_nested: NDArray[np.int64],
) -> None:
    """Mark each cluster inside a slightly enlarged one with more members. `bounds` and `found` are scratch."""
    means = index.points
    build_index(index)
    for outer in range(len(means)):
        for axis in range(2):
            margin = int(np.rint(min(tolerance * (means[outer, axis + 2] - means[outer, axis]), _UNBOUNDED)))
            bounds[0, axis] = bounds[0, axis + 2] = means[outer, axis] - margin
            bounds[1, axis] = bounds[1, axis + 2] = means[outer, axis + 2] + margin
        for position in range(find_points(index, get_pointer(bounds, 0), get_pointer(found, 0))):
            inner = found[position]
            if inner != outer and (counts[outer] > max(3, counts[inner]) or counts[inner] < 3):
                is_nested[inner] = 1
                remove_point(index, inner)


@kernel
def _group_boxes(
    xyxy: NDArray[np.int64], scores: NDArray[np.float64], min_neighbors: int, tolerance: float, size: tuple[int, int]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return rows of (x0, y0, x1, y1, count) and each row's score."""
    box_count = len(xyxy)
    lists, bounds = np.empty((6, box_count + 1), np.int64), np.empty((3, 4), np.int64)
    nodes, stack = np.empty((2 * box_count, NODE_SIZE), np.int64), np.empty((1, 2 * box_count), np.int64)
    index = BoxIndex(xyxy, nodes, lists[0], lists[1], stack[0])
    found, members, counts, is_nested = lists[2], lists[3], lists[4], lists[5]
    means, best_scores, sums = np.empty((box_count, 4), np.int64), np.empty(box_count), bounds[2]
    build_index(index)

    cluster_count = 0
    for seed in range(box_count):
        if index.leaves[seed] < 0:
            continue
        remove_point(index, seed)
        members[0], member_count, visited_count, best_score = seed, 1, 0, scores[seed]
        store_vector(sums, 0, load_lanes(sums, 0, 4) * 0)
        while visited_count < member_count:
            box = get_pointer(xyxy, 4 * members[visited_count])
            corners, width, height = load_lanes(box, 0, 4), box[2] - box[0], box[3] - box[1]
            store_vector(sums, 0, load_lanes(sums, 0, 4) + corners)
            if scores[members[visited_count]] > best_score:
                best_score = scores[members[visited_count]]
            visited_count += 1
            reach = int(min(tolerance * (width + height) * 0.5, _UNBOUNDED))
            store_vector(bounds, 0, corners - reach)
            store_vector(bounds, 4, corners + reach)
            for position in range(find_points(index, get_pointer(bounds, 0), get_pointer(found, 0))):
                other = get_pointer(xyxy, 4 * found[position])
                delta = tolerance * (min(width, other[2] - other[0]) + min(height, other[3] - other[1])) * 0.5
                difference, limit = load_lanes(other, 0, 4) - corners, int(min(delta, _UNBOUNDED))
                if delta >= 0 and pack_bits((difference > limit) | (difference < -limit)) == 0:
                    remove_point(index, found[position])
                    members[member_count] = found[position]
                    member_count += 1
        if member_count > min_neighbors:
            reciprocal = np.float32(1) / np.float32(member_count)
            for axis in range(2):
                start = int(np.rint(np.float32(sums[axis]) * reciprocal))
                side = int(np.rint(np.float32(sums[axis + 2] - sums[axis]) * reciprocal))
                means[cluster_count, axis], means[cluster_count, axis + 2] = start, start + side
            counts[cluster_count], best_scores[cluster_count], is_nested[cluster_count] = member_count, best_score, 0
            cluster_count += 1

    index = BoxIndex(means[:cluster_count], nodes, lists[0], lists[1], stack[0])
    if cluster_count:
        _mark_nested(index, counts, tolerance, bounds, found, is_nested)

    rows, kept_count = np.empty((cluster_count, 5), np.int64), 0
    for cluster in range(cluster_count):
        store_vector(rows, 5 * kept_count, load_lanes(means, 4 * cluster, 4))
        for axis in range(2):
            rows[kept_count, axis + 2] = min(rows[kept_count, axis + 2], size[axis])
        rows[kept_count, 4], best_scores[kept_count] = counts[cluster], best_scores[cluster]
        kept_count += 1 - is_nested[cluster]
    return rows[:kept_count], best_scores[:kept_count]


def group_boxes(
    xyxy: NDArray[np.int64],
    scores: NDArray[np.float64],
    min_neighbors: int,
    tolerance: float = DEFAULT_TOLERANCE,
    image_size: tuple[int, int] = (_UNBOUNDED, _UNBOUNDED),
) -> Clusters:
    """Return the clusters with more than `min_neighbors` members; with `min_neighbors <= 0`, every box.

    Two boxes are similar if no edge differs by more than `tolerance` times the mean of their smaller width and height.
    The results, not the members, are clipped at the right and bottom edges of `image_size`.
    """
    if min_neighbors <= 0:
        return Clusters(np.minimum(xyxy, (_UNBOUNDED, _UNBOUNDED, *image_size)), np.ones(len(xyxy), np.int64), scores)
    if len(xyxy) <= min_neighbors:
        return Clusters(xyxy[:0], np.empty(0, np.int64), scores[:0])
    rows, scores = _group_boxes(
        np.array(xyxy, np.int64, order="C"), scores.copy(), min_neighbors, tolerance, image_size
    )
    return Clusters(rows[:, :4], rows[:, 4], scores)
