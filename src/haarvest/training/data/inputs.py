"""The inputs and the output of a training run, checked before it starts."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from haarvest.cascade.model import MAX_LABEL_LENGTH
from haarvest.datasets.model import DEFAULT_LABEL, Dataset, LabelledImage, Problem
from haarvest.datasets.reading import read_dataset, read_negatives, select_backgrounds, select_class
from haarvest.errors import ImageError, OutputError, ParameterError
from haarvest.files import PathLike, check_file_writable, refuse_overwriting_inputs
from haarvest.geometry.boxes import compute_iou, find_overlaps
from haarvest.parallel import map_in_threads
from haarvest.training.options import Profile
lazy from haarvest.training.data.mining import MAX_OBJECT_IOU

type Sources = PathLike | Dataset | Iterable[PathLike | Dataset]


def _list_sources(name: str, sources: Sources | None) -> list[Path | Dataset]:
    if sources is None:
        return []
    is_single = isinstance(sources, str | os.PathLike | Dataset) or not isinstance(sources, Iterable)
    items: list[object] = [sources] if is_single else [*sources]  # type: ignore[misc]
    for item in items:
        if not isinstance(item, str | os.PathLike | Dataset):
            raise ParameterError(
                f"{name} holds a {type(item).__name__}; expected paths or Datasets. "
                "For arrays, use Dataset([LabelledImage.create(array, ...), ...])"
            )
    return [item if isinstance(item, Dataset) else Path(item) for item in items]  # type: ignore[arg-type]


def find_dataset_problems(dataset: Dataset) -> list[Problem]:
    """Return the fatal problem, if any, of the joined objects and backgrounds."""
    if dataset.object_count == 0:
        return [Problem(Path("positives"), None, "no usable objects", is_fatal=True)]
    if not any(image.is_complete for image in dataset):
        message = "none found; give images without the object with `negatives`"
        if all(image.is_crop for image in dataset):
            message += (
                f". No annotations were found, so the {len(dataset):,} images are read as crops of one object each; "
                "if they are whole photos, label them with `haarvest studio` instead"
            )
        return [Problem(Path("negatives"), None, message, is_fatal=True)]
    return []


def _exclude_crops(backgrounds: Dataset, objects: Dataset) -> Dataset:
    """Return `backgrounds` without the files that are crops in `objects`, and with a problem that reports them."""
    resolve_directory = functools.cache(Path.resolve)

    def resolve_path(image: LabelledImage) -> Path | None:
        return image.path and resolve_directory(image.path.parent) / image.path.name

    crop_paths = {resolve_path(image) for image in objects if image.is_crop and image.path}
    images = [image for image in backgrounds if resolve_path(image) not in crop_paths]
    if len(images) == len(backgrounds):
        return backgrounds
    problem = Problem(Path("negatives"), None, f"skipped {len(backgrounds) - len(images):,} that are also positives")
    return dataclasses.replace(backgrounds, images=images, problems=[*backgrounds.problems, problem])


def remove_misplaced_rejections(image: LabelledImage) -> LabelledImage:
    """A rejected box that overlaps an object was placed badly. As a negative, it would contradict the object."""
    if not len(image.rejected):
        return image
    rows, _, iou = find_overlaps(image.rejected, image.xyxy, compute_iou)
    return dataclasses.replace(image, rejected=np.delete(image.rejected, rows[iou > MAX_OBJECT_IOU], axis=0))


def read_inputs(
    positives: Sources, negatives: Sources | None, label: str | None, window_size: tuple[int, int] | None
) -> Dataset:
    """Return the objects of one class and the backgrounds as one dataset, with the problems of all sources."""
    if label is not None and not (isinstance(label, str) and 0 < len(label) <= MAX_LABEL_LENGTH):
        raise ParameterError(f"label={label!r} must be a string of 1 to {MAX_LABEL_LENGTH} characters")
    objects = Dataset.concatenate(
        select_class(source, label, Path("positives"))
        if isinstance(source, Dataset)
        else read_dataset(source, label, window_size=window_size, strict=False)
        for source in _list_sources("positives", positives)
    )
    problems = []
    names = [name for name in objects.labels if name != DEFAULT_LABEL]
    if len(names) == 1:  # Crops have no class name, and take that of the other sources.
        label = names[0]
        images = [dataclasses.replace(image, labels=(label,) * len(image.labels)) for image in objects]
        objects = dataclasses.replace(objects, images=images)
    elif names and not any(problem.is_fatal for problem in objects.problems):
        message = f"the datasets have different classes; choose one with `label`: {', '.join(map(repr, names))}"
        problems.append(Problem(Path("positives"), None, message, is_fatal=True))
    backgrounds = (
        select_backgrounds(source, label, Path("negatives"))
        if isinstance(source, Dataset)
        else read_negatives(source, label, strict=False)
        for source in _list_sources("negatives", negatives)
    )
    dataset = Dataset.concatenate([objects, _exclude_crops(Dataset.concatenate(backgrounds), objects)])
    problems += dataset.problems
    if not any(problem.is_fatal for problem in problems):
        problems += find_dataset_problems(dataset)
    return dataclasses.replace(dataset, problems=problems)


def remove_undecodable_images(dataset: Dataset, thread_count: int) -> Dataset:
    """Decode every image. Return the others, with only the problems of those that fail."""

    def find_problem(image: LabelledImage) -> Problem | None:
        try:
            image.read_pixels()
        except ImageError as error:
            return Problem(image.path or Path("image"), None, f"skipped: {error.__cause__ or error}")
        return None

    results = map_in_threads(find_problem, dataset.images, thread_count)
    remaining = Dataset([image for image, problem in zip(dataset, results, strict=True) if problem is None])
    return dataclasses.replace(remaining, problems=[*filter(None, results), *find_dataset_problems(remaining)])


def select_profile(output: PathLike | None, profile: Profile | None) -> Profile:
    """Return `profile`, by default the one that the extension of `output` implies."""
    if profile not in (None, "native", "opencv"):
        raise ParameterError(f"profile={profile!r} is invalid: expected one of native, opencv")
    name = ".json" if output is None else Path(output).name.lower().removesuffix(".gz")
    if not name.endswith((".json", ".xml")):
        raise ParameterError(f"output={os.fspath(output or '')!r} must end in .json, .xml, .json.gz or .xml.gz")
    if name.endswith(".xml") and profile == "native":
        raise ParameterError(f"OpenCV cannot run profile='native': use profile='opencv' for {output}, or a .json file")
    return profile or ("opencv" if name.endswith(".xml") else "native")


def find_output_problems(path: Path, dataset: Dataset) -> list[Problem]:
    """Return the reason, if any, that `path` cannot be written. A missing directory is not one."""
    try:
        refuse_overwriting_inputs(path, {*dataset.source_paths, *(image.path for image in dataset if image.path)})
        check_file_writable(path)
    except OutputError as error:
        cause = error.__cause__
        reason = (cause.strerror or cause) if isinstance(cause, OSError) else "it is one of the inputs"
        return [Problem(path, None, f"cannot be written: {reason}", is_fatal=True)]
    return []
