"""The image of one detection: its box, a square of a fixed size, or an aligned face."""

from numbers import Integral

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from haarvest.detections import Detection, Detections, list_rows
from haarvest.errors import ImageError, ParameterError
from haarvest.geometry.rotated import RotatedBox
from haarvest.imaging.files import ImageLike, convert_to_array, flatten_alpha
lazy from haarvest.imaging.warp import create_crop_matrices, warp_crops

FACE_SIZE = 112
# The eyes, the nose and the mouth corners in ArcFace's crop (Deng et al. 2019), as in InsightFace's `face_align.py`.
# There an integer is a pixel's center, and here its corner.
FACE_TEMPLATE = 0.5 + np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_MAX_CROP_SIZE = 4096
_MAX_SIDE = 1e7  # of a sampled square, in image pixels
_MIN_REDUCED_SCALE = 4  # `warp_crops` antialiases scales up to twice this.


def check_crop_size(name: str, size: object) -> None:
    """Raise `ParameterError` unless the parameter `name` is a valid side of a crop."""
    if isinstance(size, bool) or not isinstance(size, Integral) or not 1 <= int(size) <= _MAX_CROP_SIZE:
        raise ParameterError(f"{name}={size!r} must be an integer from 1 to {_MAX_CROP_SIZE}")


def _convert_arguments(image: ImageLike, detection: Detection | Detections) -> tuple[NDArray[np.uint8], Detection]:
    if len(rows := list_rows("detection", detection)) != 1:
        raise ParameterError(f"detection has {len(rows)} rows, expected one, such as detections[0]")
    if not (pixels := convert_to_array(image)).size:
        raise ImageError(f"the image array has shape {pixels.shape}, expected at least one pixel")
    return pixels, rows[0]


def _select_region(
    pixels: NDArray[np.uint8], corners: NDArray[np.floating], padding: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return a non-empty view of the pixels within `padding` of the bounds of `corners`, and its origin (x, y)."""
    limits = np.array(pixels.shape[1::-1])
    start = (np.rint(corners.min(axis=0)).astype(int) - padding).clip(0, limits - 1)
    stop = (np.rint(corners.max(axis=0)).astype(int) + padding).clip(start + 1, limits)
    return pixels[start[1] : stop[1], start[0] : stop[0]], start


def _sample_square(
    pixels: NDArray[np.uint8], center: NDArray[np.float64], side: float, angle: float, size: int
) -> NDArray[np.uint8]:
    """Return a square, rotated by `angle` degrees clockwise, as (size, size, 3) pixels. Outside the image is black."""
    if not max(side, *np.abs(center)) < _MAX_SIDE:
        raise ParameterError(f"detection gives a crop of {side:g} pixels at {center}, expected below {_MAX_SIDE:g}")
    factor = max(1, int(side / size / _MIN_REDUCED_SCALE))
    corners = RotatedBox.from_xyxy([*center - side / 2, *center + side / 2], angle).compute_corners()
    region, origin = _select_region(pixels, corners, 2 * factor)
    reduced = np.asarray(Image.fromarray(flatten_alpha(region)).reduce(factor))
    planes = np.pad(reduced.transpose(2, 0, 1), ((0, 0), (1, 1), (1, 1)))  # `warp_crops` replicates this border.
    matrices = create_crop_matrices((center - origin) / factor + 1, side / size / factor, angle, (size, size))
    return np.ascontiguousarray(warp_crops(planes, matrices, (size, size))[0].transpose(1, 2, 0))


def crop_detection(pixels: ImageLike, detection: Detection | Detections, size: int | None = None) -> NDArray[np.uint8]:
    """Return the pixels in an upright box, clipped to the image, or in a rotated box, turned upright.

    Args:
        pixels: Any image that `Detector.detect` takes.
        detection: One row, such as `detections[0]`.
        size: Extend the box's shorter side to a square, and resize that to a (size, size, 3) RGB array. Transparent
            pixels and those outside the image are black.
    """
    pixels, detection = _convert_arguments(pixels, detection)
    x0, y0, x1, y1 = detection.xyxy
    if size is not None:
        check_crop_size("size", size)
        center = np.array([x0 + x1, y0 + y1], np.float64) / 2
        return _sample_square(pixels, center, max(x1 - x0, y1 - y0, 1), detection.angle or 0, int(size))
    corners = RotatedBox.from_xyxy(detection.xyxy, detection.angle).compute_corners()
    region, origin = _select_region(pixels, corners, 2 if detection.angle else 0)  # Bicubic interpolation needs 2.
    if not detection.angle:
        return region
    sides = max(1, round(x1 - x0)), max(1, round(y1 - y0))
    quad = (corners - origin)[[0, 3, 2, 1]].ravel().tolist()
    return np.asarray(Image.fromarray(region).transform(sides, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC))


def align_face(image: ImageLike, detection: Detection | Detections, size: int = FACE_SIZE) -> NDArray[np.uint8]:
    """Return a face as the (size, size, 3) RGB crop that ArcFace and similar recognition models expect.

    The rotation, scale and shift are those that move the five keypoints closest to ArcFace's template, by least
    squares. A large face is antialiased. Transparent pixels and those outside the image are black.

    Args:
        image: Any image that `Detector.detect` takes.
        detection: One row, such as `detections[0]`. Its keypoints are the eyes, the nose and the mouth corners; of each
            pair, the first is on the left of the upright face's image.
        size: The crop's side in pixels. It changes the resolution, and not the region.
    """
    check_crop_size("size", size)
    pixels, detection = _convert_arguments(image, detection)
    keypoints = np.asarray([] if detection.keypoints is None else detection.keypoints, np.float64)
    if keypoints.shape != FACE_TEMPLATE.shape or not np.isfinite(keypoints).all():
        raise ParameterError(
            f"detection has keypoints={detection.keypoints}, expected five finite points (x, y), "
            "as the model 'face' gives with verify=True"
        )
    # With points as complex numbers, a similarity transform is a linear function, and its fit a linear regression.
    source, target = keypoints @ [1, 1j], (FACE_TEMPLATE / FACE_SIZE - 0.5) @ [1, 1j]
    offsets = source - source.mean()
    if abs(covariance := np.vdot(offsets, target)) < 1e-6:
        raise ParameterError(f"detection has keypoints={detection.keypoints}, which determine no scale and angle")
    top_edge = np.vdot(offsets, offsets) / covariance  # The inverse of the slope.
    center = source.mean() - top_edge * target.mean()
    angle = float(np.angle(top_edge, deg=True))
    return _sample_square(pixels, np.array([center.real, center.imag]), abs(top_edge), angle, int(size))
