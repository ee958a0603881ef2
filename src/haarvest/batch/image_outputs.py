"""The drawings and crops that `detect_files` writes."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.batch.inputs import ImageInputs, PathNamer
from haarvest.detection.detector import Detector, get_keypoint_count
from haarvest.detections import Detection, Detections
from haarvest.errors import ParameterError
from haarvest.imaging.files import IMAGE_SUFFIXES, write_image
from haarvest.overwrite import check_output
lazy from haarvest.batch.mirror import Mirror
lazy from haarvest.imaging.drawing import draw_detections
lazy from haarvest.imaging.object_crops import FACE_SIZE, FACE_TEMPLATE, align_face, check_crop_size, crop_detection

_DRAW_COMMAND, _CROP_COMMAND = "detect --draw", "detect --crop"
_MAX_NAME_LABEL_LENGTH = 40
_MAX_CROP_MARGIN = 10


@dataclasses.dataclass(frozen=True)
class CropOptions:
    """The parameters `crop_margin`, `crop_size` and `align` of `detect_files`."""

    margin: float
    size: int | None
    align: bool

    def check(self, has_directory: bool, detectors: Sequence[Detector]) -> None:
        """Raise `ParameterError` if the options are invalid, or cannot apply to the results of `detectors`."""
        if not 0 <= self.margin <= _MAX_CROP_MARGIN or (self.margin and not has_directory):
            raise ParameterError(f"crop_margin={self.margin:g} must be from 0 to {_MAX_CROP_MARGIN}, and needs `crop`")
        if self.size is not None:
            check_crop_size("crop_size", self.size)
        if (self.size or self.align) and not has_directory:
            raise ParameterError(f"`{'align' if self.align else 'crop_size'}` needs `crop` with a directory")
        if not self.align:
            return
        if self.margin:
            raise ParameterError(f"crop_margin={self.margin:g} cannot apply with `align`, whose region is fixed")
        for index, detector in enumerate(detectors):
            if (count := get_keypoint_count(detector)) != len(FACE_TEMPLATE):
                name = f"model {index + 1} of {len(detectors)}" if len(detectors) > 1 else "the model"
                is_unverified = detector.cascade.verifier is not None and not detector.options.verify
                advice = " with verify=False" if is_unverified else ". The bundled model 'face' has them"
                raise ParameterError(f"`align` needs the five keypoints of a face, but {name} predicts {count}{advice}")

    def create_crop(self, pixels: NDArray[np.uint8], detection: Detection) -> NDArray[np.uint8]:
        """Return the image of `detection`."""
        if self.align:
            return align_face(pixels, detection, self.size or FACE_SIZE)
        x0, y0, x1, y1 = detection.xyxy
        x_margin, y_margin = self.margin * (x1 - x0), self.margin * (y1 - y0)
        enlarged = detection._replace(xyxy=[x0 - x_margin, y0 - y_margin, x1 + x_margin, y1 + y_margin])
        return crop_detection(pixels, enlarged, self.size)


def _sanitize_label(label: str) -> str:
    """Return a part of a file name. It has no dot or underscore, which separate the parts."""
    return re.sub(r"[\W_]+", "-", label)[:_MAX_NAME_LABEL_LENGTH]


@dataclasses.dataclass(frozen=True)
class ImageWriter:
    """Writes the drawing and the crops of an image, in the worker that holds the pixels. Its paths are absolute."""

    namer: PathNamer
    draw_path: Path | None
    is_draw_path_file: bool
    crop_directory: Path | None
    crop_options: CropOptions
    has_class_names: bool

    def _get_name(self, path: Any) -> PurePosixPath:
        name = PurePosixPath(self.namer.get_name(path))
        return name if name.suffix.lower() in IMAGE_SUFFIXES else PurePosixPath(f"{name}.png")

    def locate_drawing(self, path: Any) -> Path | None:
        """Return the path of the drawing of the image at `path`, or `None` without `draw_path`."""
        if self.draw_path is None or self.is_draw_path_file:
            return self.draw_path
        return self.draw_path / self._get_name(path)

    def locate_crops(self, path: Any, labels: Iterable[str]) -> list[Path]:
        """Return the paths of the crops with `labels` of the image at `path`, if crops are written."""
        if self.crop_directory is None:
            return []
        name = self._get_name(path)
        suffixes = (f".{_sanitize_label(label)}" if self.has_class_names else "" for label in labels)
        stems = (f"{name.stem}_{index}{suffix}" for index, suffix in enumerate(suffixes))
        return [self.crop_directory / name.with_stem(stem) for stem in stems]

    def __call__(self, path: Any, pixels: Any, detections: Detections) -> None:
        if drawing_path := self.locate_drawing(path):
            write_image(drawing_path, draw_detections(pixels, detections), signed_by=_DRAW_COMMAND)
        for crop_path, detection in zip(self.locate_crops(path, detections.label), detections, strict=False):
            write_image(crop_path, self.crop_options.create_crop(pixels, detection), signed_by=_CROP_COMMAND)


def _find_crop_source(name: str) -> str:
    """Return the name of the image that has a crop called `name`, or "" if no crop has such a name."""
    match = re.fullmatch(r"(.*)_(?:0|[1-9][0-9]*)(?:\.[^._]+)?(\.\w+)", name, re.DOTALL)
    return match[1] + match[2] if match else ""


class ImageOutputs:
    """The checked destinations of `draw` and `crop`. With `is_resumed`, an earlier run has checked their files.

    With `has_class_names`, a crop is named NAME_INDEX.LABEL.jpg instead of NAME_INDEX.jpg.

    Attributes:
        writer: The callback for `detect_many`, or `None` if neither is given.
    """

    def __init__(
        self,
        inputs: ImageInputs,
        draw: Path | None,
        crop: Path | None,
        crop_options: CropOptions,
        *,
        is_resumed: bool,
        has_class_names: bool,
    ) -> None:
        if draw and crop and draw.resolve() == crop.resolve():
            raise ParameterError(f"`draw` and `crop` must be different directories, but both are {draw}")
        is_file = draw is not None and draw.suffix.lower() in IMAGE_SUFFIXES and not draw.is_dir()
        if is_file:
            if len(inputs.arguments) > 1 or inputs.arguments[0].is_dir():
                raise ParameterError(f"draw={str(draw)!r} names one image, so it needs one input file")
            check_output(draw, _DRAW_COMMAND, inputs.arguments)
        drawings = Mirror(inputs, draw, _DRAW_COMMAND) if draw and not is_file else None
        self._crops = Mirror(inputs, crop, _CROP_COMMAND, _find_crop_source) if crop else None
        for mirror in filter(None, (drawings, self._crops)):
            mirror.prepare(is_resumed=is_resumed)
        writer = ImageWriter(
            inputs.namer, draw and draw.absolute(), is_file, crop and crop.absolute(), crop_options, has_class_names
        )
        self.writer = writer if draw or crop else None

    def are_written(self, path: str, labels: Iterable[str]) -> bool:
        """Return whether the drawing and the crops of the image at `path` exist."""
        if self.writer is None:
            return True
        paths = [self.writer.locate_drawing(path), *self.writer.locate_crops(path, labels)]
        return all(output.exists() for output in paths if output)

    def remove_stale_crops(self, path: Any, labels: Iterable[str]) -> None:
        """Delete the crops of the image at `path` that remain from a run with other detections."""
        if self._crops and self.writer:
            self._crops.remove_outputs(path, {crop.name for crop in self.writer.locate_crops(path, labels)})
