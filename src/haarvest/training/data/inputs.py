"""The inputs and the output of a training run, checked before it starts."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from haarvest.cascade.model import MAX_CLASS_COUNT, MAX_LABEL_LENGTH
from haarvest.datasets.model import DEFAULT_LABEL, Dataset, LabelledImage, Problem, normalize_label
from haarvest.datasets.reading import read_classes, read_dataset, read_negatives, select_backgrounds, select_class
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
                "if they are whole photos, label them first, for example in the studio"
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


def _check_labels(label: str | Sequence[str] | None) -> list[str]:
    labels = [] if label is None else list(label) if isinstance(label, list | tuple) else [label]
    if (label is not None and not labels) or not all(
        isinstance(name, str) and 0 < len(name) <= MAX_LABEL_LENGTH for name in labels
    ):
        raise ParameterError(f"label={label!r} must be a string of 1 to {MAX_LABEL_LENGTH} characters, or several")
    return list(dict.fromkeys(normalize_label(str(name)) for name in labels))


def _select_classes(sources: list[Dataset], labels: list[str]) -> Dataset:
    """Join `sources` with the classes `labels`, or with all. A source without class names takes the only other one."""
    names = Dataset.concatenate(source for source in sources if source.labels != [DEFAULT_LABEL]).labels
    has_unnamed_source = any(source.labels == [DEFAULT_LABEL] for source in sources)
    objects = Dataset.concatenate(sources)
    if len(names) == 1 and len(labels) <= 1:
        images = [dataclasses.replace(image, labels=(*names,) * len(image.labels)) for image in objects]
        return dataclasses.replace(objects, images=images)
    problem = None
    if missing := [name for name in labels if name not in objects.labels]:
        problem = f"no objects with the label {missing[0]!r}; there are {', '.join(map(repr, objects.labels))}"
    elif names and has_unnamed_source:
        problem = f"a dataset has no class names, so it cannot join several classes: {', '.join(map(repr, names))}"
    elif len(labels or names) > MAX_CLASS_COUNT:
        problem = f"there are {len(labels or names):,} classes; the limit is {MAX_CLASS_COUNT:,}"
    if problem and not any(other.is_fatal for other in objects.problems):
        return dataclasses.replace(
            objects, problems=[*objects.problems, Problem(Path("positives"), None, problem, is_fatal=True)]
        )
    return objects.select_label(*labels) if labels else objects


def read_inputs(
    positives: Sources,
    negatives: Sources | None,
    label: str | Sequence[str] | None,
    window_size: tuple[int, int] | None,
) -> Dataset:
    """Return the objects of the classes `label` and backgrounds as one dataset, with the problems of all sources."""
    labels = _check_labels(label)

    def read_objects(source: Path | Dataset) -> Dataset:
        if len(labels) == 1 and isinstance(source, Dataset):
            return select_class(source, labels[0], Path("positives"))
        if isinstance(source, Dataset):
            return source
        if len(labels) == 1:
            return read_dataset(source, labels[0], window_size=window_size, strict=False)
        return read_classes(source, window_size)

    objects = _select_classes([*map(read_objects, _list_sources("positives", positives))], labels)
    only_label = objects.labels[0] if len(objects.labels) == 1 and objects.labels != [DEFAULT_LABEL] else None
    backgrounds = (
        select_backgrounds(source, only_label, Path("negatives"))
        if isinstance(source, Dataset)
        else read_negatives(source, only_label, strict=False)
        for source in _list_sources("negatives", negatives)
    )
    dataset = Dataset.concatenate([objects, _exclude_crops(Dataset.concatenate(backgrounds), objects)])
    problems = list(dataset.problems)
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
