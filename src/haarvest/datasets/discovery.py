"""The search for annotations in a file or a directory, and the choice among several sets of them."""

import dataclasses
import functools
import operator
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from haarvest.datasets.formats.base import ReadOptions
from haarvest.datasets.formats.crops import NEGATIVE_NAMES, POSITIVE_NAMES, find_subdirectories, read_unlabelled_images
from haarvest.datasets.formats.registry import FORMATS, MALFORMED, recognize_format, select_format
from haarvest.datasets.formats.voc import list_image_set, read_voc, select_image_sets
from haarvest.datasets.formats.yolo import find_directory_label_files, is_darknet_file, read_darknet
from haarvest.datasets.model import Dataset, Problem, SplitName, normalize_label
from haarvest.datasets.parsing import ParseError
from haarvest.datasets.paths import find_annotation_directories, get_dataset_root
from haarvest.datasets.splits import Split, assign_splits, get_directory_split, get_file_split, select_split
from haarvest.imaging.files import IMAGE_SUFFIXES
from haarvest.imaging.listing import iterate_image_files

STUDIO_DIRECTORY = "haarvest-studio"
_FORMAT_NAMES = "COCO, Pascal VOC, YOLO, dlib imglab, OpenCV lists and .vec, and directories of crops"
_DETECTIONS_MESSAGE = (
    "was not read as labels, because its boxes have confidences, as a detector's do. "
    "To use them anyway, pass the COCO file, or a directory that holds the label files and no images"
)
_SUFFIXES = frozenset({*IMAGE_SUFFIXES, ".csv", ".jsonl"}.union(*(each.suffixes for each in FORMATS.values())))


class _Source(NamedTuple):
    """One complete set of annotations in a directory."""

    path: Path
    format: str
    read: Callable[[], Dataset]
    split: SplitName | None = None

    def read_split(self) -> Dataset:
        """Return the result of `read`, with `split` assigned to its images."""
        return assign_splits(self.read(), lambda _: self.split)


def read_path(path: Path, options: ReadOptions) -> Dataset:
    """Read every class in the file or directory at `path`."""
    if path.is_dir():
        return _assign_directory_splits(_read_directory(path, options), path)
    if not path.is_file():
        raise ParseError.create(path, None, "is not a file or directory" if path.exists() else "does not exist")
    if path.absolute().match("ImageSets/Main/*", case_sensitive=False):
        return read_voc(dict.fromkeys(list_image_set(path, path.resolve().parents[2])))
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return read_unlabelled_images([path], path, is_crop=options.is_crop)
    if is_darknet_file(path):
        label_files = find_directory_label_files(path.parent, _list_files(path.parent, options.split)[0])
        dataset = read_darknet(label_files, path.parent, options.split, None if suffix == ".data" else path)
        return _assign_directory_splits(dataset, path.parent)
    if suffix in (".csv", ".jsonl", ".zip") and suffix not in select_format(path).suffixes:
        raise ParseError.create(path, None, f"is not in a supported format: {_FORMAT_NAMES}")
    return select_format(path).read(path, options)


def _assign_directory_splits(dataset: Dataset, root: Path) -> Dataset:
    """Assign the splits that the directories between `root` and each image name."""

    @functools.cache
    def get_split(name: str) -> SplitName | None:
        directory = Path(name)
        return get_directory_split(directory.relative_to(root)) if directory.is_relative_to(root) else None

    return assign_splits(dataset, lambda path: get_split(os.path.dirname(path)))  # noqa: PTH120 (Path.parent is slow)


def _list_files(directory: Path, split: Split | None) -> tuple[list[Path], list[Path]]:
    """Return the images and the possible annotation files of `split`, under `directory` and its parallels."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for root in [directory, *find_annotation_directories(directory)]:
        for path in iterate_image_files(root, suffixes=_SUFFIXES if root is directory else _SUFFIXES - IMAGE_SUFFIXES):
            groups.setdefault((root, os.path.dirname(path)), []).append(path)  # noqa: PTH120 (Path.parent is slow)
    splits = {key: get_directory_split(Path(key[1]).relative_to(key[0])) for key in groups}
    keys = select_split(list(groups), splits.get, split)
    paths = [path for key in keys for path in groups[key]]
    if split == "test" and any(splits[key] for key in keys):
        # Training reads the images outside any split, so of those directories only shared files remain.
        shared = [path for key in keys if splits[key] is None for path in groups[key]]
        stems = {path.stem for path in shared if path.suffix.lower() in IMAGE_SUFFIXES}
        excluded = {path for path in shared if path.stem in stems}
        paths = [path for path in paths if path not in excluded]
    is_image = [path.suffix.lower() in IMAGE_SUFFIXES for path in paths]
    return list(compress(paths, is_image)), list(compress(paths, map(operator.not_, is_image)))


def _read_directory(directory: Path, options: ReadOptions) -> Dataset:
    positives, negatives = (find_subdirectories(directory, names) for names in (POSITIVE_NAMES, NEGATIVE_NAMES))
    # Cascade Trainer GUI writes lists and samples beside p/ and n/, which repeat their content.
    if [path.name.lower() for path in positives + negatives] == ["p", "n"]:
        return _read_subdirectories(positives, negatives, options)
    images, files = _list_files(directory, options.split)
    sources = [
        each._replace(read=functools.cache(each.read)) for each in _find_sources(directory, images, files, options)
    ]
    # A directory without images was passed for its annotation files, whatever they hold.
    detections = [source for source in sources if images and _is_detector_output(source)]
    if options.allow_detections and detections == sources:
        detections = []
    sources = [source for source in sources if source not in detections]
    if detections and not sources and options.is_crop and not (positives and negatives):
        raise ParseError.create(detections[0].path, None, _DETECTIONS_MESSAGE)
    skipped_paths = {path for source in detections for path in source.read().source_paths}
    files = [path for path in files if path not in skipped_paths]
    dataset = _read_contents(directory, sources, images, files, (positives, negatives), options)
    problems = [Problem(source.path, None, _DETECTIONS_MESSAGE) for source in detections]
    return dataclasses.replace(dataset, problems=[*problems, *dataset.problems])


def _is_detector_output(source: _Source) -> bool:
    try:
        return source.read().is_detector_output
    except ParseError:
        return False


def _read_contents(
    directory: Path,
    sources: list[_Source],
    images: list[Path],
    files: list[Path],
    sample_directories: tuple[list[Path], list[Path]],
    options: ReadOptions,
) -> Dataset:
    """Read the annotations in `sources` or, without any, the images as crops or backgrounds."""
    positives, negatives = sample_directories
    if sources:
        dataset = _read_preferred_source(directory, sources, options.label)
        if dataset.format != "info list" or any(image.path.parent in negatives for image in dataset if image.path):
            return dataset
        return Dataset.concatenate([dataset, _read_subdirectories([], negatives, options)])
    if positives and negatives:
        return _read_subdirectories(positives, negatives, options)
    if not images and (vec_paths := [path for path in files if path.suffix.lower() == ".vec"]):
        return Dataset.concatenate(read_path(path, options) for path in vec_paths)
    if options.is_crop and options.label and (selected := find_subdirectories(directory, [options.label])):
        return _read_subdirectories(selected, negatives, options)
    if options.is_crop and negatives:
        message = f"may hold backgrounds, not crops. Name the crops' directory {POSITIVE_NAMES[1]}, or pass it directly"
        raise ParseError.create(negatives[0], None, message)
    dataset = read_unlabelled_images(images, directory, is_crop=options.is_crop)
    return dataclasses.replace(dataset, problems=[*_report_unread_files(files, images, options), *dataset.problems])


def _read_subdirectories(positives: list[Path], negatives: list[Path], options: ReadOptions) -> Dataset:
    parts = [read_path(path, options._replace(is_crop=True)) for path in positives]
    return Dataset.concatenate(parts + [read_path(path, options._replace(is_crop=False)) for path in negatives])


def _report_unread_files(files: list[Path], images: list[Path], options: ReadOptions) -> list[Problem]:
    """Report files that may be annotations in an unknown format, whose images are neither crops nor backgrounds."""
    stems = {image.stem for image in images} if files else set()
    problems = []
    for path in files:
        if path.name.lower().startswith(("readme", "licen")):
            continue
        if recognize_format(path) == MALFORMED:
            return [Problem(path, None, "may hold annotations, but is empty, malformed or not UTF-8", is_fatal=True)]
        if path.stem in stems or re.search("annot|label", path.name.lower()) or not images:
            message = f"is not in a supported format, or has no image. Supported: {_FORMAT_NAMES}"
            return [Problem(path, None, message, is_fatal=True)]
        if options.is_crop:
            problems.append(Problem(path, None, "was not read as annotations; each image is taken to be one object"))
    return problems


def _find_sources(directory: Path, images: list[Path], files: list[Path], options: ReadOptions) -> list[_Source]:
    """Return the sets of annotations among `files`."""
    has_text_files = any(path.suffix.lower() == ".txt" for path in files)
    label_files = find_directory_label_files(directory, images) if has_text_files else {}
    label_paths = set(filter(None, label_files.values()))
    formats = {path: recognize_format(path) for path in files if path not in label_paths}
    sources = [
        _Source(path, name, functools.partial(read_path, path, options), _get_source_split(path, name, directory))
        for path, name in formats.items()
        if name and name not in ("voc", MALFORMED)
    ]
    sources = select_split(sources, lambda source: get_file_split(source.path.name), options.split)
    if "voc" in formats.values():
        voc_paths = [
            path for path, name in formats.items() if name in ("voc", MALFORMED) and path.suffix.lower() == ".xml"
        ]
        selected_paths = select_image_sets(voc_paths, get_dataset_root(directory), options.split)
        sources.append(_Source(voc_paths[0].parent, "voc", lambda: read_voc(selected_paths)))
    if label_paths and not any(source.format == "yolo" for source in sources):
        read = functools.partial(read_darknet, label_files, get_dataset_root(directory), options.split)
        sources.append(_Source(min(label_paths).parent, "yolo", read))
    return sources


def _get_source_split(path: Path, format_name: str, directory: Path) -> SplitName | None:
    """Return the split that the name of an annotation file, or of its subdirectory, states."""
    relative_directory = path.parent.relative_to(directory) if path.is_relative_to(directory) else Path()
    if format_name == "yolo" or STUDIO_DIRECTORY in relative_directory.parts:  # These files state their own splits.
        return None
    return get_file_split(path.name) or get_directory_split(relative_directory)


def _read_preferred_source(directory: Path, sources: list[_Source], label: str | None) -> Dataset:
    """Read the studio's labels of the class, which hold the user's corrections, and otherwise the other annotations."""
    edited = [source for source in sources if source.path.is_relative_to(directory / STUDIO_DIRECTORY)]
    original = [source for source in sources if source not in edited]
    dataset = _read_equivalent_sources(directory, original) if original else Dataset([])
    labels = [normalize_label(label)] if label else dataset.labels
    selected = [each for each in edited if [normalize_label(urllib.parse.unquote(each.path.parent.name))] == labels]
    if not original:
        return _read_equivalent_sources(directory, selected or edited)
    # Without the splits of the original annotations, training and evaluation would read the same images.
    has_splits = any(image.split for image in _assign_directory_splits(dataset, directory)) if selected else False
    if selected and (
        not has_splits or any(image.split for image in read_path(selected[0].path, ReadOptions(None, None)))
    ):
        dataset, unread = selected[0].read(), original
        message = f"was not read, because the studio has labels for {labels[0]!r}. Pass this path to use it"
    else:
        unread = edited
        message = "was not read, because the directory has other annotations. Pass this file to use the studio's labels"
    problems = [Problem(source.path, None, message) for source in unread]
    return dataclasses.replace(dataset, problems=[*problems, *dataset.problems])


def _read_equivalent_sources(directory: Path, sources: Sequence[_Source]) -> Dataset:
    """Read the only source, one of several exports of the same boxes, or one source per split."""
    if len({source.format for source in sources}) == len(sources):
        first = sources[0].read_split()
        if all(_have_equal_boxes(first, source.read()) for source in sources[1:]):
            return first
    if len({source.split for source in sources if source.split}) == len(sources):
        return Dataset.concatenate(source.read_split() for source in sources)
    choices = ", ".join(f"{source.path} ({source.format})" for source in sources[:20])
    raise ParseError.create(directory, None, f"holds different sets of annotations. Pass one or more of: {choices}")


def _have_equal_boxes(first: Dataset, second: Dataset) -> bool:
    """Compare to within a pixel. Ignored regions count as boxes, as YOLO cannot express them."""
    tables = [
        {
            image.path.resolve(): np.sort(np.vstack([image.xyxy, image.ignored]), axis=0)
            for image in dataset
            if image.path
        }
        for dataset in (first, second)
    ]
    return tables[0].keys() == tables[1].keys() and all(
        boxes.shape == tables[1][path].shape and np.allclose(boxes, tables[1][path], rtol=0, atol=1)
        for path, boxes in tables[0].items()
    )
