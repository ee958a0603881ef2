"""Connected regions of a skin mask: their ellipses and holes, and which of them could be faces."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.errors import ParameterError
from haarvest.jit import inline, kernel

_MIN_HOLE_FRACTION = 0.002  # of the region's area; smaller holes are noise
_MIN_ELLIPSE_OVERLAP = 0.7
_MAX_ELONGATION = 2.5


class SkinRegion(NamedTuple):
    """An 8-connected region. Its ellipse has the same first and second moments as the region with its holes filled.

    Attributes:
        xyxy: The bounding box.
        area: The number of skin pixels.
        center: The ellipse's center (x, y).
        axes: The lengths of the ellipse's major and minor axes.
        angle: The major axis, in degrees clockwise from vertical, from -90 to 90.
        ellipse_overlap: The intersection over union of the ellipse and the filled region.
        hole_count: The number of enclosed non-skin regions, such as eyes and a mouth.
        is_face_candidate: Whether the region is roughly elliptical, not elongated, and has a hole. A hand can be.
    """

    xyxy: tuple[int, int, int, int]
    area: int
    center: tuple[float, float]
    axes: tuple[float, float]
    angle: float
    ellipse_overlap: float
    hole_count: int
    is_face_candidate: bool


@inline
def _find_root(roots: NDArray[np.intp], run: int) -> int:
    while roots[run] != run:
        roots[run] = roots[roots[run]]
        run = roots[run]
    return run


@kernel
def _connect_runs(bounds: NDArray[np.intp], pitch: int, roots: NDArray[np.intp]) -> None:
    """Set `roots[run]` to the first run of its component, by union-find.

    Run r is `bounds[r]:bounds[r + 1]` of a flattened mask with a false border and rows of `pitch` pixels. The odd runs
    are true and 8-connected; the even runs are false and 4-connected.
    """
    above = 0
    for run in range(len(roots)):
        roots[run], is_true = run, run % 2
        start, stop = bounds[run] - pitch - is_true, bounds[run + 1] - pitch + is_true
        while bounds[above + 1] < start:
            above += 1
        other = above + (above + run) % 2
        while other < run and bounds[other] < stop:
            if bounds[other + 1] > start:
                first, second = _find_root(roots, other), _find_root(roots, run)
                roots[max(first, second)] = min(first, second)
            other += 2
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]


class _Runs(NamedTuple):
    """The rows of pixels that make up the filled regions, in order of `regions`, which counts from 0."""

    regions: NDArray[np.intp]
    x: NDArray[np.intp]
    y: NDArray[np.intp]
    lengths: NDArray[np.intp]


def _describe_regions(runs: _Runs, areas: NDArray[np.intp], hole_counts: NDArray[np.intp]) -> list[SkinRegion]:
    regions, x, y, lengths = runs
    starts = np.searchsorted(regions, np.arange(len(areas)))
    filled_areas = np.add.reduceat(lengths, starts)

    def compute_means(values: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.asarray(np.add.reduceat(lengths * values, starts) / filled_areas)

    center_x, center_y = compute_means(x + lengths / 2), compute_means(y + 0.5)
    dx, dy = x + lengths / 2 - center_x[regions], y + 0.5 - center_y[regions]
    # A run is a solid rectangle, whose own variance along a side of length n is n² / 12.
    xx, xy, yy = compute_means(dx**2 + lengths**2 / 12), compute_means(dx * dy), compute_means(dy**2 + 1 / 12)
    variances, directions = np.linalg.eigh(np.moveaxis(np.array([[xx, xy], [xy, yy]]), -1, 0))
    minor, major = 4 * np.sqrt(variances.T)  # A solid ellipse's axis is 4 standard deviations long.
    angles = (np.degrees(np.arctan2(directions[:, 0, 1], -directions[:, 1, 1])) + 90) % 180 - 90

    # Count each run's pixel centers on the ellipse's chord in that row.
    squared_radii = (4 - dy**2 / yy[regions]) * (xx - xy**2 / yy)[regions]
    radii, middles = np.sqrt(squared_radii.clip(0)), (center_x - 0.5)[regions] + (xy / yy)[regions] * dy
    counts = np.minimum(np.floor(middles + radii) + 1, x + lengths) - np.maximum(np.ceil(middles - radii), x)
    inside_areas = np.add.reduceat(counts.clip(0) * (squared_radii >= 0), starts)
    overlaps = np.minimum(inside_areas / (filled_areas + np.pi * major * minor / 4 - inside_areas), 1)

    is_candidate = (overlaps >= _MIN_ELLIPSE_OVERLAP) & (major <= _MAX_ELONGATION * minor) & (hole_counts > 0)
    corners = [np.minimum.reduceat(side, starts) for side in (x, y)]
    corners += [np.maximum.reduceat(side, starts) for side in (x + lengths, y + 1)]
    xyxy, centers, axes = (
        map(tuple, np.transpose(columns).tolist()) for columns in (corners, [center_x, center_y], [major, minor])
    )
    scalars = (array.tolist() for array in (angles, overlaps, hole_counts, is_candidate))
    return list(map(SkinRegion, xyxy, areas.tolist(), centers, axes, *scalars, strict=True))


def find_regions(mask: NDArray[np.bool_], *, min_area: int = 100) -> list[SkinRegion]:
    """Return the regions of the 2-D boolean `mask` that have at least `min_area` pixels, largest first."""
    mask = np.asarray(mask)
    if mask.ndim != 2 or mask.dtype != np.bool_:
        raise ParameterError(f"mask must be a 2-D bool array, not {mask.dtype} with shape {mask.shape}")
    pixels, pitch = np.pad(mask, 1).ravel(), mask.shape[1] + 2
    bounds = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [len(pixels)]])
    lengths, roots = np.diff(bounds), np.empty(len(bounds) - 1, np.intp)
    _connect_runs(bounds, pitch, roots)
    # A component is indexed by its first run. Run 0 is the outside, and the run before a hole belongs to its region.
    areas = np.bincount(roots, lengths, len(roots)).astype(np.intp)
    owners = np.where((roots % 2 == 0) & (roots > 0), roots[roots - 1], roots)
    selected = 2 * np.flatnonzero(areas[1::2] >= max(min_area, 1)) + 1
    holes = 2 * np.flatnonzero(areas[2::2] >= _MIN_HOLE_FRACTION * areas[owners[2::2]]) + 2
    hole_counts = np.bincount(owners[holes], minlength=len(roots))
    runs = np.flatnonzero((owners > 0) & (areas[owners] >= min_area))
    runs = runs[np.argsort(owners[runs], kind="stable")]
    y, x = np.divmod(bounds[runs] - pitch - 1, pitch)
    filled = _Runs(np.searchsorted(selected, owners[runs]), x, y, lengths[runs])
    return sorted(_describe_regions(filled, areas[selected], hole_counts[selected]), key=lambda region: -region.area)
