"""The evaluation's table of metrics, and its HTML report with curves and galleries of detection errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from PIL import Image, ImageDraw

from haarvest.datasets.model import format_problems
from haarvest.evaluation.error_analysis import (
    ErrorCase,
    find_worst_false_positives,
    find_worst_misses,
    select_detections,
)
from haarvest.evaluation.scoring import MISS_CAUSES, Evaluation
from haarvest.files import PathLike
from haarvest.imaging.files import convert_to_rgb
from haarvest.reports.page import embed_image, write_page
from haarvest.reports.plots import create_plot, embed_plot, format_log_axis

_GALLERY_SIZE = 24
_THUMBNAIL_SIZE = 256
_CONTEXT_FACTOR = 2.0
# These differ in brightness too, so they are distinct under color blindness.
_BOX_COLORS = {"object": "#ffe600", "detection": "#2f8bff", "ignored": "#c8c8c8"}


class Cell(NamedTuple):
    """A formatted value, and its formatted 95% interval or an empty string."""

    value: str
    interval: str = ""


def _format_rate(evaluation: Evaluation, name: str) -> Cell:
    value, (low, high) = evaluation.metrics[name], evaluation.intervals[name]
    return Cell("-") if math.isnan(value) else Cell(f"{value:.1%}", f"{100 * low:.1f}-{100 * high:.1f}")


def _format_percentage(rate: float) -> str:
    return "-" if math.isnan(rate) else f"{rate:.1%}"


def _describe_classes(evaluation: Evaluation) -> str:
    return evaluation.labels[0] if len(evaluation.labels) == 1 else f"{len(evaluation.labels)} classes"


def tabulate_classes(evaluation: Evaluation) -> list[list[str]]:
    """Return a header and one row per class."""
    rows = [["Class", "Objects", "Precision", "Recall", "AP 0.5", "AP 0.5-0.95", "False positives", "Count error"]]
    for number, (label, item) in enumerate(evaluation.classes.items(), 1):
        rates = map(_format_percentage, (item.precision, item.recall, item.map_50, item.map_50_95))
        errors = f"{item.false_positive_count:,}", f"{item.count_metrics['mean_absolute_error']:.2f}"
        rows.append([f"{number} {label}", f"{item.dataset.object_count:,}", *rates, *errors])
    return rows


def tabulate_confusion(evaluation: Evaluation) -> list[list[str]]:
    """Return a header and the confusion matrix. Columns have the classes' numbers, which keeps them narrow."""
    titles = [*(f"{number} {label}" for number, label in enumerate(evaluation.labels, 1)), "Background"]
    rows = [["Labelled \\ detected", *map(str, range(1, len(titles))), "Missed"]]
    for title, counts in zip(titles, evaluation.confusion_matrix.tolist(), strict=True):
        rows.append([title, *(f"{count:,}" if count else "." for count in counts)])
    return rows


def tabulate_metrics(evaluations: Sequence[Evaluation]) -> dict[str, list[Cell]]:
    """Return the rows of the table by title, with one cell per evaluation."""
    rows = {}
    if len({each.labels for each in evaluations}) > 1:
        rows["Class"] = [Cell(_describe_classes(each)) for each in evaluations]
        rows["Objects"] = [Cell(f"{each.dataset.object_count:,}") for each in evaluations]
    rows["Confidence threshold"] = [Cell(f"{each.min_confidence:g}") for each in evaluations]
    if any(each.min_neighbors for each in evaluations):
        rows["Neighbor threshold"] = [Cell(str(each.min_neighbors or "-")) for each in evaluations]
    rows |= {
        "Precision": [_format_rate(each, "precision") for each in evaluations],
        "Recall": [_format_rate(each, "recall") for each in evaluations],
        "False positives": [Cell(f"{each.false_positive_count:,}") for each in evaluations],
        "Average precision": [_format_rate(each, "average_precision") for each in evaluations],
        "COCO mAP at IoU 0.5": [Cell(_format_percentage(each.map_50)) for each in evaluations],
        "COCO mAP at IoU 0.5-0.95": [Cell(_format_percentage(each.map_50_95)) for each in evaluations],
        "Count error per image": [Cell(f"{each.count_metrics['mean_absolute_error']:.2f}") for each in evaluations],
        "Count bias per image": [Cell(f"{each.count_metrics['bias']:+.2f}") for each in evaluations],
        "Images with the exact count": [
            Cell(_format_percentage(each.count_metrics["exact_fraction"])) for each in evaluations
        ],
    }
    miss_counts = [each.miss_counts for each in evaluations]
    for cause in MISS_CAUSES if any(miss_counts) else ():
        title = f"Misses: {cause.replace('_', ' ')}"
        rows[title] = [Cell(f"{counts[cause]:,}" if counts else "-") for counts in miss_counts]
    titles = {count: f"{count:,} false positive{'s' * (count != 1)}" for count in evaluations[0].false_positive_counts}
    for count, title in titles.items():
        rows[f"Recall at {title}"] = [_format_rate(each, f"recall_at_{count}") for each in evaluations]
    for count, title in titles.items():
        thresholds = [each.compute_threshold_at(count) for each in evaluations]
        rows[f"Threshold at {title}"] = [Cell("-" if math.isnan(value) else str(value)) for value in thresholds]
    times = [each.seconds_per_image for each in evaluations]
    rows["CPU time per image"] = [Cell("-" if time is None else f"{1000 * time:,.2f} ms") for time in times]
    return rows


def describe_protocol(evaluations: Sequence[Evaluation]) -> str:
    """Return one line about the data, the matching rule and the classes that are not scored."""
    counts = {_describe_classes(each): each.dataset.object_count for each in evaluations}
    objects = ", ".join(f"{count:,} ({label})" for label, count in counts.items())
    first = evaluations[0]
    alignment = "" if first.alignment is None else ", after box alignment"
    parts = [f"Images: {len(first.dataset):,}. Objects: {objects}. A match needs IoU >= {first.min_iou:g}{alignment}."]
    parts += (
        f"Classes that are background for {each.name}: {', '.join(each.unscored_labels)}."
        for each in evaluations
        if each.unscored_labels
    )
    return " ".join(parts)


def format_input_problems(evaluations: Sequence[Evaluation]) -> str:
    """Return the distinct problems of `evaluations`, one per line."""
    return format_problems(list(dict.fromkeys(problem for each in evaluations for problem in each.problems)))


def _plot_curves(evaluations: Sequence[Evaluation], *, by_false_positives: bool) -> str:
    labels = ("False positives in all images", "Recall (%)") if by_false_positives else ("Recall (%)", "Precision (%)")
    with create_plot(*labels) as axes:
        limit = max(10, *(int(each.curve.false_positives[-1]) for each in evaluations))
        lines = []
        for each in evaluations:
            curve = each.curve
            if by_false_positives:
                x, y = np.append(curve.false_positives, limit), 100 * np.append(curve.recall, curve.recall[-1])
            else:
                x, y = 100 * curve.recall, 100 * curve.precision
            lines += axes.plot(x, y, drawstyle="steps-post" if by_false_positives else "default")
            point = curve.find_point(each.min_confidence)
            axes.plot(x[point], y[point], "o", color=lines[-1].get_color(), clip_on=False)
        if by_false_positives:
            axes.set_xscale("symlog", linthresh=1, linscale=0.4)
            format_log_axis(axes.xaxis)
        axes.set(xlim=(0, limit if by_false_positives else 101), ylim=(0, 101))
        axes.legend(
            lines, [each.name for each in evaluations], loc="lower right" if by_false_positives else "lower left"
        )
        return embed_plot(axes)


def _draw_error(evaluation: Evaluation, error: ErrorCase) -> dict[str, str]:
    """Return a gallery item: the surroundings of `error`, with all objects and detections there."""
    image = evaluation.dataset.images[error.image_index]
    size = error.xyxy[2:] - error.xyxy[:2]
    side = math.ceil(min(_CONTEXT_FACTOR * size.max(), max(image.size)))
    margin = np.subtract(image.size, side)  # The crop stays inside the image, or else contains it.
    corner = (error.xyxy[:2] + (size - side) / 2).clip(margin.clip(max=0), margin.clip(min=0))
    left, top = np.rint(corner).astype(int).tolist()
    crop = Image.fromarray(convert_to_rgb(image.read_pixels())).crop((left, top, left + side, top + side))
    thumbnail = crop.resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    draw = ImageDraw.Draw(thumbnail)
    detections = select_detections(evaluation, error.image_index)
    for kind, boxes in (("ignored", image.ignored), ("object", image.xyxy), ("detection", detections)):
        for box in boxes:
            corners = (box - (left, top, left, top)) * (_THUMBNAIL_SIZE / side)
            line_width = 5 if np.array_equal(box, error.xyxy) else 3
            draw.rectangle(corners.tolist(), outline=_BOX_COLORS[kind], width=line_width)
    return {
        "url": embed_image(thumbnail),
        "description": error.description,
        "size": f"{size[0]:.0f}x{size[1]:.0f} px",
        "source": image.path.name if image.path else f"image {error.image_index}",
    }


def _describe_errors(evaluation: Evaluation) -> dict[str, Any]:
    false_positives = find_worst_false_positives(evaluation, _GALLERY_SIZE)
    return {
        "evaluation": evaluation,
        "miss_count": evaluation.is_missed.sum(),
        "classes": tabulate_classes(evaluation),
        "confusion": tabulate_confusion(evaluation),
        "misses": [_draw_error(evaluation, miss) for miss in find_worst_misses(evaluation, _GALLERY_SIZE)],
        "false_positives": [_draw_error(evaluation, error) for error in false_positives],
    }


def write_evaluation_report(evaluations: Sequence[Evaluation], path: PathLike, title: str = "Evaluation") -> None:
    """Write one self-contained HTML page for `evaluations`, which share their images and options."""
    write_page(
        path,
        "evaluation.html",
        title=title,
        protocol=describe_protocol(evaluations),
        problems=format_input_problems(evaluations),
        rows=tabulate_metrics(evaluations),
        recall_plot=_plot_curves(evaluations, by_false_positives=True),
        precision_plot=_plot_curves(evaluations, by_false_positives=False),
        sections=[_describe_errors(evaluation) for evaluation in evaluations],
        colors=_BOX_COLORS,
    )
