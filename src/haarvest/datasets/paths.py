"""Directory conventions: parallel directories, and where a named file is. Names match in any case."""

import functools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from haarvest.datasets.parsing import read_lines
from haarvest.imaging.listing import is_hidden_name

_ANNOTATION_DIRECTORIES = {"images": ("labels", "annotations"), "jpegimages": ("annotations", "labels")}
_IMAGE_DIRECTORIES = tuple(_ANNOTATION_DIRECTORIES)
_MAX_TAIL_LENGTH = 8


def fold_name(name: str) -> str:
    """Return one key for the spellings of a file name that Windows or macOS treats as equal."""
    return unicodedata.normalize("NFC", name).lower()


def find_paths(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the matches of each glob pattern, in any case, without hidden names such as macOS's `._obj.names`."""
    paths = (path for pattern in patterns for path in sorted(directory.glob(pattern, case_sensitive=False)))
    return [path for path in paths if not is_hidden_name(path.name)]


def read_path_list(path: Path) -> list[tuple[int, str]]:
    """Return the result of `read_lines` for a list of files, without the `._*` metadata files of macOS."""
    return [(number, line) for number, line in read_lines(path) if "/._" not in "/" + line.replace("\\", "/")]


def get_dataset_root(directory: Path) -> Path:
    """Return the parent of a directory such as images or Annotations, and any other directory itself."""
    is_part = directory.name.lower() in (*_IMAGE_DIRECTORIES, *_ANNOTATION_DIRECTORIES["images"])
    return directory.parent if is_part else directory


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
    for index in reversed(range(bool(Path(*parts).anchor), len(parts))):
        if names := get_replacements(parts[index].lower()):
            finder, tail = FileFinder(Path.is_dir), "/".join(parts[index + 1 :])
            candidates = (finder.find_exact(tail, parent) for parent in find_paths(Path(*parts[:index]), names))
            if existing := list(filter(None, candidates)):
                return existing
    return []


class FileFinder:
    """Finds the paths that annotations name, and for which `exists` is true. It lists each directory at most once."""

    def __init__(self, exists: Callable[[Path], bool] = os.path.isfile) -> None:
        self._exists = exists
        self._index_directory = functools.cache(_index_directory)

    def find_exact(self, name: str, directory: Path) -> Path | None:
        """Return `directory / name`, or the path that differs from it only in case or Unicode normalization."""
        if self._exists(path := directory / name):
            return path
        path = directory
        for part in Path(name).parts:
            names = self._index_directory(path).get(fold_name(part), ())
            path /= names[0] if len(names) == 1 else part
        return path if path != directory / name and self._exists(path) else None

    def find_reference(self, reference: str, directories: Sequence[Path]) -> Path | None:
        """Return the path that `reference` names, relative to the first of `directories` that has it.

        Backslashes are separators. If the path does not exist, the longest of `_list_tails` that exists is used.
        """
        reference = reference.strip().replace("\\", "/")
        for name in _list_tails(reference, directories):
            # An exact match in any directory has priority over another spelling.
            if path := next(filter(self._exists, (directory / name for directory in directories)), None):
                return path
            if path := next(filter(None, (self.find_exact(name, directory) for directory in directories)), None):
                return path
        return None


def _index_directory(directory: Path) -> dict[str, list[str]]:
    """Return the names in `directory` by `fold_name`; none if it cannot be listed."""
    index: dict[str, list[str]] = {}
    try:
        for path in directory.iterdir():
            index.setdefault(fold_name(path.name), []).append(path.name)
    except OSError, ValueError:
        return {}
    return index


def _list_tails(reference: str, directories: Sequence[Path]) -> Iterator[str]:
    """Yield `reference`, and then what remains of it without the directories of another machine or layout."""
    yield reference
    if reference.startswith(("/", "../")) or reference[1:3] == ":/":
        parts = PureWindowsPath(reference).parts
        yield from ("/".join(parts[start:]) for start in range(max(1, len(parts) - _MAX_TAIL_LENGTH), len(parts)))
        return
    # Darknet and CVAT start each path with data/, and Roboflow with the name of the dataset's directory.
    first, _, tail = reference.removeprefix("./").partition("/")
    if tail and (first == "data" or any(first == directory.absolute().name for directory in directories)):
        yield tail
