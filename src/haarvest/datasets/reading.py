"""The public readers: any format, one class or all, objects or backgrounds."""

import dataclasses
from collections import Counter
from pathlib import Path

from haarvest.datasets.discovery import read_path
from haarvest.datasets.formats.base import ReadOptions
from haarvest.datasets.model import DEFAULT_LABEL, Dataset, Problem, normalize_label, raise_fatal_problems
from haarvest.datasets.parsing import ParseError, translate_os_errors
from haarvest.datasets.splits import Split
from haarvest.errors import ImageError, ParameterError
from haarvest.files import PathLike, check_path


def read_annotations(
    path: PathLike, *, split: Split | None = None, strict: bool = True, allow_detections: bool = True
) -> Dataset:
    """Read every class in a file or directory of any supported format. See `read_dataset` for `split` and `strict`.

    With `allow_detections`, a detector's output is read from a directory of images that has no other annotations.
    """
    return _raise_if_strict(_read_any(path, ReadOptions(None, split, allow_detections=allow_detections)), strict)


def read_dataset(
    path: PathLike,
    label: str | None = None,
    *,
    split: Split | None = "train",
    window_size: tuple[int, int] | None = None,
    strict: bool = True,
) -> Dataset:
    """Read the objects of one class from a file or directory of any supported format.

    Args:
        path: an annotation file, a directory with annotations, or a directory of crops.
        label: the class; required if there are several. It names the objects of a format without class names.
        split: which part to read if `path` has both training and validation or test data; `None` reads all.
        window_size: the (width, height) of `.vec` samples. By default it is inferred.
        strict: raise for a fatal problem. If false, every problem is returned in `Dataset.problems`.

    Raises:
        DatasetError: a problem is fatal. The message lists the other problems too.
    """
    dataset = _read_any(path, ReadOptions(label, split, window_size))
    return _raise_if_strict(select_class(dataset, label, Path(path)), strict)


def read_classes(path: Path, window_size: tuple[int, int] | None = None) -> Dataset:
    """Like `read_dataset` without `strict`, for the objects of every class."""
    dataset = _read_any(path, ReadOptions(None, "train", window_size))
    return dataset if dataset.object_count else _add_fatal_problem(dataset, path, "has no usable objects")


def select_class(dataset: Dataset, label: str | None, path: Path) -> Dataset:
    """Return `dataset` with one class, or with a fatal problem at `path` that lists the classes."""
    counts = Counter(name for image in dataset for name in image.labels)
    label = label and normalize_label(label)
    if label is not None and label in counts:
        similar = (name for name in counts if name != label and name.casefold() == label.casefold())
        problems = [
            Problem(path, None, f"{name!r} is not the class {label!r}, so it is background") for name in similar
        ]
        return dataclasses.replace(dataset.select_label(label), problems=[*dataset.problems, *problems])
    if label is None and len(counts) == 1:
        return dataset
    if label is not None and list(counts) == [DEFAULT_LABEL]:
        images = [dataclasses.replace(image, labels=(label,) * len(image.labels)) for image in dataset]
        return dataclasses.replace(dataset, images=images)
    classes = ", ".join(f"{name!r} ({count:,})" for name, count in sorted(counts.items()))
    if not counts:
        return _add_fatal_problem(dataset, path, "has no usable objects")
    if label is None:
        return _add_fatal_problem(dataset, path, f"has {len(counts)} classes; choose one with `label`: {classes}")
    return _add_fatal_problem(dataset, path, f"has no objects with the label {label!r}; it has {classes}")


def read_negatives(path: PathLike, label: str | None = None, *, strict: bool = True) -> Dataset:
    """Read backgrounds: a directory of images, a list of images, a `.vec` file, or labelled images.

    The result has no objects. In labelled images the boxes of class `label` become ignored regions; if there is no
    such class, all boxes do.
    """
    dataset = _read_any(path, ReadOptions(label, "train", is_crop=False))
    return _raise_if_strict(select_backgrounds(dataset, label, Path(path)), strict)


def select_backgrounds(dataset: Dataset, label: str | None, path: Path) -> Dataset:
    """Return the complete images of `dataset` as `read_negatives` does, or a fatal problem at `path`."""
    if dataset.format == "vec":
        dataset = dataset.select_label()  # Each sample becomes a background.
    elif label is not None and (label := normalize_label(label)) in dataset.labels:
        dataset = dataset.select_label(label)
    images = [image.ignore_objects(range(len(image.labels))) for image in dataset if image.is_complete]
    dataset = dataclasses.replace(dataset, images=images)
    return dataset if images else _add_fatal_problem(dataset, path, "has no image in which all objects are marked")


def report_training_images(dataset: Dataset, path: Path) -> Dataset:
    """Return `dataset`, which is to be scored, with one problem that counts its images of the training split."""
    count = sum(image.split == "train" for image in dataset)
    message = f"{count:,} of the {len(dataset):,} images to score are in the training split"
    if not count or any(problem.message == message for problem in dataset.problems):
        return dataset
    return dataclasses.replace(dataset, problems=[Problem(path, None, message), *dataset.problems])


def _read_any(path: PathLike, options: ReadOptions) -> Dataset:
    check_path("path", path)
    path = Path(path)
    if options.split not in ("train", "test", None):
        raise ParameterError(f"split={options.split!r} must be 'train', 'test' or None")
    try:
        with translate_os_errors(path):
            dataset = read_path(path, options)
    except ParseError as error:
        return Dataset([], [error.problem])
    except ImageError as error:
        return Dataset([], [Problem(path, None, str(error), is_fatal=True)])
    if options.split == "test":
        dataset = report_training_images(dataset, path)
    return dataset if dataset.images else _add_fatal_problem(dataset, path, "has no usable images")


def _add_fatal_problem(dataset: Dataset, path: Path, message: str) -> Dataset:
    """Add a fatal problem, unless an earlier one, which is its cause, is present."""
    if any(problem.is_fatal for problem in dataset.problems):
        return dataset
    return dataclasses.replace(dataset, problems=[*dataset.problems, Problem(path, None, message, is_fatal=True)])


def _raise_if_strict(dataset: Dataset, strict: bool) -> Dataset:
    if strict:
        raise_fatal_problems(dataset.problems)
    return dataset
