"""Translates each kind of weak classifier to a program for its evaluator. These modules need only NumPy."""

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import ChannelTables
from haarvest.cascade.trees import HaarTrees, LbpTrees
from haarvest.flat import Target
from haarvest.imaging.constants import HALO
from haarvest.scan.layout import Layout, compute_overhang, create_layout
from haarvest.scan.plan import Program
lazy from haarvest.scan.programs.haar import compile_haar
lazy from haarvest.scan.programs.lbp import compile_lbp
lazy from haarvest.scan.programs.tables import compile_tables
lazy from haarvest.scan.programs.window_scaling import enlarge_haar, enlarge_lbp, enlarge_tables


def compile_cascade(
    cascade: Cascade, step: int, window_size: tuple[int, int], target: Target
) -> tuple[Layout, Program]:
    """Return the layout and the program for windows of `window_size`, which may be enlarged."""
    sizes, is_enlarged = (cascade.window_size, window_size), window_size != cascade.window_size
    layout = create_layout(target, step, window_size)
    match cascade.classifiers:
        case HaarTrees() as trees:
            return layout, compile_haar(enlarge_haar(trees, *sizes) if is_enlarged else trees, cascade.stages, layout)
        case LbpTrees() as trees:
            return layout, compile_lbp(enlarge_lbp(trees, *sizes) if is_enlarged else trees, cascade.stages, layout)
        case ChannelTables() as tables:
            width, height = window_size
            border = compute_overhang(width) + HALO, compute_overhang(height) + HALO
            layout = create_layout(target, step, (width + 2 * HALO, height + 2 * HALO), border)
            program = compile_tables(cascade, window_size, layout)
            return layout, enlarge_tables(tables, *sizes, layout, program) if is_enlarged else program
