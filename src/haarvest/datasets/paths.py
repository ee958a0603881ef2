"""Directory conventions: training and test splits, parallel directories, and where a named image is."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal

type Split = Literal["train", "test"]

_SPLIT_PATTERN = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_SPLIT_DIRECTORY_PATTERN = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[ _-]?(?:\d+|set|data|images|labels))?")
_ANNOTATION_DIRECTORIES = {"images": ("labels", "annotations", "Annotations"), "JPEGImages": ("Annotations", "labels")}
_IMAGE_DIRECTORIES = ("images", "JPEGImages")


def get_file_split(name: str) -> str | None:
    """Return "train", "val" or "test" if that word is part of the file name, as in instances_val2017.json."""
    match = _SPLIT_PATTERN.search(name.lower())
    return match and match[1]


def get_directory_split(relative_directory: Path) -> str | None:
    """Return "train", "val" or "test" if a component of the path is named so, as in images/val2017."""
    matches = map(_SPLIT_DIRECTORY_PATTERN.fullmatch, map(str.lower, relative_directory.parts))
    return next((match[1] for match in matches if match), None)


def select_split[T](items: Sequence[T], get_split: Callable[[T], str | None], split: Split | None) -> list[T]:
    """Drop the items of other splits, if there are several. "test" prefers validation items to test items."""
    names = [get_split(item) for item in items]
    held_out = next((name for name in ("val", "test") if name in names), None)
    if split is None or held_out is None:
        return list(items)
    kept = (None, "train" if split == "train" else held_out)
    return [item for item, name in zip(items, names, strict=True) if name in kept] or list(items)


def find_split_list(directory: Path, split: Split | None) -> Path | None:
    """Return the list of images for `split`, such as train.txt, if `directory` has a validation or test list."""

    def find_list(*stems: str) -> Path | None:
        paths = (directory / f"{stem}.txt" for stem in stems)
        return next((path for path in paths if path.is_file() and path.stat().st_size), None)

    training = find_list("train", "trainval")
    held_out = find_list("test") if training and training.stem == "trainval" else find_list("val", "valid", "test")
    return held_out and {"train": training, "test": held_out, None: None}[split]


def find_annotation_directories(image_directory: Path) -> list[Path]:
    """Return the existing parallels of an image directory: labels/val for images/val, Annotations for JPEGImages."""
    return _replace_component(image_directory, lambda name: _ANNOTATION_DIRECTORIES.get(name, ()))


def find_image_directories(annotation_directory: Path) -> list[Path]:
    """Return the existing parallels of an annotation directory, the inverse of `find_annotation_directories`."""
    return _replace_component(
        annotation_directory, lambda name: () if name in _IMAGE_DIRECTORIES else _IMAGE_DIRECTORIES
    )


def _replace_component(directory: Path, get_replacements: Callable[[str], Iterable[str]]) -> list[Path]:
    """Replace one component of `directory`, the last one for which the result exists."""
    parts = (directory if directory.name not in ("", "..") else directory.resolve()).parts
    for index in reversed(range(len(parts))):
        candidates = (Path(*parts[:index], name, *parts[index + 1 :]) for name in get_replacements(parts[index]))
        if existing := [candidate for candidate in candidates if candidate.is_dir()]:
            return existing
    return []


def find_file(
    reference: str, directories: Sequence[Path], exists: Callable[[Path], bool] = Path.is_file
) -> Path | None:
    """Return the file that `reference` names, relative to the first of `directories` in which it `exists`.

    Backslashes are separators. If a path from another machine does not exist, its longest existing tail is used.
    """
    reference = reference.strip().replace("\\", "/")
    references = [reference]
    if reference.startswith(("/", "../")) or reference[1:3] == ":/":
        parts = PureWindowsPath(reference).parts
        references += ["/".join(parts[start:]) for start in range(max(1, len(parts) - 8), len(parts))]
    if not reference.isascii():  # macOS decomposes accented letters in file names.
        references += [unicodedata.normalize(form, name) for name in references for form in ("NFC", "NFD")]
    paths = (directory / name for name in references for directory in directories)
    return next((path for path in paths if exists(path)), None)
