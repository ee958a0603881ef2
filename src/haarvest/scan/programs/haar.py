"""The program for trees of Haar features.

The table is a 16-bit integral that wraps, which doubles the lanes per load. A feature of the usual shape, an outer
rectangle against a multiple of inner ones, is one program row in 16-bit arithmetic if its value must fit. Any other
feature is a row per rectangle, a *term*, summed in float32; a rectangle too large for 16 bits is cut into strips.
Models that would need many strips, or whose sums are not exact integers, get a 32-bit table.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.imaging.constants import MAX_NARROW_AREA
from haarvest.scan.layout import Layout, compute_offset
from haarvest.scan.plan import Program
from haarvest.scan.programs.tree_stages import TreeOrder, order_nodes
from haarvest.scan.structs import LARGE_HAAR, NARROW_HAAR, WIDE_HAAR

# Program columns. `FACTOR` is the inner rectangles' integer weight, or a term's float weight.
FORM, FACTOR, THRESHOLD, CORNERS = range(3, 7)
_CORNER_COUNT = 12
ROW_SIZE = CORNERS + _CORNER_COUNT
# Forms: the number of corners, or a term.
EDGE, TWO_RECTANGLES, _THREE_RECTANGLES, TERM, _LAST_TERM = 6, 8, 12, 1, 0

_MAX_MEAN_ROWS = 2
_ROW_COST = 7.0
_PASS_RATE = 0.4
_MAX_RECIPROCAL_DEVIATION = 0.1


def _compute_norm_limit(window_size: tuple[int, int]) -> np.float32:
    """Return the smallest norm of a window that is rejected, since its deviation is 10 or less."""
    area = max((window_size[0] - 2) * (window_size[1] - 2), 1)
    limit = np.float32(_MAX_RECIPROCAL_DEVIATION / area)
    return np.nextafter(limit, np.float32(np.inf)) if area * float(limit) < _MAX_RECIPROCAL_DEVIATION else limit


def _locate_corners(layout: Layout, rectangles: NDArray[np.int32], is_tilted: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Return the offsets (a, b, c, d) for each rectangle's sum `a - b - c + d`."""
    x, y, width, height = np.moveaxis(rectangles, -1, 0)
    rise, run = width * is_tilted, height * is_tilted
    corners = [(x, y), (x + width, y + rise), (x - run, y + height), (x + width - run, y + rise + height)]
    table_start = is_tilted * layout.step**2 * layout.plane_size
    return np.stack([table_start + compute_offset(layout, *corner) for corner in corners], axis=-1, dtype=np.int32)


def _bound_values(trees: HaarTrees, areas: NDArray[Any]) -> NDArray[np.float64]:
    """Return an upper bound on the magnitude of each feature's value."""
    x, y, width, height = np.moveaxis(trees.rectangles, -1, 0)
    is_tilted = trees.is_tilted[:, None]
    starts = np.stack([x + y * is_tilted, y - x * is_tilted])  # Along a tilted rectangle's own axes.
    ends = starts + np.stack([width, height]) * (1 + is_tilted)
    is_inside = ((starts >= starts[..., :1]) & (ends <= ends[..., :1])).all(axis=0) | (areas == 0)
    is_disjoint = ((starts[..., 1] >= ends[..., 2]) | (starts[..., 2] >= ends[..., 1])).any(axis=0) | (areas[:, 2] == 0)
    is_nested = is_inside.all(axis=1) & is_disjoint
    weights = trees.weights.astype(np.float64)
    regions = weights * areas
    regions[:, 0] -= is_nested * weights[:, 0] * areas[:, 1:].sum(axis=1)
    regions[:, 1:] += is_nested[:, None] * weights[:, :1] * areas[:, 1:]
    bounds: NDArray[np.float64] = 255 * np.maximum(regions.clip(0).sum(axis=1), (-regions).clip(0).sum(axis=1))
    return bounds


def _create_feature_rows(trees: HaarTrees, corners: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a row per node for `(p0 - p1 - p2 + p3) + factor * ((p4 - p5) + (p6 - p7) + (p8 - p9 - p10 + p11))`."""
    rows = np.zeros((len(corners), ROW_SIZE), np.int32)
    outer = np.where(trees.weights[:, :1] < 0, corners[:, 0, [1, 0, 3, 2]], corners[:, 0])
    rows[:, CORNERS:] = np.c_[outer, corners[:, 1, [0, 1, 3, 2]], corners[:, 2]]
    rows[:, FORM] = np.where(trees.weights[:, 2] == 0, TWO_RECTANGLES, _THREE_RECTANGLES)
    rows[:, FACTOR] = trees.weights[:, 1].clip(-(2**24), 2**24)
    # In an edge feature, two corners of the inner half coincide with outer ones, and only change their signs.
    is_shared = corners[:, 0] == corners[:, 1]
    is_halved = (trees.weights == [-1, 2, 0]).all(axis=1)
    for plus, minus in ((0, 1), (0, 2), (3, 1), (3, 2)):
        is_edge = is_halved & is_shared[:, plus] & is_shared[:, minus]
        order = [plus, minus, 3 - plus, 3 - minus, 7 - plus, 7 - minus]
        rows[is_edge, CORNERS : CORNERS + EDGE] = corners.reshape(-1, _CORNER_COUNT)[is_edge][:, order]
        rows[is_edge, FORM] = EDGE
    return rows


def _expand_terms(
    trees: HaarTrees,
    layout: Layout,
    order: TreeOrder,
    rows: NDArray[np.int32],
    is_single_row: NDArray[np.bool_],
    term_counts: NDArray[np.int64],
    strip_heights: NDArray[np.int64],
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Replace each of `rows` that cannot be a single row by its terms. Also return each result's index in `rows`."""
    counts = term_counts[order.nodes].ravel()
    sources = np.arange(len(counts)).repeat(counts)
    strips = np.arange(len(sources)) - (counts.cumsum() - counts)[sources]
    entries, parts = np.divmod(sources, 3)
    rows = rows[entries]
    is_term = ~is_single_row[order.nodes[entries]]
    nodes, parts, strips = order.nodes[entries[is_term]], parts[is_term], strips[is_term]
    rectangles, tops = trees.rectangles[nodes, parts], strips * strip_heights[nodes, parts]
    rectangles[:, 0] -= tops * trees.is_tilted[nodes]
    rectangles[:, 1] += tops
    rectangles[:, 3] = np.minimum(rectangles[:, 3] - tops, strip_heights[nodes, parts])
    rows[is_term, CORNERS : CORNERS + 4] = _locate_corners(layout, rectangles, trees.is_tilted[nodes])
    signs = np.where(order.is_negated[entries[is_term]], np.float32(-1), np.float32(1))
    rows[is_term, FACTOR] = (trees.weights[nodes, parts] * signs).view(np.int32)
    rows[is_term, FORM] = np.where(np.diff(entries, append=-1)[is_term] == 0, TERM, _LAST_TERM)
    return rows, entries


def compile_haar(trees: HaarTrees, stages: Stages, layout: Layout) -> Program:
    """Translate `trees` to a program for tiles of `layout`."""
    weights, is_tilted = trees.weights, trees.is_tilted[:, None]
    widths, heights = trees.rectangles[..., 2].astype(np.int64), trees.rectangles[..., 3]
    line_areas = widths * (1 + is_tilted)
    areas = line_areas * heights
    is_exact = (weights == np.rint(weights)).all(axis=1) & (255.0 * (abs(weights) * areas).sum(axis=1) <= 2**24)
    is_regular = is_exact & (abs(weights[:, 0]) == 1) & ((weights[:, 2] == 0) | (weights[:, 2] == weights[:, 1]))

    strip_heights = MAX_NARROW_AREA // line_areas.clip(1, MAX_NARROW_AREA)
    term_counts = -(-heights // strip_heights)
    is_single_row = is_regular & (_bound_values(trees, areas) < 2**15)
    is_large = layout.extent[0] * layout.extent[1] * 255**2 >= 2**31
    is_narrow = (
        not is_large
        and (is_exact | (term_counts <= 1).all(axis=1)).all()
        and max(line_areas.max(), layout.step * layout.extent[0]) <= MAX_NARROW_AREA
        and np.where(is_single_row, 1, term_counts.sum(axis=1)).mean() <= _MAX_MEAN_ROWS
    )
    if not is_narrow:
        strip_heights, term_counts, is_single_row = heights, heights.clip(max=1), is_regular
    term_counts[:, 0] = term_counts[:, 0].clip(1)
    term_counts[is_single_row] = [1, 0, 0]

    feature_rows = _create_feature_rows(trees, _locate_corners(layout, trees.rectangles, is_tilted))
    # A stage begins with its stumps of the two most common forms, which have their own loops.
    roots = trees.node_starts[:-1]
    tree_forms = np.where((np.diff(trees.node_starts) == 1) & is_single_row[roots], feature_rows[roots, FORM], ROW_SIZE)
    order = order_nodes(trees, stages, tree_forms)
    # The negation of `value < threshold` is `-value < nextafter(-threshold)`. Widening scales a 16-bit value.
    with np.errstate(over="ignore"):
        thresholds = trees.thresholds[order.nodes] * np.float32(2**16 if is_narrow else 1)
        thresholds = np.where(order.is_negated, np.nextafter(-thresholds, np.float32(np.inf)), thresholds)
    rows = feature_rows[order.nodes]
    rows[:, :FORM], rows[:, THRESHOLD] = order.columns, thresholds.view(np.int32)
    rows[order.is_negated, CORNERS : CORNERS + 4] = rows[order.is_negated][:, np.array([1, 0, 3, 2]) + CORNERS]
    rows[order.is_negated, FACTOR] *= -1

    rows, entries = _expand_terms(trees, layout, order, rows, is_single_row, term_counts, strip_heights)

    row_starts = np.searchsorted(entries, order.starts)
    stump_ends = [
        row_starts[:-1] + np.add.reduceat(tree_forms <= form, stages.weak_starts[:-1])
        for form in (EDGE, TWO_RECTANGLES)
    ]
    order.set_row_ranges(ROW_SIZE, row_starts[:-1], *stump_ends, row_starts[1:])
    has_tilted = bool(trees.is_tilted.any())
    kind = NARROW_HAAR if is_narrow else LARGE_HAAR if is_large else WIDE_HAAR
    fields = {
        "stage_rows": order.stage_rows,
        "norm_limit": _compute_norm_limit(layout.extent),
        "has_tilted": has_tilted,
    }
    plane_count = layout.step**2 * (1 + has_tilted)
    return Program(kind, fields, rows, _CORNER_COUNT, row_starts, _ROW_COST, _PASS_RATE, plane_count)
