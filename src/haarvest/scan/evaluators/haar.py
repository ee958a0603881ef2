"""The evaluator for trees of Haar features.

The table is a 16-bit integral that wraps, which doubles the lanes per load. A feature of the usual shape, an outer
rectangle against a multiple of inner ones, is one program row in 16-bit arithmetic if its value must fit. Any other
feature is a row per rectangle, a *term*, summed in float32; a rectangle too large for 16 bits is cut into strips.
Models that would need many strips, or whose sums are not exact integers, get a 32-bit table.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.imaging.integral import MAX_NARROW_AREA
from haarvest.jit import implement, inline
from haarvest.jit.simd import (
    Pointer,
    Vector,
    allocate_vectors,
    broadcast,
    cast_pointer,
    convert,
    deinterleave,
    get_pointer,
    load_vector,
    select,
    widen_deinterleaved,
)
from haarvest.scan.evaluators.integrals import compute_norm_limit, integrate_tile, normalize_variance
from haarvest.scan.evaluators.tree_stages import (
    STACK_SIZE,
    TreeOrder,
    apply_node,
    evaluate_tree_stage,
    order_nodes,
    sum_deltas,
)
from haarvest.scan.layout import Layout, compute_offset, load_corners
from haarvest.scan.plan import Program, evaluate_stage, prepare_tile

# Program columns. `_FACTOR` is the inner rectangles' integer weight, or a term's float weight.
_FORM, _FACTOR, _THRESHOLD, _CORNERS = range(3, 7)
_CORNER_COUNT = 12
_ROW_SIZE = _CORNERS + _CORNER_COUNT
# Forms: the number of corners, or a term.
_EDGE, _TWO_RECTANGLES, _THREE_RECTANGLES, _TERM, _LAST_TERM = 6, 8, 12, 1, 0

_MAX_MEAN_ROWS = 2
_ROW_COST = 7.0
_PASS_RATE = 0.5


class HaarEvaluator(NamedTuple):
    stage_rows: NDArray[np.int64]
    accumulator: NDArray[Any]
    """Has an integer dtype that holds a window's sum of squares."""
    norm_limit: np.float32
    has_tilted: bool
    bias: int
    """Moves an unsigned rectangle sum into the table's signed range."""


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
    rows = np.zeros((len(corners), _ROW_SIZE), np.int32)
    outer = np.where(trees.weights[:, :1] < 0, corners[:, 0, [1, 0, 3, 2]], corners[:, 0])
    rows[:, _CORNERS:] = np.c_[outer, corners[:, 1, [0, 1, 3, 2]], corners[:, 2]]
    rows[:, _FORM] = np.where(trees.weights[:, 2] == 0, _TWO_RECTANGLES, _THREE_RECTANGLES)
    rows[:, _FACTOR] = trees.weights[:, 1].clip(-(2**24), 2**24)
    # In an edge feature, two corners of the inner half coincide with outer ones, and only change their signs.
    is_shared = corners[:, 0] == corners[:, 1]
    is_halved = (trees.weights == [-1, 2, 0]).all(axis=1)
    for plus, minus in ((0, 1), (0, 2), (3, 1), (3, 2)):
        is_edge = is_halved & is_shared[:, plus] & is_shared[:, minus]
        order = [plus, minus, 3 - plus, 3 - minus, 7 - plus, 7 - minus]
        rows[is_edge, _CORNERS : _CORNERS + _EDGE] = corners.reshape(-1, _CORNER_COUNT)[is_edge][:, order]
        rows[is_edge, _FORM] = _EDGE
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
    rows[is_term, _CORNERS : _CORNERS + 4] = _locate_corners(layout, rectangles, trees.is_tilted[nodes])
    signs = np.where(order.is_negated[entries[is_term]], np.float32(-1), np.float32(1))
    rows[is_term, _FACTOR] = (trees.weights[nodes, parts] * signs).view(np.int32)
    rows[is_term, _FORM] = np.where(np.diff(entries, append=-1)[is_term] == 0, _TERM, _LAST_TERM)
    return rows, entries


def compile_haar(trees: HaarTrees, stages: Stages, layout: Layout) -> tuple[HaarEvaluator, Program]:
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
    is_narrow = (
        (is_exact | (term_counts <= 1).all(axis=1)).all()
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
    tree_forms = np.where(
        (np.diff(trees.node_starts) == 1) & is_single_row[roots], feature_rows[roots, _FORM], _ROW_SIZE
    )
    order = order_nodes(trees, stages, tree_forms)
    # The negation of `value < threshold` is `-value < nextafter(-threshold)`. Widening scales a 16-bit value.
    with np.errstate(over="ignore"):
        thresholds = trees.thresholds[order.nodes] * np.float32(2**16 if is_narrow else 1)
        thresholds = np.where(order.is_negated, np.nextafter(-thresholds, np.float32(np.inf)), thresholds)
    rows = feature_rows[order.nodes]
    rows[:, :_FORM], rows[:, _THRESHOLD] = order.columns, thresholds.view(np.int32)
    rows[order.is_negated, _CORNERS : _CORNERS + 4] = rows[order.is_negated][:, np.array([1, 0, 3, 2]) + _CORNERS]
    rows[order.is_negated, _FACTOR] *= -1

    rows, entries = _expand_terms(trees, layout, order, rows, is_single_row, term_counts, strip_heights)

    row_starts = np.searchsorted(entries, order.starts)
    stump_ends = [
        row_starts[:-1] + np.add.reduceat(tree_forms <= form, stages.weak_starts[:-1])
        for form in (_EDGE, _TWO_RECTANGLES)
    ]
    order.set_row_ranges(_ROW_SIZE, row_starts[:-1], *stump_ends, row_starts[1:])
    has_tilted = bool(trees.is_tilted.any())
    accumulator = np.empty(0, np.int32 if layout.extent[0] * layout.extent[1] * 255**2 < 2**31 else np.int64)
    dtypes = (np.int16 if is_narrow else np.int32, np.float32, np.float64)
    return (
        HaarEvaluator(
            order.stage_rows, accumulator, compute_norm_limit(layout.extent), has_tilted, 2**15 if is_narrow else 0
        ),
        Program(rows, _CORNER_COUNT, row_starts, _ROW_COST, _PASS_RATE, layout.step**2 * (1 + has_tilted), dtypes),
    )


@implement(prepare_tile, HaarEvaluator)
def _prepare_tile(evaluator: HaarEvaluator, layout: Layout, workspace: Any, column_count: int, row_count: int) -> None:
    integrate_tile(layout, workspace, column_count, row_count, evaluator.has_tilted)
    normalize_variance(evaluator, layout, workspace, column_count, row_count)


@inline
def _subtract_corners(table: Pointer, row: Pointer, index: int) -> Vector:
    """Return the corner `index` minus the next one."""
    first, second = load_corners(table, get_pointer(row, _CORNERS + index))
    return first - second


@implement(sum_deltas, HaarEvaluator)
def _sum_deltas(
    evaluator: Any, program: Pointer, rows: Pointer, column: int, table: Pointer, norms: Pointer, total: Vector
) -> Vector:
    norm, offset = deinterleave(load_vector(norms, 0)), rows[0]
    while offset < rows[1]:
        row, offset = get_pointer(program, offset), offset + _ROW_SIZE
        inner = _subtract_corners(table, row, 4)
        value = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2) + inner + inner
        holds = convert(widen_deinterleaved(value), np.float32) * norm < cast_pointer(row, np.float32)[_THRESHOLD]
        total = select(holds, total + row[column], total)
    while offset < rows[2]:
        row, offset = get_pointer(program, offset), offset + _ROW_SIZE
        inner = _subtract_corners(table, row, 4) + _subtract_corners(table, row, 6)
        value = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2) + inner * row[_FACTOR]
        holds = convert(widen_deinterleaved(value), np.float32) * norm < cast_pointer(row, np.float32)[_THRESHOLD]
        total = select(holds, total + row[column], total)

    sums, terms, stack = (total, total), broadcast(np.float32(0)), allocate_vectors(np.int32, STACK_SIZE)
    while offset < rows[3]:
        row, offset = get_pointer(program, offset), offset + _ROW_SIZE
        reals = cast_pointer(row, np.float32)
        outer = _subtract_corners(table, row, 0) - _subtract_corners(table, row, 2)
        if row[_FORM] >= _EDGE:
            inner = _subtract_corners(table, row, 4)
            if row[_FORM] > _EDGE:
                inner += _subtract_corners(table, row, 6)
                if row[_FORM] > _TWO_RECTANGLES:
                    inner += _subtract_corners(table, row, 8) - _subtract_corners(table, row, 10)
            feature = convert(widen_deinterleaved(outer + inner * row[_FACTOR]), np.float32)
        else:
            term = convert(widen_deinterleaved(outer - evaluator.bias), np.float32) + (evaluator.bias << 16)
            terms += term * reals[_FACTOR]
            if row[_FORM] == _TERM:
                continue
            feature, terms = terms, broadcast(np.float32(0))
        sums = apply_node(row, column, feature * norm < reals[_THRESHOLD], sums, stack)
    return sums[0]


implement(evaluate_stage, HaarEvaluator)(evaluate_tree_stage)
