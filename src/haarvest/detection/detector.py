"""`Detector`: a model with its options."""

import math
import os
from collections.abc import Generator, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.model import Cascade
from haarvest.detection.arrays import convert_to_detections, describe_image
from haarvest.detection.gray_inputs import warn_if_gray
from haarvest.detection.masks import check_mask
from haarvest.detection.options import DetectorOptions, resolve_options
from haarvest.detection.runtime.host import run_job
from haarvest.detection.runtime.model import pack_options
from haarvest.detection.runtime.structs import CANDIDATES, DETECTIONS, MAX_PART_COUNT, PROPOSALS
from haarvest.detections import Detections
from haarvest.errors import ModelError, ParameterError
from haarvest.files import PathLike
from haarvest.flat import IMAGE, KEYPOINTS
from haarvest.imaging.files import ImageLike, convert_to_array
lazy from haarvest.batch.images import ImageResult, detect_many
lazy from haarvest.scan.windows import score_crops


class Detector:
    """Finds objects in images. It is immutable, and can be shared by threads and pickled.

    An option left at `None` takes the model's default; `options` holds the values in effect.

    Args:
        model: A bundled model's name, the path of a JSON or OpenCV XML model, or a `Cascade`.
        min_size: The smallest box to search for, in pixels: a bound on both sides, or (width, height). A native
            model enlarges the image for sizes below its own; an OpenCV model finds nothing below its window.
        max_size: The largest box, likewise.
        scale_factor: The ratio between consecutive sizes, above 1.
        min_confidence: Drop detections below this confidence; 0 returns every grouped candidate.
        min_neighbors: Drop groups with this many windows or fewer. For an OpenCV model, 0 turns grouping off.
        rotations: `"all"`, or the angles to search, in degrees clockwise.
        scaling: `"image"` resizes the image for each size. `"window"` only halves it, and enlarges the window.
        verify: Whether to run the model's verifier, if it has one.
        threads: The number of threads; by default, one per CPU. It never changes a result.
    """

    __slots__ = ("_angles", "_cascade", "_empty", "_labels", "_options", "_packed_options", "_requested", "_uses_color")

    def __init__(
        self,
        model: PathLike | Cascade = "face",
        *,
        min_size: float | tuple[float, float] | None = None,
        max_size: float | tuple[float, float] | None = None,
        scale_factor: float | None = None,
        min_confidence: float | None = None,
        min_neighbors: int | None = None,
        rotations: Literal["all"] | Sequence[float] | None = None,
        scaling: str | None = None,
        verify: bool | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(model, Cascade | str | os.PathLike):
            raise ParameterError(f"model={model!r} must be a bundled model's name, a path or a Cascade")
        self._cascade = model if isinstance(model, Cascade) else Cascade.load(model)
        requested = {
            "min_size": min_size,
            "max_size": max_size,
            "scale_factor": scale_factor,
            "min_confidence": min_confidence,
            "min_neighbors": min_neighbors,
            "rotations": rotations,
            "scaling": scaling,
            "verify": verify,
            "threads": threads,
        }
        # A list or an iterator may change after this call, and `replace` and pickling read the options again.
        self._requested: dict[str, Any] = {name: _copy_option(value) for name, value in requested.items()}
        if not isinstance(model, Cascade):
            _check_defaults(self._cascade, model)
        self._options = resolve_options(self._cascade, self._requested)
        # On a thumbnail, computing these for each image would take as long as the search.
        self._labels, self._uses_color = np.array(self._cascade.labels), self._cascade.uses_color
        self._angles = np.array(self._options.rotations or (), np.float64)
        self._packed_options = self._pack_options().tobytes()
        self._empty = self._convert_rows(np.empty((0, KEYPOINTS + 2 * get_keypoint_count(self)), np.float32))

    @property
    def cascade(self) -> Cascade:
        """The model."""
        return self._cascade

    @property
    def options(self) -> DetectorOptions:
        """The options in effect."""
        return self._options

    def replace(self, **options: Any) -> Detector:
        """Return a detector that shares this one's model, with `options` changed. `None` restores a default."""
        return Detector(self._cascade, **self._requested | options)

    def detect(
        self,
        image: ImageLike,
        *,
        region: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        part: tuple[int, int] | None = None,
    ) -> Detections:
        """Return the objects in `image`, best first, in pixels of the whole image.

        Args:
            image: A path, encoded bytes, a binary file, a PIL image, or a gray, RGB or RGBA array.
            region: Search only the crop (x0, y0, x1, y1).
            mask: Search only the windows whose centers are nonzero in this 2-D array. It has the image's shape, or
                that of a reduced copy.
            part: (index, count): run only one of `count` parts of the scan with about equal costs.
        """
        pixels, options, mask_pixels = convert_to_array(image), self._packed_options, None
        if not (region is None and mask is None and part is None):
            (height, width), struct = pixels.shape[:2], self._pack_options()
            if region is not None:
                struct["has_region"] = True
                struct["left"], struct["top"], struct["right"], struct["bottom"] = _clip_region(region, width, height)
            if mask is not None:
                description, mask_pixels = describe_image(check_mask(mask, width, height).view(np.uint8))
                struct["mask"] = np.frombuffer(description, IMAGE)[0]
            if part is not None:
                _check_part(part)
                struct["part_index"], struct["part_count"] = part
            options = struct.tobytes()
        if self._uses_color:
            warn_if_gray(pixels, image if isinstance(image, str | os.PathLike) else "an image")
        rows = run_job(self._cascade, pixels, options, False, (self, mask_pixels))
        return self._empty if rows is None else self._convert_rows(rows)

    def find_candidates(self, image: ImageLike, *, includes_hits: bool = False) -> Detections:
        """Return the cascade's grouped hits, which are a verifier's input. They may extend past the image.

        With `includes_hits`, the result also has a row with a confidence of -1 for each accepted window.
        """
        options = self._pack_options(PROPOSALS if includes_hits else CANDIDATES).tobytes()
        rows = run_job(self._cascade, convert_to_array(image), options, False, self)
        return self._convert_rows(np.empty((0, KEYPOINTS), np.float32) if rows is None else rows)

    def _pack_options(self, output: int = DETECTIONS) -> np.void:
        struct = pack_options(self._options, self._options.threads)
        struct["angles"], struct["output"] = self._angles.ctypes.data, output
        return struct

    def _convert_rows(self, rows: NDArray[np.float32]) -> Detections:
        return convert_to_detections(rows, self._labels, self._options.rotations is not None)

    def detect_many(
        self, images: PathLike | Iterable[ImageLike], *, scheduler: str | None = None
    ) -> Generator[ImageResult]:
        """Yield a result per image, in input order, with flat memory. A bad image gets an `error`; the rest continue.

        `images` is a directory or an iterable of images. `scheduler` is the address of a Dask scheduler.
        """
        return detect_many([self], images, scheduler=scheduler)

    def score_windows(self, crops: Iterable[ImageLike]) -> NDArray[np.float32]:
        """Classify crops with the cascade alone, with no scan. Each is resized to the model's box.

        `crops` is a sequence of images or a stack of arrays. A score is at least 0.5 if the cascade accepts the crop,
        and rises to 1 with its margin; below 0.5 it is proportional to the number of stages passed.
        """
        return score_crops(self._cascade, crops, self._options.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_detector, (self._cascade, self._requested)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._requested.items() if value is not None)
        return f"Detector({self._cascade!r}{options})"


def get_keypoint_count(detector: Detector) -> int:
    """Return the number of keypoints of each detection."""
    verifier = detector.cascade.verifier
    return verifier.keypoint_count if verifier is not None and detector.options.verify else 0


def needs_color(detectors: Iterable[Detector]) -> bool:
    """Return whether any of the models relies on color."""
    return any(detector.cascade.uses_color for detector in detectors)


def _check_defaults(cascade: Cascade, path: PathLike) -> None:
    try:
        resolve_options(cascade, {})
    except ParameterError as error:
        raise ModelError(f"the model {path} has an invalid default: {error}") from error


def _copy_option(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, str | tuple) or not isinstance(value, Iterable) else list(value)


def _restore_detector(cascade: Cascade, options: dict[str, Any]) -> Detector:
    """Resolve the options again, since the default thread count depends on the machine."""
    return Detector(cascade, **options)


def _check_part(part: Any) -> None:
    match part:
        case [Integral(), Integral()] if 0 <= part[0] < part[1] < MAX_PART_COUNT:
            return
    raise ParameterError(
        f"part={part!r} must be two integers (index, count) with 0 <= index < count < {MAX_PART_COUNT}"
    )


def _clip_region(region: ArrayLike, width: int, height: int) -> tuple[int, int, int, int]:
    corners = np.asarray(region, object)
    is_numeric = corners.shape == (4,) and all(isinstance(value, Real) for value in corners)
    if not (is_numeric and corners[0] <= corners[2] and corners[1] <= corners[3]):
        raise ParameterError(f"region={region!r} must be (x0, y0, x1, y1) with x0 <= x1 and y0 <= y1")
    x0, y0, x1, y1 = (
        min(max(value, 0), limit) for value, limit in zip(corners.tolist(), (width, height) * 2, strict=True)
    )
    return math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
