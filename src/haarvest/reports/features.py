"""A model's features as polygons on its window."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image, ImageDraw

from haarvest.cascade.model import Cascade
from haarvest.cascade.tables import CELL_SIZE, CHANNEL_NAMES, ChannelTables
from haarvest.cascade.trees import HaarTrees

_COVERAGE_SIDE = 192


class Polygon(NamedTuple):
    """One rectangle of a feature: its corners in window pixels, and the sign of its weight."""

    points: list[tuple[int, int]]
    is_positive: bool


class FeatureShape(NamedTuple):
    """A feature's rectangles in drawing order, and for a native model the channels that they sum."""

    polygons: list[Polygon]
    channels: str = ""


def _create_polygon(x: int, y: int, width: int, height: int, weight: float, is_tilted: bool = False) -> Polygon:
    if is_tilted:
        points = [(x, y), (x + width, y + width), (x + width - height, y + width + height), (x - height, y + height)]
    else:
        points = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    return Polygon(points, weight > 0)


def list_feature_shapes(cascade: Cascade) -> list[FeatureShape]:
    """Return the shape of each feature, in the model's order. A smaller rectangle is drawn over a larger one."""
    classifiers = cascade.classifiers
    if not isinstance(classifiers, HaarTrees | ChannelTables):
        return [
            FeatureShape([_create_polygon(x + i % 3 * w, y + i // 3 * h, w, h, -1 if i == 4 else 1) for i in range(9)])
            for x, y, w, h in classifiers.cells.tolist()
        ]
    shapes = []
    for index, (rectangles, weights) in enumerate(zip(classifiers.rectangles, classifiers.weights, strict=True)):
        pairs = zip(rectangles.tolist(), weights.tolist(), strict=True)
        used = sorted((pair for pair in pairs if pair[1]), key=lambda pair: -pair[0][-1] * pair[0][-2])
        if isinstance(classifiers, HaarTrees):
            is_tilted = bool(classifiers.is_tilted[index])
            shapes.append(
                FeatureShape([_create_polygon(x, y, w, h, weight, is_tilted) for (x, y, w, h), weight in used])
            )
        else:
            scaled = (([CELL_SIZE * value for value in row[1:]], weight) for row, weight in used)
            polygons = [_create_polygon(x, y, w, h, weight) for (x, y, w, h), weight in scaled]
            if len(polygons) == 2 and polygons[0].points == polygons[1].points:
                polygons[1] = polygons[1]._replace(points=polygons[1].points[:3])  # Show both channels, as triangles.
            channels = dict.fromkeys(CHANNEL_NAMES[row[0]] for row, _ in sorted(used, key=lambda pair: -pair[1]))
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
