"""One vectorized evaluator per kind of weak classifier. A module is imported when a model first needs it."""

from typing import Any

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.scan.layout import Layout, create_layout
from haarvest.scan.plan import Program
lazy from haarvest.scan.evaluators.haar import compile_haar
lazy from haarvest.scan.evaluators.lbp import compile_lbp
lazy from haarvest.scan.evaluators.tables import compile_tables
lazy from haarvest.scan.evaluators.window_scaling import (
    EnlargedTableEvaluator,
    enlarge_haar,
    enlarge_lbp,
    enlarge_tables,
)


def compile_cascade(cascade: Cascade, step: int, window_size: tuple[int, int]) -> tuple[Layout, Any, Program]:
    """Return the layout, the evaluator and the program for windows of `window_size`, which may be enlarged."""
    sizes, is_enlarged = (cascade.window_size, window_size), window_size != cascade.window_size
    layout = create_layout(step, window_size)
    match cascade.classifiers:
        case HaarTrees() as trees:
            return layout, *compile_haar(enlarge_haar(trees, *sizes) if is_enlarged else trees, cascade.stages, layout)
        case LbpTrees() as trees:
            return layout, *compile_lbp(enlarge_lbp(trees, *sizes) if is_enlarged else trees, cascade.stages, layout)
        case ChannelTables() as tables:
            layout, evaluator, program = compile_tables(cascade, window_size)
            if is_enlarged:
                return layout, EnlargedTableEvaluator(evaluator), enlarge_tables(tables, *sizes, layout, program)
            return layout, evaluator, program
