"""The public writers: detections or a `Dataset` as COCO, YOLO or Pascal VOC."""

import dataclasses
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from haarvest.datasets.formats.coco import write_coco
from haarvest.datasets.formats.registry import FORMATS
from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.errors import OutputError, ParameterError
from haarvest.files import PathLike, check_directory_writable, refuse_overwriting_inputs


def write_annotations(
    format: str, output: PathLike | None, images: Iterable[LabelledImage], *, overwrite: bool = False
) -> None:
    """Write `images` as they arrive. Each file is replaced atomically.

    Args:
        format: "coco", "yolo" or "voc".
        output: for COCO a file, or `None` for standard output; otherwise a directory.
        images: the images, in order. Each needs a `name`, as `LabelledImage.from_detections` gives it.
        overwrite: also replace YOLO and VOC files that hold ground truth, that is, boxes without confidences.
    """
    if format not in FORMATS or (write := FORMATS[format].write) is None:
        names = [repr(each.name) for each in FORMATS.values() if each.write]
        raise ParameterError(f"format={format!r} must be {', '.join(names[:-1])} or {names[-1]}")
    if output is not None:
        write(map(_check_name, images), Path(output), overwrite)
    elif format == "coco":
        write_coco(map(_check_name, images), sys.stdout)
    else:
        raise ParameterError(f"the {format} format has one file per image, so it needs an output directory")


def _check_name(image: LabelledImage) -> LabelledImage:
    if not image.name:
        raise ParameterError("images has an image without a name; write_dataset derives the names from the paths")
    return image


def check_annotation_output(format: str, directory: PathLike, image_names: Iterable[str]) -> None:
    """Raise the error that `write_annotations` would raise midway because of a name or a file. Nothing is written."""
    if format in FORMATS and (check_output := FORMATS[format].check_output):
        check_directory_writable(directory)
        check_output(image_names, Path(directory))


def write_dataset(dataset: Dataset, output: PathLike, format: str = "coco") -> None:
    """Write the ground truth of `dataset`; the images are not copied.

    COCO keeps every field, and names images relative to `output`. VOC keeps boxes, `difficult` and ignored regions,
    YOLO only boxes; both omit images that are not complete, whose unmarked objects would become background. A warning
    counts what the format cannot hold.
    """
    refuse_overwriting_inputs(output, dataset.source_paths)
    if any(image.path is None or image.pixels is not None for image in dataset):
        raise ParameterError("dataset has images that are not files, so annotations cannot refer to them")
    images = [image for image in dataset if format == "coco" or image.is_complete or image.is_crop]
    paths = [image.path.absolute() for image in images if image.path]
    names = (
        [_compute_reference(path, Path(output).absolute().parent) for path in paths]
        if format == "coco"
        else _compute_names(paths, output)
    )
    records = [
        dataclasses.replace(image, name=name, path=None if format == "coco" else path)
        for image, path, name in zip(images, paths, names, strict=True)
    ]
    check_annotation_output(format, output, names)
    write_annotations(format, output, records)
    if losses := ", ".join(f"{name} ({count:,})" for name, count in _count_losses(dataset, format).items()):
        warnings.warn(f"{output}: the {format} format cannot hold {losses}; the coco format can", stacklevel=2)


def _compute_reference(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or absolute if they are on different Windows drives."""
    try:
        name = os.path.relpath(path, directory)
        if name.startswith(os.pardir):  # The parent of a symbolic link is that of its target.
            name = os.path.relpath(path.parent.resolve() / path.name, directory.resolve())
    except ValueError:
        return path.as_posix()
    return Path(name).as_posix()


def _compute_names(paths: list[Path], output: PathLike) -> list[str]:
    """Return `paths` relative to their deepest common directory."""
    try:
        root = os.path.commonpath([path.parent for path in paths]) if paths else ""
        return [Path(os.path.relpath(path, root)).as_posix() for path in paths]
    except ValueError as error:
        message = "the images are on different drives, so they have no common directory. Use the coco format"
        raise OutputError(f"cannot write {output}: {message}") from error


def _count_losses(dataset: Dataset, format: str) -> Counter[str]:
    """Return the nonzero counts of what `format` omits, by description."""
    counts: Counter[str] = Counter()
    for image in dataset if format != "coco" else ():
        counts["images with unmarked objects"] += not (image.is_complete or image.is_crop)
        counts["is_crop flags"] += image.is_crop
        counts["rejected boxes"] += len(image.rejected)
        counts["keypoints"] += 0 if image.keypoints is None else int(np.isfinite(image.keypoints[..., 0]).sum())
        if format == "yolo":
            counts["ignored regions"] += len(image.ignored)
            counts["difficult flags"] += len(image.difficult_rows)
            is_outside = (image.xyxy < 0) | (image.xyxy > image.size * 2)
            counts["parts of boxes outside the image"] += int(is_outside.any(axis=1).sum())
    if format != "coco" and len({image.split for image in dataset}) > 1:
        counts["assignments to splits"] = sum(image.split is not None for image in dataset)
    return +counts
