"""A model's features as polygons on its window."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image, ImageDraw

from haarvest.cascade.classifiers import Rectangle
from haarvest.cascade.model import Cascade

_COVERAGE_SIDE = 192


class Polygon(NamedTuple):
    """One rectangle of a feature: its corners in window pixels, and the sign of its weight."""

    points: list[tuple[int, int]]
    is_positive: bool


class FeatureShape(NamedTuple):
    """A feature's rectangles in drawing order, and for a native model the channels that they sum."""

    polygons: list[Polygon]
    channels: str = ""


def _create_polygon(rectangle: Rectangle) -> Polygon:
    x, y, width, height, weight, is_tilted, _ = rectangle
    if is_tilted:
        points = [(x, y), (x + width, y + width), (x + width - height, y + width + height), (x - height, y + height)]
    else:
        points = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    return Polygon(points, weight > 0)


def list_feature_shapes(cascade: Cascade) -> list[FeatureShape]:
    """Return the shape of each feature, in the model's order. A smaller rectangle is drawn over a larger one."""
    shapes = []
    for rectangles in cascade.classifiers.list_rectangles():
        polygons = [_create_polygon(item) for item in sorted(rectangles, key=lambda item: -item.width * item.height)]
        channels = dict.fromkeys(item.channel for item in sorted(rectangles, key=lambda item: -item.weight))
        if len(channels) == 2 and polygons[0].points == polygons[1].points:
            polygons[1] = polygons[1]._replace(points=polygons[1].points[:3])  # Show both channels, as triangles.
        shapes.append(FeatureShape(polygons, " vs ".join(channels)))
    return shapes


def compute_coverage(shapes: list[FeatureShape], window_size: tuple[int, int]) -> NDArray[np.float64]:
    """Return a raster of the window with the fraction of `shapes` that cover each point."""
    scale = _COVERAGE_SIDE / max(window_size)
    width, height = (max(round(side * scale), 1) for side in window_size)
    counts = np.zeros((height, width), np.int32)
    for shape in shapes:
        mask = Image.new("L", (width, height))
        draw = ImageDraw.Draw(mask)
        for polygon in shape.polygons:
            # Pillow fills both edges of a polygon, so shrink it to keep adjacent ones from overlapping.
            points = np.array(polygon.points) * scale
            draw.polygon((points - (points > points.mean(axis=0))).ravel().tolist(), fill=1)
        counts += np.asarray(mask)
    return counts / len(shapes)
