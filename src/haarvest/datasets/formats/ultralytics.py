"""Ultralytics' data.yaml: the class names, the shape of the keypoints, and the images of each split."""

import contextlib
import functools
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

lazy import yaml

from haarvest.datasets.model import Problem, SplitName
from haarvest.datasets.parsing import ParseError, read_text
from haarvest.datasets.paths import FileFinder, read_path_list
from haarvest.datasets.splits import Split, get_directory_split, parse_split_name, select_members
from haarvest.errors import HaarvestError
from haarvest.imaging.listing import list_image_files

YAML_SUFFIXES = (".yaml", ".yml")
CONFIGURATION_NAMES = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
_MAX_CLASS_COUNT = 100_000


class Schema(NamedTuple):
    """How to read label files.

    Attributes:
        path: the file that states it.
        names: the class names by index.
        keypoint_shape: `kpt_shape`: the keypoints per box, and the values per keypoint.
        has_polygons: `task` states that a line with more values than a box is a polygon.
    """

    path: Path | None = None
    names: dict[int, str] | None = None
    keypoint_shape: tuple[int, int] = (0, 2)
    has_polygons: bool = False


def is_configuration(path: Path) -> bool:
    """Return whether the YAML file at `path` appears to list the splits of a dataset."""
    keys = {key.lower() for key in re.findall(r"\b(\w+)[\"' ]*:", read_text(path))}
    return any(map(parse_split_name, keys)) and bool(keys & {"names", "nc"} or path.name.lower() in CONFIGURATION_NAMES)


@functools.cache
def _create_loader() -> type[yaml.SafeLoader]:
    """Return a loader that resolves only nulls and merge keys, so a class named `no` or `007` keeps its name."""
    resolvers = {
        character: [(tag, pattern) for tag, pattern in entries if tag.endswith((":null", ":merge"))]
        for character, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    return type("Loader", (yaml.SafeLoader,), {"yaml_implicit_resolvers": resolvers})


def _read_yaml(path: Path) -> dict[str, Any]:
    """Return the entries that are not null."""
    try:
        configuration = yaml.load(read_text(path), _create_loader())
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError, LookupError, AttributeError) as error:
        raise ParseError.create(path, None, f"is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(configuration, dict):
        raise ParseError.create(path, None, "is not a YOLO configuration: expected the keys `train` and `names`")
    return {str(key): value for key, value in configuration.items() if value is not None}


def read_schema(path: Path) -> Schema:
    """Read `names`, `nc`, `kpt_shape` and `task` from the data.yaml at `path`."""
    configuration = _read_yaml(path)
    try:
        names = configuration.get("names", {})
        items = enumerate(names) if isinstance(names, list) else names.items()
        names = {int(index): ("None" if name is None else name).strip() for index, name in items}
        class_count = int(configuration.get("nc", len(names)))
        keypoint_count, stride = map(int, configuration.get("kpt_shape", (0, 2)))
        if keypoint_count < 0 or stride not in (2, 3) or not 0 <= class_count <= _MAX_CLASS_COUNT:
            raise ValueError
    except (AttributeError, TypeError, ValueError) as error:
        message = (
            f"`names` must list the class names, `nc` must be their count, at most {_MAX_CLASS_COUNT:,}, "
            "and `kpt_shape` must be [count, 2] or [count, 3]"
        )
        raise ParseError.create(path, None, message) from error
    if names and class_count != len(names):
        raise ParseError.create(path, None, f"`nc` is {class_count}, but `names` has {len(names)} classes")
    names = names or {index: f"class_{index}" for index in range(class_count)}
    return Schema(path, names or None, (keypoint_count, stride), configuration.get("task") in ("segment", "obb"))


def list_split_images(path: Path, split: Split | None) -> tuple[dict[Path, SplitName | None], list[Problem]]:
    """Return the split name of each image of `split` in the data.yaml at `path`, and the problems of other splits."""
    configuration = _read_yaml(path)
    # The shortest spelling has priority, as `val` has over `validation`.
    keys = {
        name: key
        for key in sorted(configuration, key=len, reverse=True)
        if configuration[key] and (name := parse_split_name(key))
    }
    candidates: tuple[SplitName, ...] = ("val", "test") if split == "test" else ("train", "val", "test")
    required = next((name for name in candidates if name in keys), None)
    if required is None:
        hint = ". To score the training images, pass their directory or list" if keys else ""
        raise ParseError.create(path, None, f"has no {' or '.join(f'`{name}`' for name in candidates)} entry{hint}")
    roots = _list_roots(path, configuration.get("path"))

    def list_images(name: SplitName) -> list[Path]:
        return _list_entry_images(path, keys[name], configuration[keys[name]], roots)

    members, problems = {required: list_images(required)}, []
    if split is None:
        for name in (name for name in candidates if name in keys and name != required):
            try:
                members[name] = list_images(name)
            except ParseError as error:  # Roboflow writes `test` even if that split is empty.
                problems.append(error.problem._replace(is_fatal=False))
    elif split == "test" and "train" in keys:
        with contextlib.suppress(HaarvestError):  # Only to recognize the images that are in both splits.
            training = set(map(os.path.realpath, list_images("train")))
            members["train"] = [image for image in members[required] if os.path.realpath(image) in training]
    return select_members((image for images in members.values() for image in images), members, split), problems


def _list_roots(path: Path, root: object) -> list[Path]:
    """Return the directory that `path:` names, if it exists, and the directory of the file."""
    if root is not None and not isinstance(root, str):
        raise ParseError.create(path, None, "`path` must be the path of the dataset's directory")
    # Ultralytics searches the working directory and its `datasets_dir` setting, which is usually ./datasets.
    bases = [path.parent, Path(), Path("datasets"), path.parent / "datasets"]
    found = FileFinder(os.path.isdir).find_reference(root, bases) if root else None
    return [found, path.parent] if found else [path.parent]


def _list_entry_images(path: Path, key: str, value: object, roots: list[Path]) -> list[Path]:
    """Return the images of the entry `key`, whose `value` names directories or lists of images."""
    images: list[Path] = []
    finder = FileFinder()
    for reference in value if isinstance(value, list) else [value]:
        if not isinstance(reference, str):
            raise ParseError.create(path, None, f"`{key}` must be a path or a list of paths")
        if (source := _find_entry(reference, roots)) is None:
            raise ParseError.create(path, None, f"`{key}` names {reference}, which does not exist in {roots[0]}")
        if source.is_dir():
            images += list_image_files(source)
        else:
            directories = [source.parent, *roots, Path()]
            images += [finder.find_reference(line, directories) or Path(line) for _, line in read_path_list(source)]
    return images


def _find_entry(reference: str, roots: list[Path]) -> Path | None:
    """Try `reference` literally, and then without its first directories, such as Roboflow's `../` or `Cars-1/`."""
    parts = PureWindowsPath(reference).parts
    # A missing valid/images must not match a directory named images, which may hold another split.
    split_parts = {part.lower() for part in parts[-2:] if get_directory_split(Path(part))}
    finder = FileFinder(lambda path: os.path.exists(path) and split_parts <= set(map(str.lower, path.parts)))  # noqa: PTH110 (a name can be too long)
    references = [reference, *["/".join(parts[1:])] * (len(parts) > 2)]
    return next(filter(None, (finder.find_reference(name, [root]) for root in roots for name in references)), None)
