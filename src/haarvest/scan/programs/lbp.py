"""The program for trees of local binary patterns.

The table is a 16-bit integral that wraps, unless a cell's sum needs 32 bits. A subset is two 16-byte blocks: one
comparison selects the block, four select a byte in it by a shuffle, and three select a bit.
"""

import numpy as np

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import LbpTrees
from haarvest.imaging.constants import MAX_NARROW_AREA
from haarvest.scan.layout import Layout, compute_offset
from haarvest.scan.plan import Program
from haarvest.scan.programs.tree_stages import order_nodes
from haarvest.scan.structs import NARROW_LBP, WIDE_LBP

SUBSET, CORNERS, _CORNER_COUNT = 3, 11, 16
ROW_SIZE = CORNERS + _CORNER_COUNT
_ROW_COST = 16.0
_PASS_RATE = 0.3


def compile_lbp(trees: LbpTrees, stages: Stages, layout: Layout) -> Program:
    """Translate `trees` to a program for tiles of `layout`."""
    order = order_nodes(trees, stages, np.zeros(len(trees)))
    order.set_row_ranges(ROW_SIZE, order.starts[:-1], order.starts[1:])
    x, y, width, height = trees.cells[order.nodes].T[..., None]
    grid_rows, grid_columns = np.divmod(np.arange(_CORNER_COUNT, dtype=np.int32), 4)
    corners = compute_offset(layout, x + grid_columns * width, y + grid_rows * height)
    # The kernel tests `cell < center` and whether a bit is clear, so reverse and invert the subsets.
    bits = np.unpackbits(trees.subsets[order.nodes].view(np.uint8), axis=1, bitorder="little")
    subsets = np.packbits(bits[:, ::-1] == order.is_negated[:, None], axis=1, bitorder="little")
    rows = np.c_[order.columns, np.ascontiguousarray(subsets).view(np.int32), corners].astype(np.int32)
    kind = NARROW_LBP if (width * height).max() <= MAX_NARROW_AREA else WIDE_LBP
    fields = {"stage_rows": order.stage_rows}
    return Program(kind, fields, rows, _CORNER_COUNT, order.starts, _ROW_COST, _PASS_RATE, layout.step**2)
