"""YOLO: one text file per image, with lines of `class x y width height` as fractions of the image size.

Class names come from obj.names, classes.txt or Ultralytics' data.yaml.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from haarvest.datasets.builder import Annotation, DatasetBuilder
from haarvest.datasets.formats.base import AnnotationFormat, PathAssigner, ReadOptions
from haarvest.datasets.formats.ultralytics import (
    CONFIGURATION_NAMES,
    YAML_SUFFIXES,
    Schema,
    is_configuration,
    list_split_images,
    read_schema,
)
from haarvest.datasets.formats.yolo_keypoints import KeypointCheck
from haarvest.datasets.model import Dataset, LabelledImage, Problem, SplitName, normalize_label
from haarvest.datasets.parsing import ParseError, UnitError, parse_numbers, read_lines, read_text
from haarvest.datasets.paths import (
    FileFinder,
    find_annotation_directories,
    find_image_directories,
    find_paths,
    fold_name,
    read_path_list,
)
from haarvest.datasets.splits import Split, assign_splits, find_split_lists, select_members
from haarvest.files import replace_atomically, write_atomically
from haarvest.imaging.listing import iterate_image_files

_NAMES_FILE_NAME = "classes.txt"
NAMES_PATTERNS = (_NAMES_FILE_NAME, "*.names", "_darknet.labels", *CONFIGURATION_NAMES)
# A larger value means pixels, not fractions.
_MAX_FRACTION = 1.5

type LabelFiles = dict[Path, Path | None]


def find_label_files(image_paths: Iterable[Path]) -> LabelFiles:
    """Map each image to its label file, which is in a parallel `labels` directory, beside it, or in ./labels."""
    finder, paths = FileFinder(), list(image_paths)
    stems = {path.stem for path in paths}
    get_directories = functools.cache(
        lambda directory: [*find_annotation_directories(directory), directory, *find_paths(directory, ["labels/"])]
    )

    def find_label_file(image: Path) -> Path | None:
        candidates = (finder.find_exact(f"{image.stem}.txt", directory) for directory in get_directories(image.parent))
        # A file whose stem is in another case is not used if an image has exactly that stem.
        return next((path for path in candidates if path and (path.stem == image.stem or path.stem not in stems)), None)

    return {path: find_label_file(path) for path in paths}


def find_directory_label_files(directory: Path, images: list[Path]) -> LabelFiles:
    """Return `find_label_files(images)`. Without `images`, `directory` holds the labels of a parallel directory."""
    if images:
        return find_label_files(images)
    parent = [directory.resolve().parent] if directory.resolve().name.lower() == "labels" else []
    finder = FileFinder()
    return {
        path: finder.find_exact(str(path.relative_to(image_directory).with_suffix(".txt")), directory)
        for image_directory in [*find_image_directories(directory), *parent][:1]
        for path in iterate_image_files(image_directory)
    }


def is_darknet_file(path: Path) -> bool:
    """Return whether `path` is Darknet's .data file or a list of class names, which both stand for their directory."""
    patterns = ("*.data", *NAMES_PATTERNS)
    return path.suffix.lower() not in YAML_SUFFIXES and any(path.match(each, case_sensitive=False) for each in patterns)


def read_darknet(
    label_files: LabelFiles, directory: Path, split: Split | None, names_path: Path | None = None
) -> Dataset:
    """Read the images of `split`, if `directory` has Darknet's lists of them, such as train.txt, and else all."""
    members: dict[SplitName, list[Path]] = {}
    for name, list_path in find_split_lists(directory).items():
        if list_path not in label_files.values():
            # The paths are relative to Darknet's working directory, so only their ends are compared.
            paths = (PureWindowsPath(fold_name(line)) for _, line in read_path_list(list_path))
            listed = {(path.parent.name, path.stem) for path in paths}
            members[name] = [
                image
                for image in label_files
                if listed & {(parent, fold_name(image.stem)) for parent in (fold_name(image.parent.name), "")}
            ]
    split_names = select_members(label_files, members, split)
    return assign_splits(read_yolo({image: label_files[image] for image in split_names}, names_path), split_names.get)


def read_yolo(label_files: LabelFiles, names_path: Path | None = None) -> Dataset:
    """Read the result of `find_label_files`. `names_path` defaults to the nearest file of class names."""
    first_label_path = next(filter(None, label_files.values()), None)
    names_path = names_path or (first_label_path and _find_names_file(first_label_path.parent))
    if names_path is None:
        return _read_labels(label_files, Schema())
    if names_path.suffix.lower() in YAML_SUFFIXES:
        return _read_labels(label_files, read_schema(names_path))
    return _read_labels(label_files, Schema(names_path, dict(enumerate(_read_names(names_path)))))


def _read_configuration(path: Path, options: ReadOptions) -> Dataset:
    """Read the images of `options.split` that the data.yaml at `path` lists."""
    split_names, problems = list_split_images(path, options.split)
    dataset = assign_splits(read_yolo(find_label_files(split_names), path), split_names.get)
    return dataclasses.replace(dataset, problems=[*problems, *dataset.problems])


def _read_labels(label_files: LabelFiles, schema: Schema) -> Dataset:
    builder, keypoint_check = DatasetBuilder(), KeypointCheck()
    # Ultralytics defines an image with no label file as background. Labelling tools leave unvisited images so.
    is_missing_background = schema.path is not None and schema.path.suffix.lower() in YAML_SUFFIXES
    for image_path, path in label_files.items():
        if path is None and not is_missing_background:
            message = "has no label file; skipped. An empty label file marks a background"
            builder.problems.append(Problem(image_path, None, message))
        elif (entry := builder.add_image(image_path, path or image_path)) and path is not None:
            annotations = []
            with builder.skip_invalid(entry):
                for number, line in read_lines(path):
                    with builder.skip_invalid(entry):
                        row = parse_numbers(line.split(), "`class x y width height`", path, number)
                        keypoint_check.add_line(row[1:], path, number)
                        annotations.append(_parse_row(row, entry.size, schema, path, number))
            builder.add_annotations(entry, path, annotations)
    if not (schema.has_polygons or schema.keypoint_shape[0]):
        keypoint_check.raise_if_ambiguous()
    return builder.build("yolo", [path for path in (schema.path, *label_files.values()) if path])


def _parse_row(row: list[float], size: tuple[int, int], schema: Schema, path: Path, number: int) -> Annotation:
    """Parse a box (with an optional confidence), a box with keypoints, or a polygon, which becomes its bounds."""
    class_index, *values = row
    keypoint_count, stride = schema.keypoint_shape
    points: list[Sequence[float]] = []
    if len(values) - keypoint_count * stride in (4, 5):
        x, y, width, height = coordinates = values[:4]
        xyxy = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        for start in range(4, 4 + keypoint_count * stride, stride):
            is_marked = any(values[start : start + 2]) if stride == 2 else values[start + 2] > 0
            points.append((values[start] * size[0], values[start + 1] * size[1]) if is_marked else (math.nan,) * 2)
    elif len(values) >= 6 and len(values) % 2 == 0 and not keypoint_count:
        coordinates = values
        xyxy = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        expected_count = 5 + keypoint_count * stride
        raise ParseError.create(path, number, f"has {len(values) + 1} values; expected {expected_count}")
    if (largest := max(map(abs, coordinates))) > _MAX_FRACTION:
        message = f"{largest:g} is not a fraction of the image size: YOLO needs values from 0 to 1, not pixels"
        raise UnitError.create(path, number, message)
    label = str(int(class_index)) if schema.names is None else schema.names.get(int(class_index))
    if label is None or class_index < 0 or not class_index.is_integer():
        raise ParseError.create(path, number, f"{class_index:g} is not a class index of {schema.path or 'any kind'}")
    pixels = [round(value * side, 2) for value, side in zip(xyxy, size * 2, strict=True)]
    confidence = values[-1] if len(values) - keypoint_count * stride == 5 else None
    return Annotation(number, pixels, label, keypoints=points, confidence=confidence)


def _find_names_file(label_directory: Path) -> Path | None:
    """Search the label directory and its two ancestors, which covers labels/train and train/labels."""
    directories = [label_directory, *label_directory.resolve().parents[:2]]
    return next((path for directory in directories for path in find_paths(directory, NAMES_PATTERNS)), None)


def _read_names(path: Path) -> list[str]:
    names = [name.strip() for name in read_text(path).rstrip().splitlines()]
    if "" in names:
        raise ParseError.create(path, names.index("") + 1, "a blank line makes the class indices ambiguous; remove it")
    return list(map(normalize_label, names))


def write_yolo(images: Iterable[LabelledImage], directory: Path, overwrite: bool) -> None:
    """Write one file per image under `directory`, and classes.txt, whose existing indices are kept."""
    names_path = directory / _NAMES_FILE_NAME
    assigner, names = _prepare_output(directory, overwrite)
    for image in images:
        path = assigner.assign_path(image.name)
        lines = []
        fractions = (image.xyxy.astype(float).round(2) / (image.size * 2)).clip(0, 1).tolist()
        for (x0, y0, x1, y1), detection in zip(fractions, image.detections, strict=True):
            label = normalize_label(detection.label)
            if label not in names:
                names.append(label)
                write_atomically(names_path, "".join(f"{name}\n" for name in names))
            values = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, detection.confidence]
            lines.append(f"{names.index(label)} {' '.join(f'{v:.6f}' for v in values if not math.isnan(v))}\n")
        with replace_atomically(path) as temporary:
            temporary.write_bytes("".join(lines).encode())


def check_yolo_output(image_names: Iterable[str], directory: Path) -> None:
    """Raise the error that `write_yolo` would raise because of the images' names or the existing files."""
    assigner, _ = _prepare_output(directory, overwrite=False)
    for name in image_names:
        assigner.assign_path(name)


def _prepare_output(directory: Path, overwrite: bool) -> tuple[PathAssigner, list[str]]:
    """Return the assigner of label files, and the existing class names."""
    names_path = directory / _NAMES_FILE_NAME
    assigner = PathAssigner(directory, ".txt", None if overwrite else _list_confidence_flags, _NAMES_FILE_NAME)
    return assigner, _read_names(names_path) if names_path.is_file() else []


def _list_confidence_flags(path: Path) -> list[bool]:
    rows = [parse_numbers(line.split(), "a box", path, number) for number, line in read_lines(path)]
    if any(len(row) < 5 for row in rows):
        raise ParseError.create(path, None, "is not a label file")
    return [len(row) == 6 for row in rows]


FORMAT = AnnotationFormat("yolo", YAML_SUFFIXES, _read_configuration, is_configuration, write_yolo, check_yolo_output)
