"""YOLO: one text file per image, with lines of `class x y width height` as fractions of the image size.

Class names come from obj.names, classes.txt or Ultralytics' data.yaml, which also lists the images of each split.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

lazy import yaml

from haarvest.datasets.builder import Annotation, DatasetBuilder, normalize_label
from haarvest.datasets.model import Dataset, Problem
from haarvest.datasets.parsing import ParseError, parse_numbers, read_lines, read_text
from haarvest.datasets.paths import Split, find_annotation_directories, find_file, find_split_list, select_split
from haarvest.datasets.records import AnnotatedImage, PathAssigner, compute_upright_boxes
from haarvest.files import replace_atomically, write_atomically
from haarvest.imaging.files import list_image_files

_NAMES_FILE_NAME = "classes.txt"
NAMES_PATTERNS = (_NAMES_FILE_NAME, "*.names", "_darknet.labels", "data.yaml", "dataset.yaml")
# A larger value means pixels, not fractions.
_MAX_FRACTION = 1.5

type LabelFiles = dict[Path, Path | None]


class _Schema(NamedTuple):
    """The class names by index, and Ultralytics' `kpt_shape`: keypoints per box and values per keypoint."""

    path: Path | None = None
    names: dict[int, str] | None = None
    keypoint_shape: tuple[int, int] = (0, 2)


def find_label_files(image_paths: Iterable[Path]) -> LabelFiles:
    """Map each image to its label file, which is in a parallel `labels` directory, beside it, or in ./labels."""
    get_directories = functools.cache(
        lambda directory: [*find_annotation_directories(directory), directory, *directory.glob("labels/")]
    )
    return {path: find_file(f"{path.stem}.txt", get_directories(path.parent)) for path in image_paths}


def select_listed_images(label_files: LabelFiles, directory: Path, split: Split | None) -> LabelFiles:
    """Keep the images of `split`, if `directory` has Darknet's lists of them, such as train.txt and test.txt."""
    list_path = find_split_list(directory, split)
    if list_path is None or list_path in label_files.values():
        return label_files
    # The paths are relative to Darknet's working directory, so only their ends are compared.
    listed = {(path.parent.name, path.stem) for path in (PureWindowsPath(line) for _, line in read_lines(list_path))}
    selected = {
        image: labels
        for image, labels in label_files.items()
        if (image.parent.name, image.stem) in listed or ("", image.stem) in listed
    }
    return selected or label_files


def read_yolo(label_files: LabelFiles, names_path: Path | None = None) -> Dataset:
    """Read the result of `find_label_files`. `names_path` defaults to the nearest file of class names."""
    first_label_path = next(filter(None, label_files.values()), None)
    names_path = names_path or (first_label_path and _find_names_file(first_label_path.parent))
    return _read_labels(label_files, _read_schema(names_path) if names_path else _Schema())


def read_yolo_configuration(path: Path, split: Split | None) -> Dataset:
    """Read the images of `split` that the data.yaml at `path` lists."""
    configuration = _read_yaml(path)
    keys = select_split([key for key in ("train", "val", "test") if configuration.get(key)], str, split)
    if not keys:
        raise ParseError.create(path, None, "has no `train`, `val` or `test` entry")
    root = configuration.get("path")
    roots = [path.parent / root, path.parent] if isinstance(root, str) else [path.parent]
    image_paths: list[Path] = []
    for key in keys:
        for name in configuration[key] if isinstance(configuration[key], list) else [configuration[key]]:
            if not isinstance(name, str):
                raise ParseError.create(path, None, f"`{key}` must be a path or a list of paths")
            # Roboflow writes ../train/images for a directory beside the file.
            beside = name.replace("\\", "/").removeprefix("../")
            source = find_file(beside, roots, Path.exists) or find_file(name, roots, Path.exists)
            if source is None:
                raise ParseError.create(path, None, f"`{key}` names {name}, which does not exist")
            if source.is_dir():
                image_paths += list_image_files(source)
            else:
                references = (line for _, line in read_lines(source))
                image_paths += [find_file(line, [source.parent, *roots]) or Path(line) for line in references]
    return _read_labels(find_label_files(image_paths), _read_schema(path))


def _read_labels(label_files: LabelFiles, schema: _Schema) -> Dataset:
    builder = DatasetBuilder()
    # Ultralytics defines an image with no label file as background. Labelling tools leave unvisited images so.
    is_missing_background = schema.path is not None and schema.path.suffix in (".yaml", ".yml")
    for image_path, path in label_files.items():
        if path is None and not is_missing_background:
            message = "has no label file; skipped. An empty label file marks a background"
            builder.problems.append(Problem(image_path, None, message))
        elif (entry := builder.add_image(image_path, path or image_path)) and path is not None:
            annotations = []
            with builder.skip_invalid(entry):
                for number, line in read_lines(path):
                    with builder.skip_invalid(entry):
                        annotations.append(_parse_line(line, entry.size, schema, path, number))
            builder.add_annotations(entry, path, annotations)
    return builder.build("yolo", [path for path in (schema.path, *label_files.values()) if path])


def _parse_line(line: str, size: tuple[int, int], schema: _Schema, path: Path, number: int) -> Annotation:
    """Parse a box (with an optional confidence), a box with keypoints, or a polygon, which becomes its bounds."""
    class_index, *values = parse_numbers(line.split(), "`class x y width height`", path, number)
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
        raise ParseError.create(path, number, f"{largest:g} is not a fraction of the image size, from 0 to 1")
    label = str(int(class_index)) if schema.names is None else schema.names.get(int(class_index))
    if label is None or class_index < 0 or not class_index.is_integer():
        raise ParseError.create(path, number, f"{class_index:g} is not a class index of {schema.path or 'any kind'}")
    pixels = [round(value * side, 2) for value, side in zip(xyxy, size * 2, strict=True)]
    confidence = values[-1] if len(values) - keypoint_count * stride == 5 else None
    return Annotation(number, pixels, label, keypoints=points, confidence=confidence)


def _find_names_file(label_directory: Path) -> Path | None:
    """Search the label directory and its two ancestors, which covers labels/train and train/labels."""
    directories = [label_directory, *label_directory.resolve().parents[:2]]
    paths = (path for directory in directories for name in NAMES_PATTERNS for path in sorted(directory.glob(name)))
    return next(paths, None)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # The base loader keeps every scalar a string, so a class named `no` or `007` keeps its name.
        configuration = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise ParseError.create(path, None, f"is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(configuration, dict):
        raise ParseError.create(path, None, "is not a YOLO configuration: expected the keys `train` and `names`")
    return configuration


def _read_names(path: Path) -> list[str]:
    names = [name.strip() for name in read_text(path).rstrip().splitlines()]
    if "" in names:
        raise ParseError.create(path, names.index("") + 1, "a blank line makes the class indices ambiguous; remove it")
    return names


def _read_schema(path: Path) -> _Schema:
    if path.suffix not in (".yaml", ".yml"):
        return _Schema(path, dict(enumerate(_read_names(path))))
    configuration = _read_yaml(path)
    names = configuration.get("names", {})
    try:
        items = enumerate(names) if isinstance(names, list) else names.items()
        names = {int(index): name.strip() for index, name in items}
        keypoint_count, stride = map(int, configuration.get("kpt_shape", (0, 2)))
        if keypoint_count < 0 or stride not in (2, 3):
            raise ValueError
    except (AttributeError, TypeError, ValueError) as error:
        message = "`names` must list the class names, and `kpt_shape` must be [count, 2] or [count, 3]"
        raise ParseError.create(path, None, message) from error
    return _Schema(path, names or None, (keypoint_count, stride))


def write_yolo(images: Iterable[AnnotatedImage], directory: Path, overwrite: bool) -> None:
    """Write one file per image under `directory`, and classes.txt, whose existing indices are kept."""
    names_path = directory / _NAMES_FILE_NAME
    assigner, names = _prepare_output(directory, overwrite)
    for image in images:
        path = assigner.assign_path(image.name)
        lines = []
        fractions = (compute_upright_boxes(image) / (image.size * 2)).clip(0, 1).tolist()
        for (x0, y0, x1, y1), detection in zip(fractions, image.detections, strict=True):
            label = normalize_label(" ".join(detection.label.split()))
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
