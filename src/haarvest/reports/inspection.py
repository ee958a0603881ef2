"""The inspection's summary and table of stages, and its HTML report."""

import itertools
from typing import Any

import numpy as np
lazy from matplotlib.colors import PowerNorm
lazy from matplotlib.patches import Rectangle
lazy from matplotlib.ticker import MaxNLocator
lazy from PIL import Image

from haarvest.cascade.model import Cascade
from haarvest.evaluation.inspection import Inspection
from haarvest.files import PathLike
from haarvest.imaging.files import convert_to_rgb
from haarvest.reports.features import FeatureShape, compute_coverage, list_feature_shapes
from haarvest.reports.page import embed_image, write_page
from haarvest.reports.plots import create_plot, embed_plot, format_log_axis
lazy from haarvest.evaluation.tracing import Trace
lazy from haarvest.imaging.drawing import draw_detections

_MAX_UNMERGED_STAGES = 64
_MERGED_ROW_COUNT = 25
_DRAWN_FEATURE_COUNT = 32
_MAX_IMAGE_SIDE = 1000
_BACKDROP_SIDE = 160


def describe_inspection(inspection: Inspection) -> dict[str, str]:
    """Return the summary, as text by title."""
    cascade, trace, verifier = inspection.cascade, inspection.trace, inspection.verifier
    window = "{}x{} px".format(*cascade.window_size)
    if cascade.is_native:
        window += ", around a box of {:.3g}x{:.3g}".format(*cascade.box_size)
    defaults = inspection.defaults | {"min_size": "{:g}x{:g}".format(*inspection.defaults["min_size"])}
    branch_count = np.count_nonzero(cascade.stages.is_leaf)
    facts = {
        "Label": cascade.label,
        "Window": window,
        "Defaults": ", ".join(f"{name}={value}" for name, value in defaults.items()),
        "Stages": f"{len(cascade.stages):,}"
        + ("" if branch_count == 1 else f", in a tree with {branch_count} branches"),
        "Weak classifiers": f"{len(cascade.classifiers):,} {inspection.kind}",
        "Cost of all stages": f"{inspection.rectangle_counts.sum():,} rectangle sums",
    }
    if verifier is not None and cascade.verifier is not None:
        facts["Verifier"] = (
            f"{verifier.layer_count} layers, {verifier.parameter_count:,} parameters, "
            f"{cascade.verifier.keypoint_count} keypoints; {verifier.multiply_add_count:,} multiply-adds per candidate"
        )
    if trace is not None:
        flat = f", of which {trace.flat_count:,} have too little variance to enter stage 0" if trace.flat_count else ""
        facts |= {
            "Windows in the image": f"{trace.window_count:,}{flat}",
            "Mean cost per window": f"{inspection.compute_mean_per_window(inspection.weak_counts):,.1f} weak "
            f"classifiers, {inspection.compute_mean_per_window(inspection.rectangle_counts):,.1f} rectangle sums",
            "Accepted windows": f"{trace.accepted_count:,}",
            "Grouped candidates": f"{trace.candidate_count:,}",
            "Detections": f"{len(trace.detections):,}",
        }
    return facts


def _group_stages(cascade: Cascade) -> list[range]:
    """Return one range per stage; for a long cascade, ranges that grow in length and contain no branching."""
    parents = cascade.stages.parents
    count = len(parents)
    bounds = set(range(count + 1))
    if count > _MAX_UNMERGED_STAGES:
        branches = np.flatnonzero(parents != np.arange(count) - 1)
        growing = np.geomspace(1, count, _MERGED_ROW_COUNT).round().astype(int)
        bounds = {0, *growing.tolist(), *branches.tolist(), *(parents[branches] + 1).tolist()}
    return list(itertools.starmap(range, itertools.pairwise(sorted(bounds))))


def tabulate_stages(inspection: Inspection) -> list[list[str]]:
    """Return the table of stages as text; the first row is the header."""
    stages, trace = inspection.cascade.stages, inspection.trace
    rows = []
    for group in _group_stages(inspection.cascade):
        row = {"Stage": f"{group[0]}-{group[-1]}" if len(group) > 1 else str(group[0])}
        if not stages.is_chain:
            row["Follows"] = "-" if stages.parents[group[0]] < 0 else str(stages.parents[group[0]])
        row["Weak classifiers"] = f"{inspection.weak_counts[group].sum():,}"
        row["Rectangle sums"] = f"{inspection.rectangle_counts[group].sum():,}"
        if trace is not None:
            entered_count, rejected_count = trace.entered_counts[group[0]], trace.rejected_counts[group].sum()
            work = inspection.rectangle_counts * trace.entered_counts
            row["Windows"] = f"{entered_count:,}"
            row["Rejected"] = f"{rejected_count:,}"
            row["Rejection rate"] = f"{rejected_count / entered_count:.1%}" if entered_count else "-"
            row["Fraction of cost"] = f"{work[group].sum() / max(work.sum(), 1):.1%}"
        rows.append(row)
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _plot_weak_counts(inspection: Inspection) -> str:
    with create_plot("Stage", "Weak classifiers") as axes:
        axes.stairs(inspection.weak_counts, np.arange(len(inspection.weak_counts) + 1) - 0.5, fill=True)
        axes.locator_params(integer=True)
        return embed_plot(axes)


def _plot_survivors(cascade: Cascade, trace: Trace) -> str:
    """Draw one line from the start to each last stage."""
    parents, depths = cascade.stages.parents.tolist(), cascade.stages.compute_depths()
    with create_plot("Stages passed", "Windows") as axes:
        for last_stage in np.flatnonzero(cascade.stages.is_leaf).tolist():
            path = [last_stage]
            while parents[path[-1]] >= 0:
                path.append(parents[path[-1]])
            axes.plot([*depths[path], 0], [*trace.passed_counts[path], trace.window_count])
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.set(xlim=(0, depths.max()), ylim=(0, max(2 * trace.window_count, 10)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        format_log_axis(axes.yaxis)
        return embed_plot(axes)


def _add_color_bar(axes: Any, image: Any, label: str) -> None:
    axes.grid(False)
    axes.locator_params(integer=True)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label, ticks=MaxNLocator(integer=True))


def _plot_coverage(cascade: Cascade, shapes: list[FeatureShape]) -> str:
    width, height = cascade.window_size
    with create_plot("x (px)", "y (px)") as axes:
        coverage = 100 * compute_coverage(shapes, cascade.window_size)
        image = axes.imshow(coverage, extent=(0, width, height, 0), vmin=0, interpolation="none")
        if cascade.is_native:
            box_width, box_height = cascade.box_size
            corner = ((width - box_width) / 2, (height - box_height) / 2)
            axes.add_patch(Rectangle(corner, box_width, box_height, fill=False, color="white", linestyle="--"))
        _add_color_bar(axes, image, "Features (%)")
        return embed_plot(axes)


def _plot_depths(cascade: Cascade, trace: Trace) -> str:
    rows, columns = trace.depth_map.shape
    stage_count = int(cascade.stages.compute_depths().max())
    norm = PowerNorm(1 if stage_count <= _MAX_UNMERGED_STAGES else 0.5, 0, stage_count)
    with create_plot("x (px)", "y (px)", (5.4, float(np.clip(4 * rows / columns + 0.6, 2.4, 6)))) as axes:
        extent = (0, columns * trace.cell_size, rows * trace.cell_size, 0)
        image = axes.imshow(trace.depth_map, "magma", norm, extent=extent, interpolation="none")
        _add_color_bar(axes, image, "Stages passed")
        return embed_plot(axes)


def _embed_detections(trace: Trace) -> str:
    image = Image.fromarray(draw_detections(trace.pixels, trace.detections))
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    return embed_image(image)


def _embed_background_image(cascade: Cascade, trace: Trace | None) -> str | None:
    """Return the window around the most confident detection, to show under the features."""
    if trace is None or not len(trace.detections):
        return None
    corners = trace.detections.xyxy[0].reshape(2, 2)
    radius = (corners[1] - corners[0]) / 2 * cascade.window_size / cascade.box_size
    box = np.concatenate([corners.mean(axis=0) - np.ceil(radius), corners.mean(axis=0) + np.ceil(radius)])
    crop = Image.fromarray(convert_to_rgb(trace.pixels)).crop(tuple(box.tolist()))
    return embed_image(crop.resize((_BACKDROP_SIDE, _BACKDROP_SIDE)))


def write_inspection_report(inspection: Inspection, path: PathLike, title: str = "Model inspection") -> None:
    """Write one self-contained HTML page with the stages, the features and, if there is a trace, the depth map."""
    cascade, trace = inspection.cascade, inspection.trace
    shapes = list_feature_shapes(cascade)
    feature_stages = np.repeat(np.arange(len(cascade.stages)), inspection.feature_counts).tolist()
    write_page(
        path,
        "inspection.html",
        title=title,
        facts=describe_inspection(inspection),
        table=tabulate_stages(inspection),
        window_size=cascade.window_size,
        features=list(zip(feature_stages, shapes[:_DRAWN_FEATURE_COUNT], strict=False)),
        background_image=_embed_background_image(cascade, trace),
        coverage_plot=_plot_coverage(cascade, shapes),
        weak_count_plot=None if trace else _plot_weak_counts(inspection),
        annotated_image=trace and _embed_detections(trace),
        depth_plot=trace and _plot_depths(cascade, trace),
        survivor_plot=trace and _plot_survivors(cascade, trace),
    )
